"""The lengths and moment arms of actuators on spatial tendons, on sites, and on ball and free joints."""

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.model.reader import Model
from jars.physics.smooth import actuators, kinematics
from jars.physics.smooth.actuators import Arms, OnJoint, OnSite, OnTendon
from jars.physics.smooth.kinematics import Pose
from jars.physics.smooth.tendons import Paths


def arms(model: Model, where: Pose, paths: Paths, qpos: jax.Array) -> Arms:
    """As `mj_transmission`, but before each actuator's scalar `gear`."""
    length, moment = map(jnp.asarray, actuators.constant_arms(model.actuators, qpos))
    moment = moment.astype(qpos.dtype)
    for index, transmission in model.actuators.varying:
        match transmission:
            case OnTendon(tendon):
                found = paths.length[tendon], paths.jacobian[tendon]
            case OnJoint():
                found = _on_joint(transmission, qpos, moment.shape[1])
            case OnSite():
                found = _on_site(model, transmission, where, qpos)
        length, moment = length.at[index].set(found[0]), moment.at[index].set(found[1])
    return Arms(length, moment)


def _on_joint(joint: OnJoint, qpos: jax.Array, dofs: int) -> tuple[jax.Array, jax.Array]:
    force, torque = joint.gear[:-3], jnp.asarray(joint.gear[-3:], qpos.dtype)
    quaternion = qpos[joint.qpos + len(force) :][:4]
    # A free joint has no length. The axis of a ball's turn is the same in its frame and in its parent's.
    length = jnp.zeros((), qpos.dtype) if len(force) else spatial.rotation_vector(quaternion) @ torque
    if joint.in_parent:
        torque = torque @ spatial.quaternion_matrix(quaternion)
    return length, jnp.pad(jnp.append(force, torque), (joint.dof, dofs - joint.dof - len(joint.gear)))


def _on_site(model: Model, on: OnSite, where: Pose, qpos: jax.Array) -> tuple[jax.Array, jax.Array]:
    site, reference, gear = on
    force, torque = gear.reshape(2, 3) @ kinematics.frame_rotation(where, reference or site).T

    def moment(point: jax.Array) -> jax.Array:
        return where.axes @ spatial.join(torque + jnp.cross(point, force), force)

    point = kinematics.frame_point(where, site)
    if reference is None:
        return jnp.zeros((), qpos.dtype), moment(point) * model.bodies.dofs[site.body]
    centre = kinematics.frame_point(where, reference)
    length = force @ ((where.origin[site.body] - where.origin[reference.body]) + (point - centre))
    if gear[3:].any():
        own, other = (kinematics.frame_quaternion(model, qpos, frame) for frame in (site, reference))
        length += (
            spatial.rotation_vector(spatial.quaternion_product(spatial.conjugate(other), own)) @ gear[3:]
        )
    moves_site, moves_reference = kinematics.separating_dofs(model, np.array([site.body, reference.body]))
    return length, moment(point) * moves_site - moment(centre) * moves_reference
