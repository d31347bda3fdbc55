"""Finds the acceleration under constraints, by Newton's method on MuJoCo's convex cost:

    qacc' M qacc / 2 - force' qacc + sum(stiffness * min(slack, 0)^2) / 2 + dry friction's Huber costs

The cost is quadratic for as long as the same edges push. So each iteration guesses those edges from the
last estimate or solve, and finds that quadratic's minimum, which is the exact answer if the guess still holds
there. Whole steps nearly always get there in a few iterations. They can cycle, though, so later
iterations search along the step, and that converges. A solve that has not by its last
iteration returns its best estimate, and says so.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import buffers, varying
from jars._base.types import PyTree
from jars.physics import active
from jars.physics.constraint import constraints, lines, recall
from jars.physics.constraint.cones import Cone
from jars.physics.constraint.constraints import Crossing, Friction, Group, Row, add_over
from jars.physics.smooth import inertia

# Whole steps leap over the narrow range in which a joint sticks, and suit a cone only while it sticks.
_WHOLE_STEPS = {Row: 4, Friction: 2, Cone: 1}
_MOST_ITERATIONS = 100  # as in MuJoCo, by default
# More contacts between limbs than this take a dense solve.
_FEW = 4
_STALLED, _ROUNDINGS = 8, 200
_SEARCH_STEPS, _MOST_SEARCH_STEPS = 6, 60
# A search ends once Newton's method moves it by less than this share. The next iteration does the rest.
_NEAR_ENOUGH = 0.01


@jax.custom_jvp
def solve(
    mass: jax.Array, force: jax.Array, groups: list[Group], guess: jax.Array, memory: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The joint acceleration that minimizes the cost, whether the solver gave up, and the new memory.

    It starts from the acceleration `guess`, and from the edges in `memory`; see `recall`.
    """
    if not groups:
        return inertia.solve(mass, force), jnp.bool_(False), memory

    whole_steps = min(_WHOLE_STEPS[type(group.rows)] for group in groups)
    placed = recall.placed(groups, remembers=True)
    # A sliding contact is stiffer across its way than along it, so Newton's step can fall short.
    longest = 4 if any(isinstance(x.rows, Cone) for x in groups) else 1

    def iterate(carry: PyTree) -> PyTree:
        qacc, memory, count, _ = carry
        target, wrong, memory = newton_step(mass, force, placed, qacc, memory)

        def searched() -> PyTree:
            # An answer on the very border of an edge can be on the wrong side of it by rounding, for ever.
            noise = _ROUNDINGS * jnp.finfo(qacc.dtype).eps * jnp.abs(qacc).max()
            is_stalled = (count >= _STALLED) & jnp.all(jnp.abs(target - qacc) <= noise)
            # Only the edges at its own start are sure to lead the next step downhill.
            forgotten = varying.like(recall.blank(), memory)
            return _search(mass, force, groups, qacc, target, longest), forgotten, count + 1, ~is_stalled

        return jax.lax.cond(
            wrong & (count >= whole_steps), searched, lambda: (target, memory, count + 1, wrong)
        )

    start = varying.like((guess, memory, jnp.int32(0), jnp.bool_(True)), mass, force)
    qacc, memory, _, wrong = jax.lax.while_loop(
        lambda now: now[3] & (now[2] < _MOST_ITERATIONS), iterate, start
    )
    return qacc, wrong, memory


@solve.defjvp
@jax.default_matmul_precision("highest")
def _derivative(primals: PyTree, tangents: PyTree) -> PyTree:
    """At the answer the forces balance, so it moves by Newton's step against the change in that balance."""
    qacc, *rest = solve(*primals)

    def imbalance(mass: jax.Array, force: jax.Array, groups: list[Group]) -> jax.Array:
        return force - mass @ qacc + constraints.joint_force(groups, qacc)

    change = jax.jvp(imbalance, primals[:3], tangents[:3])[1]
    groups = recall.placed(primals[2], remembers=False)
    moved = inertia.solve(_quadratic(primals[:2], groups, qacc, recall.blank())[0], change)
    return (qacc, *rest), (moved, *(np.zeros(x.shape, jax.dtypes.float0) for x in rest))


