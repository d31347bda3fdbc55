"""Rotations and spatial vectors. A motion or a force has six entries, with the angular three first."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

TINY = 1e-15  # MuJoCo's mjMINVAL


def clean(values: np.ndarray) -> np.ndarray:
    """A model's numbers as float32, with rounding noise set to the exact zeros that the compiler folds."""
    return np.where(np.abs(values) < 1e-12, 0.0, values).astype(np.float32)


def dot(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """The dot product along the last axis."""
    return jnp.multiply(a, b).sum(-1)


def rotate(matrix: ArrayLike, vector: ArrayLike) -> jax.Array:
    """`matrix @ vector`, over any leading axes."""
    return jnp.matvec(matrix, vector)


def join(angular: ArrayLike, linear: ArrayLike) -> jax.Array:
    """A spatial vector from its angular and its linear part."""
    return jnp.concatenate(jnp.broadcast_arrays(angular, linear), axis=-1)


def unit(vector: jax.Array, least: float = TINY) -> tuple[jax.Array, jax.Array]:
    """The direction and the length. As in MuJoCo, a zero vector points along the first axis."""
    return _unit(vector, least)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _unit(vector: jax.Array, least: float) -> tuple[jax.Array, jax.Array]:
    length = jnp.sqrt(dot(vector, vector))[..., None]
    first_axis = np.eye(vector.shape[-1], dtype=np.float32)[0]
    return jnp.where(length < least, first_axis, vector * (1 / length)), length[..., 0]


@_unit.defjvp
def _unit_derivative(least: float, primals: Any, tangents: Any) -> Any:
    """Finite at a zero vector too."""
    direction, length = _unit(*primals, least)
    growth = dot(direction, tangents[0])
    turning = (tangents[0] - direction * growth[..., None]) / jnp.where(length < least, jnp.inf, length)[
        ..., None
    ]
    return (direction, length), (turning, growth)


def turn(axis: np.ndarray, cosine: jax.Array, sine: jax.Array) -> jax.Array:
    """Rodrigues' formula, arranged so that a coordinate axis leaves exact zeros and ones."""
    along = np.outer(axis, axis)
    identity = np.eye(3, dtype=np.float32)
    return jnp.add(along, cosine * (identity - along) + sine * np.cross(identity, axis))


def quaternion_matrix(quaternion: jax.Array) -> jax.Array:
    """The rotation matrix of a quaternion (w, x, y, z), which need not have unit length."""
    w, x, y, z = quaternion
    twice = 2 / dot(quaternion, quaternion)
    xx, yy, zz, xy, xz, yz = x * x, y * y, z * z, x * y, x * z, y * z
    rows = [
        [-(yy + zz), xy - w * z, xz + w * y],
        [xy + w * z, -(xx + zz), yz - w * x],
        [xz - w * y, yz + w * x, -(xx + yy)],
    ]
    return jnp.add(np.eye(3, dtype=np.float32), twice * jnp.array(rows))


def quaternion_product(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """The quaternion that turns by b and then by a."""
    a, b = jnp.asarray(a), jnp.asarray(b)
    vector = a[0] * b[1:] + b[0] * a[1:] + jnp.cross(a[1:], b[1:])
    return jnp.concatenate([a[:1] * b[:1] - dot(a[1:], b[1:]), vector])


def conjugate(quaternion: jax.Array) -> jax.Array:
    """The unit quaternion that undoes this one."""
    return quaternion * np.array([1, -1, -1, -1], np.float32)


def quaternion_change(quaternion: jax.Array, rotation: jax.Array) -> jax.Array:
    """What to add to a quaternion to normalize it and turn it by a rotation vector in its own frame.

    A slow turn keeps its digits: the first entry of the step cancels, but that only changes the length.
    """
    (axis, angle), (direction, length) = unit(rotation), unit(quaternion)
    step = jnp.concatenate([jnp.cos(angle / 2)[None], jnp.sin(angle / 2) * axis])
    step = _near_zero(step, angle, jnp.append(1, rotation / 2))
    return quaternion_product(direction, jnp.append(step[0] - length, step[1:]))


def _near_zero(value: jax.Array, length: jax.Array, first_order: jax.Array) -> jax.Array:
    """`value`, but with the derivative of `first_order` where a vector is too short to have a direction."""
    return _with_slope_of(value, jnp.where(length < TINY, first_order, value))


@jax.custom_jvp
def _with_slope_of(value: jax.Array, other: jax.Array) -> jax.Array:
    return value


_with_slope_of.defjvp(lambda primals, tangents: (_with_slope_of(*primals), tangents[1]))


def rotation_vector(quaternion: jax.Array) -> jax.Array:
    """The axis times the angle, by the shorter way round."""
    axis, sine = unit(quaternion[1:])
    angle = 2 * jnp.arctan2(sine, quaternion[0])
    vector = axis * jnp.where(angle > np.pi, angle - 2 * np.pi, angle)
    return _near_zero(vector, sine, 2 * jnp.sign(quaternion[0]) * quaternion[1:])


def cross_motion(velocity: jax.Array, motion: jax.Array) -> jax.Array:
    """How fast a motion vector changes when it is carried along at `velocity`."""
    spin, drift = velocity[..., :3], velocity[..., 3:]
    angular, linear = motion[..., :3], motion[..., 3:]
    return join(jnp.cross(spin, angular), jnp.cross(spin, linear) + jnp.cross(drift, angular))


def cross_force(velocity: jax.Array, force: jax.Array) -> jax.Array:
    """How fast a force vector changes when it is carried along at `velocity`."""
    spin, drift = velocity[..., :3], velocity[..., 3:]
    torque, linear = force[..., :3], force[..., 3:]
    return join(jnp.cross(spin, torque) + jnp.cross(drift, linear), jnp.cross(spin, linear))


def motion_at(point: jax.Array, motion: jax.Array) -> jax.Array:
    """The same motion, with its linear part measured at `point`."""
    return join(motion[..., :3], motion[..., 3:] + jnp.cross(motion[..., :3], point))


def force_from(point: jax.Array, force: jax.Array) -> jax.Array:
    """The spatial force of a linear one that acts at `point`."""
    return join(jnp.cross(point, force), force)


def diagonal(values: np.ndarray | jax.Array) -> np.ndarray | jax.Array:
    """A diagonal matrix, which stays a constant where the values are."""
    return np.diag(values) if isinstance(values, np.ndarray) else jnp.diag(values)
