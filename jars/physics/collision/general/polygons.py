"""Cutting a polygon by planes, and choosing four of its corners.

MuJoCo's choice depends on which corner comes first, so a cut orders them as Sutherland and Hodgman (1974) do.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial


class Polygon(NamedTuple):
    """Corners in order round a polygon."""

    corners: jax.Array  # [room, 3], of which the rows after `sides` mean nothing
    sides: jax.Array  # []

    def corner(self, turn: jax.Array) -> jax.Array:
        """One corner, by a computed index."""
        return jax.lax.dynamic_index_in_dim(self.corners, turn, keepdims=False, allow_negative_indices=False)


class _Walk(NamedTuple):
    turn: jax.Array  # the corner that the walk is heading for
    behind: jax.Array  # [3], the corner before it
    has_crossed: jax.Array  # whether the side between them has given its crossing
    given: jax.Array  # how many corners so far


def clip(
    corner: Callable[[jax.Array], jax.Array],
    sides: jax.Array,
    plane: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    planes: jax.Array,
    blank: jax.Array,
) -> Polygon:
    """What lies above several planes, of the polygon with corners `corner(0)` to `corner(sides - 1)`.

    `plane(k)` gives a point and a normal. The last of the `planes` only drops corners, and adds none where
    sides cross it. The result has the shape and type of `blank`, and corners that do not fit are lost.
    """

    def cut(state: tuple[jax.Array, Polygon]) -> tuple[jax.Array, Polygon]:
        number, polygon = state
        origin, normal = plane(number)
        is_last = number == planes - 1

        def advance(state: tuple[_Walk, jax.Array]) -> tuple[_Walk, jax.Array]:
            turn, behind, has_crossed, given = state[0]
            # The last plane keeps the order. Any other starts from the second corner.
            index = jnp.where(is_last, turn - 1, jnp.where(turn == polygon.sides, 0, turn))
            ahead = jax.lax.cond(number == 0, corner, polygon.corner, index)
            before, after = (behind - origin) @ normal, (ahead - origin) @ normal
            crosses = ((before >= 0) != (after >= 0)) & ~has_crossed & ~is_last & (turn > 0)
            crossing = behind + before / jnp.where(crosses, before - after, 1) * (ahead - behind)
            gives = crosses | ((after >= 0) & (turn > 0))
            walk = _Walk(turn + ~crosses, jnp.where(crosses, behind, ahead), crosses, given + gives)
            return walk, jnp.where(crosses, crossing, ahead)

        def next_corner(walk: _Walk, _: None) -> tuple[_Walk, jax.Array]:
            return jax.lax.while_loop(
                lambda state: (state[0].turn <= polygon.sides) & (state[0].given == walk.given),
                advance,
                (walk, blank[0]),
            )

        start = _Walk(jnp.int32(0), blank[0], jnp.array(False), jnp.int32(0))
        walk, corners = jax.lax.scan(next_corner, start, length=len(blank))
        return number + 1, Polygon(corners, walk.given)

    start = (jnp.int32(0), Polygon(blank, sides))
    return jax.lax.while_loop(lambda state: (state[0] < planes) & (state[1].sides > 0), cut, start)[1]


class _Calipers(NamedTuple):
    quad: jax.Array  # [4]
    moving: jax.Array  # which of the four is tried one corner further on
    best: jax.Array  # [4]
    area: jax.Array  # of `best`, doubled and squared
    steps: jax.Array


def four_corners(polygon: Polygon) -> jax.Array:
    """The corners that MuJoCo keeps: the first four, or of more than four a large quadrilateral.

    For each place of its first corner, the fourth moves on while the area sets a record, and after each such
    move the third and then the second do.
    """
    which = jnp.arange(4, dtype=np.int32)

    def onward(quad: jax.Array, moves: jax.Array) -> jax.Array:
        return jnp.where(moves, jnp.where(quad + 1 == polygon.sides, 0, quad + 1), quad)

    def step(state: _Calipers) -> _Calipers:
        quad, moving, best, record, steps = state
        tried = onward(quad, which == moving)
        a, b, c, d = map(polygon.corner, tried)
        doubled = jnp.cross(a - c, b - d)
        area = spatial.dot(doubled, doubled)
        # A regular polygon has many equal areas, which rounding should not rank.
        grows = area > record * (1 + 32 * jnp.finfo(area.dtype).eps)
        # Once the fourth is stuck, the first moves on, and pushes any that stood where it did.
        is_stuck = ~grows & (moving == 3)
        pushed = is_stuck & (jnp.cumprod(quad[1:] == jnp.append(quad[0], onward(quad, which > 0)[1:3])) > 0)
        quad = jnp.where(grows, tried, onward(quad, jnp.append(False, pushed)) + (is_stuck & (which == 0)))
        moving = jnp.where(grows, jnp.minimum(moving, 2), jnp.where(moving == 2, 1, 3))
        moving = jnp.where(steps == 0, 3, moving)
        return _Calipers(
            quad, moving, jnp.where(grows, tried, best), jnp.where(grows, area, record), steps + 1
        )

    most_steps = 16 * len(polygon.corners)
    start = _Calipers(which, jnp.int32(-1), which, jnp.full((), -1, polygon.corners.dtype), jnp.int32(0))
    end = jax.lax.while_loop(
        lambda state: (polygon.sides > 4) & (state.quad[0] < polygon.sides) & (state.steps < most_steps),
        step,
        start,
    )
    return jnp.stack([polygon.corner(turn) for turn in end.best])
