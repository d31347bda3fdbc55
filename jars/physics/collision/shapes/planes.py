"""A plane against a mesh or an ellipsoid."""

import jax
import jax.numpy as jnp

from jars.physics import spatial
from jars.physics.collision.general.hulls import Hulls
from jars.physics.collision.shapes.base import Solid, Touches


def ellipsoid(plane: Solid, solid: Solid, reach: jax.Array, part: jax.Array) -> Touches:
    """One contact, at the ellipsoid's lowest point."""
    down = -plane.rotation[:, 2] @ solid.rotation
    lowest = solid.size * spatial.unit(solid.size * down)[0]
    return _touches(plane, solid, lowest[None], jnp.ones(1, bool), reach)


def mesh(hulls: Hulls, plane: Solid, solid: Solid, reach: jax.Array, part: jax.Array) -> Touches:
    """Up to four contacts: the lowest vertex, and others of the most level face that meets there."""
    down = jax.lax.stop_gradient(-plane.rotation[:, 2] @ solid.rotation)
    lowest, vertex = hulls.farthest(solid.asset, down)
    is_near = spatial.dot(solid.centre - plane.centre, plane.rotation[:, 2]) - lowest @ down <= reach
    first = hulls.corner_start(vertex)
    last = jnp.where(is_near, hulls.corner_start(vertex + 1), first)

    def compare(state: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        corner, best, least = state
        # Unlike a cosine, the chord still tells nearly level faces apart in float32.
        chord = hulls.normal(hulls.corner_face(corner)) - down
        tilt = spatial.dot(chord, chord)
        return corner + 1, jnp.where(tilt < least, corner, best), jnp.minimum(tilt, least)

    _, corner, _ = jax.lax.while_loop(
        lambda s: s[0] < last, compare, (first, first, jnp.full((), 9, down.dtype))
    )
    feet = hulls.corner_feet(corner)
    others = jnp.stack([hulls.vertex(foot) for foot in feet])
    counts = (last > first) & (feet >= 0) & (others @ down >= 0)
    return _touches(plane, solid, jnp.vstack([lowest, others]), jnp.append(True, counts), reach)


def _touches(plane: Solid, solid: Solid, local: jax.Array, counts: jax.Array, reach: jax.Array) -> Touches:
    normal = plane.rotation[:, 2]
    points = solid.centre + spatial.rotate(solid.rotation, local)
    distance = spatial.dot(points - plane.centre, normal)
    return Touches(
        jnp.where(counts & (distance <= reach), distance, jnp.inf),
        points - normal * (distance / 2)[:, None],
        jnp.broadcast_to(normal, points.shape),
    )
