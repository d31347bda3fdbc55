"""Gives a function the same last digits on any number of threads.

On a CPU, XLA divides a product among its threads in ways that change the order of its sums, and likewise a
large sum. A gradient is full of both. Here they run in `cpu/matmul.py` instead.
"""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from jars._base import interpreter, variables
from jars.kernels.cpu.matmul import matmul
from jars.kernels.ir import UnsupportedError
from jars.kernels.jaxprs import CALLS


def steady(f: Callable[..., Any]) -> Callable[..., Any]:
    """Means `f`, a function of trees of arrays, but has no derivative.

    The bodies of its loops and branches are left as they are.
    """

    def call(*args: Any) -> Any:
        closed, shapes = jax.make_jaxpr(f, return_shape=True)(*args)
        results = jax.lax.platform_dependent(
            *jax.tree.leaves(args),
            cpu=lambda *operands: _evaluate(closed, operands),
            default=core.jaxpr_as_fun(closed),
        )
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return call if variables.uses_lanes() else f


class _Labelled(NamedTuple):
    """An array with a number for each axis, as in `einsum`."""

    array: jax.Array
    labels: list[int]

    def ends_with(self, labels: Sequence[int]) -> bool:
        return set(self.labels[len(self.labels) - len(labels) :]) == set(labels)

    def grouped(self, *groups: Sequence[int]) -> jax.Array:
        """With one axis for each group of labels."""
        axes = [[self.labels.index(label) for label in group] for group in groups]
        sizes = [math.prod(self.array.shape[axis] for axis in group) for group in axes]
        return jnp.transpose(self.array, [axis for group in axes for axis in group]).reshape(sizes)


def _evaluate(closed: core.ClosedJaxpr, operands: Sequence[Any]) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *operands], strict=True))
    transposes = {x.outvars[0]: x for x in jaxpr.eqns if x.primitive.name == "transpose"}

    def read(name: Any) -> Any:
        return name.val if isinstance(name, core.Literal) else values[name]

    def labelled(name: Any, labels: list[int]) -> _Labelled:
        """A product reads an array as it was before any transpose."""
        while not isinstance(name, core.Literal) and name in transposes:
            order = transposes[name].params["permutation"]
            name, labels = transposes[name].invars[0], [labels[order.index(i)] for i in range(len(order))]
        return _Labelled(jnp.asarray(read(name)), labels)

    def apply(equation: Any) -> list[Any]:
        name, inputs = equation.primitive.name, [*map(read, equation.invars)]
        if name in ("jit", "custom_jvp_call", "custom_vjp_call"):
            return _evaluate(equation.params[CALLS[name]], inputs)
        if labels := _as_a_product(equation):
            sides = [labelled(*x) for x in zip(equation.invars, labels, strict=False)]
            if len(sides) == 1:
                shape = [jnp.shape(inputs[0])[axis] for axis in labels[1]]
                sides.insert(0, _Labelled(jnp.ones(shape, jnp.float32), labels[1]))
            with contextlib.suppress(UnsupportedError):
                return [_product(sides[0], sides[1], labels[2])]
        return list(interpreter.bind(equation, inputs))

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, apply(equation), strict=True))
    return [*map(read, jaxpr.outvars)]


def _as_a_product(equation: Any) -> tuple[list[int], list[int], list[int]] | None:
    """The labels of both sides and of the result. A sum is a product with ones."""
    name, types = equation.primitive.name, [x.aval for x in (*equation.invars, *equation.outvars)]
    if name not in ("dot_general", "reduce_sum") or not all(x.dtype == jnp.float32 and x.size for x in types):
        return None
    left = list(range(types[0].ndim))
    if name == "reduce_sum":
        axes = list(equation.params["axes"])
        return (left, axes, [x for x in left if x not in axes]) if axes else None
    summed, shared = equation.params["dimension_numbers"]
    pairs = dict(zip((*summed[1], *shared[1]), (*summed[0], *shared[0]), strict=True))
    right = [pairs.get(axis, len(left) + axis) for axis in range(types[1].ndim)]
    return left, right, [*shared[0], *(x for x in left + right if x not in pairs.values())]


def _product(left: _Labelled, right: _Labelled, result: list[int]) -> jax.Array:
    summed = [x for x in left.labels if x not in result]
    # The kernel's right side has the summed axes first, which may take a transpose. Its rows fill vectors.
    if right.ends_with(summed):
        left, right = sorted((left, right), key=lambda side: -side.array.size)
    elif not left.ends_with(summed):
        left, right = sorted((left, right), key=lambda side: side.array.size)
    shared = [x for x in result if x in left.labels and x in right.labels]
    rows, columns = ([x for x in side.labels if x not in (*shared, *summed)] for side in (left, right))
    is_transposed = not left.ends_with(summed)
    first = left.grouped(shared, *((summed, rows) if is_transposed else (rows, summed)))
    found = matmul(first, right.grouped(shared, summed, columns), is_transposed)
    sizes = dict(zip(left.labels + right.labels, left.array.shape + right.array.shape, strict=True))
    order = shared + rows + columns
    return jnp.transpose(found.reshape([sizes[x] for x in order]), [order.index(x) for x in result])
