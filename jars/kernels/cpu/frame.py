"""Cuts a schedule into runs of straight code, and finds room for the values that pass between them.

LLVM's time grows faster than a function's length, so each long run becomes a function of its own. Values
that outlive their run wait in the frame, a block of memory with one vector to a slot. Slots are reused as
soon as they are free, to keep the frame in cache.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from jars.kernels.cpu.target import Target
from jars.kernels.ir import Node, Region, Variable, entries
from jars.kernels.lifetimes import Clock, Slot, assign_offsets
from jars.kernels.schedule import Control, Schedule, Step, Store

_RUN_LENGTH = 600
_CACHE_LINE = 64


class Run(NamedTuple):
    """A short stretch of steps with no control flow, which becomes one LLVM function."""

    steps: list[Node | Store]


class Nest(NamedTuple):
    """A branch or a loop, and the runs and nests within it."""

    region: Region
    body: list["Run | Nest"]


class Layout(NamedTuple):
    """A schedule cut into runs, with a place in the frame for each value that outlives its run."""

    blocks: list[Run | Nest]
    offsets: dict[Node, int]  # in bytes, for the nodes that live in the frame
    size: int


def lay_out(program: Schedule, target: Target) -> Layout:
    """Cuts a schedule into runs, and assigns the frame's slots."""
    return _Allocator(program, target).layout


class _Allocator:
    def __init__(self, program: Schedule, target: Target) -> None:
        self.program, self.target = program, target
        self.slots: dict[Node, Slot] = {}
        self.born: dict[Node, tuple[int, Run]] = {}
        self.clock = Clock()

        # Operands and results lie in order at the start, where the runtime copies them.
        offsets, size = {}, 0
        fresh = [] if program.refill is None else [[program.refill.fresh]]
        rows: list[Iterable[Node]] = [*program.operands, *program.results, *fresh]
        for nodes in rows:
            for node in nodes:
                offsets[node] = size
                size += target.slot_size(node.dtype)
            size = -(-size // _CACHE_LINE) * _CACHE_LINE
        self.fixed = set(offsets)

        blocks = self._walk(program.steps)
        size = assign_offsets(self.slots.values(), size, _CACHE_LINE)
        self.layout = Layout(blocks, offsets | {node: slot.offset for node, slot in self.slots.items()}, size)

    def _walk(self, steps: list[Step]) -> list[Run | Nest]:
        blocks: list[Run | Nest] = []
        for step in steps:
            self.clock.time += 1
            if isinstance(step, Control):
                blocks.append(self._nest(step))
                continue
            run = blocks[-1] if blocks else None
            if not isinstance(run, Run) or self._is_full(run):
                blocks.append(run := Run([]))
            run.steps.append(step)
            if isinstance(step, Store):
                counter = step.variable.region.counter if step.variable.length else None
                self._read([step.value, step.variable] + ([] if counter is None else [counter]), run)
            else:
                self._read(step.args, run)
                self.born[step] = self.clock.time, run
                if entries(step):
                    self._slot(step)
        return blocks

    def _is_full(self, run: Run) -> bool:
        # A product stays with the sum that it will fuse with.
        last = run.steps[-1]
        return len(run.steps) >= _RUN_LENGTH + (8 if isinstance(last, Node) and last.op == "mul" else 0)

    def _nest(self, control: Control) -> Nest:
        region = control.region
        for variable in control.variables:
            if variable in self.program.inherits:
                self.slots[variable] = self._slot(self.program.inherits[variable])
        self._read([region.condition, *control.variables], None)
        self.clock.time += 1
        if region.body.is_loop:
            self.clock.enter_loop()
            self._read(control.variables, None)
        body = self._walk(control.body)
        self.clock.time += 1
        if region.body.is_loop:
            self.clock.leave_loop()
        return Nest(region, body)

    def _read(self, nodes: Iterable[Node], run: Run | None) -> None:
        for node in nodes:
            if node.op == "const" or node in self.fixed:
                continue
            if node.op == "table" and node not in self.slots:
                continue
            if not entries(node) and node in self.born and self.born[node][1] is run:
                continue
            self.clock.read(self._slot(node))

    def _slot(self, node: Node) -> Slot:
        if node.op == "final":
            self.slots[node] = self._slot(node.args[0])
        elif node not in self.slots:
            now = self.clock.time
            length, start, end = (
                entries(node) or 1,
                self.born[node][0] if node in self.born else now,
                float(now),
            )
            refill = self.program.refill
            if isinstance(node, Variable) and refill is not None and node.region is refill.region:
                start, end = -1, math.inf
            self.slots[node] = Slot(length * self.target.slot_size(node.dtype), start, end)
        return self.slots[node]
