"""One physics step, by semi-implicit Euler or by classical Runge-Kutta."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars import varying
from jars.physics import inertia, kinematics
from jars.physics.model import Model

# (qpos, qvel, a guess at qacc) -> (qacc, the mass matrix)
Dynamics = Callable[[jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]


class Stage(NamedTuple):
    """A state at which the dynamics were evaluated, and their answer."""

    qpos: jax.Array
    qvel: jax.Array
    qacc: jax.Array


class Stepped(NamedTuple):
    """The state after a step, and the last evaluation of the dynamics within it."""

    qpos: jax.Array
    qvel: jax.Array
    last: Stage


def euler(model: Model, dynamics: Dynamics, now: Stepped) -> Stepped:
    """One step of semi-implicit Euler, in which joint damping is implicit as in MuJoCo."""
    timestep = model.options.timestep
    qacc, mass = dynamics(now.qpos, now.qvel, now.last.qacc)
    applied = qacc
    if model.options.implicit_damping:
        # Solves (M + h D) applied = M qacc, by way of the small difference between the two.
        damping = timestep * model.dofs.damping
        applied = qacc - inertia.solve(mass + np.diag(damping), damping * qacc)
    qvel = now.qvel + timestep * applied
    return Stepped(
        kinematics.advance(model, now.qpos, timestep * qvel), qvel, Stage(now.qpos, now.qvel, qacc)
    )


def rk4(model: Model, dynamics: Dynamics, now: Stepped) -> Stepped:
    """One step of the classical Runge-Kutta method, which evaluates the dynamics four times."""
    leads = jnp.array([0, 1 / 2, 1 / 2, 1], now.qvel.dtype) * model.options.timestep
    weights = jnp.array([1 / 6, 1 / 3, 1 / 3, 1 / 6], now.qvel.dtype) * model.options.timestep

    def evaluate(carry: tuple[Stage, jax.Array, jax.Array], times: tuple[jax.Array, jax.Array]) -> tuple:
        (last, displacement, change), (lead, weight) = carry, times
        qpos, qvel = kinematics.advance(model, now.qpos, lead * last.qvel), now.qvel + lead * last.qacc
        qacc, _ = dynamics(qpos, qvel, last.qacc)
        return (Stage(qpos, qvel, qacc), displacement + weight * qvel, change + weight * qacc), None

    zeros = jnp.zeros_like(now.qvel)
    (last, displacement, change), _ = jax.lax.scan(
        evaluate, varying.like((now.last, zeros, zeros)), (leads, weights)
    )
    return Stepped(kinematics.advance(model, now.qpos, displacement), now.qvel + change, last)


INTEGRATORS = {"euler": euler, "rk4": rk4}
