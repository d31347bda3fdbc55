"""Limits, contacts, dry friction and equalities as soft constraints. Each kind of row has its own cost.

A constraint has a few directions (a contact's normal and tangents), and a few edges that combine them
(those of the friction pyramid). Along each edge it pushes with `stiffness * max(0, reference - a)`,
where a is the acceleration along that edge. Dry friction pushes both ways, up to a bound.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import buffers
from jars._base.types import PyTree
from jars.physics import active, remainders, spatial
from jars.physics.collision.contacts import Contacts, directions
from jars.physics.constraint import softness
from jars.physics.constraint.cones import Cone
from jars.physics.model.pairs import Pairs, edge_weight
from jars.physics.model.reader import Joint, Model
from jars.physics.smooth.kinematics import Pose

# An edge whose slack is this near zero, relative to its reference, is right either way.
TIE = {"float32": 2e-6, "float64": 4e-15}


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

    def cost(self, qacc: jax.Array) -> jax.Array:
        """Its part of the solver's cost."""
        return self.stiffness * jnp.sum(jnp.minimum(self.slack(qacc), 0.0) ** 2) / 2

    def sides(self, qacc: jax.Array) -> jax.Array:
        """Which piece of its cost holds at `qacc`: whether each edge pushes."""
        return self.slack(qacc) < 0

    def count_sides(self) -> int:
        """How many bits it takes to remember its `sides`."""
        return self.reference.shape[-1]

    def marks(self, qacc: jax.Array) -> jax.Array:
        """Whether its `sides` at `qacc` can be remembered, and then those bits."""
        return jnp.append(True, self.sides(qacc))

    def sides_for(self, bits: jax.Array) -> jax.Array:
        """The `sides` that were remembered."""
        return bits

    def quadratic(self, sides: jax.Array) -> tuple[jax.Array, jax.Array]:
        """What that piece adds to Newton's matrix and force."""
        weighted = self.edges.T * jnp.where(sides, self.stiffness, 0.0)
        matrix = self.jacobian.T @ ((weighted @ self.edges) @ self.jacobian)
        return matrix, (weighted @ self.reference) @ self.jacobian

    def switches(self, sides: jax.Array, qacc: jax.Array) -> jax.Array:
        """Whether another piece holds at `qacc`."""
        slack = self.slack(qacc)
        return jnp.any(jnp.where(sides, slack, -slack) > TIE[qacc.dtype.name] * jnp.abs(self.reference))


class Friction(NamedTuple):
    """Dry friction in one joint, with the methods of a `Row`. It sticks until its force reaches `loss`."""

    jacobian: jax.Array  # [1, nv]
    reference: jax.Array  # []
    stiffness: jax.Array  # []
    loss: jax.Array  # []

    def along_edges(self, qacc: jax.Array) -> jax.Array:
        """As for a `Row`."""
        return self.jacobian @ qacc

    def force(self, qacc: jax.Array) -> jax.Array:
        """As for a `Row`."""
        return jnp.clip(self._to_stick(qacc), -self.loss, self.loss)

    def cost(self, qacc: jax.Array) -> jax.Array:
        """As for a `Row`."""
        force = self.force(qacc)
        return force @ (self._to_stick(qacc) - force / 2) / self.stiffness

    def sides(self, qacc: jax.Array) -> jax.Array:
        """Whether it slips against a force of `loss`, and whether against minus that."""
        return jnp.concatenate([self._to_stick(qacc), -self._to_stick(qacc)]) >= self.loss

    def count_sides(self) -> int:
        """As for a `Row`."""
        return 2

    def marks(self, qacc: jax.Array) -> jax.Array:
        """As for a `Row`."""
        return jnp.append(True, self.sides(qacc))

    def sides_for(self, bits: jax.Array) -> jax.Array:
        """As for a `Row`."""
        return bits

    def quadratic(self, sides: jax.Array) -> tuple[jax.Array, jax.Array]:
        """As for a `Row`."""
        matrix = (self.jacobian.T * jnp.where(sides.any(), 0.0, self.stiffness)) @ self.jacobian
        return matrix, self._unless_slipping(sides, self.stiffness * self.reference) * self.jacobian[0]

    def switches(self, sides: jax.Array, qacc: jax.Array) -> jax.Array:
        """As for a `Row`."""
        assumed = self._unless_slipping(sides, self._to_stick(qacc))
        noise = TIE[qacc.dtype.name] * (self.loss + self.stiffness * jnp.abs(self.reference))
        return jnp.any(jnp.abs(assumed - self.force(qacc)) > noise)

    def _unless_slipping(self, sides: jax.Array, force: jax.Array) -> jax.Array:
        return jnp.where(sides[0], self.loss, jnp.where(sides[1], -self.loss, force))

    def _to_stick(self, qacc: jax.Array) -> jax.Array:
        return self.stiffness * (self.reference - self.jacobian @ qacc)


class Group(NamedTuple):
    """Constraints of one shape."""

    rows: Any  # `Row`, `Friction` or `Cone`; in the solver each is within a `recall.Placed`
    active: jax.Array  # marks or counts the rows that matter, as `active` explains
    couples: Any = 1.0  # [nv, nv]; for a list, 0 for two joints that none of its rows can share


class Crossing(Group):
    """A list whose rows join one limb or tree to another, and so fill in zeros of the mass matrix."""


