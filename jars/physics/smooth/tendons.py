"""Tendons: their lengths, and their springs, dampers, inertia, limits and dry friction."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.constraint import softness
from jars.physics.constraint.constraints import Friction, Group, Row
from jars.physics.model.reader import Model
from jars.physics.sensing import readings
from jars.physics.smooth import kinematics
from jars.physics.smooth.kinematics import Motion, Pose

_ENDS = np.array([-1, 1], np.float32)


class Paths(NamedTuple):
    """The tendons at one `qpos`."""

    length: jax.Array  # [ntendon]
    jacobian: jax.Array  # [ntendon, nv]


class Pulls(NamedTuple):
    """Constraints that act through tendons."""

    group: Group
    on_tendons: jax.Array  # [constraints, ntendon], the force along each tendon from a unit of each one's


class _Segments(NamedTuple):
    bodies: np.ndarray  # [segments, 2]
    points: jax.Array  # [segments, 2, 3]
    direction: jax.Array  # [segments, 3]
    length: jax.Array  # [segments]


def paths(model: Model, where: Pose, qpos: jax.Array) -> Paths:
    """As `mj_tendon`."""
    tendons = model.tendons
    length, jacobian = tendons.on_qpos @ qpos, jnp.asarray(tendons.on_dofs, qpos.dtype)
    if not tendons.segments.size:
        return Paths(length, jacobian)
    bodies, points, direction, spans = _segments(model, where)
    pulls = spatial.force_from(points, direction[:, None]) @ where.axes.T
    gradients = _ENDS @ (pulls * kinematics.separating_dofs(model, bodies))
    return Paths(length + tendons.on_segments @ spans, jacobian + tendons.on_segments @ gradients)


def springs_and_dampers(model: Model, found: Paths, qvel: jax.Array) -> jax.Array:
    """Their force on the joints. [nv]"""
    return _passive(model, found, qvel) @ found.jacobian


def mass_matrix(model: Model, found: Paths) -> jax.Array:
    """What `armature` adds to the mass matrix, of which MuJoCo keeps only the entries that it has anyway."""
    return (found.jacobian.T * model.tendons.armature) @ found.jacobian * model.dofs.coupled


def bias(model: Model, where: Pose, moving: Motion, found: Paths) -> jax.Array:
    """The joint force that it takes to move each `armature` with no joint accelerating. [nv]"""
    return (model.tendons.armature * _coasting(model, where, moving)) @ found.jacobian


def limits(model: Model, found: Paths, qvel: jax.Array) -> list[Pulls]:
    """The limits, as no entry or one. Only a tendon's nearer limit can be active."""
    limited, bounds, margin, soft = model.tendons.limits
    if not limited.size:
        return []
    above, below = found.length[limited] - bounds[:, 0], bounds[:, 1] - found.length[limited]
    depth = margin - jnp.minimum(above, below)
    on_tendons = (
        jnp.where(above < below, 1, -1)[:, None] * np.eye(len(found.length), dtype=np.float32)[limited]
    )
    jacobian = on_tendons @ found.jacobian
    reference, stiffness = softness.response(
        soft, depth, jacobian @ qvel, model.tendons.inverse_weight[limited], model.options.least_compliance
    )
    edges = jnp.ones((len(depth), 1, 1), depth.dtype)
    return [Pulls(Group(Row(jacobian[:, None], edges, reference[:, None], stiffness), depth > 0), on_tendons)]


def dry_friction(model: Model, found: Paths, qvel: jax.Array) -> list[Pulls]:
    """The dry friction, as no entry or one, whose rows are always active."""
    rubbing, loss, soft = model.tendons.rubbing
    if not rubbing.size:
        return []
    jacobian, weight = found.jacobian[rubbing], model.tendons.inverse_weight[rubbing]
    speed = jacobian @ qvel
    response = softness.response(soft, jnp.zeros_like(speed), speed, weight, model.options.least_compliance)
    group = Group(Friction(jacobian[:, None], *response, jnp.asarray(loss)), jnp.asarray(loss > 0))
    return [Pulls(group, jnp.eye(len(found.length), dtype=speed.dtype)[rubbing])]


def on_bodies(
    model: Model,
    where: Pose,
    found: Paths,
    pulls: list[Pulls],
    driven: jax.Array,
    qvel: jax.Array,
    qacc: jax.Array,
) -> jax.Array:
    """What the spatial tendons add to `cfrc_ext`. `driven` is the actuators' force along each. [nbody, 6]"""
    tendons, force = model.tendons, driven + _passive(model, found, qvel)
    if tendons.armature.any():
        coasting = _coasting(model, where, kinematics.motion(model, where, qvel))
        force -= tendons.armature * (found.jacobian @ qacc + coasting)
    for (rows, is_active, _), on_tendons in pulls:
        force += jnp.where(is_active, jax.vmap(lambda row: row.force(qacc)[0])(rows), 0.0) @ on_tendons
    bodies, points, direction, _ = _segments(model, where)
    middle = readings.subtree_centres(model, where)[model.bodies.root[bodies]]
    wrenches = spatial.force_from(
        points - middle, ((force @ tendons.on_segments)[:, None] * direction)[:, None]
    )
    # The world reports none.
    receives = np.diag(model.bodies.root > 0).astype(np.float32)[bodies] * _ENDS[:, None]
    return jnp.tensordot(receives, wrenches, ((0, 1), (0, 1)))


def _passive(model: Model, found: Paths, qvel: jax.Array) -> jax.Array:
    tendons = model.tendons
    stretch = found.length - jnp.clip(found.length, *tendons.slack.T)
    return -(tendons.stiffness * stretch + tendons.damping * (found.jacobian @ qvel))


def _coasting(model: Model, where: Pose, moving: Motion) -> jax.Array:
    """The second derivative of each length, with no joint accelerating."""
    bodies, points, direction, length = _segments(model, where)
    across = jnp.cross(direction, _ENDS @ spatial.motion_at(points, moving.velocity[bodies])[..., 3:])
    swinging = jnp.where(length > spatial.TINY, spatial.dot(across, across) / length, 0.0)
    along = spatial.dot(direction, _ENDS @ kinematics.point_acceleration(moving, bodies, points))
    return model.tendons.on_segments @ (along + swinging)


def _segments(model: Model, where: Pose) -> _Segments:
    sites = model.tendons.segments
    bodies = model.sites.body[sites]
    points = where.position[bodies] + spatial.rotate(where.rotation[bodies], model.sites.position[sites])
    origins = where.origin[bodies]
    return _Segments(bodies, points, *spatial.unit(origins.mT @ _ENDS + points.mT @ _ENDS))
