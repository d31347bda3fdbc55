"""Turns the graph into an ordered program.

Work that only a branch uses sinks into that branch, and a variable takes over the storage of an initial
value that nothing else needs, so that a skipped branch costs next to nothing.

Worlds in lockstep, as on SIMD lanes, share control flow: a region runs while any world needs it. So there a
variable's update becomes a `select` wherever a world that sat out must keep its value.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from jars.kernels.ir import BOOL, Function, Node, Region, Scope, Variable

# What a `while` loop is assumed to run, for want of better.
_GUESSED_TRIPS = 3

# These are never computed: they are constants, or stand in storage already.
_STORED = frozenset({"const", "input", "operand", "variable", "final"})


class Store(NamedTuple):
    """A step that sets a variable."""

    variable: Variable
    value: Node


class Control(NamedTuple):
    """A step that runs a branch or a loop."""

    region: Region
    variables: list[Variable]
    body: list["Step"]


Step = Node | Store | Control


def inputs_of(step: Node | Store) -> tuple[Node, ...]:
    """The values that a step reads. A store to a table also reads the counter that says where."""
    if isinstance(step, Node):
        return step.args
    counter = step.variable.region.counter if step.variable.length else None
    return (step.value,) if counter is None else (step.value, counter)


class Refill(NamedTuple):
    """The loop that worlds may leave one by one, so that their lanes take new work."""

    region: Region
    fresh: Node  # true for a world that has just arrived
    patience: float  # how many of its trips the rest of the program costs


@dataclasses.dataclass
class Schedule:
    """A program as ordered steps, with what the back ends need to know of it."""

    steps: list[Step]
    operands: list[list[Node]]
    results: list[list[Variable]]
    inherits: dict[Variable, Node]  # variables that take over their initial value's storage
    uses: Counter[Node]
    refill: Refill | None
    cost: int  # a guess at the operations run


def schedule(function: Function, *, lockstep: bool) -> Schedule:
    """Orders a function's nodes. Without `lockstep` each world takes its own branches, and none is masked."""
    return _Scheduler(function, lockstep).result


