"""MuJoCo's search along one step of its solver, which `ls_iterations` can cut short.

Newton's method runs along the line until the slope changes sign. Each round then narrows that bracket by
three points: its middle, and Newton's step from each end. The cap counts evaluations of the cost.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base import varying
from jars._base.types import PyTree
from jars.physics import active
from jars.physics.constraint.constraints import Group, Row, add_over

# A point is the lowest if its slope is within this many roundings of the terms that cancel in it.
_ROUNDINGS = 16


class _Point(NamedTuple):
    length: jax.Array
    cost: jax.Array  # less that at the line's start
    slope: jax.Array
    curvature: jax.Array
    source: jax.Array  # the length from which Newton's step led here, or else its own

    def ahead(self) -> jax.Array:
        """Where Newton's step from here ends."""
        return self.length - self.slope / self.curvature


class _Line(NamedTuple):
    """The cost along a step."""

    slope: jax.Array  # this and the next are without the constraints
    curvature: jax.Array
    groups: list[Group]  # whose one joint is the share of the step that is taken

    def at(self, length: jax.Array, source: jax.Array) -> _Point:
        """One evaluation."""

        def of_row(length: jax.Array, row: PyTree) -> jax.Array:
            here = length[None]
            rise = jax.lax.stop_gradient(row.cost(here) - row.cost(jnp.zeros_like(here)))
            return jnp.append(rise, row.derivatives(here, jnp.ones_like(here)))

        slope = self.slope + length * self.curvature
        smooth = jnp.stack([length * (self.slope + slope) / 2, slope, self.curvature])
        return _Point._make([length, *add_over(self.groups, of_row, smooth, length), source])


_evaluate = jax.jit(_Line.at)  # traced once, though called from three places


def length(
    mass: jax.Array,
    force: jax.Array,
    groups: list[Group],
    qacc: jax.Array,
    step: jax.Array,
    flat: jax.Array,
    most: int,
) -> jax.Array:
    """What share of `step` to take from `qacc`. A slope within `flat` ends it, as `most` evaluations do."""
    push = mass @ step
    line = _Line(push @ qacc - force @ step, push @ step, [_on_line(x, qacc, step) for x in groups])
    return _length(line, flat, most)


def _on_line(group: Group, qacc: jax.Array, step: jax.Array) -> Group:
    """The same rows along a step. Its start is taken off once, so every evaluation has the same rounding."""

    def of_row(line: PyTree, row: PyTree) -> PyTree:
        reached = row.along_edges(line[0]) if isinstance(row, Row) else row.jacobian @ line[0]
        return row.jacobian @ line[1][:, None], row.reference - reached.reshape(row.reference.shape)

    jacobian, reference = active.map_active(of_row, (qacc, step), group.rows, group.active)
    return group._replace(rows=group.rows._replace(jacobian=jacobian, reference=reference))


def _search(line: _Line, flat: jax.Array, most: int) -> _Point:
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
    origin = _Point(zero, zero, zero, zero + 1, zero)
    start = varying.like((origin, origin, jnp.int32(0)), line, flat)
    before, point, count = jax.lax.while_loop(is_one_sided, follow, start)
    is_over = (count >= most) | is_lowest(point)
    start = varying.like(((point, before), point, count + 1, is_over), line)
    ends, found, _, is_over = jax.lax.while_loop(
        lambda now: ~now[3] & (now[2] < most), lambda now: _narrow(line, is_lowest, now[0], now[2]), start
    )
    best = _either(ends[0].cost <= ends[1].cost, *ends)
    return _either(is_over, found, _either(best.cost < 0, best, origin))


def _narrow(
    line: _Line, is_lowest: Callable[[_Point], jax.Array], ends: tuple[_Point, _Point], count: jax.Array
) -> PyTree:
    """One round: the new ends, a point to stop at, the count of evaluations, and whether to stop."""
    middle = (ends[0].length + ends[1].length) / 2
    lengths = jnp.stack([ends[0].ahead(), ends[1].ahead(), middle])
    sources = jnp.stack([ends[0].length, ends[1].length, middle])
    table = jax.lax.map(lambda x: _evaluate(line, *x), (lengths, sources))
    tried = [_Point._make(field[i] for field in table) for i in range(3)]
    found, narrowed, moves = tried[2], [], jnp.zeros_like(count)
    for point in tried[1::-1]:
        found = _either(is_lowest(point) & ~(is_lowest(found) & (found.cost < point.cost)), point, found)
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


def _found(line: _Line, flat: jax.Array, most: int) -> jax.Array:
    return _search(line, flat, most).length


_length = jax.custom_jvp(_found, nondiff_argnums=(2,))


@_length.defjvp
@jax.default_matmul_precision("highest")
def _derivative(most: int, primals: PyTree, tangents: PyTree) -> PyTree:
    """Newton's step ends at the lowest point of the quadratic piece that it starts in, wherever in it."""
    line, flat = jax.lax.stop_gradient(primals)
    point = _search(line, flat, most)
    moved = jax.jvp(lambda line: line.at(point.source, point.source).ahead(), primals[:1], tangents[:1])[1]
    return point.length, moved * (point.length != 0)
