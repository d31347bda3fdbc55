"""Newton's method as MuJoCo runs it under a low `iterations`, where it stops short of the answer.

Models made for MJX allow as little as one iteration. With dry friction that is another robot than the
converged one, and a gait learned on either can fall on the other. The search along each step is exact here,
whereas MuJoCo also caps that, so a few steps in a hundred differ.
"""

import jax
import jax.numpy as jnp
import mujoco

from jars import varying
from jars.physics import inertia, recall, solver
from jars.physics.constraints import Group, add_over
from jars.physics.model import Model
from jars.types import PyTree

_MOST = 5
# A joint that breaks loose can take the lowest point far beyond Newton's step.
_LONGEST = 1e3


def applies(model: mujoco.MjModel) -> bool:
    """Whether the model has a cap that matters and that can be followed. MuJoCo solves each tree apart."""
    options = model.opt
    is_plain = (
        options.solver == mujoco.mjtSolver.mjSOL_NEWTON and options.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL
    )
    is_warm = not options.disableflags & mujoco.mjtDisableBit.mjDSBL_WARMSTART
    return bool(is_plain and is_warm and model.ntree == 1 and 1 <= options.iterations <= _MOST)


def following(constants: Model, model: mujoco.MjModel) -> Model:
    """The engine's model with the cap of `model`, if that applies."""
    cap = int(model.opt.iterations) if applies(model) else None
    return constants._replace(options=constants.options._replace(iterations=cap))


def solve(
    mass: jax.Array, force: jax.Array, groups: list[Group], guess: jax.Array, iterations: int
) -> jax.Array:
    """The acceleration after some iterations, from `guess`, or from the free one if that costs less."""
    free = inertia.solve(mass, force)
    if not groups:
        return free
    saving = add_over(
        groups,
        lambda both, row: row.cost(both[0]) - row.cost(both[1]),
        jnp.zeros_like(free[0]),
        (free, guess),
    )

    placed = recall.placed(groups, remembers=False)

    def iterate(carry: PyTree) -> PyTree:
        qacc, count, _ = carry
        target, wrong, _ = solver.newton_step(mass, force, placed, qacc, recall.blank())
        found = jax.lax.cond(
            wrong, lambda: solver.search(mass, force, groups, qacc, target, _LONGEST), lambda: target
        )
        return found, count + 1, wrong

    first = jnp.where(saving >= (guess - free) @ mass @ (guess - free) / 2, guess, free)
    start = varying.like((first, jnp.int32(0), jnp.bool_(True)), mass, force)
    if iterations == 1:
        return iterate(start)[0]
    return jax.lax.while_loop(lambda now: now[2] & (now[1] < iterations), iterate, start)[0]
