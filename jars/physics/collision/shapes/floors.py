"""Spheres, capsules, cylinders and boxes against a plane. Each has a few points that may touch."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.physics import spatial
from jars.physics.collision.shapes.base import Collider, Solid, Touches

# A number for each point: the end of a capsule, a point on the rims of a cylinder, or the corner of a box.
POINTS: dict[str, Sequence[int]] = {"sphere": (0,), "capsule": (1, -1), "box": range(8), "cylinder": range(4)}

# A direction that comes from a vector this short is only rounding.
ROUNDING = 1e-6


def collider(model: mujoco.MjModel, shapes: tuple[str, str]) -> Collider | None:
    """The collider for a plane and one of the shapes of `POINTS`."""
    if shapes[0] != "plane" or shapes[1] not in POINTS:
        return None
    number = np.array(POINTS[shapes[1]])

    def collide(plane: Solid, solid: Solid, reach: jax.Array, part: jax.Array) -> Touches:
        normal, rotation, size = (
            jnp.broadcast_to(x, (len(number), *x.shape))
            for x in (plane.rotation[:, 2], solid.rotation, solid.size)
        )
        if shapes[1] in EDGED:
            offset, counts = EDGED[shapes[1]](normal, rotation, size, number)
        else:
            along = rotation[:, :, 2] * size[:, 1:2] * np.asarray(number, np.float32)[:, None]
            offset, counts = along - normal * size[:, :1], True
        distance = spatial.dot(solid.centre + offset - plane.centre, normal)
        point = solid.centre + offset - normal * distance[:, None] / 2
        return Touches(jnp.where(counts, distance, jnp.inf), point, normal)

    return collide


def _corners(normal: jax.Array, rotation: jax.Array, size: Any, number: np.ndarray) -> tuple[jax.Array, Any]:
    """A box's corners from its centre, and which count: those of its lower half."""
    offset = spatial.rotate(rotation, size * np.float32(2 * (number[:, None] >> np.arange(3) & 1) - 1))
    return offset, spatial.dot(offset, normal) <= 0


def _rim_points(
    normal: jax.Array, rotation: jax.Array, size: Any, number: np.ndarray
) -> tuple[jax.Array, Any]:
    """The lowest point of each rim of a cylinder, and two that make a triangle on the lower rim."""
    axis = rotation[:, :, 2]
    axis = jnp.where(spatial.dot(axis, normal)[:, None] > 0, -axis, axis)
    down, length = spatial.unit(jnp.cross(axis, jnp.cross(axis, normal)))
    down = jnp.where(length[:, None] < ROUNDING, rotation[:, :, 0], down)
    shares = np.array([[1, 1, 0], [-1, 1, 0], [1, -0.5, 0.75**0.5], [1, -0.5, -(0.75**0.5)]], np.float32)
    along, across, sideways = (shares[number] * size[:, np.array([1, 0, 0])]).T[..., None]
    return along * axis + across * down + sideways * jnp.cross(down, axis), True


EDGED = {"box": _corners, "cylinder": _rim_points}
