"""Work on just those rows of a table that are active, such as the contacts that touch.

`active` marks each row, or counts the rows at the head of a list. For one world a marked row is a `cond` in
an unrolled loop: the lane compiler folds that row's constants, and skips it when no lane needs it. A list is
a loop over `jars.buffers`, which runs as long as the longest lane's. Under `vmap` nothing can be skipped, so
there all rows are computed together and masked, which suits XLA. All forms give the same values.

`function(shared, row)` must take every traced value through its arguments.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars import buffers, varying
from jars.types import PyTree

RowFunction = Callable[[PyTree, PyTree], PyTree]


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

        row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), rows)
        blank = buffers.blank(_length(rows), jax.eval_shape(compute, shared, row))
        return jax.lax.fori_loop(0, count, visit, varying.like(blank, shared, rows, count))

    compute = jax.jit(function)
    return either(one_by_one if active.ndim else in_a_loop, functools.partial(_map_all, function))(
        shared, rows, active
    )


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

        return jax.lax.fori_loop(0, count, visit, varying.like(total, shared, rows, count))

    return either(one_by_one if active.ndim else in_a_loop, functools.partial(add_all, function))(
        total, shared, rows, active
    )


def add_all(function: RowFunction, total: PyTree, shared: PyTree, rows: PyTree, active: jax.Array) -> PyTree:
    """`add_active` without branches, for rows too cheap to be worth one."""
    terms = _map_all(function, shared, rows, active)
    return jax.tree.map(lambda start, more: start + more.sum(0, dtype=start.dtype), total, terms)


def marks(active: jax.Array, length: int) -> jax.Array:
    """Which rows are active, whether `active` marks or counts them."""
    return active if active.ndim else active > np.arange(length, dtype=np.int32)


def _map_all(function: RowFunction, shared: PyTree, rows: PyTree, active: jax.Array) -> PyTree:
    def masked(row: PyTree, wanted: jax.Array) -> PyTree:
        arguments = shared, row
        if not active.ndim:
            # A list's unused rows may give NaN, which a zero in a reverse derivative would not cancel.
            arguments = jax.tree.map(lambda x: jnp.where(wanted, x, jax.lax.stop_gradient(x)), arguments)
        return jax.tree.map(lambda x: jnp.where(wanted, x, jnp.zeros_like(x)), function(*arguments))

    return jax.vmap(masked)(rows, marks(active, _length(rows)))


def _length(rows: PyTree) -> int:
    return len(jax.tree.leaves(rows)[0])


def either(one_world: Callable[..., PyTree], many_worlds: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """One function in two forms: the first for a kernel, and the second under `vmap` and derivatives."""
    # The `jit` keeps constants inside, where a batched `cond` cannot hand them over as batched.
    function = jax.custom_batching.custom_vmap(jax.jit(one_world))

    @function.def_vmap
    def batched(size: int, is_batched: Any, *args: PyTree) -> tuple[PyTree, PyTree]:
        axes = jax.tree.map(lambda mapped: 0 if mapped else None, tuple(is_batched))
        # This runs when `vmap` does, which may be outside the caller's setting.
        with jax.default_matmul_precision("highest"):
            results = jax.vmap(many_worlds, axes, axis_size=size)(*args)
        return results, jax.tree.map(lambda _: True, results)

    # The derivative that `custom_vmap` has of its own fails where only the tangents are batched.
    differentiable = jax.custom_jvp(lambda *args: function(*args))

    @differentiable.defjvp
    def derivative(primals: PyTree, tangents: PyTree) -> tuple[PyTree, PyTree]:
        with jax.default_matmul_precision("highest"):
            return jax.jvp(many_worlds, primals, tangents)

    return differentiable
