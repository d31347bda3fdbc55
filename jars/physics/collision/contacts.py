"""The contacts that collision finds, as the later stages read them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import buffers
from jars._base.types import PyTree
from jars.physics import active, spatial


class Contacts(NamedTuple):
    """The contacts of one `Pairs`: a row for each entry, touching or not, or a list of those found."""

    touching: jax.Array  # [contacts], within the margin; for a list [], its length
    distance: jax.Array  # [contacts], negative when they overlap
    points: jax.Array  # [contacts, 2, 3]: the one point of contact, from each body's origin
    frame: jax.Array  # [contacts, 1 or 3, 3]: the normal, and with friction two tangents
    detected: jax.Array  # like `touching`, within the margin and the gap. A list holds all of these
    entry: Any = None  # [contacts], for a list: which entry of the `Pairs` each came from
    is_full: Any = False  # [], whether a list had too little room, which makes the world NaN

    def of_entries(self, table: PyTree) -> PyTree:
        """From arrays with a row for each entry of the `Pairs`, to a row for each contact."""
        if self.entry is None:
            return table
        return active.map_active(buffers.read, table, self.entry, self.touching)


def frames(normal: jax.Array, hint: jax.Array | None, least: float) -> jax.Array:
    """MuJoCo's choice of tangents. It matters, since a friction pyramid is not round."""
    if hint is None:
        hint = jnp.where(
            jnp.abs(normal[:, 1:2]) < 0.5, np.array([0, 1, 0], np.float32), np.array([0, 0, 1], np.float32)
        )
    across = hint - normal * spatial.dot(normal, hint)[:, None]
    tangent, _ = spatial.unit(across, least)
    return jnp.stack([normal, tangent, jnp.cross(normal, tangent)], 1)


def directions(points: jax.Array, frame: jax.Array, condim: int) -> jax.Array:
    """The spatial force of a unit along each of one contact's directions, about each point. [2, condim, 6]"""
    forces = spatial.force_from(points[:, None], frame)
    if condim <= 3:
        return forces
    torques = spatial.join(frame, np.zeros(3, np.float32))[: condim - 3]
    return jnp.concatenate([forces, jnp.stack([torques, torques])], 1)
