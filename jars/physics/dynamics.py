"""`mj_forward` and `mj_step`: solves each state's problem, integrates, and reads the results."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco

from jars._base import precision, varying
from jars.kernels import real_numbers
from jars.physics import remainders
from jars.physics.constraint import capped, constraints, equalities, recall, solver
from jars.physics.data import Data
from jars.physics.integrators import INTEGRATORS, Answer, Stage, Stepped
from jars.physics.model import conditioning, support
from jars.physics.model.reader import Model
from jars.physics.problem import Problem, assemble
from jars.physics.sensing import readings, sensors
from jars.physics.smooth import actuators, forces, kinematics, tendons


class _Inputs(NamedTuple):
    """What is held through a step."""

    ctrl: jax.Array
    qfrc_applied: Any
    xfrc_applied: Any


def forward(model: Model, qpos: jax.Array, qvel: jax.Array) -> Data:
    """As `mj_forward` after a reset, in the precision that the model needs."""
    return _precisely(model, lambda *state: Simulator(model).forward(*state))(qpos, qvel)


@real_numbers()
@jax.default_matmul_precision("highest")
def placed(model: Model, qpos: jax.Array, qvel: jax.Array) -> Data:
    """`forward` with only the state and the bodies' poses and velocities. It compiles far sooner."""
    motors, bodies, zero = model.actuators, model.bodies, jnp.zeros((), qvel.dtype)
    sizes = {"ctrl": len(motors.on_dofs), "act": len(motors.owners), "qacc_warmstart": len(qvel)}
    fields = {
        "qpos": qpos,
        "qvel": qvel,
        "mocap_pos": jnp.asarray(bodies.position[bodies.mocap], qvel.dtype),
        "mocap_quat": jnp.asarray(bodies.quaternion[bodies.mocap], qvel.dtype),
        "xquat": kinematics.quaternions(model, qpos),
        **{name: jnp.zeros(size, qvel.dtype) for name, size in sizes.items()},
        **dict.fromkeys(("time", "unsolved", "overflowed"), zero),
        **readings.of_bodies(model, kinematics.pose(model, qpos), qvel),
    }
    return remainders.blank(Data(**dict.fromkeys(Data._fields) | fields))  # type: ignore[arg-type]


@real_numbers()
def advance(model: Model, data: Data, ctrl: jax.Array, steps: int) -> Data:
    """`Simulator.step` in the precision that the model needs, with mocap bodies where `data` says."""

    def run(data: Data, ctrl: jax.Array) -> Data:
        moved = (
            kinematics.with_mocap(model, data.mocap_pos, data.mocap_quat)
            if model.bodies.mocap.size
            else model
        )
        return Simulator(moved).step(remainders.widened(data) if needs_float64(model) else data, ctrl, steps)

    return _precisely(model, run)(data, ctrl)


def without_unknown(model: mujoco.MjModel, data: Data) -> Data:
    """A state of MuJoCo's, less the fields that this engine leaves out for its model."""
    return (
        data._replace(ten_length=None, ten_velocity=None) if support.wrapping_tendons(model).any() else data
    )


def needs_float64(model: Model) -> bool:
    """Whether a model is too stiff for float32. Between calls its state is float32 and remainders."""
    return model.options.stiffness_ratio > conditioning.MOST_IN_FLOAT32


def _precisely(model: Model, function: Callable[..., Data]) -> Callable[..., Data]:
    if not needs_float64(model):
        return function
    return precision.in_float64(lambda *arguments: remainders.narrowed(function(*arguments)))


