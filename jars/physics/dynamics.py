"""The stages in order, as in the Computation chapter of MuJoCo's documentation."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars import precision, varying
from jars.physics import (
    actuators,
    collision,
    conditioning,
    constraints,
    forces,
    inertia,
    kinematics,
    readings,
    sensors,
    solver,
)
from jars.physics.data import Data
from jars.physics.integrators import INTEGRATORS, Answer, Stage, Stepped
from jars.physics.model import Model


class Problem(NamedTuple):
    """All that the solver needs at one state, and what was found on the way."""

    where: kinematics.Pose
    mass: jax.Array  # [nv, nv]
    force: jax.Array  # [nv], without the actuators
    contacts: list[collision.Contacts]
    groups: list[constraints.Group]  # those of the contacts, then of limits, dry friction and equalities


def forward(model: Model, qpos: jax.Array, qvel: jax.Array) -> Data:
    """As `mj_forward` after a reset, in the precision that the model needs."""
    return _precisely(model, lambda *state: Simulator(model).forward(*state))(qpos, qvel)


def step(model: Model, data: Data, ctrl: jax.Array, steps: int) -> Data:
    """As `steps` of `mj_step`, in the precision that the model needs, with mocap bodies where `data` says."""

    def advance(data: Data, ctrl: jax.Array) -> Data:
        moved = (
            kinematics.with_mocap(model, data.mocap_pos, data.mocap_quat)
            if model.bodies.mocap.size
            else model
        )
        return Simulator(moved).step(data, ctrl, steps)

    return _precisely(model, advance)(data, ctrl)


def needs_float64(model: Model) -> bool:
    """Whether a model is too stiff for float32. Its state stays float32 between calls all the same."""
    return model.options.stiffness_ratio > conditioning.MOST_IN_FLOAT32


def _precisely(model: Model, function: Callable[..., Data]) -> Callable[..., Data]:
    return precision.in_float64(function) if needs_float64(model) else function


class Simulator:
    """`mj_forward` and `mj_step` for one model. The costly stages are traced once, however often used."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.problem = jax.jit(self._problem)
        self.accelerate = jax.jit(self._accelerate)

    @jax.default_matmul_precision("highest")
    def forward(self, qpos: jax.Array, qvel: jax.Array) -> Data:
        """The state as it is after a reset: no control, and no contact forces yet."""
        motors, (qpos, qvel) = self.model.actuators, varying.like((qpos, qvel), self.model)
        ctrl, act, rest = (jnp.zeros(len(x), qvel.dtype) for x in (motors.on_dofs, motors.owners, qvel))
        answer = self.accelerate(ctrl, Stage(qpos, qvel, act, rest))
        stage = Stage(qpos, qvel, act, answer.qacc)
        data = self._read(Stepped(qpos, qvel, act, stage, stage, answer.unsolved), ctrl)
        return data._replace(qacc_warmstart=rest, cfrc_ext=jnp.zeros_like(data.cfrc_ext))

    @jax.default_matmul_precision("highest")
    def step(self, data: Data, ctrl: jax.Array, steps: int = 1) -> Data:
        """Holds `ctrl` for `steps` physics steps."""
        integrate, dynamics = (
            INTEGRATORS[self.model.options.integrator],
            functools.partial(self.accelerate, ctrl),
        )
        stage = Stage(data.qpos, data.qvel, data.act, data.qacc_warmstart)
        start = varying.like(Stepped(*stage[:3], stage, stage, data.unsolved), ctrl, self.model)
        end, _ = jax.lax.scan(
            lambda now, _: (integrate(self.model, dynamics, now), None), start, length=steps
        )
        return self._read(end, ctrl)

    def _problem(self, qpos: jax.Array, qvel: jax.Array) -> Problem:
        model = self.model
        with jax.named_scope("kinematics"):
            where = kinematics.pose(model, qpos)
            moving = kinematics.motion(model, where, qvel)
        with jax.named_scope("inertia"):
            bodies = inertia.of_bodies(model, where.rotation, where.centre)
            # With only slides it is a constant, which would stay float32.
            mass = inertia.mass_matrix(model, where, bodies).astype(qvel.dtype)
        with jax.named_scope("forces"):
            on_bodies = forces.fluid(model, where, moving) - forces.bias(model, moving, bodies)
            if model.bodies.lightening.any():
                on_bodies += forces.gravity_compensation(model, where)
            force = forces.on_joints(model, where, on_bodies) + forces.springs_and_dampers(model, qpos, qvel)
        with jax.named_scope("collision"):
            contacts = [collision.collide(model, where, pairs) for pairs in model.pairs]
        with jax.named_scope("constraints"):
            groups = [
                constraints.contacts(model, where, qvel, *x) for x in zip(model.pairs, contacts, strict=True)
            ]
            groups += constraints.limits(model, qpos, qvel) + constraints.dry_friction(model, qvel)
            groups += constraints.couplings(model, qpos, qvel)
            return Problem(where, mass, force, contacts, groups)

    def _accelerate(self, ctrl: jax.Array, stage: Stage) -> Answer:
        problem, drive = self.problem(*stage[:2]), actuators.drive(self.model.actuators, *stage[:3], ctrl)
        with jax.named_scope("solver"):
            qacc, unsolved = solver.solve(
                problem.mass, problem.force + drive.on_joints, problem.groups, stage.qacc
            )
        return Answer(qacc, problem.mass, drive, unsolved.astype(qacc.dtype))

    def _read(self, now: Stepped, ctrl: jax.Array) -> Data:
        """Derived values are worked out once, from the last stage, in place of being carried through each."""
        model, bodies = self.model, self.model.bodies

        def effects(stage: Stage) -> tuple[Problem, actuators.Drive, jax.Array]:
            where, _, _, contacts, groups = problem = self.problem(*stage[:2])
            external = readings.contact_forces(model, where, contacts, groups[: len(contacts)], stage.qacc)
            return problem, actuators.drive(model.actuators, *stage[:3], ctrl), external

        problem, drive, external = last = effects(now.last)
        sensordata = None if model.sensors is None else jnp.zeros(0, now.qvel.dtype)
        if model.sensors:
            # MuJoCo reads its sensors in the first stage of a Runge-Kutta step.
            is_apart = model.options.integrator == "rk4" and now.first is not now.last
            stage, (sensed, *rest) = (now.first, effects(now.first)) if is_apart else (now.last, last)
            sensordata = sensors.sense(model, stage, sensed.where, sensed.contacts, *rest)  # type: ignore[arg-type]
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
            qfrc_constraint=readings.constraint_force(problem.groups, now.last.qacc),
            sensordata=sensordata,
            unsolved=now.unsolved,
            **readings.of_bodies(model, problem.where, now.last.qvel),
        )
