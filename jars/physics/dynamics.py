"""The stages in order, as in the Computation chapter of MuJoCo's documentation."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars import varying
from jars.physics import collision, constraints, forces, inertia, kinematics, readings, solver
from jars.physics.data import Data
from jars.physics.integrators import INTEGRATORS, Stage, Stepped
from jars.physics.model import Model


class Problem(NamedTuple):
    """All that the solver needs at one state, and what was found on the way."""

    where: kinematics.Pose
    mass: jax.Array  # [nv, nv]
    force: jax.Array  # [nv], without the actuators
    contacts: list[collision.Contacts]
    groups: list[constraints.Group]  # those of the contacts, then that of the limits


class Simulator:
    """`mj_forward` and `mj_step` for one model. The costly stages are traced once, however often used."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.problem = jax.jit(self._problem)
        self.accelerate = jax.jit(self._accelerate)

    @jax.default_matmul_precision("highest")
    def forward(self, qpos: jax.Array, qvel: jax.Array) -> Data:
        """The state as it is after a reset: no control, and no contact forces yet."""
        qpos, qvel = varying.like((qpos, qvel), self.model)
        ctrl, rest = jnp.zeros(len(self.model.actuators.dof), qvel.dtype), jnp.zeros_like(qvel)
        data = self._read(
            Stepped(qpos, qvel, Stage(qpos, qvel, self.accelerate(ctrl, qpos, qvel, rest)[0])), ctrl
        )
        return data._replace(qacc_warmstart=rest, cfrc_ext=jnp.zeros_like(data.cfrc_ext))

    @jax.default_matmul_precision("highest")
    def step(self, data: Data, ctrl: jax.Array, steps: int = 1) -> Data:
        """Holds `ctrl` for `steps` physics steps."""
        integrate, dynamics = (
            INTEGRATORS[self.model.options.integrator],
            functools.partial(self.accelerate, ctrl),
        )
        start = Stepped(data.qpos, data.qvel, Stage(data.qpos, data.qvel, data.qacc_warmstart))
        start = varying.like(start, ctrl, self.model)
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
            mass = inertia.mass_matrix(model, where, bodies)
        with jax.named_scope("forces"):
            on_bodies = forces.fluid(model, where, moving) - forces.bias(model, moving, bodies)
            force = forces.on_joints(model, where, on_bodies) + forces.springs_and_dampers(model, qpos, qvel)
        with jax.named_scope("collision"):
            contacts = [collision.collide(model, where, pairs) for pairs in model.pairs]
        with jax.named_scope("constraints"):
            groups = [
                constraints.contacts(model, where, qvel, *x) for x in zip(model.pairs, contacts, strict=True)
            ]
            return Problem(where, mass, force, contacts, groups + constraints.limits(model, qpos, qvel))

    def _accelerate(
        self, ctrl: jax.Array, qpos: jax.Array, qvel: jax.Array, guess: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        problem = self.problem(qpos, qvel)
        force = problem.force + forces.actuation(self.model, qpos, qvel, ctrl)
        with jax.named_scope("solver"):
            return solver.solve(problem.mass, force, problem.groups, guess), problem.mass

    def _read(self, now: Stepped, ctrl: jax.Array) -> Data:
        """Derived values are worked out once, from the last stage, in place of being carried through each."""
        model, (qpos, qvel, qacc) = self.model, now.last
        where, _, _, contacts, groups = self.problem(qpos, qvel)
        return Data(
            qpos=now.qpos,
            qvel=now.qvel,
            qacc_warmstart=qacc,
            qacc=qacc,
            cfrc_ext=readings.contact_forces(model, where, contacts, groups[: len(contacts)], qacc),
            qfrc_actuator=forces.actuation(model, qpos, qvel, ctrl),
            qfrc_constraint=readings.constraint_force(groups, qacc),
            **readings.of_bodies(model, where, qvel),
        )
