"""Colliders for meshes, ellipsoids and cylinders: the pairs that MuJoCo gives its general convex routine."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.physics import spatial
from jars.physics.collision.general import cores, faces, hulls, manifold, separation
from jars.physics.collision.general.closest import Closest, closest
from jars.physics.collision.shapes import planes
from jars.physics.collision.shapes.base import Collider, GapFinder, Solid, Touches
from jars.physics.collision.shapes.closed_form import seen_from

_PARTNERS = {
    "plane": ("ellipsoid", "mesh"),
    "sphere": ("ellipsoid", "mesh"),
    "capsule": ("ellipsoid", "cylinder", "mesh"),
    "ellipsoid": ("ellipsoid", "cylinder", "box", "mesh"),
    "cylinder": ("cylinder", "box", "mesh"),
    "box": ("mesh",),
    "mesh": ("mesh",),
}
# Which entry of `geom_size` stretches a core along each of its axes.
_SIZE_ALONG_AXES = {"capsule": (1, 1, 1), "ellipsoid": (0, 1, 2), "cylinder": (0, 0, 1), "box": (0, 1, 2)}


def collider(model: mujoco.MjModel, shapes: tuple[str, str]) -> Collider | None:
    """The collider of two shapes, named as in MJCF with the lower `mjtGeom` first. None if it is not here.

    Its contacts are those to which MuJoCo's converge as `ccd_tolerance` falls and `ccd_iterations` rises.
    """
    if shapes[1] not in _PARTNERS.get(shapes[0], ()):
        return None
    tables = {"box": hulls.cube(), **({"mesh": hulls.of_meshes(model)} if "mesh" in shapes else {})}
    if shapes[0] == "plane":
        return functools.partial(planes.mesh, tables["mesh"]) if shapes[1] == "mesh" else planes.ellipsoid
    spreads = not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_MULTICCD
    return functools.partial(_collide, shapes, tables, spreads and not {"sphere", "ellipsoid"} & set(shapes))


def gap_finder(model: mujoco.MjModel, shapes: tuple[str, str]) -> GapFinder | None:
    """For a pair with a mesh, whose collider takes several times as long to find that they are apart."""
    if shapes[1] != "mesh" or shapes[0] in ("plane", "hfield"):
        return None
    tables = {"box": hulls.cube(), "mesh": hulls.of_meshes(model)}

    def gap(first: Solid, second: Solid, axis: jax.Array) -> jax.Array:
        # Only its sign matters, so float32 will do for any model.
        solids = [Solid._make([*map(jnp.float32, x[:3]), x.asset]) for x in _in_the_second(first, second)]
        one, two = (cores.core(shapes[k], solids[k], tables.get(shapes[k])) for k in range(2))
        axis = spatial.unit(axis)[0]
        extent = jnp.abs(solids[0].centre).sum() + solids[0].size.max() + solids[1].size.max()
        # What rounding can add must never hide a contact.
        return (
            -cores.difference(one, two, axis).point @ axis
            - cores.radius(shapes[0], solids[0])
            - 1e-5 * extent
        )

    return gap


def _in_the_second(first: Solid, second: Solid) -> tuple[Solid, Solid]:
    """In the second's frame, half of the support points need no turning."""
    dtype = first.centre.dtype
    return seen_from(second, first), second._replace(
        centre=jnp.zeros(3, dtype), rotation=jnp.eye(3, dtype=dtype)
    )


def lacking(model: mujoco.MjModel, geoms: set[int]) -> list[str]:
    """Why the meshes among these geoms would not get MuJoCo's contacts."""
    reasons = []
    for mesh in sorted(
        {int(model.geom_dataid[g]) for g in geoms if model.geom_type[g] == mujoco.mjtGeom.mjGEOM_MESH}
    ):
        name, graph = model.mesh(mesh).name, model.mesh_graphadr[mesh]
        if graph < 0 or not model.mesh_polynum[mesh]:
            reasons.append(f"collisions of the mesh '{name}', which has no convex hull")
        elif hulls.has_strays(model, mesh):
            reasons.append(f"maxhullvert on the mesh '{name}', which has fewer than ten vertices")
    return reasons


