"""Arrays that stay in memory and are not unrolled: large constants, and those of `_base.buffers`.

Each column of a buffer is a `space` node. Nodes have no order but their dependencies, so a token, which is an
ordinary integer, passes through every `put` and into every `take`, and through the loops and branches between
them.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jars.kernels.graph import Graph
from jars.kernels.ir import BOOL, I32, SPACES, Node, UnsupportedError
from jars.kernels.scalar import arrays
from jars.kernels.scalar.arrays import Array
from jars.kernels.scalar.elementary import clamp
from jars.kernels.scalar.products import Matrix


class Constant:
    """A large constant array, such as a mesh. It stays in NumPy for as long as it is only indexed."""

    def __init__(self, graph: Graph, values: np.ndarray) -> None:
        self.graph, self.values, self.shape, self.ndim = graph, values, values.shape, values.ndim
        self.takes: dict[Any, Any] = {}  # the tables that have been made of it

    @functools.cached_property
    def nodes(self) -> Array:
        """It as an ordinary array."""
        return arrays.constant(self.graph, self.values)


class _Storage:
    """What all versions of one buffer share."""

    def __init__(self, graph: Graph, shape: tuple[int, ...], dtype: np.dtype, of_hints: bool) -> None:
        self.graph, self.home, self.shape, self.dtype = graph, graph.scope, shape, dtype
        self.of_hints, op = of_hints, SPACES[of_hints]
        # The extra row takes the writes of worlds that sit a region out. With an odd number of rows, the
        # heads of the columns fall in different sets of a processor's cache.
        self.columns = [
            Node(op, I32 if dtype == BOOL else dtype, (), graph.scope, (shape[0] + 1) | 1)
            for _ in range(math.prod(shape[1:]))
        ]
        self.written: list[set[Node]] = [set() for _ in self.columns]
        self.was_read = False


class Blank(NamedTuple):
    """The number from which `_base.buffers` broadcasts a new buffer, whose zeros are never unrolled."""

    of_hints: bool

    def buffer(self, graph: Graph, shape: tuple[int, ...], dtype: np.dtype) -> "Buffer":
        """The new buffer."""
        return Buffer(_Storage(graph, shape, dtype, self.of_hints), graph.const(0, I32))


class Buffer:
    """One version of a buffer. To a loop or a branch it is just its token."""

    def __init__(self, storage: _Storage, token: Node) -> None:
        self.storage, self.token = storage, token

    def holds_rows(self, shape: Sequence[int]) -> bool:
        """Whether a window of this shape is one whole row."""
        return tuple(shape) == (1, *self.storage.shape[1:])

    def write(self, index: Node, row: Array) -> "Buffer":
        """The next version, with a row set in the worlds that are running the present region."""
        storage, token, graph = self.storage, self.token, self.storage.graph
        if storage.was_read and not storage.of_hints:
            raise UnsupportedError("it writes to a buffer that it has read")
        index, running = clamp(index, 0, storage.shape[0] - 1).to(I32), self._running()
        place = index if index.uniform else running.choose(index, storage.shape[0])
        for space, written, value in zip(storage.columns, storage.written, row.flat, strict=True):
            written.add(value)
            value = value.to(space.dtype)
            if index.uniform:
                value = running.choose(value, graph.node("take", space.dtype, (space, index, token)))
            token = graph.node("put", I32, (value, space, place, token), storage.shape[0])
        return Buffer(storage, token)

    def read(self, index: Node) -> Array:
        """One row, with a leading axis of length 1. A column that only ever got one constant is folded."""
        storage = self.storage
        storage.was_read, index = True, clamp(index, 0, storage.shape[0] - 1).to(I32)

        def entry(space: Node, written: set[Node]) -> Node:
            if len(written) == 1 and (only := next(iter(written))).op == "const":
                return only
            return storage.graph.node("take", space.dtype, (space, index, self.token)).to(storage.dtype)

        return arrays.build(map(entry, storage.columns, storage.written), (1, *storage.shape[1:]))

    def _running(self) -> Node:
        graph = self.storage.graph
        running, scope = graph.const(True, BOOL), graph.scope
        while graph.platform == "cpu" and scope is not self.storage.home and scope.parent is not None:
            running, scope = running if scope.condition is None else running & scope.condition, scope.parent
        return running


def unrolled(value: Any) -> Array:
    """Any value as an ordinary array, for a primitive that knows no other."""
    if isinstance(value, Matrix):
        value.unroll()
    if not isinstance(value, Buffer):
        return value.nodes if isinstance(value, Constant) else value
    storage = value.storage
    return np.concatenate([value.read(storage.graph.const(row, I32)) for row in range(storage.shape[0])])


def tokens(values: Sequence[Any]) -> list[Array]:
    """The values as a region takes them, with each buffer as its token."""
    return [arrays.wrap(x.token) if isinstance(x, Buffer) else unrolled(x) for x in values]


def restored(values: Sequence[Array], like: Sequence[Any]) -> list[Any]:
    """Undoes `tokens`."""
    return [
        Buffer(old.storage, x.item()) if isinstance(old, Buffer) else x
        for x, old in zip(values, like, strict=True)
    ]


def check_same(first: Sequence[Any], second: Sequence[Any]) -> None:
    """Refuses values of one variable that are not versions of one buffer."""
    for pair in zip(first, second, strict=True):
        if len({x.storage if isinstance(x, Buffer) else None for x in pair}) > 1:
            raise UnsupportedError("a loop or a branch replaces a buffer by another array")
