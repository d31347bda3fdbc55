"""Products with a large matrix, as loops. It stays in memory, and the code is small whatever its size.

Only a float32 operand can be such a matrix, and only while nothing else is done with it.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from jars.kernels.graph import Graph
from jars.kernels.ir import BOOL, F32, I32, Node, Region, Variable
from jars.kernels.jaxprs import Type
from jars.kernels.scalar import arrays
from jars.kernels.scalar.arrays import Array

# A matrix with more entries than this is not unrolled.
_LARGE = 2048
# A trip of the inner loop. Its sums fit in registers, and are enough to keep a processor's multipliers busy.
_ROWS, _COLUMNS = 12, 16


class MustUnrollError(Exception):
    """The operand with the number `args[0]` is needed entry by entry after all."""


def is_large(operand: Type) -> bool:
    """Whether an operand of this type may stay in memory."""
    return operand.dtype == F32 and len(operand.shape) == 2 and operand.shape[0] * operand.shape[1] > _LARGE


class Matrix:
    """An `operand` node, seen with these sizes and strides."""

    def __init__(self, table: Node, shape: Sequence[int], strides: Sequence[int]) -> None:
        self.table, self.shape, self.strides = table, shape, strides

    def transposed(self, order: Sequence[int]) -> "Matrix":
        """The same with its axes in this order."""
        return Matrix(self.table, *([sizes[axis] for axis in order] for sizes in (self.shape, self.strides)))

    def unroll(self) -> NoReturn:
        """Has the compiler start again, with this operand as an ordinary array."""
        raise MustUnrollError(self.table.detail[0])


def dot(graph: Graph, a: Any, b: Any, *, out: Type, dimension_numbers: Any, **_: Any) -> Array:
    """`dot_general` of a `Matrix` and an ordinary array, in either order."""
    is_first = isinstance(a, Matrix)
    (contracted, batch), step = dimension_numbers, 1 if is_first else -1
    (matrix, other), (own_axes, other_axes) = (a, b)[::step], contracted[::step]
    if batch[0] or len(own_axes) != 1 or out.dtype != F32 or (other.ndim > 1 and other.size > _LARGE):
        matrix.unroll()
    matrix = matrix.transposed([1 - own_axes[0], own_axes[0]])
    vectors = np.moveaxis(other, other_axes[0], -1).reshape(-1, matrix.shape[1])
    products = (y for vector in vectors for y in _times(graph, matrix, [x.to(F32) for x in vector]))
    results = arrays.build(products, (len(vectors), matrix.shape[0]))
    return (results.T if is_first else results).reshape(out.shape)


def _times(graph: Graph, matrix: Matrix, vector: list[Node]) -> list[Node]:
    (rows, columns), (down, across) = matrix.shape, matrix.strides
    blocks, trips = -(-rows // _ROWS), columns // _COLUMNS
    height, looped = -(-rows // blocks), trips * _COLUMNS
    takes = [graph.table(vector[i:looped:_COLUMNS]) for i in range(_COLUMNS if trips else 0)]

    def added(sums: list[Node], corner: Node, values: Iterable[Node]) -> list[Node]:
        for j, value in enumerate(values):
            places = (i * down + j * across for i in range(height))
            entries = (graph.node("take", F32, (matrix.table, corner), place) for place in places)
            sums = [total + entry * value for total, entry in zip(sums, entries, strict=True)]
        return sums

    def block(number: Node, _: list[Node]) -> list[Node]:
        # The last block overlaps the one before it.
        corner = (number * height).apply("min", rows - height) * down

        def trip(count: Node, sums: list[Node]) -> list[Node]:
            return added(sums, corner + count * (_COLUMNS * across), (take(count) for take in takes))

        sums = [graph.const(0, F32)] * height
        sums = _repeat(graph, trips, trip, sums) if trips else sums
        return added(sums, corner + looped * across, vector[looped:])

    tables, last = _repeat(graph, blocks, block, None), rows - height
    places = ((blocks - 1, row - last) if row >= last else divmod(row, height) for row in range(rows))
    return [graph.node("take", F32, (tables[i], graph.const(number, I32))) for number, i in places]


def _repeat(
    graph: Graph, trips: int, trip: Callable[[Node, list[Node]], list[Node]], start: list[Node] | None
) -> list[Node]:
    """A counted loop. It carries its values from `start`, or with none it returns a table of each."""
    with graph.body() as body:
        counter, running = (
            Variable(I32, body, graph.const(0, I32)),
            Variable(BOOL, body, graph.const(True, BOOL)),
        )
        counter.uniform = True
        carries = [Variable(F32, body, x) for x in start or ()]
        updates = trip(counter, list(carries))
        count, again = counter + 1, counter + 1 < trips
    region = Region(body, running, trips, counter)
    graph.final(running, region, again)
    graph.final(counter, region, count)
    variables = carries or [Variable(F32, body, None, trips) for _ in updates]
    return [graph.final(variable, region, x) for variable, x in zip(variables, updates, strict=True)]
