"""Decides which values of a run stay in registers from one use to the next.

Left to itself, LLVM loads each value of the frame once, and when it runs out of registers copies it to the
stack. That doubles both the stores and the memory that must stay in cache. So a value is let go here, by
Belady's rule, and read from the frame again.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jars.kernels.cpu.target import Target
from jars.kernels.ir import Node, entries
from jars.kernels.schedule import Store, inputs_of

# A value that is not in the frame yet costs a store too, so its next use counts as this much nearer.
_UNSAVED = 0.5


class Plan(NamedTuple):
    """What becomes of the values of one run."""

    released: list[list[Node]]  # for each step, those that leave their register after it
    saved: set[Node]  # those that the run computes, lets go, and needs again


def is_held(node: Node) -> bool:
    """Whether a value takes a register. LLVM looks after constants, and tables stay in memory."""
    return node.op not in ("const", "table") and not entries(node)


def plan(steps: Sequence[Node | Store], uses: Counter[Node], target: Target) -> Plan:
    """Keeps the values that are needed soonest."""
    reads = [[x for x in inputs_of(step) if is_held(x)] for step in steps]
    upcoming: dict[Node, list[int]] = {}
    for time in reversed(range(len(steps))):
        for node in reads[time]:
            upcoming.setdefault(node, []).append(time)
    unsaved = {x for x in steps if isinstance(x, Node) and len(upcoming.get(x, ())) == uses[x]}

    held: dict[Node, float] = {}  # with when each is needed
    result, free = Plan([], set()), target.registers
    for time, (step, nodes) in enumerate(zip(steps, reads, strict=True)):
        for node in nodes:
            upcoming[node].pop()
        for node in (*nodes, step) if isinstance(step, Node) and is_held(step) else nodes:
            if later := upcoming.get(node):
                free -= 0 if node in held else target.registers_for(node.dtype)
                held[node] = time + (later[-1] - time) * (_UNSAVED if node in unsaved else 1)
            elif held.pop(node, None) is not None:
                free += target.registers_for(node.dtype)
        result.released.append(released := [])
        while free < 0:
            released.append(node := max(held, key=held.__getitem__))
            del held[node]
            free += target.registers_for(node.dtype)
            if node in unsaved:
                unsaved.remove(node)
                result.saved.add(node)
    return result
