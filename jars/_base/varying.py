"""By default `shard_map` types each value by the mesh axes over which it varies, and a loop's carry or a
branch's result must keep its type. These functions do nothing anywhere else.
"""

import jax

from jars._base.types import PyTree


def axes_of(*trees: PyTree) -> frozenset[str]:
    """The axes over which any of these values varies."""
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return frozenset()
    arrays = [x for x in jax.tree.leaves(trees) if isinstance(x, jax.Array)]
    return frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in arrays))


def like(tree: PyTree, *others: PyTree) -> PyTree:
    """The same values, each marked as varying wherever any of them or of the `others` does."""
    if not (axes := axes_of(tree, others)):
        return tree

    def mark(x: jax.Array) -> jax.Array:
        missing = tuple(sorted(axes - axes_of(x)))
        return jax.lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(mark, tree)
