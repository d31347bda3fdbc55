"""MuJoCo's solver as it runs under a low `iterations` or `ls_iterations`, where it stops short of the answer.

Models made for MJX allow as little as one iteration. With dry friction that is another robot than the
converged one, and a gait learned on either can fall on the other. So this takes MuJoCo's own steps, of
Newton's method or of conjugate gradients. Each island, a set of trees that constraints join, searches along
its own part of a step.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars._base import varying
from jars._base.types import PyTree
from jars.physics import spatial
from jars.physics.constraint import constraints, line_search, lines, recall, solver
from jars.physics.constraint.constraints import Group, add_over
from jars.physics.model import cap_table
from jars.physics.model.cap_table import Cap
from jars.physics.smooth import inertia

# A step that moves the acceleration by fewer roundings than this ends the solve.
_ROUNDINGS = 16
# A derivative passes through this many of Newton's iterations at the most. Later ones change nothing.
_MOST_DIFFERENTIATED = 20


class _Estimate(NamedTuple):
    qacc: jax.Array
    iterations: jax.Array
    is_exact: jax.Array
    is_over: jax.Array
    past: PyTree  # for conjugate gradients: the last step, gradient, and gradient over the mass


def applies(model: mujoco.MjModel) -> bool:
    """Whether the model has a cap that matters and that is followed."""
    return cap_table.read(model) is not None


def solve(
    cap: Cap, mass: jax.Array, force: jax.Array, groups: list[Group], guess: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The acceleration at which MuJoCo stops, and the one that the forces there cause."""
    if not groups:
        return (inertia.solve(mass, force),) * 2
    run = jax.custom_jvp(functools.partial(_solve, cap, None))

    @run.defjvp
    @jax.default_matmul_precision("highest")
    def derivative(primals: PyTree, tangents: PyTree) -> PyTree:
        # A reverse derivative needs a loop of a fixed length.
        rounds = min(cap.iterations, _MOST_DIFFERENTIATED) if cap.solver == "newton" else cap.iterations
        return jax.jvp(functools.partial(_solve, cap, rounds), primals, tangents)

    return run(mass, force, groups, guess)


def _solve(
    cap: Cap, rounds: int | None, mass: jax.Array, force: jax.Array, groups: list[Group], guess: jax.Array
) -> tuple[jax.Array, jax.Array]:
    first = inertia.solve(mass, force)
    if cap.starts_warm:
        first = jnp.where(_is_better(*jax.lax.stop_gradient((mass, groups, guess, first))), guess, first)
    islands = _islands(cap.trees, jax.lax.stop_gradient(groups), force.dtype)
    # Under `vmap`, a branch's operands come to vary as its condition does.
    mass, force, groups, islands = varying.like((mass, force, groups, islands), guess)
    iterate = functools.partial(
        _newton if cap.solver == "newton" else _conjugate, cap, mass, force, groups, islands
    )
    past = None if cap.solver == "newton" else (jnp.zeros_like(first),) * 3
    end = varying.like(_Estimate(first, jnp.int32(0), jnp.bool_(False), jnp.bool_(False), past), mass, force)
    if cap.iterations == 1:
        end = iterate(end)
    elif rounds is None:
        end = jax.lax.while_loop(lambda now: ~now.is_over & (now.iterations < cap.iterations), iterate, end)
    else:
        end = jax.lax.fori_loop(
            0, rounds, lambda _, now: jax.lax.cond(now.is_over, lambda x: x, iterate, now), end
        )

    def driven() -> jax.Array:
        return inertia.solve(mass, force + constraints.joint_force(groups, end.qacc))

    return end.qacc, jax.lax.cond(end.is_exact, lambda: end.qacc, driven)


def _is_better(mass: jax.Array, groups: list[Group], guess: jax.Array, free: jax.Array) -> jax.Array:
    """Whether a guess costs no more than the free acceleration. MuJoCo asks that of all islands at once."""
    saving = add_over(
        groups,
        lambda both, row: row.cost(both[0]) - row.cost(both[1]),
        jnp.zeros_like(free[0]),
        (free, guess),
    )
    return saving >= (guess - free) @ mass @ (guess - free) / 2


