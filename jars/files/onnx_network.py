"""A `Network` as ONNX nodes. What depends on the observation gains a batch axis; the rest is folded."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jars.files import network
from jars.files.network import Network

# (operator, *values, **attributes) -> the name of a new node's output. An array becomes a constant.
Graph = Callable[..., str]

_OTHER_NAMES = {
    "logistic": "Sigmoid",
    "reduce_sum": "ReduceSum",
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
}
_COMPOSED: dict[str, Callable[..., str]] = {
    "expm1": lambda graph, x: graph("Sub", graph("Exp", x), 1.0),
    "log1p": lambda graph, x: graph("Log", graph("Add", x, 1.0)),
    "lt": lambda graph, a, b: graph("Where", graph("Less", a, b), 1.0, 0.0),
    "eq": lambda graph, a, b: graph("Where", graph("Equal", a, b), 1.0, 0.0),
    "select_n": lambda graph, choice, no, yes: graph("Where", graph("Greater", choice, 0.5), yes, no),
}


class Batch(NamedTuple):
    """A value of the graph, and its shape without the batch axis."""

    name: str
    shape: tuple[int, ...]


def translate(graph: Graph, found: Network, inputs: Mapping[str, Any]) -> list[str]:
    """The next memory and the outputs, from the parameters as arrays and the other inputs as batches."""
    values: dict[str, Any] = {**found.constants, **inputs}

    def batch(value: Any) -> Batch:
        if isinstance(value, Batch):
            return value
        rows = graph("Slice", graph("Shape", inputs[network.FEATURES].name), [0], [1])
        shape = graph("Concat", rows, np.int64(value.shape), axis=0) if value.shape else rows
        return Batch(graph("Expand", value, shape), value.shape)

    for number, (operation, names, argument) in enumerate(found.nodes):
        operands = [values[name] for name in names]
        varying = [x for x in operands if isinstance(x, Batch)]
        evaluate = functools.partial(_evaluate, operation, operands, argument)
        if not varying:
            values[str(number)] = np.asarray(evaluate())
            continue
        shape = jax.eval_shape(evaluate, *(jax.ShapeDtypeStruct(x.shape, np.float32) for x in varying)).shape
        if operation == "reshape":
            name = _reshaped(graph, varying[0], shape)
        elif operation == "take":
            parts = [_reshaped(graph, batch(x), (math.prod(x.shape),)) for x in operands[:-1]]
            name = graph(
                "Gather", graph("Concat", *parts, axis=1) if parts[1:] else parts[0], operands[-1], axis=1
            )
        elif operation == "dot_general":
            name = _reshaped(graph, _product(graph, operands, argument), shape)
        elif operation in network.REDUCTIONS:
            name = _reduced(graph, _OTHER_NAMES[operation], varying[0].name, [1 + axis for axis in argument])
        else:
            aligned = [
                _reshaped(graph, x, (1,) * (len(shape) - len(x.shape)) + x.shape)
                if isinstance(x, Batch)
                else x
                for x in operands
            ]
            operator = _OTHER_NAMES.get(operation, operation.capitalize())
            name = (
                _COMPOSED[operation](graph, *aligned) if operation in _COMPOSED else graph(operator, *aligned)
            )
        values[str(number)] = Batch(name, shape)
    return [batch(values[name]).name if math.prod(values[name].shape) else "" for name in found.outputs]


def _evaluate(operation: str, operands: Sequence[Any], argument: Any, *varying: jax.Array) -> jax.Array:
    rest = iter(varying)
    return network.evaluate(
        operation, [next(rest) if isinstance(x, Batch) else x for x in operands], argument
    )


def _reshaped(graph: Graph, value: Any, shape: tuple[int, ...]) -> Any:
    if not isinstance(value, Batch):
        return value.reshape(shape)
    return value.name if value.shape == shape else graph("Reshape", value.name, [-1, *shape])


def _reduced(graph: Graph, operator: str, value: str, axes: list[int]) -> str:
    if not axes:
        return value
    # In opset 13 the sum takes its axes as an input, and the others as an attribute.
    if operator == "ReduceSum":
        return graph(operator, value, axes, keepdims=0)
    return graph(operator, value, axes=axes, keepdims=0)


def _product(graph: Graph, operands: Sequence[Any], numbers: Any) -> Batch:
    """`dot_general` as one MatMul, with the entries of its result in the right order."""

    def arranged(side: int, is_left: bool) -> tuple[Any, tuple[int, ...]]:
        value, summed, shared = operands[side], list(numbers[0][side]), list(numbers[1][side])
        free = [axis for axis in range(len(value.shape)) if axis not in summed + shared]
        groups = [shared, free, summed] if is_left else [shared, summed, free]
        sizes, order = tuple(math.prod(value.shape[a] for a in axes) for axes in groups), sum(groups, [])  # noqa: RUF017
        if not isinstance(value, Batch):
            return value.transpose(order), sizes
        if order == sorted(order):
            return value, sizes
        moved = graph("Transpose", value.name, perm=[0, *(1 + axis for axis in order)])
        return Batch(moved, tuple(value.shape[axis] for axis in order)), sizes

    # A layer on a vector is one plain product for the whole batch, whichever side its weights are on.
    for side, (own, other) in enumerate([operands, operands[::-1]]):
        is_vector = isinstance(own, Batch) and len(own.shape) == len(numbers[0][side]) == 1
        if is_vector and not isinstance(other, Batch):
            weights, sizes = arranged(1 - side, False)
            return Batch(graph("MatMul", own.name, weights.reshape(sizes[1:])), sizes[2:])
    left, right = arranged(0, True), arranged(1, False)
    name = graph("MatMul", _reshaped(graph, *left), _reshaped(graph, *right))
    return Batch(name, (*left[1][:2], right[1][2]))
