"""Random keys that act the same whichever generator JAX is set to.

jars always draws with Threefry. Under `vmap` the `rbg` generators give a row numbers that depend on the
rest of the batch, so twins would not cancel, and an update would not redraw the noise that was tried.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jars.errors import JarsError

_THREEFRY = "threefry2x32"


def is_typed(array: Any) -> bool:
    """Whether an array, or its shape, is of `jax.random.key`'s kind."""
    return hasattr(array, "dtype") and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def plain(array: Any) -> Any:
    """A typed key as its numbers, and anything else as it is."""
    return jax.random.key_data(array) if is_typed(array) else array


def like(example: Any, numbers: jax.Array) -> jax.Array:
    """The inverse of `plain`."""
    return jax.random.wrap_key_data(numbers, dtype=example.dtype) if is_typed(example) else numbers


def words(key: jax.Array) -> jax.Array:
    """Any key as two plain words, which a state can hold and a checkpoint can store."""
    key = plain(key)
    if getattr(key, "dtype", None) != jnp.uint32 or not key.ndim:
        raise JarsError(f"a key comes from jax.random.key(seed), and this is a {type(key).__name__}")
    return key if key.shape[-1] == 2 else jnp.concatenate([key, key], -1)[..., :2]


def threefry(key: jax.Array) -> jax.Array:
    """Any key, or its words, as one with which `jax.random` draws by Threefry."""
    if jax.config.values["jax_default_prng_impl"] == _THREEFRY:
        return words(key)
    return jax.random.wrap_key_data(words(key), impl=_THREEFRY)


def split(key: jax.Array, count: int = 2) -> jax.Array:
    """`jax.random.split` by Threefry, as words."""
    return words(jax.random.split(threefry(key), count))