def add_over(groups: list[Group], function: active.RowFunction, total: PyTree, shared: PyTree) -> PyTree:
    """`total` plus `function(shared, row)` for every active constraint."""
    for group in groups:
        total = active.add_active(function, total, shared, group.rows, group.active)
    return total


def joint_force(groups: list[Group], qacc: jax.Array) -> jax.Array:
    """`qfrc_constraint`"""
    return add_over(groups, lambda qacc, row: row.force(qacc) @ row.jacobian, jnp.zeros_like(qacc), qacc)


def limits(model: Model, qpos: jax.Array, qvel: jax.Array, fine: jax.Array) -> list[Group]:
    """No group or one. Only a joint's nearer limit can be active. `fine` is the remainder of `qpos`."""
    limited = model.limits
    if not limited.joints:
        return []
    found = [
        _nearer_limit(joint, low, high, qpos, fine, len(qvel))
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


def dry_friction(model: Model, qvel: jax.Array) -> list[Group]:
    """No group or one, whose rows are always active."""
    dofs, loss, soft = model.rubbing
    if not dofs.size:
        return []
    speed = qvel[dofs]
    reference, stiffness = softness.response(
        soft, jnp.zeros_like(speed), speed, model.dofs.inverse_weight[dofs]
    )
    jacobian = jnp.asarray(np.eye(len(qvel))[dofs, None], qvel.dtype)
    return [Group(Friction(jacobian, reference, stiffness, jnp.asarray(loss)), jnp.asarray(loss > 0))]


def contacts(model: Model, where: Pose, qvel: jax.Array, pairs: Pairs, found: Contacts) -> Group:
    """Turns contacts into constraints: a Jacobian, a friction pyramid or cone, and their softness."""
    options, condim, is_listed = model.options, pairs.condim, pairs.listing is not None
    weight = edge_weight(pairs, model.bodies.inverse_weight[pairs.bodies].sum(1), options.impratio)
    friction, normal = pairs.friction[:, : condim - 1], np.eye(condim, dtype=np.float32)[0]
    if pairs.is_elliptic:
        shape = jnp.concatenate([friction[:, :1] * options.impratio**-0.5, friction], 1)
    elif condim > 1:
        sides = np.kron(np.eye(condim, dtype=np.float32)[1:], np.asarray([[1], [-1]], np.float32))
        shape = normal + friction[:, np.arange(condim - 1).repeat(2), None] * sides
    else:
        shape = jnp.ones((len(weight), 1, 1), qvel.dtype)
    moved = model.bodies.dofs[pairs.bodies]
    apart = np.abs(moved[:, 0] - moved[:, 1])
    dofs = model.bodies.dofs * apart.any(0)
    in_one_tree = is_listed and not np.ptp(model.bodies.root[pairs.bodies], axis=1).any()

    def build(shared: PyTree, contact: PyTree) -> tuple[jax.Array, ...]:
        (axes, qvel), ((soft, margin, bodies, shape, weight), distance, points, frame) = shared, contact
        # Joints that move both bodies alike do not move them apart.
        moved = jnp.stack([buffers.read(dofs, body) for body in bodies])
        if in_one_tree:
            # Both bodies measure the point from one origin.
            jacobian = (directions(points, frame, condim)[1] @ axes.T) * (moved[1] - moved[0])
        else:
            signs = moved * (1 - moved[::-1]) * np.array([[-1], [1]], np.float32)
            jacobian = (directions(points, frame, condim) @ (signs[:, None] * axes.T)).sum(0)
        velocity, depth = (
            jacobian @ qvel if pairs.is_elliptic else shape @ (jacobian @ qvel),
            margin - distance,
        )
        reference, stiffness = softness.response(soft, depth, velocity, weight, options.least_compliance)
        if pairs.is_elliptic:
            reference = jnp.where(normal > 0, reference, -soft.damper * velocity)
            stiffness = stiffness / (max(options.impratio, 1) * shape[0] ** 2)
        return jacobian, reference, jnp.where(depth > 0, stiffness, 0) if is_listed else stiffness

    settings = found.of_entries((pairs.softness, pairs.margin, pairs.bodies, shape, weight))
    rows = (settings, found.distance, found.points, found.frame)
    jacobian, reference, stiffness = active.map_active(build, (where.axes, qvel), rows, found.touching)
    built = (Cone if pairs.is_elliptic else Row)(jacobian, settings[3], reference, stiffness)
    if not is_listed:
        return Group(built, found.touching)
    couples, ancestors = np.float32(apart.T @ apart > 0), model.dofs.ancestors
    return (Crossing if np.any(couples > ancestors + ancestors.T) else Group)(built, found.touching, couples)


def _nearer_limit(
    joint: Joint, low: float, high: float, qpos: jax.Array, fine: jax.Array, dofs: int
) -> tuple[jax.Array, jax.Array]:
    """The distance to it, and the gradient of that distance."""
    basis = np.eye(dofs, dtype=np.float32)
    if joint.kind == "ball":
        axis, angle = spatial.unit(spatial.rotation_vector(qpos[joint.qpos : joint.qpos + 4]))
        return max(low, high) - angle, -axis @ basis[joint.dof : joint.dof + 3]
    above, below = qpos[joint.qpos] - low, high - qpos[joint.qpos]
    if max(-low, high) > remainders.FAR:
        above, below = above + fine[joint.qpos], below - fine[joint.qpos]
    return jnp.where(above < below, above, below), jnp.where(
        above < below, basis[joint.dof], -basis[joint.dof]
    )
