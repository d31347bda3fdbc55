"""A height field against a sphere, a capsule or a box.

As in MuJoCo, each cell of the field is two triangular prisms, and each prism under the solid's bounding box
has a contact of its own. One call of a collider tries one prism.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.physics.collision.shapes import prisms
from jars.physics.collision.shapes.base import Collider, Solid, Touches
from jars.physics.collision.shapes.closed_form import direction, only_if, seen_from, within

# [2, 3, 2]: the column and the row of each corner of a cell's two triangles, anticlockwise.
_TRIANGLES = np.array([[[0, 0], [1, 1], [0, 1]], [[0, 0], [1, 0], [1, 1]]], np.int32)

# Half of a solid's bounding box, along the axes that its rotation is given in.
_EXTENTS: dict[str, Callable[[Solid], jax.Array]] = {
    "sphere": lambda solid: jnp.full(3, solid.size[0]),
    "capsule": lambda solid: solid.size[0] + solid.size[1] * jnp.abs(solid.rotation[:, 2]),
    "box": lambda solid: jnp.abs(solid.rotation) @ solid.size,
}


def collider(model: mujoco.MjModel, shapes: tuple[str, str]) -> Collider | None:
    """The collider of the model's height fields with a sphere, a capsule or a box. None for any other pair.

    It gives the contact of prism number `part` under the solid, counted in MuJoCo's order. The heights are
    copied now. MuJoCo keeps only a pair's first `mjMAXCONPAIR` contacts, which is left to the caller.
    """
    if shapes[0] != "hfield" or shapes[1] not in _EXTENTS:
        return None
    margins = (model.geom_margin, model.geom_gap, model.pair_margin, model.pair_gap, model.opt.o_margin)
    box = functools.partial(prisms.box, has_margin=any(map(np.any, margins)))
    against: dict[str, Callable[..., Touches]] = {
        "sphere": prisms.sphere,
        "capsule": prisms.capsule,
        "box": box,
    }
    cells = np.stack([model.hfield_ncol, model.hfield_nrow], 1).astype(np.int32) - 1
    tables = cells, model.hfield_adr.astype(np.int32), model.hfield_size.copy()
    elevations = model.hfield_data.copy()

    def collide(field: Solid, solid: Solid, reach: jax.Array, part: jax.Array) -> Touches:
        local, dtype = seen_from(field, solid), solid.centre.dtype
        which = field.asset if len(cells) > 1 else 0
        counts, address, size = (
            jnp.asarray(table, dtype if table.dtype.kind == "f" else None)[which] for table in tables
        )
        spacing, extent = 2 * size[:2] / counts.astype(dtype), _EXTENTS[shapes[1]](local) + reach
        cell, triangle, exists = _under(local.centre[:2] + size[:2], extent[:2], spacing, counts, part)

        nodes = cell + triangle
        entries = address + nodes[:, 1] * (counts[0] + 1) + nodes[:, 0]
        heights = jnp.asarray(elevations).at[entries].get(mode="clip") * size[2] - local.centre[2]
        base = -size[3] - local.centre[2]

        def touch() -> Touches:
            # Measured from the field's middle, so that only the solid's own position is rounded.
            origin = (cell.astype(dtype) - counts.astype(dtype) / 2) * spacing - local.centre[:2]
            outline = triangle.astype(dtype) * spacing
            along, _ = direction(jnp.roll(outline, -1, 0) - outline)
            walls = jnp.column_stack([along[:, 1], -along[:, 0], jnp.zeros(3, dtype)])
            prism = prisms.Prism(jnp.column_stack([origin + outline, heights]), base, walls)
            distance, point, normal = against[shapes[1]](prism, local, reach)
            turn = field.rotation.T
            return within(reach, Touches(distance, solid.centre + point @ turn, normal @ turn))

        return only_if(exists & (heights.max() >= -extent[2]) & (base <= extent[2]), touch, 1, dtype)

    return collide


def _under(
    centre: jax.Array, extent: jax.Array, spacing: jax.Array, counts: jax.Array, part: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The cell and the triangle of a prism under a rectangle, and whether there are so many prisms."""
    limit = counts.astype(centre.dtype)
    first = jnp.clip(jnp.floor((centre - extent) / spacing), 0, limit)
    span = jnp.clip(jnp.ceil((centre + extent) / spacing), 0, limit) - first
    # In floats, since a CPU's lanes cannot divide integers together.
    number = jnp.asarray(part >> 1, centre.dtype)
    row = jnp.floor((number + 0.5) / jnp.maximum(span[0], 1))
    cell = (first + jnp.stack([number - row * span[0], row])).astype(jnp.int32)
    return cell, jnp.where(part & 1, _TRIANGLES[1], _TRIANGLES[0]), number < span[0] * span[1]


def parts(model: mujoco.MjModel, first_geom: int, second_geom: int) -> int:
    """The most prisms of a height field, the first geom, that can lie under the second's bounding box."""
    geoms, field = [first_geom, second_geom], model.geom_dataid[first_geom]
    listed = np.isin(model.pair_geom1, geoms) & np.isin(model.pair_geom2, geoms)
    own = max(model.geom_margin[geoms].sum(), model.opt.o_margin) + model.geom_gap[geoms].sum()
    reach = (np.maximum(model.pair_margin, model.opt.o_margin) + model.pair_gap)[listed].max(initial=own)
    cells = np.array([model.hfield_ncol[field], model.hfield_nrow[field]]) - 1
    width = (model.geom_rbound[second_geom] + reach) / model.hfield_size[field, :2] * cells
    return 2 * int(np.minimum(np.floor(width + 1e-3) + 2, cells).prod())
