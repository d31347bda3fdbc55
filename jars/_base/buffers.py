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

# How the lane compiler knows the results of `blank`, `hints` and `first_of_all`.
BLANK, HINTS, FIRST = "jars_buffer", "jars_hints", "jars_first"


def blank(capacity: int, row: PyTree) -> PyTree:
    """A buffer for each leaf of `row`, which gives only shapes and types."""
    return _marked(BLANK, capacity, row)


def hints(capacity: int, row: PyTree) -> PyTree:
    """Buffers whose rows may be read before they are written, for guesses that no result depends on.

    In a kernel such a row starts with whatever was last written there, in this world or another.
    """
    return _marked(HINTS, capacity, row)


def first_of_all(row: jax.Array) -> jax.Array:
    """In a CPU's kernel, the least of this unsigned number over the lanes. Anywhere else, the number itself.

    Worlds that each want some rows can so take them in order together, and read each as a whole vector.
    """
    return jax.ad_checkpoint.checkpoint_name(row, FIRST)


def _marked(name: str, capacity: int, row: PyTree) -> PyTree:
    def zeros(leaf: jax.Array) -> jax.Array:
        zero = jax.ad_checkpoint.checkpoint_name(jnp.zeros((), leaf.dtype), name)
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
