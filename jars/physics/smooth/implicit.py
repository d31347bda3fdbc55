"""The `implicitfast` integrator's acceleration, which allows for how forces change with velocity.

With D as minus that derivative and h as the timestep, it solves (M + h D) applied = M qacc. Centripetal and
Coriolis forces are left out of D, except on a lone free body.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars.physics import spatial
from jars.physics.model.reader import Joint, Model
from jars.physics.smooth import forces, inertia, kinematics
from jars.physics.smooth.inertia import Inertia
from jars.physics.smooth.kinematics import Motion, Pose
from jars.physics.smooth.tendons import Paths


class Slopes(NamedTuple):
    """The parts of D that come from neither the actuators nor the joints' dampers."""

    damping: list[jax.Array]  # each [nv, nv]: of the tendons and of the fluid, if the model has them
    gyroscopic: list[jax.Array]  # each [6, 3]: for one of `model.tumbling`, by its angular velocity


def slopes(model: Model, where: Pose, moving: Motion, paths: Paths, qvel: jax.Array) -> Slopes:
    """Both lists are empty under any other integrator."""
    options, damping = model.options, []
    if options.integrator != "implicitfast":
        return Slopes([], [])
    if model.tendons.damping.any():
        damping.append((paths.jacobian.T * model.tendons.damping) @ paths.jacobian)
    if options.density or options.viscosity:
        damping.append(forces.fluid_damping(model, where, moving))
    bodies = inertia.of_bodies(model, where.rotation, where.centre)
    return Slopes(damping, [_gyroscopic(model, joint, where, bodies, qvel) for joint in model.tumbling])


def acceleration(
    model: Model, mass: jax.Array, qacc: jax.Array, servos: jax.Array, rest: Slopes
) -> jax.Array:
    """What a step applies in place of `qacc`. `servos` is the actuators' part of D."""
    timestep, damping = model.options.timestep, sum(rest.damping, servos)
    # MuJoCo keeps only the entries of D that M has too, and all of those within a free joint.
    kept = model.dofs.coupled.copy()
    for joint in model.joints:
        if joint.kind == "free":
            kept[joint.dof : joint.dof + 6, joint.dof : joint.dof + 6] = 1
    matrix = timestep * (damping * kept + spatial.diagonal(model.dofs.damping))
    # The solves are for the small difference between the two accelerations, which keeps its digits.
    applied = qacc - inertia.solve(mass + matrix, matrix @ qacc)
    for joint, gyroscopic in zip(model.tumbling, rest.gyroscopic, strict=True):
        own = slice(joint.dof, joint.dof + 6)
        block = matrix[own, own].at[:, 3:].add(timestep * gyroscopic)
        applied = applied.at[own].set(qacc[own] - _solve_free(mass[own, own] + block, block @ qacc[own]))
    return applied


def _gyroscopic(model: Model, joint: Joint, where: Pose, bodies: Inertia, qvel: jax.Array) -> jax.Array:
    _, moment, rotational = (kinematics.subtree_sums(model, field)[joint.body] for field in bodies)
    rotation = where.rotation[joint.body]
    spin, axes = rotation @ qvel[joint.dof + 3 : joint.dof + 6], rotation.T
    force = jnp.cross(axes, jnp.cross(spin, moment)) + jnp.cross(spin, jnp.cross(axes, moment))
    torque = jnp.cross(axes, rotational @ spin) + jnp.cross(spin, axes @ rotational)
    return jnp.concatenate([force, torque @ rotation], 1).T


def _solve_free(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Solves a free joint's block, which is not symmetric. Only its linear part is sure to be definite."""
    linear = _inverse(matrix[:3, :3])
    factors = matrix[3:, :3] @ linear
    turn = _inverse(matrix[3:, 3:] - factors @ matrix[:3, 3:]) @ (vector[3:] - factors @ vector[:3])
    return jnp.append(linear @ (vector[:3] - matrix[:3, 3:] @ turn), turn)


def _inverse(matrix: jax.Array) -> jax.Array:
    """By Cramer's rule, which needs no pivots. Unscaled, a small body's determinant would underflow."""
    scale = 1 / jnp.abs(jnp.diag(matrix)).sum()
    rows = matrix * scale
    cofactors = jnp.cross(jnp.roll(rows, -1, 0), jnp.roll(rows, -2, 0))
    return cofactors.T * (scale / spatial.dot(rows[0], cofactors[0]))
