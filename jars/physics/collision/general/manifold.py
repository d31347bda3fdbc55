"""Several contacts where a face or an edge lies nearly flat on a face, by MuJoCo's `multiccd` rules."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.collision.general import polygons
from jars.physics.collision.general.closest import Closest
from jars.physics.collision.general.faces import Surroundings
from jars.physics.collision.shapes.base import Touches

# MuJoCo's cosine and sine of the angle, about 5 degrees, within which two things lie flat on each other.
_COSINE, _SINE = 0.996, 0.0888
# A cut adds at most one corner to a convex polygon, and most take some away.
_SPARE_CORNERS = 16


class _Match(NamedTuple):
    is_found: jax.Array
    turns: jax.Array  # [2], which face or edge of each solid


def spread(
    first: Surroundings, second: Surroundings, found: Closest, gap: jax.Array, is_wanted: jax.Array
) -> Touches:
    """Up to four contacts, or for a capsule two; all unused if nothing lies flat.

    One solid's face or edge is cut to the outline of the other's face. The corners that remain, and that
    are no more than `gap` above that face, are the contacts.
    """
    on_faces = _facing_faces(first, second, found.normal, is_wanted)
    one, two = found.features
    # Only one solid's edges are tried: those of the solid that touches with less.
    is_flipped = ~on_faces.is_found & (first.edge_count > 0) & (second.face_count > 0)
    is_flipped &= (one.distinct <= two.distinct) | (first.face_count == 0)
    on_edge = _flat_edge(first, second, found.normal, is_flipped, is_wanted & ~on_faces.is_found)
    is_edge, is_found = on_edge.is_found, on_edge.is_found | on_faces.is_found
    turns = jnp.where(is_edge, on_edge.turns, on_faces.turns)

    most, least = max(first.most_sides, second.most_sides), min(first.most_sides, second.most_sides)
    room, dtype = most + min(least, _SPARE_CORNERS) if least else 4, found.normal.dtype
    contacts = 4 if least else 2

    def cut() -> Touches:
        (face_one, normal_one), (face_two, normal_two) = first.face(turns[0]), second.face(turns[1])
        ends = jnp.where(is_flipped, first.edge(turns[0]), second.edge(turns[1]))
        up = jnp.where(is_flipped, normal_two, normal_one)
        walls = jnp.where(is_flipped, second.sides(face_two), first.sides(face_one))

        def post(turn: jax.Array) -> jax.Array:
            turn = jnp.where(turn >= walls, 0, turn)
            return jnp.where(is_flipped, second.corner(face_two, turn), first.corner(face_one, turn))

        def plane(turn: jax.Array) -> tuple[jax.Array, jax.Array]:
            start, is_wall = post(turn), turn < walls
            inward = jnp.cross(post(turn + 1) - start, up)
            return jnp.where(is_wall, start, start + gap * up), jnp.where(is_wall, inward, -up)

        def corner(turn: jax.Array) -> jax.Array:
            return jnp.where(is_edge, jnp.where(turn == 0, ends[0], ends[1]), second.corner(face_two, turn))

        sides = jnp.where(is_found, jnp.where(is_edge, 2, second.sides(face_two)), 0)
        polygon = polygons.clip(corner, sides, plane, walls + 1, jnp.zeros((room, 3), dtype))
        corners = polygons.four_corners(polygon) if least else polygon.corners
        # A cut doubles an edge's end. MuJoCo drops the copies only where it has more than two points.
        lengths = spatial.dot(corners - corners[0], corners - corners[0])
        other = jnp.where((polygon.sides > 2) & (lengths[2] > lengths[1]), corners[2], corners[1])
        corners = corners.at[1].set(jnp.where(is_edge, other, corners[1]))[:contacts]
        count = jnp.where(is_edge, jnp.minimum(polygon.sides, 2), polygon.sides)

        heights = (corners - post(jnp.int32(0))) @ up
        down = jnp.where(is_edge, -up, normal_two)
        distance = -heights * (up @ down)
        return Touches(
            jnp.where(np.arange(contacts) < count, distance, jnp.inf),
            corners - heights[:, None] * up - distance[:, None] / 2 * down,
            jnp.broadcast_to(jnp.where(is_flipped, down, -down), corners.shape),
        )

    zeros = jnp.zeros((contacts, 3), dtype)
    return jax.lax.cond(is_found, cut, lambda: Touches(zeros[:, 0] + jnp.inf, zeros, zeros))


def _facing_faces(
    first: Surroundings, second: Surroundings, normal: jax.Array, is_wanted: jax.Array
) -> _Match:
    """The pair of faces that are most nearly opposed, if they are nearly enough."""

    def compare(state: tuple[jax.Array, jax.Array, _Match]) -> tuple[jax.Array, jax.Array, _Match]:
        turns, least, match = state
        one, two = first.face(turns[0])[1], second.face(turns[1])[1]
        # Unlike a cosine, the chord still tells nearly parallel faces apart in float32.
        chord = spatial.dot(one + two, one + two)
        wins = (one @ normal > _SINE) & (two @ normal < -_SINE) & (chord < least)
        match = _Match(match.is_found | wins, jnp.where(wins, turns, match.turns))
        return _next(turns, second.face_count), jnp.where(wins, chord, least), match

    turns = jnp.zeros(2, np.int32)
    return jax.lax.while_loop(
        lambda state: is_wanted & (state[0][0] < first.face_count) & (second.face_count > 0),
        compare,
        (turns, jnp.full((), 2 - 2 * _COSINE, normal.dtype), _Match(jnp.array(False), turns)),
    )[2]


def _flat_edge(
    first: Surroundings, second: Surroundings, normal: jax.Array, is_flipped: jax.Array, is_wanted: jax.Array
) -> _Match:
    """The first edge of `second` that lies flat on a face of `first`, or if flipped the other way round."""
    faces = jnp.where(is_flipped, second.face_count, first.face_count)
    edges = jnp.where(is_flipped, first.edge_count, second.edge_count)

    def compare(match: _Match) -> _Match:
        face, edge = match.turns
        inward = jnp.where(is_flipped, -second.face(face)[1], first.face(face)[1])
        start, end = jnp.where(is_flipped, first.edge(edge), second.edge(edge))
        is_flat = ((end - start) @ inward) ** 2 < _SINE**2 * spatial.dot(end - start, end - start)
        wins = is_flat & (inward @ normal > 0)
        return _Match(wins, jnp.where(wins, match.turns, _next(match.turns, edges)))

    is_found, turns = jax.lax.while_loop(
        lambda match: is_wanted & ~match.is_found & (match.turns[0] < faces) & (edges > 0),
        compare,
        _Match(jnp.array(False), jnp.zeros(2, np.int32)),
    )
    return _Match(is_found, jnp.where(is_flipped, turns[::-1], turns))


def _next(turns: jax.Array, inner_count: jax.Array) -> jax.Array:
    """Counts through pairs, with the second running fastest."""
    wraps = turns[1] + 1 == inner_count
    return jnp.stack([turns[0] + wraps, jnp.where(wraps, 0, turns[1] + 1)])
