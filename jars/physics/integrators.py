"""One physics step: by semi-implicit Euler, by its implicit form, or by classical Runge-Kutta."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base import varying
from jars.physics import remainders, spatial
from jars.physics.model import versions
from jars.physics.model.reader import Model
from jars.physics.remainders import Fine
from jars.physics.smooth import actuators, implicit, inertia, kinematics


class Stage(NamedTuple):
    """A state at which the dynamics were evaluated, and their answer. Before that, `qacc` is a guess."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    fine: jax.Array  # the remainder of `qpos`
    qacc: jax.Array
    memory: jax.Array  # see `recall`


class Answer(NamedTuple):
    """The dynamics at one state."""

    qacc: jax.Array
    memory: jax.Array
    driven: jax.Array  # what the forces at `qacc` cause. It differs only where the solver is capped
    mass: jax.Array
    drive: actuators.Drive
    slopes: implicit.Slopes
    shortfalls: jax.Array  # [2]: 1 if the solver reached its cap, and 1 if a list of contacts was full


Dynamics = Callable[[Stage], Answer]


class Stepped(NamedTuple):
    """The state after a step, and the first and the last evaluation of the dynamics within it."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    fine: Fine
    first: Stage
    last: Stage
    shortfalls: jax.Array  # [2], running counts


def euler(model: Model, dynamics: Dynamics, now: Stepped) -> Stepped:
    """One step of semi-implicit Euler. Joint damping is implicit, and under `implicitfast` more is."""
    timestep, stage = model.options.timestep, Stage(*now[:3], now.fine.qpos, *now.last[4:])
    qacc, memory, driven, mass, drive, slopes, shortfalls = dynamics(stage)
    applied = qacc
    if model.options.integrator == "implicitfast":
        applied = implicit.acceleration(model, mass, driven, drive.damping, slopes)
    elif model.options.implicit_damping:
        # This solves (M + h D) applied = M driven, by way of the small difference between the two.
        damping = timestep * model.dofs.damping
        applied = driven - inertia.solve(mass + spatial.diagonal(damping), damping * driven)
    stage = stage._replace(qacc=qacc, memory=memory)
    state = _moved(model, now, timestep * applied, None, drive.act_dot, drive.length)
    return Stepped(*state, stage, stage, now.shortfalls + shortfalls)


def rk4(model: Model, dynamics: Dynamics, now: Stepped) -> Stepped:
    """One step of the classical Runge-Kutta method, which evaluates the dynamics four times."""
    timestep = model.options.timestep
    leads = jnp.array([0, 1 / 2, 1 / 2, 1], now.qvel.dtype) * timestep
    weights = jnp.array([1 / 6, 1 / 3, 1 / 3, 1 / 6], now.qvel.dtype) * timestep
    # The last stage's lengths are carried out only where `actuators.advance` reads them.
    lengths = len(model.actuators.period) * bool(model.actuators.period[model.actuators.owners].any())
    # Where the positions do not change at `qvel`, their rate is carried beside it.
    corrects = versions.RK4_CORRECTS_TURNS and len(now.qpos) > len(now.qvel)

    def evaluate(carry: tuple, times: tuple[jax.Array, jax.Array]) -> tuple:
        (last, rate, (act_dot, _), first_qacc, sums, shortfalls), (lead, weight) = carry, times
        ahead = lead * (rate if corrects else last.qvel)
        qpos, fine = kinematics.advance(model, now.qpos, now.fine.qpos, ahead)
        qvel = now.qvel + lead * last.qacc
        rate = kinematics.displacement_rate(model, ahead, qvel) if corrects else None
        # MuJoCo starts every stage's solve from the last step's answer, which matters only under a cap.
        guess = now.last.qacc if model.options.cap else last.qacc
        stage = Stage(qpos, qvel, now.act + lead * act_dot, fine, guess, last.memory)
        qacc, memory, _, _, drive, _, failed = dynamics(stage)
        slopes: tuple = rate if corrects else qvel, qacc, drive.act_dot
        sums = tuple(total + weight * x for total, x in zip(sums, slopes, strict=True))
        first_qacc = jnp.where(lead == 0, qacc, first_qacc)
        motors = drive.act_dot, drive.length[:lengths]
        stage = stage._replace(qacc=qacc, memory=memory)
        return (stage, rate, motors, first_qacc, sums, shortfalls + failed), None

    zeros, still = jnp.zeros_like(now.qvel), jnp.zeros_like(now.act)
    rate, motors = zeros if corrects else None, (still, jnp.zeros(lengths, zeros.dtype))
    start = varying.like((now.last, rate, motors, zeros, (zeros, zeros, still), now.shortfalls))
    last, _, (_, length), first_qacc, (displacement, change, act_change), shortfalls = jax.lax.scan(
        evaluate, start, (leads, weights)
    )[0]
    first = Stage(*now[:3], now.fine.qpos, first_qacc, last.memory)
    return Stepped(
        *_moved(model, now, change, displacement, act_change / timestep, length), first, last, shortfalls
    )


def _moved(
    model: Model,
    now: Stepped,
    change: jax.Array,
    displacement: jax.Array | None,
    act_dot: jax.Array,
    length: jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array, Fine]:
    """The state after a `change` in `qvel`. With no `displacement`, positions move at the new velocity."""
    qvel, fine_qvel = remainders.add(now.qvel, now.fine.qvel, change)
    displacement = model.options.timestep * qvel if displacement is None else displacement
    qpos, fine_qpos = kinematics.advance(model, now.qpos, now.fine.qpos, displacement)
    act, fine_act = actuators.advance(model.actuators, now.act, now.fine.act, act_dot, length)
    return qpos, qvel, act, Fine(fine_qpos, fine_qvel, fine_act, now.fine.time)


INTEGRATORS = {"euler": euler, "implicitfast": euler, "rk4": rk4}
