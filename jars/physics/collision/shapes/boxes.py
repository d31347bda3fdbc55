"""A sphere, a capsule or a box against a box."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.physics.collision.shapes.base import Collider, Solid, Touches
from jars.physics.collision.shapes.box_box import box_box
from jars.physics.collision.shapes.closed_form import (
    AXES,
    direction,
    largest,
    only_if,
    placed,
    rounding,
    seen_from,
    sign,
    within,
)
from jars.physics.model import versions
from jars.physics.spatial import dot

# A box's edges in MuJoCo's order, as the side of each slab that they lie on: 0 for the one they run through.
_EDGES = np.array(
    [np.insert([a, b], axis, 0) for axis in range(3) for b in (-1, 1) for a in (-1, 1)], np.float32
)
# At a smaller angle an edge is passed over, and those at its ends stand for it.
_PARALLEL = 1e-6


def collider(model: mujoco.MjModel, shapes: tuple[str, str]) -> Collider | None:
    """The collider of a sphere, a capsule or a box with a box, and None for any other pair of shapes."""
    colliders = {"sphere": _sphere_box, "capsule": _capsule_box, "box": box_box}
    return colliders.get(shapes[0]) if shapes[1] == "box" else None


def _ball(centre: jax.Array, radius: jax.Array, size: jax.Array) -> Touches:
    """One contact, without a leading axis, of a sphere with a box at the origin."""
    depth, inward = largest(jnp.abs(centre) - size, AXES * sign(-centre))
    normal, length = direction(jnp.clip(centre, -size, size) - centre, inward)
    distance = jnp.where(length > 0, length, depth) - radius
    return Touches(distance, centre + normal * (radius + distance / 2), normal)


def _sphere_box(sphere: Solid, box: Solid, reach: jax.Array, part: jax.Array) -> Touches:
    touch = _ball(seen_from(box, sphere).centre, sphere.size[0], box.size)
    return within(reach, placed(box, Touches(*(x[None] for x in touch))))


def _capsule_box(capsule: Solid, box: Solid, reach: jax.Array, part: jax.Array) -> Touches:
    """Two spheres of the capsule stand for it: the nearest, and the last that is still over the box."""
    local = seen_from(box, capsule)
    centre, axis, (radius, half, _) = local.centre, local.rotation[:, 2], capsule.size

    def outside(centre: jax.Array) -> Touches:
        planes, slanted = _planes(centre, axis, box.size)
        nearest, sides = _first_place(planes, slanted, half)
        farthest, has_second = _second_place(planes, slanted, half, nearest, sides)
        centres = centre + jnp.stack([nearest, farthest])[:, None] * axis
        touches = jax.vmap(_ball, (0, None, None))(centres, radius, box.size)
        distance = jnp.where(jnp.array([True, has_second]), touches.distance, jnp.inf)
        return touches._replace(distance=distance)

    def near() -> Touches:
        if not versions.CAPSULES_ARE_LIFTED:
            return within(reach, placed(box, outside(centre)))
        depth, way = _way_out(centre, axis, half, box.size)
        lift = jnp.where(depth > 0, depth + radius, 0)
        distance, point, normal = outside(centre + lift * way)
        return within(reach, placed(box, Touches(distance - lift, point - lift / 2 * way, normal)))

    gap = (jnp.abs(centre) - box.size - half * jnp.abs(axis)).max()
    return only_if(gap <= radius + reach, near, 2, centre.dtype)


def _way_out(centre: jax.Array, axis: jax.Array, half: jax.Array, size: jax.Array) -> tuple[jax.Array, ...]:
    """How far a segment must move to leave a box at the origin, and which way: by a face or over an edge."""
    over_edges, lengths = jax.vmap(direction)(jnp.cross(AXES, axis), jnp.asarray(AXES, axis.dtype))
    ways = jnp.concatenate([AXES, jnp.where(lengths[:, None] > _PARALLEL, over_edges, AXES)])
    along = ways @ centre
    depths = jnp.abs(ways) @ size + half * jnp.abs(ways @ axis) - jnp.abs(along)
    least, way = largest(-depths, jnp.where(along[:, None] < 0, -ways, ways))
    return -least, way


def nearest_to_box(centre: jax.Array, axis: jax.Array, half: jax.Array, size: jax.Array) -> jax.Array:
    """The point of a segment that is nearest to a box at the origin, which it does not pierce."""
    return centre + axis * _first_place(*_planes(centre, axis, size), half)[0]


def _planes(centre: jax.Array, axis: jax.Array, size: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Where a line crosses the planes of a box's faces, and its axis, slanted just enough to cross all."""
    least = rounding(axis) ** 2
    slanted = jnp.where(jnp.abs(axis) < least, -least, axis)
    return (jnp.stack([-size, size]) - centre) / slanted, slanted


