"""`Data.contact`: all of a state's contacts as one table of a fixed size, as MJX has them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base import buffers
from jars.physics.collision import contacts, detection
from jars.physics.collision.shapes.floors import ROUNDING
from jars.physics.model.pairs import Pairs
from jars.physics.model.reader import Model
from jars.physics.smooth.kinematics import Pose


class Contact(NamedTuple):
    """A row is in contact where `dist < includemargin`. In the other rows only that is reliable."""

    dist: jax.Array  # [rows], negative where the geoms overlap
    pos: jax.Array  # [rows, 3]
    frame: jax.Array  # [rows, 3, 3]: the normal, from the first geom to the second, and two tangents
    includemargin: jax.Array  # [rows]
    geom: jax.Array  # [rows, 2] int32, or -1 in an empty row

    @property
    def geom1(self) -> jax.Array:
        """[rows]"""
        return self.geom[..., 0]

    @property
    def geom2(self) -> jax.Array:
        """[rows]"""
        return self.geom[..., 1]


@jax.default_matmul_precision("highest")
def find(model: Model, xpos: jax.Array, xmat: jax.Array) -> Contact:
    """The contacts of one world whose bodies have these places."""
    origin = xpos[model.bodies.root]
    where = Pose(origin, xpos - origin, xmat, *[None] * 4)  # type: ignore[arg-type]
    shapes = (0,), (0, 3), (0, 3, 3), (0,)
    none = Contact(*(jnp.zeros(x, jnp.float32) for x in shapes), jnp.zeros((0, 2), jnp.int32))  # type: ignore[call-arg]
    return jax.tree.map(lambda *x: jnp.concatenate(x), none, *(_rows(model, where, x) for x in model.pairs))


def _rows(model: Model, where: Pose, pairs: Pairs) -> Contact:
    found = detection.collide(model, where, pairs)
    distance, points, frame, entry = found.distance, found.points, found.frame, jnp.arange(len(pairs.geoms))
    if found.entry is None:
        # Some of a pair's entries count only in certain poses.
        is_real = found.detected | (distance >= pairs.margin + pairs.gap)
    else:
        places, lists = jnp.arange(len(distance)), (distance, points, frame, found.entry)
        distance, points, frame, entry = jax.lax.map(lambda row: buffers.read(lists, row), places)
        entry = jnp.where(is_real := places < found.touching, entry, 0)
    # Before `forward` the bodies have no places.
    is_real &= where.rotation[0].any()
    geoms, margin, body = (jnp.asarray(x)[entry] for x in (pairs.geoms, pairs.margin, pairs.bodies[:, 1]))
    if frame.shape[1] == 1:
        frame = contacts.frames(frame[:, 0], None, ROUNDING)
    return Contact(
        jnp.where(is_real, distance, margin + 1),
        jnp.where(is_real[:, None], points[:, 1] + where.origin[body], 0),
        jnp.where(is_real[:, None, None], frame, 0),
        margin,
        jnp.where(is_real[:, None], geoms, -1).astype(jnp.int32),
    )
