"""Arrays of scalar nodes, held as NumPy object arrays."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jars.kernels.graph import MAX_OPERATIONS, Graph
from jars.kernels.ir import Node, UnsupportedError

Array = np.ndarray


def check_size(shape: tuple[int, ...]) -> None:
    """Refuses an array that has more elements than a kernel may have operations."""
    if math.prod(shape) > MAX_OPERATIONS:
        raise UnsupportedError(f"it holds an array of shape {shape}, which is too large to unroll")


def build(nodes: Iterable[Node], shape: tuple[int, ...]) -> Array:
    """An array of this shape, from nodes in row-major order."""
    return np.fromiter(nodes, object, math.prod(shape)).reshape(shape)


def wrap(value: Any) -> Array:
    """NumPy hands back a bare node where a result has no axes."""
    return value if isinstance(value, np.ndarray) else build([value], ())


def constant(graph: Graph, values: np.ndarray) -> Array:
    """An array of constant nodes with these values."""
    check_size(values.shape)
    return build((graph.const(value, values.dtype) for value in values.ravel().tolist()), values.shape)


def each(function: Callable[..., Node], *arrays: Array) -> Array:
    """Applies a function of scalar nodes to each element, broadcasting as NumPy does."""
    if any(array.shape != arrays[0].shape for array in arrays):
        arrays = np.broadcast_arrays(*arrays)
    return build(map(function, *(array.flat for array in arrays)), arrays[0].shape)


def flatten(arrays: Iterable[Array]) -> list[Node]:
    """All the nodes of some arrays, as one list."""
    return [node for array in arrays for node in array.flat]


def unflatten(nodes: Iterable[Node], like: Iterable[Any]) -> list[Array]:
    """Splits nodes into arrays with the shapes of `like`."""
    remaining = iter(nodes)
    return [build(remaining, example.shape) for example in like]