def _first_place(planes: jax.Array, axis: jax.Array, half: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The place on a segment that is nearest to a box, and the side of each slab that it comes from.

    Places are measured along the segment, which crosses the lower and upper faces' planes at `planes`. The
    squared distance to a feature is then a sum of one parabola for each of its planes. The features are
    the edges, and a face under either end. As in MuJoCo, it is the same when the segment pierces the box.
    """
    weights = axis**2

    def side(place: jax.Array) -> jax.Array:
        ahead = (place > jnp.maximum(*planes)).astype(axis.dtype) - (place < jnp.minimum(*planes))
        return ahead * sign(axis)

    def beyond(place: jax.Array) -> jax.Array:
        return place - jnp.clip(place, jnp.minimum(*planes), jnp.maximum(*planes))

    ends = jnp.stack([-half, half])[:, None]
    end_squares = jnp.where(jnp.abs(side(ends)).sum(1) <= 1, beyond(ends) ** 2 @ weights, jnp.inf)

    free, crossings = _EDGES == 0, jnp.where(_EDGES < 0, planes[0], planes[1])
    pulls = weights * ~free
    skew = pulls.sum(1) > _PARALLEL**2
    to_line = (dot(pulls, crossings) / jnp.where(skew, pulls.sum(1), 1))[:, None]
    # Past an edge's end, the corner's third plane pulls too. The three weights add up to 1.
    to_edge = jnp.clip(to_line - ((beyond(to_line) * free) @ weights)[:, None], -half, half)
    edge_squares = jnp.where(free, beyond(to_edge), to_edge - crossings) ** 2 @ weights

    # MuJoCo counts an edge as its corner if the two lines are nearest past that corner.
    _, place, sides = largest(
        -jnp.concatenate([end_squares, jnp.where(skew, edge_squares, jnp.inf)]),
        jnp.concatenate([ends, to_edge])[:, 0],
        jnp.concatenate([side(ends), jnp.where(free, side(to_line), _EDGES)]),
    )
    return place, jnp.where(sides == 0, side(place), sides)


def _second_place(
    planes: jax.Array, axis: jax.Array, half: jax.Array, first: jax.Array, sides: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Where MuJoCo puts a capsule's second sphere, and whether there is one."""
    enters, leaves = jnp.minimum(*planes), jnp.maximum(*planes)
    before, after = sides * axis < 0, sides * axis > 0
    on_face = jnp.abs(sides).sum() == 1
    # From a face, go to the other end. From an edge or a corner, go the way that leads more over the box.
    forward = jnp.where(on_face, first < 0, dot(before, axis**2) > dot(after, axis**2))
    to_exit = jnp.where(forward, leaves - first, first - enters)
    width = jnp.where(jnp.where(forward, before, after) & ~on_face, leaves - enters, jnp.inf)
    # Not `min()`, whose derivative is 0 / 0 where XLA rounds two copies of its argument differently.
    length = functools.reduce(jnp.minimum, jnp.where(sides == 0, to_exit, width))
    place = jnp.clip(first + jnp.where(forward, length, -length), -half, half)
    return place, on_face | (before.any() & after.any())
