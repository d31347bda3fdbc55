"""Arrays that a loop fills row by row, and that later loops read row by row.

To JAX they are ordinary arrays. The lane compiler keeps them in memory, so a row costs the same however many
there are; in any other array a write costs a `select` for every element. The price is a contract: each write
replaces the buffer that it was given, all writes come before the first read, and an unwritten row holds
anything.
"""

import jax
import jax.ad_checkpoint
import jax.numpy as jnp

from jars._base.types import PyTree

# How the lane compiler knows one.
NAME = "jars_buffer"


def blank(capacity: int, row: PyTree) -> PyTree:
    """A buffer for each leaf of `row`, which gives only shapes and types."""

    def zeros(leaf: jax.Array) -> jax.Array:
        zero = jax.ad_checkpoint.checkpoint_name(jnp.zeros((), leaf.dtype), NAME)
        return jax.lax.broadcast(zero, (capacity, *leaf.shape))

    return jax.tree.map(zeros, row)


def write(buffers: PyTree, index: jax.Array, row: PyTree) -> PyTree:
    """The buffers with one row set."""
    return jax.tree.map(lambda x, new: jax.lax.dynamic_update_index_in_dim(x, new, index, 0), buffers, row)


def read(tables: PyTree, index: jax.Array) -> PyTree:
    """One row of some buffers, or of any arrays. `index` is not negative."""
    return jax.tree.map(
        lambda x: jax.lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False), tables
    )
