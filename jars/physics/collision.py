"""Contacts between shapes. Each comes down to a sphere, or a point, against a plane or a sphere."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.kinematics import Pose
from jars.physics.model import Model
from jars.physics.pairs import Pairs

# A direction that comes from a vector this short is only rounding.
_ROUNDING = 1e-6


class Contacts(NamedTuple):
    """One row for each entry of a `Pairs`, whether it touches or not."""

    touching: jax.Array  # [contacts], within the margin
    distance: jax.Array  # [contacts], negative when they overlap
    points: jax.Array  # [contacts, 2, 3]: the one point of contact, from each body's origin
    frame: jax.Array  # [contacts, 1 or 3, 3]: the normal, and with friction two tangents
    detected: jax.Array  # [contacts], within the margin and the gap


class _Shape(NamedTuple):
    centre: jax.Array  # [contacts, 3]
    axis: jax.Array  # [contacts, 3]
    radius: np.ndarray  # [contacts]
    half_length: np.ndarray  # [contacts]

    def at(self, along: jax.Array | np.ndarray) -> jax.Array:
        return self.centre + self.axis * along[:, None]

    def nearest(self, along: jax.Array) -> jax.Array:
        return jnp.clip(along, -self.half_length, self.half_length)


def collide(model: Model, where: Pose, pairs: Pairs) -> Contacts:
    """Finds the distance, the point and the frame of each possible contact of one kind."""
    geoms = model.geoms
    rotation = where.rotation[geoms.body]
    centres = where.position[geoms.body] + spatial.rotate(rotation, geoms.position)
    axes = spatial.rotate(rotation, geoms.rotation[:, :, 2])
    first, second = (_Shape(centres[i], axes[i], geoms.size[i, 0], geoms.size[i, 1]) for i in pairs.geoms.T)
    # Everything is measured from the second body's origin.
    apart = where.origin[pairs.bodies[:, 0]] - where.origin[pairs.bodies[:, 1]]
    first = first._replace(centre=first.centre + apart)

    counts: Any = True
    if pairs.shapes[1] in _AGAINST_A_PLANE:
        solid, normal = pairs.geoms[:, 1], first.axis
        turned = rotation[solid] @ geoms.rotation[solid]
        offset, counts = _AGAINST_A_PLANE[pairs.shapes[1]](
            normal, turned, geoms.size[solid], pairs.end.astype(int)
        )
        centre, second = second.centre + offset, second._replace(radius=np.zeros_like(second.radius))
        distance = spatial.dot(centre - first.centre, normal)
        touching = counts & (distance < pairs.margin)
    elif pairs.shapes[0] == "plane":
        centre, normal = second.at(pairs.end * second.half_length), first.axis
        distance = spatial.dot(centre - first.centre, normal) - second.radius
        touching = distance < pairs.margin
    else:
        start, centre = _closest_points(pairs.shapes, first, second)
        normal, length = spatial.unit(centre - start)
        # Where the axes cross, the line between the closest points is only rounding.
        across, _ = spatial.unit(jnp.cross(first.axis, second.axis))
        normal = jnp.where(length[:, None] < _ROUNDING, across, normal)
        distance, reach = length - (first.radius + second.radius), first.radius + second.radius + pairs.margin
        # By squares, so that only a pair that touches needs the root.
        touching = spatial.dot(centre - start, centre - start) < reach**2

    point = centre - normal * (second.radius + distance / 2)[:, None]
    frame = normal[:, None]
    if pairs.has_friction:
        # Against a level floor the part of an axis that lies across the normal is exact, however short.
        is_level = not pairs.bodies[:, 0].any() and not geoms.rotation[pairs.geoms[:, 0], :2, 2].any()
        hint = second.axis if pairs.shapes == ("plane", "capsule") else None
        frame = _frame(normal, hint, spatial.TINY if is_level else _ROUNDING)
    return Contacts(
        touching,
        distance,
        jnp.stack([point - apart, point], 1),
        frame,
        counts & (distance < pairs.margin + pairs.gap),
    )


def _corners(
    normal: jax.Array, rotation: jax.Array, size: np.ndarray, number: np.ndarray
) -> tuple[jax.Array, Any]:
    """A box's corners from its centre, and which count: those of its lower half."""
    offset = spatial.rotate(rotation, size * np.float32(2 * (number[:, None] >> np.arange(3) & 1) - 1))
    return offset, spatial.dot(offset, normal) <= 0


def _rim_points(
    normal: jax.Array, rotation: jax.Array, size: np.ndarray, number: np.ndarray
) -> tuple[jax.Array, Any]:
    """The lowest point of each rim of a cylinder, and two that make a triangle on the lower rim."""
    axis = rotation[:, :, 2]
    axis = jnp.where(spatial.dot(axis, normal)[:, None] > 0, -axis, axis)
    down, length = spatial.unit(jnp.cross(axis, jnp.cross(axis, normal)))
    down = jnp.where(length[:, None] < _ROUNDING, rotation[:, :, 0], down)
    shares = np.array([[1, 1, 0], [-1, 1, 0], [1, -0.5, 0.75**0.5], [1, -0.5, -(0.75**0.5)]], np.float32)
    along, across, sideways = (shares[number] * size[:, [1, 0, 0]]).T[..., None]
    return along * axis + across * down + sideways * jnp.cross(down, axis), True


_AGAINST_A_PLANE = {"box": _corners, "cylinder": _rim_points}


def _closest_points(shapes: tuple[str, str], first: _Shape, second: _Shape) -> tuple[jax.Array, jax.Array]:
    if shapes[1] == "sphere":
        return first.centre, second.centre
    offset = second.centre - first.centre
    along_second = spatial.dot(offset, second.axis)
    if shapes[0] == "sphere":
        return first.centre, second.at(second.nearest(-along_second))
    # The closest points of two lines, then each clamped to its segment in turn.
    along_first, cosine = spatial.dot(offset, first.axis), spatial.dot(first.axis, second.axis)
    s = first.nearest((along_first - cosine * along_second) / jnp.maximum(1 - cosine**2, 1e-12))
    t = second.nearest(cosine * s - along_second)
    return first.at(first.nearest(along_first + cosine * t)), second.at(t)


def _frame(normal: jax.Array, hint: jax.Array | None, least: float) -> jax.Array:
    """MuJoCo's choice of tangents. It matters, since a friction pyramid is not round."""
    if hint is None:
        hint = jnp.where(
            jnp.abs(normal[:, 1:2]) < 0.5, np.array([0, 1, 0], np.float32), np.array([0, 0, 1], np.float32)
        )
    across = hint - normal * spatial.dot(normal, hint)[:, None]
    tangent, _ = spatial.unit(across, least)
    return jnp.stack([normal, tangent, jnp.cross(normal, tangent)], 1)
