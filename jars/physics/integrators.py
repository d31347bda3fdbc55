"""One physics step: by semi-implicit Euler, by its implicit form, or by classical Runge-Kutta."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars import varying
from jars.physics import actuators, inertia, kinematics
from jars.physics.model import Model


class Stage(NamedTuple):
    """A state at which the dynamics were evaluated, and their answer. Before that, `qacc` is a guess."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc: jax.Array


class Answer(NamedTuple):
    """The dynamics at one state."""

    qacc: jax.Array
    mass: jax.Array
    drive: actuators.Drive
    unsolved: jax.Array  # [], 1 if the solver reached its cap


Dynamics = Callable[[Stage], Answer]


class Stepped(NamedTuple):
    """The state after a step, and the first and the last evaluation of the dynamics within it."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    first: Stage
    last: Stage
    unsolved: jax.Array  # [], a running count


def euler(model: Model, dynamics: Dynamics, now: Stepped) -> Stepped:
    """One step of semi-implicit Euler. Joint damping is implicit, and in `implicitfast` the servos' too."""
    timestep, stage = model.options.timestep, Stage(*now[:3], now.last.qacc)
    qacc, mass, drive, unsolved = dynamics(stage)
    applied = qacc
    # Each solves (M + h D) applied = M qacc, by way of the small difference between the two.
    if model.options.integrator == "implicitfast":
        # MuJoCo keeps only the entries of D that M has too.
        related = np.maximum(model.dofs.ancestors, model.dofs.ancestors.T)
        matrix = timestep * (drive.damping * related + np.diag(model.dofs.damping))
        applied = qacc - inertia.solve(mass + matrix, matrix @ qacc)
    elif model.options.implicit_damping:
        damping = timestep * model.dofs.damping
        applied = qacc - inertia.solve(mass + np.diag(damping), damping * qacc)
    qvel, stage = now.qvel + timestep * applied, stage._replace(qacc=qacc)
    qpos = kinematics.advance(model, now.qpos, timestep * qvel)
    act = actuators.advance(model.actuators, now.act, drive.act_dot)
    return Stepped(qpos, qvel, act, stage, stage, now.unsolved + unsolved)


def rk4(model: Model, dynamics: Dynamics, now: Stepped) -> Stepped:
    """One step of the classical Runge-Kutta method, which evaluates the dynamics four times."""
    timestep = model.options.timestep
    leads = jnp.array([0, 1 / 2, 1 / 2, 1], now.qvel.dtype) * timestep
    weights = jnp.array([1 / 6, 1 / 3, 1 / 3, 1 / 6], now.qvel.dtype) * timestep

    def evaluate(carry: tuple, times: tuple[jax.Array, jax.Array]) -> tuple:
        (last, act_dot, first_qacc, sums, unsolved), (lead, weight) = carry, times
        qpos, qvel = kinematics.advance(model, now.qpos, lead * last.qvel), now.qvel + lead * last.qacc
        stage = Stage(qpos, qvel, now.act + lead * act_dot, last.qacc)
        qacc, _, drive, failed = dynamics(stage)
        sums = tuple(total + weight * x for total, x in zip(sums, (qvel, qacc, drive.act_dot), strict=True))
        first_qacc = jnp.where(lead == 0, qacc, first_qacc)
        return (stage._replace(qacc=qacc), drive.act_dot, first_qacc, sums, unsolved + failed), None

    zeros, still = jnp.zeros_like(now.qvel), jnp.zeros_like(now.act)
    start = varying.like((now.last, still, zeros, (zeros, zeros, still), now.unsolved))
    last, _, first_qacc, (displacement, change, act_change), unsolved = jax.lax.scan(
        evaluate, start, (leads, weights)
    )[0]
    qpos = kinematics.advance(model, now.qpos, displacement)
    act = actuators.advance(model.actuators, now.act, act_change / timestep)
    return Stepped(qpos, now.qvel + change, act, Stage(*now[:3], first_qacc), last, unsolved)


INTEGRATORS = {"euler": euler, "implicitfast": euler, "rk4": rk4}
