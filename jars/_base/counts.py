"""Counts that stay exact past 2^32 without JAX's 64-bit mode: two uint32 words, low then high."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

_WORD = 2**32


def from_int(value: int) -> jax.Array:
    """A Python integer as a count."""
    return jnp.asarray(np.array([value % _WORD, value // _WORD], np.uint32))


def to_float(count: jax.Array) -> jax.Array:
    """A count rounded to float32."""
    return count[0].astype(jnp.float32) + count[1].astype(jnp.float32) * float(_WORD)


def add(count: jax.Array, amount: ArrayLike) -> jax.Array:
    """Adds an amount below 2^32."""
    low = count[0] + jnp.asarray(amount).astype(jnp.uint32)
    return jnp.stack([low, count[1] + (low < count[0]).astype(jnp.uint32)])
