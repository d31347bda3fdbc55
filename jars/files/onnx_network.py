"""A network's operations as ONNX nodes, in which every `Value` has a leading batch axis."""

import math
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from jars.files import network
from jars.files.network import Value

# (operator, *values, **attributes) -> the name of a new node's output. An array becomes a constant.
Graph = Callable[..., str]

# The elementwise operations for which ONNX has no operator of the same name.
_COMPOSED: dict[str, Callable[..., str]] = {
    "logistic": lambda graph, x: graph("Sigmoid", x),
    "expm1": lambda graph, x: graph("Sub", graph("Exp", x), 1.0),
    "log1p": lambda graph, x: graph("Log", graph("Add", x, 1.0)),
    "lt": lambda graph, a, b: graph("Where", graph("Less", a, b), 1.0, 0.0),
    "eq": lambda graph, a, b: graph("Where", graph("Equal", a, b), 1.0, 0.0),
    "select_n": lambda graph, choice, no, yes: graph("Where", graph("Greater", choice, 0.5), yes, no),
}


def write(graph: Graph, operation: str, operands: list[Any], argument: Any, shape: tuple[int, ...]) -> str:
    """With its graph given, a `network.Write`."""
    if operation == "reshape":
        return _reshaped(graph, operands[0], shape)
    if operation == "take":
        *sources, places = operands
        like = next(x for x in sources if isinstance(x, Value))
        parts = [_reshaped(graph, batched(graph, x, like), (math.prod(x.shape),)) for x in sources]
        return graph("Gather", graph("Concat", *parts, axis=1), places, axis=1)
    if operation == "dot_general":
        return _product(graph, operands, *argument)
    if operation in network.REDUCTIONS:
        return _reduced(graph, operation.title().replace("_", ""), operands[0].name, argument)
    aligned = [
        _reshaped(graph, x, (1,) * (len(shape) - len(x.shape)) + x.shape) if isinstance(x, Value) else x
        for x in operands
    ]
    return (
        _COMPOSED[operation](graph, *aligned)
        if operation in _COMPOSED
        else graph(operation.title(), *aligned)
    )


def batched(graph: Graph, operand: Any, like: Value) -> Value:
    """An array is repeated for each row of `like`."""
    if isinstance(operand, Value):
        return operand
    rows = graph("Slice", graph("Shape", like.name), [0], [1])
    shape = graph("Concat", rows, np.int64(operand.shape), axis=0) if operand.shape else rows
    return Value(graph("Expand", operand, shape), operand.shape)


def _reshaped(graph: Graph, value: Value, shape: tuple[int, ...]) -> str:
    return value.name if value.shape == shape else graph("Reshape", value.name, [-1, *shape])


def _reduced(graph: Graph, operator: str, value: str, own_axes: tuple[int, ...]) -> str:
    if not (axes := [1 + axis for axis in own_axes]):
        return value
    # In opset 13 the sum takes its axes as an input, and the others as an attribute.
    if operator == "ReduceSum":
        return graph(operator, value, axes, keepdims=0)
    return graph(operator, value, axes=axes, keepdims=0)


def _product(graph: Graph, operands: list[Any], summed: Any, shared: Any) -> str:
    """`dot_general`. A layer on a vector is a MatMul, which every runtime has, and the rest an Einsum."""
    for vector, weights, axes in ((*operands, summed[1]), (*operands[::-1], summed[0])):
        if not isinstance(weights, Value) and (len(vector.shape), weights.ndim, len(axes)) == (1, 2, 1):
            return graph("MatMul", vector.name, np.moveaxis(weights, axes[0], 0))
    letters = iter(string.ascii_lowercase)
    batch = next(letters)
    left, right = ([next(letters) for _ in x.shape] for x in operands)
    for ours, theirs in zip([*summed[0], *shared[0]], [*summed[1], *shared[1]], strict=True):
        right[theirs] = left[ours]
    result = [left[axis] for axis in shared[0]] + [x for x in left + right if (x in left) != (x in right)]
    terms = [
        batch * isinstance(x, Value) + "".join(own) for x, own in zip(operands, (left, right), strict=True)
    ]
    names = [x.name if isinstance(x, Value) else x for x in operands]
    return graph("Einsum", *names, equation=f"{','.join(terms)}->{batch}{''.join(result)}")
