"""The smooth forces: gravity and inertia, springs and dampers, and fluid."""

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import remainders, spatial
from jars.physics.model.reader import Model
from jars.physics.smooth import kinematics
from jars.physics.smooth.inertia import Inertia
from jars.physics.smooth.kinematics import Motion, Pose


def on_joints(model: Model, where: Pose, forces: jax.Array) -> jax.Array:
    """The joint forces [nv] that spatial forces on the bodies [nbody, 6] amount to."""
    return spatial.dot(where.axes, kinematics.subtree_sums(model, forces)[model.dofs.body])


def bias(moving: Motion, bodies: Inertia, gravity: jax.Array | np.ndarray) -> jax.Array:
    """What it takes to move each body with no joint accelerating. `gravity` may be each's own. [nbody, 6]"""
    acceleration = moving.acceleration - spatial.join(np.float32(0), gravity)
    return bodies.times(acceleration) + spatial.cross_force(moving.velocity, bodies.times(moving.velocity))


def applied(centres: jax.Array, xfrc_applied: jax.Array) -> jax.Array:
    """The spatial force of a force at each body's centre and a torque, which MuJoCo holds in that order."""
    return spatial.force_from(centres, xfrc_applied[:, :3]).at[:, :3].add(xfrc_applied[:, 3:])


def gravity_compensation(model: Model, where: Pose) -> jax.Array:
    """The force that takes a share of each body's weight off. [nbody, 6]"""
    lift = -(model.bodies.lightening * model.bodies.mass)[:, None] * model.options.gravity
    return spatial.force_from(where.centre, jnp.asarray(lift))


def fluid(model: Model, where: Pose, moving: Motion) -> jax.Array:
    """Viscous and quadratic drag on each body, taken as a box of the same inertia. [nbody, 6]"""
    if not model.options.density and not model.options.viscosity:
        return jnp.zeros_like(moving.velocity)
    frame, velocity, viscous, quadratic = _drag(model, where, moving)
    local = -velocity * (viscous + quadratic)
    torque, force = spatial.rotate(frame, local[:, :3]), spatial.rotate(frame, local[:, 3:])
    return spatial.join(torque + jnp.cross(where.centre, force), force)


def fluid_damping(model: Model, where: Pose, moving: Motion) -> jax.Array:
    """Minus the derivative of the fluid's force on the joints by their velocities. [nv, nv]"""
    frame, _, viscous, quadratic = _drag(model, where, moving)
    at_centres = spatial.motion_at(where.centre[:, None], model.bodies.dofs[..., None] * where.axes)
    jacobians = spatial.join(at_centres[..., :3] @ frame, at_centres[..., 3:] @ frame)
    return ((jacobians * (viscous + 2 * quadratic)[:, None]) @ jacobians.mT).sum(0)


def springs_and_dampers(
    model: Model, qpos: jax.Array, qvel: jax.Array, fine: jax.Array | float = 0.0
) -> jax.Array:
    """[nv]. `fine` is the remainder of `qpos`."""
    stiffness = np.zeros((len(qvel), len(qpos)), np.float32)
    force = -model.dofs.damping * qvel
    for joint in model.joints:
        straight = {"free": 3, "ball": 0}.get(joint.kind, 1)
        stiffness[joint.dof + np.arange(straight), joint.qpos + np.arange(straight)] = joint.stiffness
        if joint.kind in ("free", "ball") and joint.stiffness:
            at, dof = slice(joint.qpos + straight, joint.qpos + straight + 4), joint.dof + straight
            back = model.qpos_spring[at] * np.array([1, -1, -1, -1], np.float32)
            twist = spatial.rotation_vector(spatial.quaternion_product(back, qpos[at]))
            force = force.at[dof : dof + 3].add(-joint.stiffness * twist)
    return force - stiffness @ (
        qpos - model.qpos_spring + fine * np.float32(np.abs(model.qpos_spring) > remainders.FAR)
    )


def _drag(model: Model, where: Pose, moving: Motion) -> tuple[jax.Array, ...]:
    """Each body's principal axes, its velocity along them, and the two kinds of drag for a unit of that."""
    options, box = model.options, model.bodies.box
    frame = where.rotation @ model.bodies.principal_axes
    relative = spatial.motion_at(where.centre, moving.velocity) - np.pad(options.wind, (3, 0))
    spin, drift = spatial.rotate(frame.mT, relative[:, :3]), spatial.rotate(frame.mT, relative[:, 3:])

    diameter, second, third = box.mean(1, keepdims=True), box[:, [2, 0, 1]], box[:, [1, 2, 0]]
    spin_drag = options.density * box * (second**4 + third**4) / 64 * jnp.abs(spin)
    drift_drag = options.density * second * third / 2 * jnp.abs(drift)
    viscous = jnp.hstack([np.pi * options.viscosity * diameter**3, 3 * np.pi * options.viscosity * diameter])
    return (
        frame,
        spatial.join(spin, drift),
        jnp.asarray(viscous.repeat(3, 1)),
        spatial.join(spin_drag, drift_drag),
    )
