"""Spheres and capsules against each other, and a sphere against a cylinder."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.physics.collision.shapes.base import Collider, Solid, Touches
from jars.physics.collision.shapes.closed_form import (
    AXES,
    direction,
    nearest_places,
    only_if,
    rounding,
    seen_from,
    sign,
    within,
)
from jars.physics.spatial import dot

_ENDS = np.array([-1, 1], np.float32)
# The angle under which MuJoCo takes two capsules as parallel.
_PARALLEL = 1e-4


def collider(model: mujoco.MjModel, shapes: tuple[str, str]) -> Collider | None:
    """The collider of two spheres or capsules, or of a sphere and a cylinder. None for any other pair."""
    return {
        ("sphere", "sphere"): _sphere_sphere,
        ("sphere", "capsule"): _sphere_capsule,
        ("sphere", "cylinder"): _sphere_cylinder,
        ("capsule", "capsule"): _capsule_capsule,
    }.get(shapes)


def _across(first: Solid, second: Solid) -> jax.Array:
    """MuJoCo's normal where two centres or axes meet, and the line between them is only rounding."""
    crossed = jnp.cross(first.rotation[:, 2], second.rotation[:, 2])
    return direction(crossed, AXES[0], rounding(crossed))[0]


def _balls(first: Solid, second: Solid, start: jax.Array, line: jax.Array) -> Touches:
    """For each row, the contact of a sphere of the first solid at `start` with one at `start + line`."""
    radii = first.size[0] + second.size[0]
    normal, length = direction(line, _across(first, second), rounding(line) * radii)
    distance = length - radii
    return Touches(distance, start + normal * (first.size[0] + distance / 2)[:, None], normal)


def _one_ball(first: Solid, second: Solid, start: jax.Array, line: jax.Array, reach: jax.Array) -> Touches:
    near = dot(line, line) <= (first.size[0] + second.size[0] + reach) ** 2
    return only_if(near, lambda: _balls(first, second, start[None], line[None]), 1, line.dtype)


def _sphere_sphere(first: Solid, second: Solid, reach: jax.Array, part: jax.Array) -> Touches:
    return _one_ball(first, second, first.centre, second.centre - first.centre, reach)


def _sphere_capsule(sphere: Solid, capsule: Solid, reach: jax.Array, part: jax.Array) -> Touches:
    apart, axis, half = capsule.centre - sphere.centre, capsule.rotation[:, 2], capsule.size[1]
    return _one_ball(
        sphere, capsule, sphere.centre, apart - axis * jnp.clip(dot(apart, axis), -half, half), reach
    )


def are_parallel(a: jax.Array, b: jax.Array) -> jax.Array:
    """Whether capsules with these axes touch at both ends of the stretch that they share."""
    return dot(jnp.cross(a, b), jnp.cross(a, b)) < _PARALLEL**2


def shared_end(
    end: np.ndarray, apart: jax.Array, a: jax.Array, half: jax.Array, b: jax.Array, other_half: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`nearest_places` for parallel segments: the `end`, 1 or -1, of a stretch that may be one point."""
    place = jnp.clip(dot(apart, a) + other_half * end, -half, half)
    opposite = jnp.clip(dot(a, b) * place - dot(apart, b), -other_half, other_half)
    return place, jnp.where(jnp.abs(place) < half, sign(dot(a, b)) * other_half * end, opposite)


def _capsule_capsule(first: Solid, second: Solid, reach: jax.Array, part: jax.Array) -> Touches:
    apart, a, b = second.centre - first.centre, first.rotation[:, 2], second.rotation[:, 2]
    half, other_half = first.size[1], second.size[1]
    s, t = nearest_places(apart, a, half, b, other_half)
    line = apart + t * b - s * a

    def touching() -> Touches:
        parallel = are_parallel(a, b)
        ends, opposite = shared_end(_ENDS, apart, a, half, b, other_half)
        starts = jnp.where(parallel, ends, s)[:, None] * a
        lines = apart + jnp.where(parallel, opposite, t)[:, None] * b - starts
        touches = _balls(first, second, first.centre + starts, lines)
        return within(
            reach, touches._replace(distance=jnp.where(parallel | (_ENDS < 0), touches.distance, jnp.inf))
        )

    return only_if(dot(line, line) <= (first.size[0] + second.size[0] + reach) ** 2, touching, 2, line.dtype)


def _sphere_cylinder(sphere: Solid, cylinder: Solid, reach: jax.Array, part: jax.Array) -> Touches:
    centre, radius = seen_from(cylinder, sphere).centre, sphere.size[0]
    outward, from_axis = direction(centre[:2])
    # In the half plane through the axis and the sphere, the cylinder is a rectangle.
    gaps = jnp.stack([from_axis, jnp.abs(centre[2])]) - cylinder.size[:2]
    way, length = direction(jnp.maximum(gaps, 0), jnp.where(gaps[1] > gaps[0], AXES[1, :2], AXES[0, :2]))
    distance = jnp.where(length > 0, length, gaps.max()) - radius
    normal = jnp.append(-way[0] * outward, way[1] * sign(-centre[2]))
    normal, _ = direction(cylinder.rotation @ normal, _across(sphere, cylinder))
    point = sphere.centre + normal * (radius + distance / 2)
    return within(reach, Touches(distance[None], point[None], normal[None]))
