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
import numpy as np

from jars import varying
from jars.physics import active, constraints, inertia
from jars.physics.cones import Cone
from jars.physics.constraints import Crossing, Friction, Group, Row, add_over
from jars.types import PyTree

# Whole steps leap over the narrow range in which a joint sticks, and seldom suit a cone at all.
_WHOLE_STEPS = {Row: 4, Friction: 2, Cone: 0}
_MOST_ITERATIONS = 30
_STALLED, _ROUNDINGS = 8, 200
_SEARCH_STEPS, _MOST_SEARCH_STEPS = 6, 60


@jax.custom_jvp
def solve(
    mass: jax.Array, force: jax.Array, groups: list[Group], guess: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The joint acceleration that minimizes the cost, from a `guess`, and whether the solver gave up."""
    if not groups:
        return inertia.solve(mass, force), jnp.bool_(False)

    whole_steps = min(_WHOLE_STEPS[type(group.rows)] for group in groups)
    # A sliding contact is stiffer across its way than along it, so Newton's step can fall short.
    longest = 4 if any(isinstance(x.rows, Cone) for x in groups) else 1

    def iterate(carry: PyTree) -> PyTree:
        qacc, count, _ = carry
        target = minimum(mass, force, groups, qacc)
        wrong = add_over(groups, lambda both, row: row.switches(*both), jnp.bool_(False), (qacc, target))
        careful = wrong & (count >= whole_steps)
        better = jax.lax.cond(
            careful, lambda: search(mass, force, groups, qacc, target, longest), lambda: target
        )
        # An answer on the very border of an edge can be on the wrong side of it by rounding, for ever.
        noise = _ROUNDINGS * jnp.finfo(qacc.dtype).eps * jnp.abs(qacc).max()
        return better, count + 1, wrong & ~((count >= _STALLED) & jnp.all(jnp.abs(target - qacc) <= noise))

    start = varying.like((guess, jnp.int32(0), jnp.bool_(True)), mass, force)
    qacc, _, wrong = jax.lax.while_loop(lambda now: now[2] & (now[1] < _MOST_ITERATIONS), iterate, start)
    return qacc, wrong


@solve.defjvp
@jax.default_matmul_precision("highest")
def _derivative(primals: PyTree, tangents: PyTree) -> PyTree:
    """At the answer the forces balance, so it moves by Newton's step against the change in that balance."""
    qacc, unsolved = solve(*primals)

    def imbalance(mass: jax.Array, force: jax.Array, groups: list[Group]) -> jax.Array:
        return force - mass @ qacc + constraints.joint_force(groups, qacc)

    change = jax.jvp(imbalance, primals[:3], tangents[:3])[1]
    moved = inertia.solve(_quadratic(primals[0], primals[1], primals[2], qacc)[0], change)
    return (qacc, unsolved), (moved, np.zeros((), jax.dtypes.float0))


def minimum(mass: jax.Array, force: jax.Array, groups: list[Group], qacc: jax.Array) -> jax.Array:
    """The minimum of the quadratic at `qacc`. Its matrix is as sparse as the tree until two limbs touch."""
    crossing: list[Group] = [group for group in groups if isinstance(group, Crossing)]
    total = _quadratic(mass, force, [group for group in groups if not isinstance(group, Crossing)], qacc)
    if not crossing:
        return inertia.solve(*total)
    is_dense = sum(group.active for group in crossing) > 0
    return jax.lax.cond(
        is_dense,
        lambda: inertia.solve(*_quadratic(total[0], total[1], crossing, qacc)),
        lambda: inertia.solve(*total),
    )


def _quadratic(mass: jax.Array, force: jax.Array, groups: list[Group], qacc: jax.Array) -> PyTree:
    """Newton's matrix and force at `qacc`."""

    def of_row(shared: PyTree, row: Row) -> PyTree:
        matrix, push = row.quadratic(shared[0])
        return matrix * shared[1], push

    total = mass, force
    for group in groups:
        total = active.add_active(of_row, total, (qacc, group.couples), group.rows, group.active)
    return total


def search(
    mass: jax.Array, force: jax.Array, groups: list[Group], qacc: jax.Array, target: jax.Array, longest: float
) -> jax.Array:
    """The lowest point within `longest` times the way to `target`, by Newton's method inside a bracket."""
    step = target - qacc
    push, line = mass @ step, (qacc, step)
    # Stiff edges, dry friction and cones each make the stretch that the search has to find narrow.
    is_narrow = qacc.dtype == jnp.float64 or not all(
        isinstance(x.rows, Row) and x.active.ndim for x in groups
    )
    if is_narrow:
        groups, line = [_in_plane(group, qacc, step) for group in groups], tuple(jnp.eye(2, dtype=qacc.dtype))

    def refine(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        low, length, high, count, _ = carry
        smooth = jnp.stack([push @ (qacc + length * step) - force @ step, push @ step])
        at = line[0] + length * line[1], line[1]
        slope, curvature = add_over(groups, lambda at, row: row.derivatives(*at), smooth, at)
        low, high = jnp.where(slope < 0, length, low), jnp.where(slope < 0, high, length)
        better = length - slope / curvature
        inside = (better >= low) & (better <= high)
        if is_narrow:
            # Across such a stretch, Newton's steps can leap between the bracket's ends.
            inside &= jnp.abs(better - length) < 0.75 * (high - low) + 1e-6
        better = jnp.where(inside, better, (low + high) / 2)
        moves = jnp.abs(better - length) > 8 * jnp.finfo(qacc.dtype).eps ** 0.8 * length
        more = moves & (count < _MOST_SEARCH_STEPS) if is_narrow else count < _SEARCH_STEPS
        return low, better, high, count + 1, more

    zero = jnp.zeros((), qacc.dtype)
    start = varying.like((zero, zero + 1, zero + longest, jnp.int32(1), jnp.bool_(True)), step)
    return qacc + jax.lax.while_loop(lambda now: now[4], refine, start)[1] * step


def _in_plane(group: Group, *axes: jax.Array) -> Group:
    """The same rows with two joints, whose accelerations are `axes`. A long search is then cheap."""
    jacobian = active.map_active(
        lambda axes, x: x @ axes, jnp.stack(axes, 1), group.rows.jacobian, group.active
    )
    return group._replace(rows=group.rows._replace(jacobian=jacobian))