def _islands(trees: np.ndarray, groups: list[Group], dtype: np.dtype) -> jax.Array:
    """[ntree, nv]: 1 for the degrees of freedom of the island whose first tree that is. Other rows are 0."""
    if len(trees) == 1:
        return jnp.asarray(trees, dtype)

    def joins(_: None, row: PyTree) -> jax.Array:
        touched = ((trees @ jnp.abs(row.jacobian).sum(0) > 0) & (row.stiffness > 0)).astype(dtype)
        return jnp.outer(touched, touched)

    joined = add_over(groups, joins, jnp.eye(len(trees), dtype=dtype), None)
    for _ in range((len(trees) - 2).bit_length()):
        joined = jnp.minimum(joined @ joined, 1)
    is_first = (joined * np.tri(len(trees), k=-1, dtype=np.float32)).sum(1, keepdims=True) == 0
    return (is_first & (joined > 0)).astype(dtype) @ trees


def _newton(
    cap: Cap, mass: jax.Array, force: jax.Array, groups: list[Group], islands: jax.Array, now: _Estimate
) -> _Estimate:
    placed = recall.placed(groups, remembers=False)
    target = solver.newton_step(mass, force, placed, now.qacc, recall.blank())[0]
    along = lines.of(groups, now.qacc, step := target - now.qacc)
    wrong = lines.switches(along)
    qacc = jax.lax.cond(
        wrong, lambda: _along(cap, mass, force, groups, islands, now.qacc, step, along), lambda: target
    )
    return _Estimate(qacc, now.iterations + 1, ~wrong, ~wrong | _is_stalled(now.qacc, qacc), None)


def _conjugate(
    cap: Cap, mass: jax.Array, force: jax.Array, groups: list[Group], islands: jax.Array, now: _Estimate
) -> _Estimate:
    """A step of Hager and Zhang's conjugate gradients, with the mass as the preconditioner."""

    def dot(a: jax.Array, b: jax.Array) -> jax.Array:
        return islands @ (a * b)

    gradient = mass @ now.qacc - force - constraints.joint_force(groups, now.qacc)
    scaled, last = inertia.solve(mass, gradient), now.past[0]
    change, scaled_change = gradient - now.past[1], scaled - now.past[2]
    is_conjugate = dot(last, change) >= spatial.TINY
    bend = jnp.where(is_conjugate, dot(last, change), 1)
    share = (dot(change, scaled) - 2 * dot(change, scaled_change) / bend * dot(last, gradient)) / bend
    sizes = jax.lax.stop_gradient(dot(last, last) * jnp.minimum(dot(gradient, gradient), 0.01**2))
    share = jnp.maximum(share, -1 / jnp.maximum(jnp.sqrt(sizes), spatial.TINY))
    step = (jnp.where(is_conjugate, share, 0) @ islands) * last - scaled
    qacc = _along(cap, mass, force, groups, islands, now.qacc, step)
    return _Estimate(
        qacc, now.iterations + 1, now.is_exact, _is_stalled(now.qacc, qacc), (step, gradient, scaled)
    )


def _along(
    cap: Cap,
    mass: jax.Array,
    force: jax.Array,
    groups: list[Group],
    islands: jax.Array,
    qacc: jax.Array,
    step: jax.Array,
    along: list[Group] | None = None,
) -> jax.Array:
    """The acceleration after each island has searched its part of a step. `along` is for the whole step."""

    def search(moved: jax.Array, island: jax.Array) -> tuple[jax.Array, None]:
        own = step * island
        size = jnp.sqrt(jax.lax.stop_gradient(own @ own))
        flat = cap.flat * size * (jnp.diag(mass) @ island)

        def taken() -> jax.Array:
            rows = along if along and len(islands) == 1 else lines.of(groups, qacc, own)
            line = lines.Line.of(mass, force, rows, qacc, own)
            # Under `vmap` this runs for an empty step too, whose derivative must not be NaN.
            line = line._replace(curvature=jnp.where(size >= spatial.TINY, line.curvature, 1))
            return moved + own * line_search.length(line, flat, cap.ls_iterations)

        return jax.lax.cond(size >= spatial.TINY, taken, lambda: moved), None

    return search(qacc, islands[0])[0] if len(islands) == 1 else jax.lax.scan(search, qacc, islands)[0]


def _is_stalled(before: jax.Array, after: jax.Array) -> jax.Array:
    return ~jnp.any(jnp.abs(after - before) > _ROUNDINGS * jnp.finfo(after.dtype).eps * jnp.abs(after).max())
