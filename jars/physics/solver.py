"""Finds the acceleration under constraints, by Newton's method on MuJoCo's convex cost:

    qacc' M qacc / 2 - force' qacc + sum(stiffness * min(slack, 0)^2) / 2

The cost is quadratic for as long as the same edges push. So each iteration guesses those edges from the
last estimate and solves for that quadratic's minimum, which is the exact answer if the guess still holds
there. Whole steps nearly always get there in a few iterations. They can cycle, though, so later
iterations search along the step, and that converges. A solve that has not by its last
iteration returns its best estimate, and does not say so.
"""

import jax
import jax.numpy as jnp

from jars import varying
from jars.physics import inertia
from jars.physics.constraints import Group, Row, add_over
from jars.types import PyTree

_WHOLE_STEPS = 4
_MOST_ITERATIONS = 30
_SEARCH_STEPS = 6
# An edge whose slack is this near zero, relative to its reference, is right either way.
_TIE = 2e-6


def solve(mass: jax.Array, force: jax.Array, groups: list[Group], guess: jax.Array) -> jax.Array:
    """The joint acceleration that minimizes the cost, from a `guess`. It gives up after 30 iterations."""
    if not groups:
        return inertia.solve(mass, force)

    def iterate(carry: PyTree) -> PyTree:
        qacc, count, _ = carry
        target = inertia.solve(*add_over(groups, _quadratic, (mass, force), qacc))
        wrong = add_over(groups, _guessed_wrong, jnp.bool_(False), (qacc, target))
        careful = wrong & (count >= _WHOLE_STEPS)
        qacc = jax.lax.cond(careful, lambda: _search(mass, force, groups, qacc, target), lambda: target)
        return qacc, count + 1, wrong & (count + 1 < _MOST_ITERATIONS)

    start = varying.like((guess, jnp.int32(0), jnp.bool_(True)), mass, force)
    return jax.lax.while_loop(lambda carry: carry[2], iterate, start)[0]


def _quadratic(qacc: jax.Array, row: Row) -> tuple[jax.Array, jax.Array]:
    """What the edges that push at `qacc` add to the matrix and to the force."""
    weighted = row.edges.T * jnp.where(row.slack(qacc) < 0, row.stiffness, 0.0)
    return row.jacobian.T @ ((weighted @ row.edges) @ row.jacobian), (weighted @ row.reference) @ row.jacobian


def _guessed_wrong(estimates: tuple[jax.Array, jax.Array], row: Row) -> jax.Array:
    before, after = map(row.slack, estimates)
    return jnp.any(jnp.where(before < 0, after, -after) > _TIE * jnp.abs(row.reference))


def _search(
    mass: jax.Array, force: jax.Array, groups: list[Group], qacc: jax.Array, target: jax.Array
) -> jax.Array:
    """The lowest point on the way to `target`, by Newton's method kept inside a bracket."""
    step = target - qacc
    push = mass @ step

    def derivatives(shared: tuple[jax.Array, jax.Array], row: Row) -> jax.Array:
        slack, rate = row.slack(shared[0]), row.along_edges(shared[1])
        return jnp.stack([slack, rate]) @ jnp.where(slack < 0, row.stiffness * rate, 0.0)

    def refine(_: int, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        low, length, high = carry
        point = qacc + length * step
        smooth = jnp.stack([push @ point - force @ step, push @ step])
        slope, curvature = add_over(groups, derivatives, smooth, (point, step))
        low, high = jnp.where(slope < 0, length, low), jnp.where(slope < 0, high, length)
        better = length - slope / curvature
        return low, jnp.where((better >= low) & (better <= high), better, (low + high) / 2), high

    zero = varying.like(jnp.zeros((), qacc.dtype), step)
    return qacc + jax.lax.fori_loop(0, _SEARCH_STEPS, refine, (zero, zero + 1, zero + 1))[1] * step
