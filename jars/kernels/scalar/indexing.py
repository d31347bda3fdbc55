"""Gathers, scatters and dynamic slices.

At constant indices they only rearrange nodes. At computed ones, a read looks up a table, and a write
becomes one `select` for each place that it could reach.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jars.kernels.graph import Graph
from jars.kernels.ir import BOOL, I32, Node
from jars.kernels.jaxprs import Type
from jars.kernels.scalar import arrays
from jars.kernels.scalar.arrays import Array
from jars.kernels.scalar.elementary import clamp
from jars.kernels.scalar.memory import Constant


def dynamic_slice(
    graph: Graph, operand: Array, *starts: Array, slice_sizes: Sequence[int], **_: Any
) -> Array:
    """The rule of `lax.dynamic_slice`: one window, moved inside the array if it would stick out."""
    corner = [start.item() for start in starts]
    return _Windows(graph, operand, slice_sizes).read(corner)


def dynamic_update_slice(graph: Graph, operand: Array, update: Array, *starts: Array, **_: Any) -> Array:
    """The rule of `lax.dynamic_update_slice`: overwrites one window."""
    windows = _Windows(graph, operand.copy(), update.shape)
    windows.write([start.item() for start in starts], update, lambda old, new: new, clip=True)
    return windows.operand


def gather(
    graph: Graph,
    operand: Array,
    indices: Array,
    *,
    dimension_numbers: Any,
    slice_sizes: Sequence[int],
    mode: Any,
    fill_value: Any,
    out: Type,
    **_: Any,
) -> Array:
    """The rule of `lax.gather`: reads a window for each row of `indices`."""
    numbers, batch = dimension_numbers, indices.shape[:-1]
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = tuple(size for axis, size in enumerate(slice_sizes) if axis not in dropped)
    windows, result = _Windows(graph, operand, slice_sizes), np.empty(batch + kept, object)
    paired = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    for position in np.ndindex(batch if result.size else 0):
        corner = _corner(graph, operand.ndim, indices, position, numbers.start_index_map, paired)
        window = windows.read(corner)
        if mode.name == "FILL_OR_DROP":
            fill = functools.partial(
                windows.inside(corner).choose, no=np.array(fill_value).astype(out.dtype).item()
            )
            window = arrays.each(fill, window)
        result[(*position, ...)] = window.reshape(kept)
    return np.moveaxis(result, range(len(batch), result.ndim), numbers.offset_dims)


def scatter(
    combine: Callable[[Node, Node], Node],
    graph: Graph,
    operand: Array,
    indices: Array,
    updates: Array,
    *,
    dimension_numbers: Any,
    mode: Any,
    **_: Any,
) -> Array:
    """The rule of `lax.scatter`: writes a window for each row of `indices`, as `combine(old, new)`."""
    numbers, batch = dimension_numbers, indices.shape[:-1]
    updates = np.moveaxis(updates, numbers.update_window_dims, range(len(batch), updates.ndim))
    dropped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    kept = iter(updates.shape[len(batch) :])
    sizes = [1 if axis in dropped else next(kept) for axis in range(operand.ndim)]
    windows = _Windows(graph, operand.copy(), sizes)
    paired = dict(zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True))
    for position in np.ndindex(batch):
        corner = _corner(graph, operand.ndim, indices, position, numbers.scatter_dims_to_operand_dims, paired)
        windows.write(corner, updates[(*position, ...)].reshape(sizes), combine, clip=mode.name == "CLIP")
    return windows.operand


def _corner(
    graph: Graph,
    rank: int,
    indices: Array,
    position: tuple[int, ...],
    axes: Sequence[int],
    paired: dict[int, int],
) -> list[Node]:
    """Where the window for one row of `indices` starts, along each axis of the operand."""
    corner = [graph.const(position[paired[axis]] if axis in paired else 0, I32) for axis in range(rank)]
    for axis, index in zip(axes, indices[position], strict=True):
        corner[axis] = index
    return corner


class _Windows:
    """The windows of one size in one array."""

    def __init__(self, graph: Graph, operand: Array | Constant, sizes: Sequence[int]) -> None:
        self.graph, self.sizes = graph, tuple(sizes)
        self.last = [length - size for length, size in zip(operand.shape, sizes, strict=True)]
        self.operand = operand.values if isinstance(operand, Constant) else operand
        self._takes: dict[Any, Any] = operand.takes if isinstance(operand, Constant) else {}

    def inside(self, corner: list[Node]) -> Node:
        inside = self.graph.const(True, BOOL)
        for start, clamped in zip(corner, self._clamped(corner), strict=True):
            inside = inside & start.equals(clamped)
        return inside

    def read(self, corner: list[Node]) -> Array:
        corner = self._clamped(corner)
        if all(start.number is not None for start in corner):
            window = self.operand[self._slices([start.number for start in corner])]
            return window if window.dtype == object else arrays.constant(self.graph, window)
        if all(start.number is not None for start in corner[1:]) and self.sizes[0] == 1:
            # A table for each column, so that they share the index and a constant one folds.
            takes = self._columns(tuple(start.number for start in corner[1:]))
            return arrays.build((take(corner[0]) for take in takes), self.sizes)
        first = self.graph.const(0, I32)
        for start, length in zip(corner, self.operand.shape, strict=True):
            first = first * length + start.to(I32)
        offsets = np.arange(self.operand.size).reshape(self.operand.shape)[self._slices([0] * len(corner))]
        return arrays.build((self._flat()(first + offset) for offset in offsets.ravel().tolist()), self.sizes)

    def write(
        self, corner: list[Node], update: Array, combine: Callable[[Node, Node], Node], clip: bool
    ) -> None:
        """Without `clip`, a window that does not fit is dropped."""
        corner = self._clamped(corner) if clip else corner
        choices = [
            [place for place in range(self._limit(start, last) + 1) if start.number in (None, place)]
            for start, last in zip(corner, self.last, strict=True)
        ]
        for places in itertools.product(*choices):
            hit = self.graph.const(True, BOOL)
            for start, place in zip(corner, places, strict=True):
                hit = hit & start.equals(place)
            old = self.operand[self._slices(places)]
            old[...] = arrays.each(hit.choose, arrays.each(combine, old, update), old)

    def _columns(self, starts: tuple[int, ...]) -> list[Callable[[Node], Node]]:
        if (key := (starts, self.sizes)) not in self._takes:
            rows = self.operand[(slice(None), *self._slices([0, *starts])[1:])]
            self._takes[key] = list(map(self._table, rows.reshape(len(rows), -1).T))
        return self._takes[key]

    def _flat(self) -> Callable[[Node], Node]:
        if None not in self._takes:
            self._takes[None] = self._table(self.operand.ravel())
        return self._takes[None]

    def _table(self, entries: np.ndarray) -> Callable[[Node], Node]:
        if entries.dtype == object:
            return self.graph.table(entries.tolist())
        return self.graph.lookup(entries)

    def _clamped(self, corner: list[Node]) -> list[Node]:
        return [
            clamp(start, 0, self._limit(start, last)) if last else start.like(0)
            for start, last in zip(corner, self.last, strict=True)
        ]

    @staticmethod
    def _limit(start: Node, last: int) -> int:
        return min(last, int(np.iinfo(start.dtype).max))

    def _slices(self, starts: Sequence[int]) -> tuple[Any, ...]:
        return (*(slice(start, start + size) for start, size in zip(starts, self.sizes, strict=True)), ...)