def _collide(
    shapes: tuple[str, str],
    tables: dict[str, hulls.Hulls],
    spreads: bool,
    first: Solid,
    second: Solid,
    reach: jax.Array,
    part: jax.Array,
) -> Touches:
    dtype = first.centre.dtype
    a, b, reach = jax.lax.stop_gradient((first, second, jnp.asarray(reach, dtype)))
    solids = _in_the_second(a, b)
    one, two = (cores.core(shapes[k], solids[k], tables.get(shapes[k])) for k in range(2))
    radius = cores.radius(shapes[0], a)
    guess, apart = spatial.unit(-solids[0].centre)
    tolerance = max(float(jnp.finfo(dtype).eps), 1e-11) * (apart + a.size.max() + b.size.max())
    facet, is_near, overlaps = separation.separate(one, two, guess, reach + radius, tolerance)
    contacts = 1 if not spreads else 2 if shapes[0] == "capsule" else 4

    def touch() -> Touches:
        found = closest(one, two, facet, overlaps, tolerance)
        distance = found.distance - radius
        is_touching = is_near & (distance < reach)
        touches = Touches(
            jnp.where(is_touching & (np.arange(contacts) == 0), distance, np.inf),
            jnp.tile(found.point + (radius + distance / 2) * found.normal, (contacts, 1)),
            jnp.tile(found.normal, (contacts, 1)),
        )
        if spreads:
            several = _several(shapes, tables, solids, found, reach, is_touching)
            touches = jax.tree.map(
                functools.partial(jnp.where, several.distance[0] < np.inf), several, touches
            )
        distances, points, normals = touches
        return Touches(distances, b.centre + points @ b.rotation.T, normals @ b.rotation.T)

    zeros = jnp.zeros((contacts, 3), dtype)
    blank = Touches(zeros[:, 0] + np.inf, zeros, zeros + b.rotation @ facet.normal)
    return _with_derivatives(shapes, first, second, jax.lax.cond(is_near, touch, lambda: blank))


def _several(
    shapes: tuple[str, str],
    tables: dict[str, hulls.Hulls],
    solids: tuple[Solid, Solid],
    found: Closest,
    reach: jax.Array,
    is_wanted: jax.Array,
) -> Touches:
    """The contacts of a face with a face or an edge. All are unused if there is no such pair."""
    # MuJoCo takes a capsule's edge from its surface, swollen by half of the reach.
    swell = reach / 2 if shapes[0] == "capsule" else jnp.zeros_like(reach)
    lift = cores.radius(shapes[0], solids[0]) + swell
    points = found.point + lift * found.normal, found.point + found.distance * found.normal

    def surroundings(k: int) -> faces.Surroundings:
        shape, solid, feature = shapes[k], solids[k], found.features[k]
        if shape == "capsule":
            return faces.capsule(solid, points[k])
        if shape == "cylinder":
            return faces.cylinder(solid, feature, points[k])
        return faces.polyhedron(tables[shape], solid, solid.size if shape == "box" else 1.0, feature)

    distance, point, normal = manifold.spread(
        surroundings(0), surroundings(1), found, reach - swell, is_wanted
    )
    return Touches(distance + swell, point - swell / 2 * normal, normal)


def _with_derivatives(shapes: tuple[str, str], first: Solid, second: Solid, touches: Touches) -> Touches:
    """The same values, moving as if each contact were a point fixed in each solid and the normal stood still.

    At a deepest or nearest point that is the distance's exact derivative, by Danskin's theorem.
    """
    distance, point, normal = touches
    half = jnp.where(distance < np.inf, distance / 2, 0)[:, None] * normal

    def drift(shape: str, solid: Solid, surface: jax.Array, outward: jax.Array) -> jax.Array:
        # Each term has a factor that is zero in value, so a kernel holds none of this.
        still = jax.lax.stop_gradient(solid)
        change = Solid(*(now - then for now, then in zip(solid, still, strict=True)))
        local = (surface - cores.radius(shape, still) * outward - still.centre) @ still.rotation
        axes = _SIZE_ALONG_AXES.get(shape)
        growth = 0 if axes is None else change.size[np.array(axes)] / still.size[np.array(axes)]
        moved = change.centre + local @ change.rotation.T + (local * growth) @ still.rotation.T
        return moved + cores.radius(shape, change) * outward

    one, two = drift(shapes[0], first, point - half, normal), drift(shapes[1], second, point + half, -normal)
    return Touches(distance + spatial.dot(two - one, normal), point + (one + two) / 2, normal)
