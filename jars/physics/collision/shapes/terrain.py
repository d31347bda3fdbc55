"""A height field against a sphere, a capsule or a box.

As in MuJoCo, each cell of the field is two triangular prisms, and each prism under the solid's bounding box
has a contact of its own. One call of a collider tries one prism, or several under a sphere.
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
from jars.physics.model import support

# [2, 3, 2]: the column and the row of each corner of a cell's two triangles, anticlockwise.
_TRIANGLES = np.array([[[0, 0], [1, 1], [0, 1]], [[0, 0], [1, 0], [1, 1]]], np.int32)

# A sphere's contact is quick to find, and several prisms' heights arrive almost as soon as one's.
AT_ONCE = {"sphere": 8, "capsule": 1, "box": 1}

# Half of a solid's bounding box, along the axes that its rotation is given in.
_EXTENTS: dict[str, Callable[[Solid], jax.Array]] = {
    "sphere": lambda solid: jnp.full(3, solid.size[0]),
    "capsule": lambda solid: solid.size[0] + solid.size[1] * jnp.abs(solid.rotation[:, 2]),
    "box": lambda solid: jnp.abs(solid.rotation) @ solid.size,
}


def collider(model: mujoco.MjModel, shapes: tuple[str, str]) -> Collider | None:
    """The collider of the model's height fields with a sphere, a capsule or a box. None for any other pair.

    The prisms under the solid are counted in MuJoCo's order, and each `part` has the next `AT_ONCE` of them.
    The heights are copied now. MuJoCo keeps only a pair's first `mjMAXCONPAIR` contacts, which is left to the
    caller.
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
        base, count = -size[3] - local.centre[2], AT_ONCE[shapes[1]]

        def prism(number: jax.Array) -> tuple[prisms.Prism, jax.Array]:
            """And whether it may touch."""
            cell, triangle, exists = _under(local.centre[:2] + size[:2], extent[:2], spacing, counts, number)
            nodes = cell + triangle
            entries = address + nodes[:, 1] * (counts[0] + 1) + nodes[:, 0]
            heights = jnp.asarray(elevations).at[entries].get(mode="clip") * size[2] - local.centre[2]
            # Measured from the field's middle, so that only the solid's own position is rounded.
            origin = (cell.astype(dtype) - counts.astype(dtype) / 2) * spacing - local.centre[:2]
            outline = triangle.astype(dtype) * spacing
            along, _ = direction(jnp.roll(outline, -1, 0) - outline)
            walls = jnp.column_stack([along[:, 1], -along[:, 0], jnp.zeros(3, dtype)])
            is_near = exists & (heights.max() >= -extent[2]) & (base <= extent[2])
            return prisms.Prism(jnp.column_stack([origin + outline, heights]), base, walls), is_near

        found, near = jax.vmap(prism)(part * count + np.arange(count, dtype=np.int32))

        def touch() -> Touches:
            _, touches = jax.lax.scan(
                lambda _, x: (None, against[shapes[1]](x, local, reach)), None, found, unroll=True
            )
            (distance, point, normal), turn = (x[:, 0] for x in touches), field.rotation.T
            distance = jnp.where(near, distance, jnp.inf)
            return within(reach, Touches(distance, solid.centre + point @ turn, normal @ turn))

        return only_if(near.any(), touch, count, dtype)

    return collide


def _under(
    centre: jax.Array, extent: jax.Array, spacing: jax.Array, counts: jax.Array, prism: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The cell and the triangle of a prism under a rectangle, and whether there are so many prisms."""
    limit = counts.astype(centre.dtype)
    first = jnp.clip(jnp.floor((centre - extent) / spacing), 0, limit)
    span = jnp.clip(jnp.ceil((centre + extent) / spacing), 0, limit) - first
    # In floats, since a CPU's lanes cannot divide integers together.
    number = jnp.asarray(prism >> 1, centre.dtype)
    row = jnp.floor((number + 0.5) / jnp.maximum(span[0], 1))
    cell = (first + jnp.stack([number - row * span[0], row])).astype(jnp.int32)
    return cell, jnp.where(prism & 1, _TRIANGLES[1], _TRIANGLES[0]), number < span[0] * span[1]


def parts(model: mujoco.MjModel, first_geom: int, second_geom: int) -> int:
    """How many cover all the prisms of a height field, the first geom, that can lie under the second."""
    geoms, field = [first_geom, second_geom], model.geom_dataid[first_geom]
    listed = np.isin(model.pair_geom1, geoms) & np.isin(model.pair_geom2, geoms)
    own = max(model.geom_margin[geoms].sum(), model.opt.o_margin) + model.geom_gap[geoms].sum()
    reach = (np.maximum(model.pair_margin, model.opt.o_margin) + model.pair_gap)[listed].max(initial=own)
    cells = np.array([model.hfield_ncol[field], model.hfield_nrow[field]]) - 1
    width = (model.geom_rbound[second_geom] + reach) / model.hfield_size[field, :2] * cells
    most = 2 * int(np.minimum(np.floor(width + 1e-3) + 2, cells).prod())
    return -(-most // AT_ONCE[support.enum_name(mujoco.mjtGeom, model.geom_type[second_geom])])
