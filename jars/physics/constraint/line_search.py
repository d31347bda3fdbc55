"""MuJoCo's search along one step of its solver, which `ls_iterations` can cut short.

Newton's method runs along the line until the slope changes sign. Each round then narrows that bracket by
three points: its middle, and Newton's step from each end. The cap counts evaluations of the cost.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base import varying
from jars._base.types import PyTree
from jars.physics.constraint.lines import Line

# A point is the lowest if its slope is within this many roundings of the terms that cancel in it.
_ROUNDINGS = 16


class _Point(NamedTuple):
    length: jax.Array
    slope: jax.Array
    curvature: jax.Array
    source: jax.Array  # the length from which Newton's step led here, or else its own

    def ahead(self) -> jax.Array:
        """Where Newton's step from here ends."""
        return self.length - self.slope / self.curvature

    def excess(self) -> jax.Array:
        """Twice what that step would take off the cost."""
        return self.slope**2 / self.curvature


@jax.jit  # traced once, though called from three places
def _evaluate(line: Line, length: jax.Array, source: jax.Array) -> _Point:
    return _Point._make([length, *line.derivatives(length), source])


def _search(line: Line, flat: jax.Array, most: int) -> _Point:
    noise = _ROUNDINGS * jnp.finfo(flat.dtype).eps

    def is_lowest(point: _Point) -> jax.Array:
        size = jnp.abs(line.slope) + point.curvature * jnp.abs(point.length)
        return ~(jnp.abs(point.slope) > jnp.maximum(flat, noise * size))

    def is_one_sided(carry: PyTree) -> jax.Array:
        before, point, count = carry
        has_turned = (count > 2) & (before.slope * jnp.sign(point.slope) < 0)
        return (count < 2) | ((count < most) & ~has_turned & ~is_lowest(point))

    def follow(carry: PyTree) -> PyTree:
        _, point, count = carry
        return point, _evaluate(line, point.ahead(), point.length), count + 1

    # From this made-up point, the first evaluation is at the line's start.
    zero = jnp.zeros_like(flat)
    origin = _Point(zero, zero, zero + 1, zero)
    start = varying.like((origin, origin, jnp.int32(0)), line, flat)
    before, point, count = jax.lax.while_loop(is_one_sided, follow, start)
    is_over = (count >= most) | is_lowest(point)
    start = varying.like(((point, before), point, count + 1, is_over), line)
    ends, found, _, is_over = jax.lax.while_loop(
        lambda now: ~now[3] & (now[2] < most), lambda now: _narrow(line, is_lowest, now[0], now[2]), start
    )

    def lower_end() -> _Point:
        first, second = line.rises(jnp.stack([end.length for end in ends]))
        return _either(jnp.minimum(first, second) < 0, _either(first <= second, *ends), origin)

    return jax.lax.cond(is_over, lambda: found, lower_end)


def _narrow(
    line: Line, is_lowest: Callable[[_Point], jax.Array], ends: tuple[_Point, _Point], count: jax.Array
) -> PyTree:
    """One round: the new ends, a point to stop at, the count of evaluations, and whether to stop."""
    middle = (ends[0].length + ends[1].length) / 2
    lengths = jnp.stack([ends[0].ahead(), ends[1].ahead(), middle])
    sources = jnp.stack([ends[0].length, ends[1].length, middle])
    table = jax.lax.map(lambda x: _evaluate(line, *x), (lengths, sources))
    tried = [_Point._make(field[i] for field in table) for i in range(3)]
    found, narrowed, moves = tried[2], [], jnp.zeros_like(count)
    for point in tried[1::-1]:
        stays = is_lowest(found) & (found.excess() < point.excess())
        found = _either(is_lowest(point) & ~stays, point, found)
    for old in ends:
        end = old
        for point in tried:
            is_nearer = (point.slope * jnp.sign(end.slope) > 0) & (jnp.abs(point.slope) < jnp.abs(end.slope))
            end = _either(is_nearer, point, end)
        narrowed.append(end)
        # MuJoCo evaluates Newton's step anew only from an end that has moved.
        moves += (end.slope != old.slope).astype(count.dtype)
    return tuple(narrowed), found, count + 1 + moves, is_lowest(found) | (moves == 0)


def _either(condition: jax.Array, yes: _Point, no: _Point) -> _Point:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def length(line: Line, flat: jax.Array, most: int) -> jax.Array:
    """What share of a step to take. A slope within `flat` ends the search, as `most` evaluations do."""
    return _search(line, flat, most).length


@length.defjvp
@jax.default_matmul_precision("highest")
def _derivative(most: int, primals: PyTree, tangents: PyTree) -> PyTree:
    """Newton's step ends at the lowest point of the quadratic piece that it starts in, wherever in it."""
    line, flat = jax.lax.stop_gradient(primals)
    point = _search(line, flat, most)
    moved = jax.jvp(
        lambda line: _evaluate(line, point.source, point.source).ahead(), primals[:1], tangents[:1]
    )[1]
    return point.length, moved * (point.length != 0)
