"""Joint limits and contacts as soft inequality constraints.

A constraint has a few directions (a contact's normal and tangents), and a few edges that combine them
(those of the friction pyramid). Along each edge it pushes with `stiffness * max(0, reference - a)`,
where a is the acceleration along that edge.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import active, softness, spatial
from jars.physics.collision import Contacts
from jars.physics.kinematics import Pose
from jars.physics.model import Joint, Model
from jars.physics.pairs import Pairs
from jars.types import PyTree


class Row(NamedTuple):
    """One constraint. In a `Group`, each field has a leading axis."""

    jacobian: jax.Array  # [directions, nv]
    edges: jax.Array  # [edges, directions]
    reference: jax.Array  # [edges]
    stiffness: jax.Array  # []

    def along_edges(self, qacc: jax.Array) -> jax.Array:
        """The acceleration along each edge, for a joint acceleration."""
        return self.edges @ (self.jacobian @ qacc)

    def slack(self, qacc: jax.Array) -> jax.Array:
        """Negative along the edges that push."""
        return self.along_edges(qacc) - self.reference

    def force(self, qacc: jax.Array) -> jax.Array:
        """Along each direction."""
        return (-self.stiffness * jnp.minimum(self.slack(qacc), 0.0)) @ self.edges


class Group(NamedTuple):
    """Constraints of one shape."""

    rows: Row
    active: jax.Array  # [constraints]; the other rows count for nothing


def add_over(groups: list[Group], function: active.RowFunction, total: PyTree, shared: PyTree) -> PyTree:
    """`total` plus `function(shared, row)` for every active constraint."""
    for group in groups:
        total = active.add_active(function, total, shared, group.rows, group.active)
    return total


def limits(model: Model, qpos: jax.Array, qvel: jax.Array) -> list[Group]:
    """No group or one. Only a joint's nearer limit can be active."""
    limited = model.limits
    if not limited.joints:
        return []
    found = [
        _nearer_limit(joint, low, high, qpos, len(qvel))
        for joint, (low, high) in zip(limited.joints, limited.range, strict=True)
    ]
    distance, jacobian = (jnp.stack(field) for field in zip(*found, strict=True))
    weight = model.dofs.inverse_weight[np.array([joint.dof for joint in limited.joints])]

    def build(qvel: jax.Array, limit: PyTree) -> tuple[jax.Array, ...]:
        soft, depth, jacobian, weight = limit
        return jacobian[None], *softness.response(soft, depth, jacobian[None] @ qvel, weight)

    depth = limited.margin - distance
    jacobian, reference, stiffness = active.map_active(
        build, qvel, (limited.softness, depth, jacobian, weight), depth > 0
    )
    return [Group(Row(jacobian, jnp.ones((len(depth), 1, 1), depth.dtype), reference, stiffness), depth > 0)]


def contacts(model: Model, where: Pose, qvel: jax.Array, pairs: Pairs, found: Contacts) -> Group:
    """Turns contacts into constraints: a Jacobian, the friction pyramid's edges, and their softness."""
    weight = model.bodies.inverse_weight[pairs.bodies].sum(1)
    edges = jnp.ones((len(weight), 1, 1), qvel.dtype)
    if pairs.has_friction:
        friction = pairs.friction
        sides = np.array([[0, 1, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1]], np.float32)
        edges = np.array([1, 0, 0], np.float32) + friction[:, None, None] * sides
        weight = weight * (1 + friction**2) * 2 * friction**2 / model.options.impratio
    # Joints that move both bodies alike do not move them apart.
    moved = model.bodies.dofs[pairs.bodies]
    signs = moved * (1 - moved[:, ::-1]) * np.array([[-1], [1]], np.float32)

    def build(shared: PyTree, contact: PyTree) -> tuple[jax.Array, ...]:
        (axes, qvel), (soft, depth, points, frame, signs, edges, weight) = shared, contact
        forces = spatial.force_from(points[:, None], frame)
        jacobian = (forces @ (signs[:, None] * axes.T)).sum(0)
        return jacobian, *softness.response(soft, depth, edges @ (jacobian @ qvel), weight)

    rows = (pairs.softness, pairs.margin - found.distance, found.points, found.frame, signs, edges, weight)
    jacobian, reference, stiffness = active.map_active(build, (where.axes, qvel), rows, found.touching)
    return Group(Row(jacobian, edges, reference, stiffness), found.touching)


def _nearer_limit(
    joint: Joint, low: float, high: float, qpos: jax.Array, dofs: int
) -> tuple[jax.Array, jax.Array]:
    """The distance to it, and the gradient of that distance."""
    basis = np.eye(dofs, dtype=np.float32)
    if joint.kind == "ball":
        axis, angle = spatial.unit(spatial.rotation_vector(qpos[joint.qpos : joint.qpos + 4]))
        return max(low, high) - angle, -axis @ basis[joint.dof : joint.dof + 3]
    above, below = qpos[joint.qpos] - low, high - qpos[joint.qpos]
    return jnp.where(above < below, above, below), jnp.where(
        above < below, basis[joint.dof], -basis[joint.dof]
    )
