"""Reorders straight code, so that values are used up while they are still in registers.

A load or a spill costs about as much as arithmetic, and this greedy list scheduler halves them.
"""

from collections import Counter, defaultdict

from jars.kernels.cpu.registers import is_held
from jars.kernels.ir import Node
from jars.kernels.schedule import Store, inputs_of

_Step = Node | Store

# A value with more readers than this does not draw them forward, which keeps the time linear.
_MOST_READERS = 40


class _Instruction:
    """A step, with those that a processor does in the same breath, such as the product in a sum."""

    __slots__ = ("followers", "place", "reads", "steps", "waiting")

    def __init__(self, steps: list[_Step], place: int) -> None:
        self.steps, self.place, self.waiting = steps, place, 0
        self.followers: list[_Instruction] = []
        inputs = (x for step in steps for x in inputs_of(step))
        self.reads = list(dict.fromkeys(x for x in inputs if is_held(x) and x not in steps))


def reordered(steps: list[_Step], uses: Counter[Node], registers: int) -> list[_Step]:
    """The same steps. The next is always the first that is left, or one that reads a recent value."""
    nodes = [step for step in steps if isinstance(step, Node)]
    if any(node.op == "take" and node.args[0].op == "operand" for node in nodes):
        # `products` writes its sums side by side. One after another, each term would wait for the last.
        return [*sorted(nodes, key=lambda node: node.id), *(x for x in steps if isinstance(x, Store))]
    instructions = _instructions(steps, uses)
    left: dict[_Step, int] = Counter(node for x in instructions for node in x.reads)
    ready: dict[_Step, set[_Instruction]] = defaultdict(set)  # by what they read
    recent: dict[_Step, None] = {}  # oldest first
    order: list[_Step] = []

    def offer(instruction: _Instruction) -> None:
        for node in instruction.reads:
            ready[node].add(instruction)

    def merit(instruction: _Instruction) -> tuple[float, int]:
        """Best is to use a value up. A load counts against, as does a result that has to wait."""
        total = 0.0
        for node in instruction.reads:
            count = left[node]
            total += (3 if count == 1 else 2 / count) if node in recent else (-0.5 if count == 1 else -1)
        if instruction.steps[-1] in left and all(x.waiting > 1 for x in instruction.followers):
            total -= 1
        return total, -instruction.place

    def run(instruction: _Instruction) -> None:
        order.extend(instruction.steps)
        instruction.waiting = -1
        for node in instruction.reads:
            ready[node].remove(instruction)
            left[node] -= 1
            recent.pop(node, None)
        recent.update((x, None) for x in (*instruction.reads, instruction.steps[-1]) if left[x])
        # The allocator sees ahead, and so keeps more of what is needed than the latest values would be.
        while len(recent) > 1.3 * registers:
            del recent[next(iter(recent))]
        for follower in instruction.followers:
            follower.waiting -= 1
            if not follower.waiting:
                offer(follower)

    for instruction in instructions:
        if not instruction.waiting:
            offer(instruction)
    for first in instructions:
        while not first.waiting:
            near = (readers for readers in map(ready.__getitem__, recent) if len(readers) <= _MOST_READERS)
            run(max({first}.union(*near), key=merit))
    return order


def _instructions(steps: list[_Step], uses: Counter[Node]) -> list[_Instruction]:
    """The steps in groups, each of which knows those that must wait for it."""
    makers: dict[_Step, _Instruction] = {}
    readers: dict[Node | None, list[_Instruction]] = defaultdict(list)
    for group in _groups(steps, uses):
        instruction, inputs = _Instruction(group, len(makers)), [x for step in group for x in inputs_of(step)]
        before = [makers[x] for x in inputs if x in makers]
        if isinstance(last := group[-1], Store):
            before += (reader for name in _overwritten(last) for reader in readers[name])
        for other in dict.fromkeys(before):
            other.followers.append(instruction)
            instruction.waiting += 1
        makers[last] = instruction
        for node in inputs:
            readers[node].append(instruction)
    return list(makers.values())


def _groups(steps: list[_Step], uses: Counter[Node]) -> list[list[_Step]]:
    """Joins a sign, a read of a table or a product to its only use, unless that delays it past a store."""
    groups: dict[_Step, list[_Step]] = {}
    gone: set[Node | None] = set()
    for step in steps:
        parts: list[_Step] = []
        if isinstance(step, Store):
            gone.update(_overwritten(step))
        else:
            fuses = step.op in ("add", "sub", "neg")
            for arg in (arg for arg in step.args if arg in groups and uses[arg] == 1):
                joins = arg.op in ("neg", "take") or (arg.op == "mul" and fuses)
                if joins and all(gone.isdisjoint(inputs_of(x)) for x in groups[arg]):
                    parts += groups.pop(arg)
                    fuses &= arg.op != "mul"
        groups[step] = [*parts, step]
    return list(groups.values())


def _overwritten(store: Store) -> tuple[Node | None, ...]:
    """The names by which the value that a store replaces is read."""
    variable = store.variable
    return (variable,) if variable.scope.is_loop else (variable, variable.initial)
