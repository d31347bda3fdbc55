"""Trees whose arrays are stacked along their first axis."""

import jax

from jars._base.types import PyTree


def row_of(rows: PyTree, number: jax.Array | int) -> PyTree:
    """One of the trees."""
    return jax.tree.map(lambda x: x[number], rows)


def with_row(rows: PyTree, number: jax.Array, row: PyTree) -> PyTree:
    """The stack with one of its trees replaced."""
    return jax.tree.map(lambda x, new: x.at[number].set(new), rows, row)
