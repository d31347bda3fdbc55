"""Finds the acceleration under constraints, by Newton's method on MuJoCo's convex cost:

    qacc' M qacc / 2 - force' qacc + sum(stiffness * min(slack, 0)^2) / 2 + dry friction's Huber costs

The cost is quadratic for as long as the same edges push. So each iteration guesses those edges from the
last estimate and solves for that quadratic's minimum, which is the exact answer if the guess still holds
there. Whole steps nearly always get there in a few iterations. They can cycle, though, so later
iterations search along the step, and that converges. A solve that has not by its last
iteration returns its best estimate, and says so.
"""

import jax
import jax.numpy as jnp

from jars import varying
from jars.physics import inertia
from jars.physics.constraints import Friction, Group, add_over
from jars.types import PyTree

_WHOLE_STEPS = 4
_MOST_ITERATIONS = 30
_SEARCH_STEPS = 6


def solve(
    mass: jax.Array, force: jax.Array, groups: list[Group], guess: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The joint acceleration that minimizes the cost, from a `guess`, and whether the solver gave up."""
    if not groups:
        return inertia.solve(mass, force), jnp.bool_(False)

    def iterate(carry: PyTree) -> PyTree:
        qacc, count, _ = carry
        target = inertia.solve(*add_over(groups, lambda qacc, row: row.quadratic(qacc), (mass, force), qacc))
        wrong = add_over(groups, lambda both, row: row.switches(*both), jnp.bool_(False), (qacc, target))
        careful = wrong & (count >= _WHOLE_STEPS)
        qacc = jax.lax.cond(careful, lambda: _search(mass, force, groups, qacc, target), lambda: target)
        return qacc, count + 1, wrong

    start = varying.like((guess, jnp.int32(0), jnp.bool_(True)), mass, force)
    qacc, _, wrong = jax.lax.while_loop(lambda now: now[2] & (now[1] < _MOST_ITERATIONS), iterate, start)
    return qacc, wrong


def _search(
    mass: jax.Array, force: jax.Array, groups: list[Group], qacc: jax.Array, target: jax.Array
) -> jax.Array:
    """The lowest point on the way to `target`, by Newton's method kept inside a bracket."""
    step = target - qacc
    push, rubs = mass @ step, any(isinstance(group.rows, Friction) for group in groups)

    def refine(_: int, carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        low, length, high = carry
        point = qacc + length * step
        smooth = jnp.stack([push @ point - force @ step, push @ step])
        slope, curvature = add_over(groups, lambda line, row: row.derivatives(*line), smooth, (point, step))
        low, high = jnp.where(slope < 0, length, low), jnp.where(slope < 0, high, length)
        better = length - slope / curvature
        inside = (better >= low) & (better <= high)
        if rubs:
            # Across a joint's narrow range of sticking, Newton's steps can leap between the bracket's ends.
            inside &= jnp.abs(better - length) < 0.75 * (high - low) + 1e-6
        return low, jnp.where(inside, better, (low + high) / 2), high

    # The stiffer an edge, the narrower the stretch that the search has to find.
    steps = _SEARCH_STEPS * (8 if qacc.dtype == jnp.float64 else 1 + rubs)
    zero = varying.like(jnp.zeros((), qacc.dtype), step)
    return qacc + jax.lax.fori_loop(0, steps, refine, (zero, zero + 1, zero + 1))[1] * step
