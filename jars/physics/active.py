"""Work on just those rows of a table that are active, such as the contacts that touch.

`active` marks each row, or counts the rows at the head of a list. For one world a marked row is a `cond` in
an unrolled loop: the lane compiler folds that row's constants, and skips it when no lane needs it. A list is
a loop over `_base.buffers`, which runs as long as the longest lane's. Under `vmap` nothing can be skipped, so
there rows are computed together and masked, which suits XLA: a long list in blocks, as far as the longest
world's goes. All forms give the same values.

`function(shared, row)` must take every traced value through its arguments.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import buffers, varying
from jars._base.types import PyTree
from jars.physics.collision.shapes.closed_form import choose

RowFunction = Callable[[PyTree, PyTree], PyTree]

_BLOCK = 32
# One running sum over 600 contacts rounds so often that their forces come out 1% wrong.
_MOST_IN_ONE_SUM = 256


def map_active(function: RowFunction, shared: PyTree, rows: PyTree, active: jax.Array) -> PyTree:
    """The function of each active row, and zeros for the others."""

    def one_by_one(shared: PyTree, rows: PyTree, active: jax.Array) -> PyTree:
        def visit(_: None, entry: PyTree) -> tuple[None, PyTree]:
            def marked(result: PyTree) -> PyTree:
                return varying.like(result, shared, entry)

            zeros = marked(jax.tree.map(jnp.zeros_like, jax.eval_shape(compute, shared, entry[0])))
            return None, jax.lax.cond(entry[1], lambda: marked(compute(shared, entry[0])), lambda: zeros)

        return jax.lax.scan(visit, None, (rows, active), unroll=True)[1]

    def in_a_loop(shared: PyTree, rows: PyTree, count: jax.Array) -> PyTree:
        def visit(index: jax.Array, results: PyTree) -> PyTree:
            return buffers.write(results, index, compute(shared, buffers.read(rows, index)))

        return jax.lax.fori_loop(0, count, visit, blank(shared, rows, count))

    def in_blocks(shared: PyTree, rows: PyTree, count: jax.Array) -> PyTree:
        def visit(results: PyTree, start: jax.Array, block: PyTree, _: jax.Array) -> PyTree:
            new = _map_all(compute, shared, block, count - start)
            return jax.tree.map(
                lambda x, y: jax.lax.dynamic_update_slice_in_dim(x, y, start, 0), results, new
            )

        return _over_blocks(visit, blank(shared, rows, count), rows, count)

    def blank(shared: PyTree, rows: PyTree, count: jax.Array) -> PyTree:
        row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), rows)
        empty = buffers.blank(_length(rows), jax.eval_shape(compute, shared, row))
        return varying.like(empty, shared, rows, count)

    compute, at_once = jax.jit(function), functools.partial(_map_all, function)
    if active.ndim:
        return either(one_by_one, at_once)(shared, rows, active)
    return either(in_a_loop, at_once, in_blocks if _is_long(rows) else None)(shared, rows, active)


def add_active(
    function: RowFunction, total: PyTree, shared: PyTree, rows: PyTree, active: jax.Array
) -> PyTree:
    """`total` plus the function of each active row."""

    def one_by_one(total: PyTree, shared: PyTree, rows: PyTree, active: jax.Array) -> PyTree:
        def visit(total: PyTree, entry: PyTree) -> tuple[PyTree, None]:
            def add() -> PyTree:
                return jax.tree.map(jnp.add, total, function(shared, entry[0]))

            return jax.lax.cond(entry[1], add, lambda: total), None

        return jax.lax.scan(visit, varying.like(total, shared, rows, active), (rows, active), unroll=True)[0]

    def in_a_loop(total: PyTree, shared: PyTree, rows: PyTree, count: jax.Array) -> PyTree:
        def visit(index: jax.Array, total: PyTree) -> PyTree:
            return jax.tree.map(jnp.add, total, function(shared, buffers.read(rows, index)))

        def block(number: jax.Array, done: PyTree) -> PyTree:
            """The first goes on from the total, and each later one is summed by itself."""
            zeros, start = jax.tree.map(jnp.zeros_like, done), number * _BLOCK
            carried, kept = choose(number == 0, (done, zeros), (zeros, done))
            added = jax.lax.fori_loop(start, jnp.minimum(count, start + _BLOCK), visit, carried)
            return jax.tree.map(jnp.add, kept, added)

        total = varying.like(total, shared, rows, count)
        if _length(rows) > _MOST_IN_ONE_SUM:
            return jax.lax.fori_loop(jnp.int32(0), _blocks(count), block, total)
        return jax.lax.fori_loop(0, count, visit, total)

    def in_blocks(total: PyTree, shared: PyTree, rows: PyTree, count: jax.Array) -> PyTree:
        def visit(total: PyTree, _: jax.Array, block: PyTree, is_new: jax.Array) -> PyTree:
            return add_all(function, total, shared, block, is_new)

        return _over_blocks(visit, varying.like(total, shared, rows, count), rows, count)

    at_once = functools.partial(add_all, function)
    if active.ndim:
        return either(one_by_one, at_once)(total, shared, rows, active)
    return either(in_a_loop, at_once, in_blocks if _is_long(rows) else None)(total, shared, rows, active)


def least_active(values: jax.Array, active: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The least of the active values, or infinity, and the first row that has it."""

    def at_once(values: jax.Array, active: jax.Array) -> tuple[jax.Array, jax.Array]:
        values = jnp.where(_marks(active, len(values)), values, jnp.inf)
        return values.min(), jnp.argmin(values).astype(np.int32)

    def in_a_loop(values: jax.Array, count: jax.Array) -> tuple[jax.Array, jax.Array]:
        def visit(index: jax.Array, best: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            value = buffers.read(values, index)
            return jnp.minimum(value, best[0]), jnp.where(value < best[0], index, best[1])

        start = varying.like((jnp.full((), jnp.inf, values.dtype), jnp.int32(0)), values, count)
        return jax.lax.fori_loop(jnp.int32(0), count, visit, start)

    return (at_once if active.ndim else either(in_a_loop, at_once))(values, active)


def add_all(function: RowFunction, total: PyTree, shared: PyTree, rows: PyTree, active: jax.Array) -> PyTree:
    """`add_active` without branches, for rows too cheap to be worth one."""
    terms = _map_all(function, shared, rows, active)
    return jax.tree.map(lambda start, more: start + more.sum(0, dtype=start.dtype), total, terms)


def _marks(active: jax.Array, length: int) -> jax.Array:
    """Which rows are active, whether `active` marks or counts them."""
    return active if active.ndim else active > np.arange(length, dtype=np.int32)


def _map_all(function: RowFunction, shared: PyTree, rows: PyTree, active: jax.Array) -> PyTree:
    def masked(row: PyTree, wanted: jax.Array) -> PyTree:
        arguments = shared, row
        if not active.ndim:
            # A list's unused rows may give NaN, which a zero in a reverse derivative would not cancel.
            arguments = jax.tree.map(lambda x: jnp.where(wanted, x, jax.lax.stop_gradient(x)), arguments)
        return jax.tree.map(lambda x: jnp.where(wanted, x, jnp.zeros_like(x)), function(*arguments))

    return jax.vmap(masked)(rows, _marks(active, _length(rows)))


def _length(rows: PyTree) -> int:
    return len(jax.tree.leaves(rows)[0])


def _is_long(rows: PyTree) -> bool:
    return _length(rows) > 2 * _BLOCK


def _over_blocks(visit: Callable[..., PyTree], carry: PyTree, rows: PyTree, count: jax.Array) -> PyTree:
    """Passes `carry` through `visit(carry, first row, block of rows, which are active and not seen yet)`."""

    def trip(number: jax.Array, carry: PyTree) -> PyTree:
        # The last block overlaps the one before it.
        start = jnp.minimum(number * _BLOCK, _length(rows) - _BLOCK)
        places = start + np.arange(_BLOCK, dtype=np.int32)
        block = jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, _BLOCK), rows)
        return visit(carry, start, block, (places >= number * _BLOCK) & (places < count))

    return jax.lax.fori_loop(jnp.int32(0), _blocks(_longest(count)), trip, carry)


