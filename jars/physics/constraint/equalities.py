"""Equality constraints between joints, tendons and bodies. Each row is dry friction that never slips."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.constraint import softness
from jars.physics.constraint.constraints import Friction, Group
from jars.physics.model.equality_table import Couplings, Link
from jars.physics.model.reader import Model
from jars.physics.sensing import readings
from jars.physics.smooth import kinematics
from jars.physics.smooth.kinematics import Motion, Pose
from jars.physics.smooth.tendons import Paths, Pulls

_SIDES = np.array([1, -1], np.float32)
_AXES = np.eye(3, dtype=np.float32)


class Hold(NamedTuple):
    """One connect or weld equality at one state."""

    group: Group  # three rows for the points, then any three for the orientations
    wrenches: jax.Array  # [2, rows, 6], the spatial force on each body from a unit of each row's force


def of_joints(model: Model, qpos: jax.Array, qvel: jax.Array, fine: jax.Array) -> list[Group]:
    """The joint equalities, as no group or one. `fine` is the remainder of `qpos`."""
    if not model.couplings.has_second.size:
        return []
    basis = np.eye(len(qvel), dtype=np.float32)
    return [
        _coupled(model.couplings, qpos - model.qpos0, basis, model.dofs.inverse_weight, qvel, fine=fine)[0]
    ]


def of_tendons(model: Model, paths: Paths, qvel: jax.Array) -> list[Pulls]:
    """The tendon equalities, as no entry or one."""
    if not model.tendon_couplings.has_second.size:
        return []
    stretch, weights = paths.length - model.tendons.length0, model.tendons.inverse_weight
    least = model.options.least_compliance
    group, sign, slope = _coupled(model.tendon_couplings, stretch, paths.jacobian, weights, qvel, least)
    basis = np.eye(len(stretch), dtype=np.float32)[model.tendon_couplings.velocities]
    return [Pulls(group, sign * (basis[:, 0] - slope * basis[:, 1]))]


def hold(model: Model, link: Link, where: Pose, moving: Motion, qpos: jax.Array, qvel: jax.Array) -> Hold:
    """The rows of a connect or weld equality.

    Unlike MuJoCo's other constraints, these take off their reference the acceleration that they have while
    no joint accelerates: the time derivative of the Jacobian, times `qvel`.
    """
    bodies = np.array([frame.body for frame in link.frames])
    points = jnp.stack([kinematics.frame_point(where, frame) for frame in link.frames])
    error = where.origin[bodies].T @ _SIDES + points.T @ _SIDES
    coasting = kinematics.point_acceleration(moving, bodies, points).T @ _SIDES
    wrenches = spatial.force_from(points[:, None], jnp.asarray(_AXES, points.dtype))
    weights = jnp.full(3, model.bodies.inverse_weight[bodies].sum())
    if link.torque_scale:
        twist, torques, turning = _misalignment(model, link, moving, qpos)
        error, coasting = jnp.append(error, twist), jnp.append(coasting, turning)
        weight = model.bodies.inverse_turning_weight[bodies].sum()
        torques *= weight > 0  # between bodies that cannot turn, rounding would give a huge one
        wrenches = jnp.concatenate([wrenches, jnp.stack([jnp.pad(torques, ((0, 0), (0, 3)))] * 2)], 1)
        weights = jnp.append(weights, jnp.full(3, weight))
    wrenches *= _SIDES[:, None, None]
    jacobian = ((wrenches @ where.axes.T) * model.bodies.dofs[bodies, None]).sum(0)
    # All rows share one impedance. The floor keeps the derivative finite where the error is zero.
    distance = jnp.sqrt(jnp.maximum(error @ error, spatial.TINY**2))
    reference, stiffness = softness.response(
        link.softness, -error, jacobian @ qvel, weights, model.options.least_compliance, distance=distance
    )
    return Hold(_group(jacobian, reference - coasting, stiffness), wrenches)


def on_bodies(model: Model, where: Pose, holds: list[Hold], qacc: jax.Array) -> jax.Array:
    """What the connect and weld equalities add to `cfrc_ext`. `holds` follows `model.links`. [nbody, 6]"""
    total = jnp.zeros((len(where.origin), 6), qacc.dtype)
    for link, (group, wrenches) in zip(model.links, holds, strict=True):
        forces = jax.vmap(lambda row: row.force(qacc)[0])(group.rows)
        for frame, wrench in zip(link.frames, forces @ wrenches, strict=True):
            if frame.body:  # the world reports none
                total = total.at[frame.body].add(wrench)
    middle = readings.subtree_centres(model, where)[model.bodies.root]
    return total.at[:, :3].add(-jnp.cross(middle, total[:, 3:]))


def _misalignment(model: Model, link: Link, moving: Motion, qpos: jax.Array) -> tuple[jax.Array, ...]:
    """A weld's angular error, its derivative by the relative spin, and its acceleration while coasting."""
    first, second = (kinematics.frame_quaternion(model, qpos, frame) for frame in link.frames)
    bodies, back = np.array([frame.body for frame in link.frames]), spatial.conjugate(second)

    @jax.vmap
    def between(quaternion: jax.Array) -> jax.Array:
        product = spatial.quaternion_product(spatial.quaternion_product(back, quaternion), first)
        return link.torque_scale * product[1:]

    # The error is linear in each frame's quaternion, so one map gives all its derivatives.
    images = between(jnp.eye(4, dtype=qpos.dtype))
    spins = moving.velocity[bodies, :3]
    relative = _SIDES @ spins
    change = _SIDES @ moving.acceleration[bodies, :3] + jnp.cross(*spins)
    return images[0], images[1:].T / 2, jnp.append(-(relative @ relative) / 2, change) @ images / 2


def _coupled(
    couplings: Couplings,
    positions: jax.Array,
    gradients: np.ndarray | jax.Array,
    inverse_weight: jax.Array,
    qvel: jax.Array,
    least: float = spatial.TINY,
    fine: jax.Array | None = None,
) -> tuple[Group, jax.Array, jax.Array]:
    """The rows, and as columns the sign of each and the slope of its polynomial."""
    places, rows, has_second, polynomial, soft = couplings
    first, second = positions[places].T
    powers = jnp.stack([second**power for power in range(5)], 1)
    shortfall = spatial.dot(polynomial, powers) - first
    slope = spatial.dot(polynomial[:, 1:] * np.arange(1, 5, dtype=np.float32), powers[:, :4])[:, None]
    if fine is not None:
        shortfall += slope[:, 0] * has_second * fine[places[:, 1]] - fine[places[:, 0]]
    basis, weights = gradients[rows], inverse_weight[rows]
    # It points the way that lessens the violation.
    sign = jnp.where(shortfall < 0, -1, 1)[:, None]
    jacobian = sign * (basis[:, 0] - slope * basis[:, 1])
    weight = weights[:, 0] + has_second * weights[:, 1]
    response = softness.response(soft, jnp.abs(shortfall), jacobian @ qvel, weight, least)
    return _group(jacobian, *response), sign, slope


def _group(jacobian: jax.Array, reference: jax.Array, stiffness: jax.Array) -> Group:
    endless = jnp.full(len(jacobian), jnp.inf, reference.dtype)
    return Group(Friction(jacobian[:, None], reference, stiffness, endless), jnp.ones(len(jacobian), bool))
