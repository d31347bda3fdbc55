"""The stages before the solver, in order, as in the Computation chapter of MuJoCo's documentation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars.physics.collision import detection
from jars.physics.collision.contacts import Contacts
from jars.physics.constraint import constraints, equalities
from jars.physics.model.reader import Model
from jars.physics.smooth import actuators, forces, implicit, kinematics, rigid, tendons, transmissions


class Problem(NamedTuple):
    """All that the solver needs at one state, and what was found on the way."""

    where: kinematics.Pose
    mass: jax.Array  # [nv, nv]
    force: jax.Array  # [nv], without the actuators
    contacts: list[Contacts]
    groups: list[constraints.Group]  # those of the contacts, then all others
    # The next three hold some of those groups again, for the readings that need them.
    limits: list[constraints.Group]  # of the joints
    pulls: list[tendons.Pulls]  # the tendons' limits come first
    holds: list[equalities.Hold]
    paths: tendons.Paths
    arms: actuators.Arms | None  # None where every moment arm is a constant
    slopes: implicit.Slopes


def assemble(model: Model, qpos: jax.Array, qvel: jax.Array, fine: jax.Array | None = None) -> Problem:
    """Everything that depends on a state's positions and velocities alone. `fine` is `qpos`' remainder."""
    with jax.named_scope("kinematics"):
        fine = jnp.zeros_like(qpos) if fine is None else fine
        posed = kinematics.unwound(model, qpos, fine)
        where = kinematics.pose(model, posed, fine if model.options.minds_place else None)
        moving = kinematics.motion(model, where, qvel)
        paths = tendons.paths(model, where, qpos)
        arms = transmissions.arms(model, where, paths, qpos) if model.actuators.varying else None
    with jax.named_scope("inertia"):
        mass, force = rigid.mass_and_force(model, posed, qvel)
        if model.tendons.armature.any():
            mass += tendons.mass_matrix(model, paths)
    with jax.named_scope("forces"):
        on_bodies = forces.fluid(model, where, moving)
        if model.bodies.lightening.any():
            on_bodies += forces.gravity_compensation(model, where)
        force += forces.on_joints(model, where, on_bodies) + forces.springs_and_dampers(
            model, qpos, qvel, fine
        )
        if model.tendons.stiffness.any() or model.tendons.damping.any():
            force += tendons.springs_and_dampers(model, paths, qvel)
        if model.tendons.armature.any():
            force -= tendons.bias(model, where, moving, paths)
        slopes = implicit.slopes(model, where, moving, paths, qvel)
    with jax.named_scope("collision"):
        contacts = [detection.collide(model, where, pairs) for pairs in model.pairs]
    with jax.named_scope("constraints"):
        groups = [
            constraints.contacts(model, where, qvel, *x) for x in zip(model.pairs, contacts, strict=True)
        ]
        limits = constraints.limits(model, qpos, qvel, fine)
        pulls = tendons.limits(model, paths, qvel) + tendons.dry_friction(model, paths, qvel)
        pulls += equalities.of_tendons(model, paths, qvel)
        holds = [equalities.hold(model, link, where, moving, posed, qvel) for link in model.links]
        groups += limits + constraints.dry_friction(model, qvel)
        groups += equalities.of_joints(model, qpos, qvel, fine)
        groups += [pull.group for pull in pulls] + [hold.group for hold in holds]
    return Problem(where, mass, force, contacts, groups, limits, pulls, holds, paths, arms, slopes)
