"""Trees whose arrays are stacked along their first axis."""

import jax
import jax.numpy as jnp

from jars._base.types import PyTree


def row_of(rows: PyTree, number: jax.Array | int) -> PyTree:
    """One of the trees."""
    return jax.tree.map(lambda x: x[number], rows)


def with_row(rows: PyTree, number: jax.Array, row: PyTree) -> PyTree:
    """The stack with one of its trees replaced."""
    return jax.tree.map(lambda x, new: x.at[number].set(new), rows, row)


def where_rows(mask: jax.Array, new: PyTree, old: PyTree) -> PyTree:
    """Takes from `new` where the mask is true. Its axes are the first of every array."""
    return jax.tree.map(lambda a, b: jnp.where(mask[(..., *[None] * (a.ndim - mask.ndim))], a, b), new, old)