class _Scheduler:
    def __init__(self, function: Function, lockstep: bool) -> None:
        root, self.lockstep = function.scope, lockstep
        self.live: dict[Node, None] = {}
        self.variables: dict[Scope, list[Variable]] = defaultdict(list)
        self.kept: set[Variable] = set()  # variables whose value matters in worlds that sat out
        self.inherits: dict[Variable, Node] = {}

        results = [[_result(node, root) for node in nodes] for nodes in function.results]
        self.variables[root] = [variable for variables in results for variable in variables]
        self._mark([(variable.update, root) for variable in self.variables[root]])
        cost, self.refill = self._plan_refill(root)
        self._mask_updates()
        self._place()
        steps, _ = self._order(root)
        self.result = Schedule(steps, function.operands, results, self.inherits, self.uses, self.refill, cost)

    def _mark(self, pending: list[tuple[Node, Scope]]) -> None:
        """Finds what the results need. Each pending entry is a node and the scope that reads it."""
        while pending:
            node, reader = pending.pop()
            if node.op == "final":
                variable = _variable_of(node)
                if variable not in self.kept and not _guarded(reader, variable.scope.predicate):
                    self.kept.add(variable)
                    if variable.initial is not None:
                        pending.append((variable.initial, node.scope))
            if node in self.live:
                continue
            self.live[node] = None
            if isinstance(node, Variable):
                self.variables[node.scope].append(node)
                pending += [(node.update, node.scope), (node.region, reader)]
                if node.scope.is_loop and node.initial is not None:
                    pending.append((node.initial, node.region.scope))
            elif isinstance(node, Region):
                pending += [(x, node.scope) for x in (node.condition, node.counter) if x is not None]
            else:
                pending += [(arg, node.scope) for arg in node.args]

    def _plan_refill(self, root: Scope) -> tuple[int, Refill | None]:
        cost = Counter(node.scope for node in self.live if node.op not in _STORED)
        regions = [node for node in self.live if isinstance(node, Region)]
        for region in sorted(regions, key=lambda region: -region.body.depth):
            trips = (region.trips or _GUESSED_TRIPS) if region.body.is_loop else 1
            cost[region.scope] += trips * cost[region.body]
        loops = [region for region in regions if not region.in_step]
        if not loops or not self.lockstep:
            return cost[root], None
        main = max(loops, key=lambda region: cost[region.body])
        trip = max(cost[main.body], 1)
        rest = max(cost[root] - _GUESSED_TRIPS * trip, 0)
        return cost[root] + 100 * trip, Refill(main, Node("input", BOOL, (), root), rest / trip)

    def _mask_updates(self) -> None:
        for scope, variables in self.variables.items():
            for variable in variables:
                if scope.parent is None:
                    continue
                region = variable.region
                if not scope.is_loop and variable not in self.kept:
                    variable.initial = None
                masked = self.lockstep and variable in self.kept and not region.trips
                if masked and variable.initial is not None:
                    variable.update = self._new("select", scope, region.condition, variable.update, variable)
                elif variable.update.scope is not scope or variable.update.op == "variable":
                    # It may stand in storage that another variable is about to overwrite.
                    variable.update = self._new("copy", scope, variable.update)
                if self.refill is not None and region is self.refill.region and variable.initial is not None:
                    variable.initial = self._new(
                        "select", region.scope, self.refill.fresh, variable.initial, variable
                    )

    def _is_refilled(self, region: Node) -> bool:
        return self.refill is not None and region is self.refill.region

    def _new(self, op: str, scope: Scope, *args: Node) -> Node:
        node = Node(op, args[-1].dtype, args, scope)
        self.live[node] = None
        return node

    def _place(self) -> None:
        """Puts each node as deep among branches as all its uses allow, but in no further loop."""
        self.uses: Counter[Node] = Counter()
        self.members: dict[Scope, list[Node]] = defaultdict(list)
        wanted: dict[Node, Scope] = {}

        def use(node: Node, scope: Scope) -> None:
            self.uses[node] += 1
            wanted[node] = _common_scope(wanted.get(node, scope), scope)

        for scope, variables in self.variables.items():
            for variable in variables:
                use(variable.update, scope)
                if variable.initial is not None:
                    use(variable.initial, variable.region.scope)
        for node in self.live:
            if isinstance(node, Region):
                use(node.condition, node.scope)
        for node in sorted(self.live, key=lambda node: -node.id):
            if node.op in _STORED:
                continue
            home = inner = wanted.get(node, node.scope)
            while inner.depth > node.scope.depth and inner.parent is not None:
                home, inner = inner.parent if inner.is_loop else home, inner.parent
            self.members[home].append(node)
            for arg in node.args:
                use(arg, home)

    def _order(self, scope: Scope) -> tuple[list[Step], set[Node]]:
        """The steps of one scope, and every node that they read."""
        members = self.members[scope][::-1]
        bodies = {node: self._order(node.body) for node in members if isinstance(node, Region)}
        reads: dict[Node, Iterable[Node]] = {node: node.args for node in members}
        for region, (_, inside) in bodies.items():
            initials = [x.initial for x in self.variables[region.body] if x.initial is not None]
            outside = [node for node in inside if node.scope.depth <= scope.depth]
            reads[region] = sorted({region.condition, *initials, *outside}, key=lambda node: node.id)

        # A value with one use is computed just before that use, which keeps it in a register.
        # Where registers are what is short, a variable's update does not wait for the end of its scope.
        updates = {variable.update for variable in self.variables[scope]}
        roots = [node for node in members if self.uses[node] != 1 or (node in updates and not self.lockstep)]
        order = _depth_first([*roots, *members[::-1]], reads)
        position = {node: index for index, node in enumerate(order)}
        last_read = {node: index for index, member in enumerate(order) for node in reads[member]}

        steps: list[list[Step]] = [[]]
        for index, member in enumerate(order):
            if isinstance(member, Region):
                dying = {node for node in reads[member] if last_read[node] == index and node not in updates}
                # A refilled loop's variables never die: worlds that have not finished come back to them.
                dying = {x for x in dying if _owner(x) in position and not self._is_refilled(_owner(x))}
                steps.append(self._enter(member, *bodies[member], dying))
            else:
                steps.append([member])
        for variable in sorted(self.variables[scope], key=lambda variable: variable.uniform):
            # Not before the old value's last reader, under either of its names.
            old = [variable] if scope.is_loop else [variable, variable.initial]
            after = max(position.get(_owner(variable.update), -1), *(last_read.get(x, -1) for x in old))  # type: ignore[arg-type]
            # A counter moves on last, as it also says which entry of a table to store.
            steps[-1 if variable.uniform else after + 1].append(Store(variable, variable.update))
        return [step for group in steps for step in group], {*last_read, *updates}

    def _enter(self, region: Region, body: list[Step], inside: set[Node], dying: set[Node]) -> list[Step]:
        steps: list[Step] = []
        refilled = self._is_refilled(region)
        for variable in self.variables[region.body]:
            initial = variable.initial
            if initial is None:
                continue
            if initial in dying and not refilled and not (region.body.is_loop and initial in inside):
                dying.remove(initial)
                self.inherits[variable] = initial
            else:
                steps.append(Store(variable, initial))
        return [*steps, Control(region, self.variables[region.body], body)]