class Simulator:
    """`mj_forward` and `mj_step` for one model. The costly stages are traced once, however often used."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.problem = jax.jit(functools.partial(assemble, model))
        self.accelerate = jax.jit(self._accelerate)

    @real_numbers()
    @jax.default_matmul_precision("highest")
    def forward(self, qpos: jax.Array, qvel: jax.Array) -> Data:
        """The state as it is after a reset: no control, and no contact forces yet."""
        motors, (qpos, qvel) = self.model.actuators, varying.like((qpos, qvel), self.model)
        ctrl, act, rest = (jnp.zeros(len(x), qvel.dtype) for x in (motors.on_dofs, motors.owners, qvel))
        zero = jnp.zeros((), qvel.dtype)
        state = {"qpos": qpos, "qvel": qvel, "act": act, "qacc_warmstart": rest}
        state |= dict.fromkeys(("time", "unsolved", "overflowed"), zero)
        data = self.step(Data(**dict.fromkeys(Data._fields) | state), ctrl, 0)  # type: ignore[arg-type]
        # The first step counts this state's shortfalls. So a reset holds a solver only if a task reads it.
        counts = {"unsolved": zero, "overflowed": zero}
        return data._replace(cfrc_ext=jnp.zeros_like(data.cfrc_ext), **counts)

    @real_numbers()
    @jax.default_matmul_precision("highest")
    def step(self, data: Data, ctrl: jax.Array, steps: int = 1) -> Data:
        """Holds `ctrl` for `steps` physics steps. With none, it is `mj_forward`."""
        inputs, options = _Inputs(ctrl, data.qfrc_applied, data.xfrc_applied), self.model.options
        integrate, dynamics = INTEGRATORS[options.integrator], functools.partial(self.accelerate, inputs)
        # XLA would fold a constant state into the sums, and so lose their remainders.
        *state, time, fine = jax.lax.optimization_barrier(
            (data.qpos, data.qvel, data.act, data.time, remainders.of(data))
        )
        stage = Stage._make([*state, fine.qpos, data.qacc_warmstart, recall.blank()])
        counts = data.unsolved, data.overflowed
        if steps:
            start = varying.like(
                Stepped(*stage[:3], fine, stage, stage, jnp.stack(counts)), inputs, self.model
            )
            end, _ = jax.lax.scan(
                lambda now, _: (integrate(self.model, dynamics, now), None), start, length=steps
            )
        else:
            answer = dynamics(stage)
            stage = stage._replace(qacc=answer.qacc)
            end = Stepped(*stage[:3], fine, stage, stage, jnp.stack(counts) + answer.shortfalls)
        time, lost = remainders.add(time, fine.time, steps * options.timestep) if steps else (time, fine.time)
        guess = end.last.qacc if steps else jnp.asarray(data.qacc_warmstart)
        after = self._read(end, inputs)._replace(time=time, qacc_warmstart=guess, **inputs._asdict())
        return remainders.attached(after, end.fine._replace(time=lost))

    def _drive(self, problem: Problem, stage: Stage, ctrl: jax.Array) -> actuators.Drive:
        arms = problem.arms or actuators.constant_arms(self.model.actuators, stage.qpos)
        return actuators.drive(self.model.actuators, arms, stage.qvel, stage.act, ctrl)

    def _accelerate(self, inputs: _Inputs, stage: Stage) -> Answer:
        problem = self.problem(stage.qpos, stage.qvel, stage.fine)
        drive = self._drive(problem, stage, inputs.ctrl)
        force = problem.force + drive.on_joints
        if inputs.qfrc_applied is not None:
            applied = forces.applied(problem.where.centre, inputs.xfrc_applied)
            force += inputs.qfrc_applied + forces.on_joints(self.model, problem.where, applied)
        with jax.named_scope("solver"):
            if cap := self.model.options.cap:
                qacc, driven = capped.solve(cap, problem.mass, force, problem.groups, stage.qacc)
                unsolved, memory = jnp.bool_(False), stage.memory
            else:
                qacc, unsolved, memory = solver.solve(problem.mass, force, problem.groups, *stage[4:])
                driven = qacc
        is_full = functools.reduce(
            operator.or_, (found.is_full for found in problem.contacts), jnp.bool_(False)
        )
        shortfalls = jnp.array([unsolved, is_full], qacc.dtype)
        return Answer(qacc, memory, driven, problem.mass, drive, problem.slopes, shortfalls)

    def _effects(self, stage: Stage, inputs: _Inputs) -> tuple[Problem, actuators.Drive, jax.Array]:
        """A solved stage's problem, what its actuators do, and its `cfrc_ext`."""
        model, problem = self.model, self.problem(stage.qpos, stage.qvel, stage.fine)
        where, contacts, drive = problem.where, problem.contacts, self._drive(problem, stage, inputs.ctrl)
        external = readings.contact_forces(
            model, where, contacts, problem.groups[: len(contacts)], stage.qacc
        )
        if inputs.xfrc_applied is not None:
            levers = where.centre - readings.subtree_centres(model, where)[model.bodies.root]
            external += forces.applied(levers, inputs.xfrc_applied).at[0].set(0)
        if model.links:
            external += equalities.on_bodies(model, where, problem.holds, stage.qacc)
        if model.tendons.segments.size:
            driven = model.actuators.on_tendons @ (model.actuators.gear * drive.force)
            external += tendons.on_bodies(
                model, where, problem.paths, problem.pulls, driven, stage.qvel, stage.qacc
            )
        return problem, drive, external

    def _read(self, now: Stepped, inputs: _Inputs) -> Data:
        """Derived values are worked out once, from the last stage, in place of being carried through each."""
        model, bodies = self.model, self.model.bodies

        problem, drive, external = last = self._effects(now.last, inputs)
        sensordata = jnp.zeros(0, now.qvel.dtype)
        if model.sensors:
            # MuJoCo reads its sensors in the first stage of a Runge-Kutta step.
            is_apart = model.options.integrator == "rk4" and now.first is not now.last
            stage, (sensed, *rest) = (
                (now.first, self._effects(now.first, inputs)) if is_apart else (now.last, last)
            )
            sensordata = sensors.sense(model, stage, sensed, *rest)  # type: ignore[arg-type]
        return Data(
            qpos=now.qpos,
            qvel=now.qvel,
            act=now.act,
            mocap_pos=jnp.asarray(bodies.position[bodies.mocap], now.qvel.dtype),
            mocap_quat=jnp.asarray(bodies.quaternion[bodies.mocap], now.qvel.dtype),
            qacc_warmstart=now.last.qacc,
            qacc=now.last.qacc,
            cfrc_ext=external,
            actuator_force=drive.force,
            qfrc_actuator=drive.on_joints,
            qfrc_constraint=constraints.joint_force(problem.groups, now.last.qacc),
            sensordata=sensordata,
            actuator_length=drive.length,
            actuator_velocity=drive.speed,
            ten_length=None if model.tendons.wraps else problem.paths.length,
            ten_velocity=None if model.tendons.wraps else problem.paths.jacobian @ now.last.qvel,
            xquat=kinematics.quaternions(model, kinematics.unwound(model, now.last.qpos, now.last.fine)),
            unsolved=now.shortfalls[0],
            overflowed=now.shortfalls[1],
            **readings.of_bodies(model, problem.where, now.last.qvel),
        )