def _blocks(count: jax.Array) -> jax.Array:
    # By a shift, since a CPU's lanes cannot divide integers together.
    return (count + _BLOCK - 1) >> (_BLOCK.bit_length() - 1)


@jax.custom_batching.custom_vmap
def _longest(count: jax.Array) -> jax.Array:
    """The largest count of any world. With that as its end, a loop under `vmap` need not mask its carry."""
    return count


@_longest.def_vmap
def _longest_of_many(size: int, is_batched: Any, counts: jax.Array) -> tuple[jax.Array, bool]:
    return _longest(counts.max(initial=0)), False


def either(
    one_world: Callable[..., PyTree],
    many_worlds: Callable[..., PyTree],
    without_derivatives: Callable[..., PyTree] | None = None,
) -> Callable[..., PyTree]:
    """One function in two forms: the first for a kernel, and the second under `vmap` and derivatives.

    A third form stands in for the second under `vmap`, and may have loops of any length.
    """
    # The `jit` keeps constants inside, where a batched `cond` cannot hand them over as batched.
    function = jax.custom_batching.custom_vmap(jax.jit(one_world))

    @function.def_vmap
    def batched(size: int, is_batched: Any, *args: PyTree) -> tuple[PyTree, PyTree]:
        axes = jax.tree.map(lambda mapped: 0 if mapped else None, tuple(is_batched))
        # This runs when `vmap` does, which may be outside the caller's setting.
        with jax.default_matmul_precision("highest"):
            results = jax.vmap(without_derivatives or many_worlds, axes, axis_size=size)(*args)
        return results, jax.tree.map(lambda _: True, results)

    # The derivative that `custom_vmap` has of its own fails where only the tangents are batched.
    differentiable = jax.custom_jvp(lambda *args: function(*args))

    @differentiable.defjvp
    def derivative(primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
        with jax.default_matmul_precision("highest"):
            return jax.jvp(many_worlds, primals, tangents)

    return differentiable