def newton_step(
    mass: jax.Array, force: jax.Array, groups: list[Group], qacc: jax.Array, memory: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The minimum of the quadratic that is guessed, whether the guess is wrong there, and a memory of it.

    The rows are `recall.Placed`. The matrix is as sparse as the tree until two limbs touch.
    """
    crossing: list[Group] = [group for group in groups if isinstance(group, Crossing)]
    total = _quadratic((mass, force), [x for x in groups if not isinstance(x, Crossing)], qacc, memory)
    is_frictionless = len(crossing) == 1 and crossing[0].rows.row.jacobian.shape[1] == 1

    def sparse() -> jax.Array:
        return _with_a_few(total, crossing[0], qacc, memory) if is_frictionless else inertia.solve(*total)

    def dense() -> jax.Array:
        return inertia.solve(*_quadratic(total, crossing, qacc, memory))

    count = sum(group.active for group in crossing)
    target = jax.lax.cond(count > _FEW * is_frictionless, dense, sparse) if crossing else sparse()

    def check(shared: PyTree, placed: recall.Placed) -> PyTree:
        qacc, memory, target = shared
        return placed.row.switches(placed.sides(qacc, memory), target), placed.noted(target)

    wrong, noted = add_over(groups, check, (jnp.bool_(False), recall.blank()), (qacc, memory, target))
    return target, wrong, noted


def _with_a_few(total: PyTree, group: Group, qacc: jax.Array, memory: jax.Array) -> jax.Array:
    """The minimum with a few frictionless contacts, each taken in by Sherman and Morrison's formula.

    That leaves the factors sparse. It works between the two sweeps of a solve, where the matrix is diagonal.
    """
    factors, force = inertia.factorize(total[0]), total[1]

    def corrected(answer: jax.Array, earlier: list[tuple[jax.Array, jax.Array]]) -> jax.Array:
        def take_in() -> jax.Array:
            placed = buffers.read(group.rows, jnp.int32(len(earlier)))
            row = placed.row
            direction = factors.towards_root(row.jacobian[0])
            give = factors.inverse * direction
            for other, gain in earlier:
                give -= other * (gain * (other @ direction))
            stiffness = jnp.where(placed.sides(qacc, memory)[0], row.stiffness, 0)
            gain = stiffness / (1 + stiffness * (give @ direction))
            moved = answer + give * (gain * (row.reference[0] - answer @ direction))
            return corrected(moved, [*earlier, (give, gain)])

        is_last = len(earlier) == _FEW
        return answer if is_last else jax.lax.cond(group.active > len(earlier), take_in, lambda: answer)

    return factors.towards_leaves(corrected(factors.inverse * factors.towards_root(force), []))


def _quadratic(total: PyTree, groups: list[Group], qacc: jax.Array, memory: jax.Array) -> PyTree:
    """Adds some groups to Newton's matrix and force."""

    def of_row(shared: PyTree, placed: recall.Placed) -> PyTree:
        matrix, push = placed.row.quadratic(placed.sides(*shared[:2]))
        return matrix * shared[2], push

    for group in groups:
        total = active.add_active(of_row, total, (qacc, memory, group.couples), group.rows, group.active)
    return total


def _search(
    mass: jax.Array, force: jax.Array, groups: list[Group], qacc: jax.Array, target: jax.Array, longest: float
) -> jax.Array:
    """The lowest point within `longest` times the way to `target`, by Newton's method inside a bracket."""
    step = target - qacc
    # Stiff edges, dry friction and cones each make the stretch that the search has to find narrow.
    is_narrow = qacc.dtype == jnp.float64 or not all(
        isinstance(x.rows, Row) and x.active.ndim for x in groups
    )
    line = lines.Line.of(mass, force, groups, qacc, step)
    line = (
        line._replace(groups=lines.of(groups, qacc, step))
        if is_narrow
        else line._replace(through=(qacc, step))
    )

    def refine(carry: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        low, length, high, count, _ = carry
        slope, curvature = line.derivatives(length)
        low, high = jnp.where(slope < 0, length, low), jnp.where(slope < 0, high, length)
        better = length - slope / curvature
        inside = (better >= low) & (better <= high)
        if is_narrow:
            # Across such a stretch, Newton's steps can leap between the bracket's ends.
            inside &= jnp.abs(better - length) < 0.75 * (high - low) + 1e-6
        better = jnp.where(inside, better, (low + high) / 2)
        enough = jnp.where(inside, _NEAR_ENOUGH, 8 * jnp.finfo(qacc.dtype).eps ** 0.8)
        moves = jnp.abs(better - length) > enough * length
        more = moves & (count < _MOST_SEARCH_STEPS) if is_narrow else count < _SEARCH_STEPS
        return low, better, high, count + 1, more

    zero = jnp.zeros((), qacc.dtype)
    start = varying.like((zero, zero + 1, zero + longest, jnp.int32(1), jnp.bool_(True)), step)
    return qacc + jax.lax.while_loop(lambda now: now[4], refine, start)[1] * step
