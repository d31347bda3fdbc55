"""What the colliders with closed forms share: frames, early exits, and arithmetic with finite gradients."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import varying
from jars.physics.collision.shapes.base import Solid, Touches
from jars.physics.spatial import TINY, dot

AXES = np.eye(3, dtype=np.float32)


def rounding(values: jax.Array) -> float:
    """The relative error that a few operations leave in numbers of this type."""
    return 4 * float(jnp.finfo(values.dtype).eps)


def sign(values: jax.Array) -> jax.Array:
    """1 for positive numbers and zero, and -1 for negative ones."""
    return jnp.where(values < 0, -1, jnp.ones_like(values))


def divide(above: jax.Array, below: jax.Array) -> jax.Array:
    """The quotient, or some finite number where the divisor is next to zero."""
    return above / jnp.where(jnp.abs(below) < TINY, 1, below)


def direction(vector: jax.Array, otherwise: Any = 0, least: Any = 1e-12) -> tuple[jax.Array, jax.Array]:
    """The direction and the length along the last axis. A vector under `least` gives `otherwise` and 0."""
    square = dot(vector, vector)
    short = square <= least**2
    length = jnp.sqrt(jnp.where(short, 1, square))
    return jnp.where(short[..., None], otherwise, vector * (1 / length)[..., None]), jnp.where(
        short, 0, length
    )


def choose(condition: jax.Array, yes: Any, no: Any) -> Any:
    """`jnp.where` for two trees of arrays."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), yes, no)


def largest(scores: jax.Array, *columns: Any) -> tuple[Any, ...]:
    """The first of the highest scores, and its row of each column."""
    best = (scores[0], *(column[0] for column in columns))
    for row in zip(scores[1:], *(column[1:] for column in columns), strict=True):
        best = choose(row[0] > best[0], row, best)
    return best


def nearest_places(
    apart: jax.Array, a: jax.Array, half: jax.Array, b: jax.Array, other_half: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Where two segments are nearest, measured from the middle of each along its unit axis, `a` or `b`.

    `apart` leads from the first one's middle to the second's.
    """
    # Cross products keep their precision for axes that are nearly parallel, and 1 - cosine**2 does not.
    across, cosine = jnp.cross(a, b), dot(a, b)
    s = jnp.clip(divide(dot(jnp.cross(apart, b), across), dot(across, across)), -half, half)
    t = jnp.clip(cosine * s - dot(apart, b), -other_half, other_half)
    return jnp.clip(cosine * t + dot(apart, a), -half, half), t


def seen_from(frame: Solid, solid: Solid) -> Solid:
    """`solid` in the coordinates of another."""
    centre = (solid.centre - frame.centre) @ frame.rotation
    return solid._replace(centre=centre, rotation=frame.rotation.T @ solid.rotation)


def placed(frame: Solid, touches: Touches) -> Touches:
    """Takes contacts out of the coordinates of a solid."""
    turn = frame.rotation.T
    return Touches(touches.distance, touches.point @ turn + frame.centre, touches.normal @ turn)


def within(reach: jax.Array, touches: Touches) -> Touches:
    """Marks the contacts that are farther apart than `reach` as unused."""
    return touches._replace(distance=jnp.where(touches.distance <= reach, touches.distance, jnp.inf))


def only_if(near: jax.Array, find: Callable[[], Touches], count: int, dtype: Any) -> Touches:
    """`find()` where `near`, and otherwise `count` unused contacts at no cost."""
    zeros = jnp.zeros((count, 3), dtype)
    unused = varying.like(Touches(jnp.full(count, jnp.inf, dtype), zeros, zeros + AXES[2]), near)
    return jax.lax.cond(near, lambda: varying.like(find(), near), lambda: unused)
