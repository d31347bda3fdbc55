"""The derived values that tasks read, in MuJoCo's conventions.

`cinert`, `cvel` and `cfrc_ext` are taken about the centre of mass of each body's whole tree.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import buffers
from jars._base.types import PyTree
from jars.physics import active, spatial
from jars.physics.collision.contacts import Contacts, directions
from jars.physics.constraint.constraints import Group
from jars.physics.model.reader import Model
from jars.physics.smooth import inertia, kinematics
from jars.physics.smooth.kinematics import Pose


def of_bodies(model: Model, where: Pose, qvel: jax.Array) -> dict[str, jax.Array]:
    """The fields of `Data` that describe bodies and sites, in MuJoCo's frames."""
    bodies, sites = model.bodies, model.sites
    centres = subtree_centres(model, where)
    middle, xipos = centres[bodies.root], where.origin + where.centre
    mass, moment, rotational = inertia.of_bodies(model, where.rotation, where.centre - middle)
    tensor = rotational[:, np.array([0, 1, 2, 0, 0, 1]), np.array([0, 1, 2, 1, 2, 2])]
    on_body = spatial.rotate(where.rotation[sites.body], sites.position)
    return {
        "xpos": where.origin + where.position,
        "xmat": where.rotation,
        "xipos": xipos,
        "xanchor": where.anchors,
        "xaxis": where.directions,
        "subtree_com": (where.origin + centres).at[0].set(mass @ xipos / mass.sum()),
        "site_xpos": where.origin[sites.body] + (where.position[sites.body] + on_body),
        "site_xmat": where.rotation[sites.body] @ sites.rotation,
        "cinert": jnp.concatenate([tensor, moment, mass[:, None]], axis=1),
        "cvel": spatial.motion_at(middle, kinematics.motion(model, where, qvel).velocity),
    }


def contact_forces(
    model: Model, where: Pose, found: list[Contacts], groups: list[Group], qacc: jax.Array
) -> jax.Array:
    """`cfrc_ext`. `found` and `groups` have one entry for each of `model.pairs`."""
    middle = subtree_centres(model, where)[model.bodies.root]
    receives = np.diag(model.bodies.root > 0).astype(np.float32)  # the world reports none

    def on_bodies(shared: PyTree, contact: PyTree) -> jax.Array:
        (qacc, middle), (row, bodies, points, frame) = shared, contact
        signs, centres = jax.vmap(buffers.read, (None, 0))((receives, middle), bodies)
        force = row.force(qacc)
        spatial_force = spatial.force_from(points - centres, force[:3] @ frame)
        if len(force) > 3:
            spatial_force += force[3:] @ directions(points, frame, len(force))[0, 3:]
        return (signs * np.array([[-1], [1]], np.float32)).T @ spatial_force

    total = jnp.zeros((len(middle), 6), qacc.dtype)
    for pairs, contacts, group in zip(model.pairs, found, groups, strict=True):
        rows = (group.rows, contacts.of_entries(pairs.bodies), contacts.points, contacts.frame)
        total = active.add_active(on_bodies, total, (qacc, middle), rows, group.active)
    return total


def subtree_centres(model: Model, where: Pose) -> jax.Array:
    """The centre of mass of each body with all that hangs from it, from its tree's origin."""
    mass = jnp.asarray(model.bodies.mass)[:, None]
    total, moment = (kinematics.subtree_sums(model, x) for x in (mass, mass * where.centre))
    return jnp.where(total > 0, moment / total, where.centre)
