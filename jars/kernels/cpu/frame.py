"""Cuts a schedule into runs of straight code, and finds room for the values that pass between them.

LLVM's time grows faster than a function's length, so each long run becomes a function of its own. Values
that outlive their run wait in the frame, a block of memory with one vector to a slot. Slots are reused as
soon as they are free, to keep the frame in cache.
"""

import itertools
import math
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

from jars.kernels.cpu import ordering, registers
from jars.kernels.cpu.target import Target
from jars.kernels.ir import SPACES, Node, Region, Variable, entries
from jars.kernels.lifetimes import Clock, Slot, assign_offsets
from jars.kernels.schedule import Control, Schedule, Step, Store, inputs_of

_RUN_LENGTH = 2000
_CACHE_LINE = 64


class Run(NamedTuple):
    """A short stretch of steps with no control flow, which becomes one LLVM function."""

    steps: list[Node | Store]
    released: list[list[Node]]  # after each step, the values that leave their registers


class Nest(NamedTuple):
    """A branch or a loop, and the runs and nests within it."""

    region: Region
    body: list["Run | Nest"]


class Layout(NamedTuple):
    """A schedule cut into runs, with a place in the frame for each value that outlives its run."""

    blocks: list[Run | Nest]
    offsets: dict[Node, int]  # in bytes, for the nodes that live in the frame
    size: int
    shared: frozenset[Node]  # the `operand` tables that all worlds share. Their slots hold pointers


def lay_out(program: Schedule, target: Target, shared: Container[int] = ()) -> Layout:
    """Cuts a schedule into runs, and assigns the frame's slots. All worlds share the operands in `shared`."""
    return _Allocator(program, target, shared).layout


class _Allocator:
    def __init__(self, program: Schedule, target: Target, shared: Container[int]) -> None:
        self.program, self.target = program, target
        self.slots: dict[Node, Slot] = {}
        self.born: dict[Node, tuple[int, Run | None]] = {}  # when, and the run whose registers hold it
        self.clock = Clock()

        # Operands and results lie in order at the start, where the runtime copies them.
        offsets, size = {}, 0
        fresh = [] if program.refill is None else [[program.refill.fresh]]
        rows: list[Iterable[Node]] = [*program.operands, *program.results, *fresh]
        pointed = frozenset(
            x for row in program.operands for x in row if entries(x) and x.detail[0] in shared
        )
        for nodes in rows:
            for node in nodes:
                offsets[node] = size
                size += target.slot_size(node.dtype) * (1 if node in pointed else entries(node) or 1)
            size = -(-size // _CACHE_LINE) * _CACHE_LINE
        self.fixed = set(offsets)

        blocks = self._walk(program.steps)
        # Buffers go last. They may be long and nearly empty, and would spread out all that is in use.
        spaces = dict.fromkeys(slot for node, slot in self.slots.items() if node.op in SPACES)
        size = assign_offsets((slot for slot in self.slots.values() if slot not in spaces), size, _CACHE_LINE)
        size = assign_offsets(spaces, size, _CACHE_LINE)
        offsets |= {node: slot.offset for node, slot in self.slots.items()}
        self.layout = Layout(blocks, offsets, size, pointed)

    def _walk(self, steps: list[Step]) -> list[Run | Nest]:
        blocks: list[Run | Nest] = []
        for is_control, group in itertools.groupby(steps, lambda step: isinstance(step, Control)):
            stretch: list[Any] = list(group)
            blocks += map(self._nest, stretch) if is_control else map(self._run, _cut(self._ordered(stretch)))
        return blocks

    def _ordered(self, steps: list[Node | Store]) -> list[Node | Store]:
        # Code outside loops runs too seldom to repay the time.
        is_worth_it = self.clock.is_in_a_loop and len(steps) > self.target.registers
        return ordering.reordered(steps, self.program.uses, self.target.registers) if is_worth_it else steps

    def _run(self, steps: list[Node | Store]) -> Run:
        plan = registers.plan(steps, self.program.uses, self.target)
        run = Run(steps, plan.released)
        for step in steps:
            self.clock.time += 1
            self._read(inputs_of(step), run)
            if isinstance(step, Store):
                self._read([step.variable], run)
            else:
                self.born[step] = self.clock.time, None if step in plan.saved else run
                if entries(step):
                    self._slot(step)
        return run

    def _nest(self, control: Control) -> Nest:
        region = control.region
        self.clock.time += 1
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
            if not entries(node) and node in self.born and run is not None and self.born[node][1] is run:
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
            is_refilled = isinstance(node, Variable) and refill is not None and node.region is refill.region
            if is_refilled or node.op == "lasting space":
                start, end = -1, math.inf
            self.slots[node] = Slot(length * self.target.slot_size(node.dtype), start, end)
        return self.slots[node]


def _cut(steps: list[Node | Store]) -> Iterator[list[Node | Store]]:
    """A product stays with the sum that it will fuse with."""
    start = 0
    for end, step in enumerate(steps, 1):
        is_product = isinstance(step, Node) and step.op in ("mul", "neg")
        if end == len(steps) or end - start >= _RUN_LENGTH + 8 * is_product:
            yield steps[start:end]
            start = end
