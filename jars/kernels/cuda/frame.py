"""Decides which values stay in a thread's registers, and finds room on its stack for the rest.

A robot holds thousands of values at once, and a thread has 255 registers. NVIDIA's assembler can spill by
itself, but it takes many minutes over a humanoid, and it keeps a value that only a branch sets, such as a
contact's Jacobian, alive around every enclosing loop. So the values that are used least for the time that
they live get a place in the frame, and the assembler is left with a program that fits.

A stack is reserved for every thread that a GPU could hold, and a buffer may be long. So buffers lie in a
scratch area of the main memory, which is only as large as the batch needs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from jars.kernels.ir import SPACES, Node, entries, is_constant_table
from jars.kernels.lifetimes import Clock, Slot, assign_offsets
from jars.kernels.schedule import Control, Schedule, Step, Store, inputs_of

# Of the 255. The others hold addresses, values on their way from memory, and the assembler's own.
_REGISTERS = 220
_WORD = 4

# Guesses at how often a region's body runs, for each time that the region is reached.
_TRIPS, _TAKEN = 4.0, 0.3


class Layout(NamedTuple):
    """Which values live on a thread's stack, and where."""

    offsets: dict[Node, int]  # in bytes, for the nodes and variables that live in the frame
    size: int
    scratch: dict[Node, int]  # the first row of each column of a buffer; see `tiles`
    scratch_rows: int


def lay_out(program: Schedule) -> Layout:
    """Gives registers to the values that are used most for their lifetime, and stack to the rest."""
    usage = _Usage(program)
    in_use, spilled = np.zeros(usage.clock.time + 1, np.int16), dict.fromkeys(usage.indexed)

    def worth(slot: Slot) -> float:
        return usage.accesses[slot] / (usage.is_held(slot).sum() + 1)

    for slot in sorted((slot for slot in usage.accesses if slot not in spilled), key=worth, reverse=True):
        during, registers = in_use[int(slot.start) : int(slot.end)], slot.size // _WORD
        if during.max(initial=0, where=(is_held := usage.is_held(slot))) + registers <= _REGISTERS:
            during[is_held] += registers
        else:
            spilled[slot] = None
    spaces = {node: slot for node, slot in usage.slots.items() if node.op in SPACES}
    for node, slot in spaces.items():
        slot.start, slot.end = (-1, math.inf) if node.op == "lasting space" else (slot.start, slot.end)
        del spilled[slot]
    size, rows = assign_offsets(spilled, 0, 2 * _WORD), assign_offsets(spaces.values(), 0, _WORD) // _WORD
    offsets = {node: slot.offset for node, slot in usage.slots.items() if slot in spilled}
    return Layout(offsets, size, {node: slot.offset // _WORD for node, slot in spaces.items()}, rows)


class _Usage:
    """A slot for every value, with its lifetime and a guess at how often it is read or written."""

    def __init__(self, program: Schedule) -> None:
        self.program, self.clock = program, Clock()
        self.slots: dict[Node, Slot] = {}
        self.accesses: dict[Slot, float] = defaultdict(float)
        self.indexed: list[Slot] = []  # of the tables, for registers have no addresses
        self._results = {variable for variables in program.results for variable in variables}
        self._idle: dict[Slot, list[tuple[int, int]]] = defaultdict(list)
        self._touched: list[Slot] = []
        self._walk(program.steps, 1.0)

    def is_held(self, slot: Slot) -> np.ndarray:
        """For each time of a slot's life, whether a later step may read what it holds then."""
        held = np.ones(int(slot.end - slot.start), bool)
        for first, last in self._idle.get(slot, ()):
            held[max(first - int(slot.start), 0) : max(last - int(slot.start), 0)] = False
        return held

    def _walk(self, steps: list[Step], frequency: float) -> None:
        began, last_used = self.clock.time, dict[Slot, int]()
        for step in steps:
            self.clock.time, seen = self.clock.time + 1, len(self._touched)
            if isinstance(step, Control):
                self._control(step, frequency)
            else:
                written = step.variable if isinstance(step, Store) else step
                self._access([*inputs_of(step), written], frequency)
            touched = self._touched[seen:]
            # What a loop carries is idle from its last use in a trip until the next trip's value is stored.
            slot = self.slots.get(step.variable) if isinstance(step, Store) else None
            if slot and touched.count(slot) == 1:
                self._idle[slot].append((last_used.get(slot, began) + 1, self.clock.time))
            last_used |= dict.fromkeys(touched, self.clock.time)

    def _control(self, control: Control, frequency: float) -> None:
        region, clock = control.region, self.clock
        for variable in control.variables:
            if variable in self.program.inherits:
                self.slots[variable] = self._slot(self.program.inherits[variable])
        self._access(control.variables, 0.0)
        self._access([region.condition], frequency)
        clock.time += 1
        if region.body.is_loop:
            clock.enter_loop()
            self._access(control.variables, 0.0)
            self._walk(control.body, frequency * (region.trips or _TRIPS))
            clock.time += 1
            clock.leave_loop()
        else:
            self._walk(control.body, frequency * _TAKEN)

    def _access(self, nodes: Iterable[Node], frequency: float) -> None:
        for node in nodes:
            if (
                node.op not in ("const", "input", "operand")
                and node not in self._results
                and not is_constant_table(node)
            ):
                slot = self._slot(node)
                self.clock.read(slot)
                self.accesses[slot] += frequency
                self._touched.append(slot)

    def _slot(self, node: Node) -> Slot:
        node = node.args[0] if node.op == "final" else node
        if node not in self.slots:
            length = entries(node)
            size = max(node.dtype.itemsize, _WORD) * max(length, 1)
            self.slots[node] = Slot(size, self.clock.time, self.clock.time)
            if length:
                self.indexed.append(self.slots[node])
        return self.slots[node]