def _result(value: Node, root: Scope) -> Variable:
    variable = Variable(value.dtype, root, None)
    variable.update = value
    return variable


def _variable_of(final: Node) -> Variable:
    variable = final.args[0]
    assert isinstance(variable, Variable)
    return variable


def _owner(node: Node) -> Node:
    """The step after which a node has its value."""
    return _variable_of(node).region if node.op == "final" else node


def _guarded(scope: Scope | None, predicate: Node | None) -> bool:
    """Whether `scope` runs only where `predicate` holds."""
    while scope is not None and predicate is not None:
        if scope.predicate is predicate:
            return True
        scope = scope.parent
    return False


def _common_scope(a: Scope, b: Scope) -> Scope:
    while a is not b:
        a, b = (a.parent, b) if a.depth >= b.depth else (a, b.parent)  # type: ignore[assignment]
    return a


def _depth_first(roots: list[Node], reads: dict[Node, Iterable[Node]]) -> list[Node]:
    """The keys of `reads`, each after those that it reads. Chains run too deep for recursion."""
    order, seen = [], set()
    stack: list[tuple[Node | None, Iterable[Node]]] = [(None, iter(roots))]
    while stack:
        for node in map(_owner, stack[-1][1]):
            if node in reads and node not in seen:
                seen.add(node)
                stack.append((node, iter(reads[node])))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]  # type: ignore[return-value]


def describe(program: Schedule) -> str:
    """The program as text, one operation a line."""
    names: dict[Node, str] = {}

    def name(node: Node) -> str:
        node = _variable_of(node) if node.op == "final" else node
        if node.op == "const":
            return str(node.detail)
        if node.op == "operand":
            return f"in{node.detail[0]}"
        if node.op == "input":
            return "fresh" if node.detail is None else "in{}[{}]".format(*node.detail)
        return names.setdefault(node, f"{'v' if node.op == 'variable' else '%'}{len(names)}")

    def lines(steps: list[Step], indent: str) -> Iterable[str]:
        for step in steps:
            if isinstance(step, Store):
                yield f"{indent}{name(step.variable)} <- {name(step.value)}"
            elif isinstance(step, Control):
                for variable in step.variables:
                    if variable in program.inherits:
                        yield f"{indent}{name(variable)} takes over {name(program.inherits[variable])}"
                keyword = "while" if step.region.body.is_loop else "if"
                trips = f"  # {step.region.trips} trips" if step.region.trips else ""
                yield f"{indent}{keyword} {name(step.region.condition)}:{trips}"
                yield from lines(step.body, indent + "  ")
            else:
                words = [step.detail if step.op == "libm" else step.op, *map(name, step.args)]
                words += [f"+ {step.detail}"] if step.op == "take" and step.detail else []
                yield f"{indent}{name(step)}: {step.dtype} = {' '.join(words)}"

    for number, variables in enumerate(program.results):
        names.update({variable: f"out{number}[{i}]" for i, variable in enumerate(variables)})
    return "\n".join(lines(program.steps, ""))
