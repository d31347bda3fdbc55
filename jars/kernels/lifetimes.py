"""When each value of a schedule needs its storage, and how values that never meet can share memory."""

import dataclasses
import heapq
from collections import defaultdict
from collections.abc import Iterable


@dataclasses.dataclass(eq=False)
class Slot:
    """Storage for one value, from its first write to its last read. Time counts a schedule's steps."""

    size: int  # in bytes
    start: float
    end: float
    offset: int = 0


class Clock:
    """Follows a walk through a schedule, and stretches the lifetime of each slot that the walk reads."""

    def __init__(self) -> None:
        self.time = 0
        self._loops: list[tuple[int, set[Slot]]] = []  # when each open loop began, and its older slots

    @property
    def is_in_a_loop(self) -> bool:
        """Whether the walk is within a loop's body."""
        return bool(self._loops)

    def read(self, slot: Slot) -> None:
        """Notes that a slot is read now."""
        slot.end = max(slot.end, self.time)
        for start, older in self._loops:
            if start > slot.start:
                older.add(slot)
                break

    def enter_loop(self) -> None:
        """Notes that a loop's body begins."""
        self._loops.append((self.time, set()))

    def leave_loop(self) -> None:
        """What a loop reads from before it must last until its final trip is over."""
        for slot in self._loops.pop()[1]:
            slot.end = max(slot.end, self.time)


def assign_offsets(slots: Iterable[Slot], size: int, line: int) -> int:
    """Gives each slot an offset past `size`, by a linear scan over their lifetimes. Returns the new size.

    Memory is handed out in multiples of `line` bytes, which keeps the large slots aligned.
    """
    free: dict[int, list[int]] = defaultdict(list)
    busy: list[tuple[float, int, int]] = []
    for slot in sorted(dict.fromkeys(slots), key=lambda slot: slot.start):
        while busy and busy[0][0] < slot.start:
            _, offset, length = heapq.heappop(busy)
            free[length].append(offset)
        if not free[slot.size]:
            block = -(-slot.size // line) * line
            free[slot.size] += range(size, size + block - slot.size + 1, slot.size)[::-1]
            size += block
        slot.offset = free[slot.size].pop()
        heapq.heappush(busy, (slot.end, slot.offset, slot.size))
    return size
