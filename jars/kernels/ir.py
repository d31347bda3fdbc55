"""The scalar IR: what one world computes, as a graph of scalar operations.

A `Node` is a pure operation on scalars. Nodes have no order but their dependencies, and belong to a
`Scope`: the whole program, or the body of a `Region` (a branch or a loop). Values leave a region only
through its `Variable`s. Nothing here knows of vectors, threads or any processor.

Operations:
    const, input                         `detail` is the value, or (operand, element)
    add sub mul div rem neg abs max min  as in XLA, but integer division by zero is undefined
    sqrt floor ceil rint                 floats only
    fma                                  a * b + c with one rounding, for floats
    and or xor not shl shr popcount clz  `shr` follows the type's sign; counts are below the type's width
    lt le eq select convert bitcast copy
    least                                over a CPU's lanes, of an unsigned number
    libm                                 `detail` names a function of C's maths library
    table, take                          a row of values, and its entry at an index that is in range;
                                         a table of constants has no arguments, and their bytes as `detail`
    operand                              a table of a whole operand; `detail` is its number and its length.
                                         A `take` from one adds its own `detail` to the index
    space, put                           `detail` entries of memory, and a write to one; see `memory`.
                                         A write to the entry that is its own `detail` may be left out
    lasting space                        one whose memory serves nothing else
    variable, final                      a variable's value inside its region, and after it
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

BOOL, I32, U32, U64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.uint32), np.dtype(np.uint64)
U8, F32, F64 = np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64)

SPACES = ("space", "lasting space")

_serial = itertools.count()


class UnsupportedError(Exception):
    """The lane compiler cannot lower this function. The message says why."""


class Scope:
    """The whole program, or the body of a region."""

    def __init__(self, graph: Any, parent: "Scope | None", is_loop: bool = False) -> None:
        self.graph, self.parent, self.is_loop = graph, parent, is_loop
        self.depth: int = 0 if parent is None else parent.depth + 1
        # Work moves out of loops freely, but never out of a branch, which would run it always.
        self.floor: Scope = parent.floor if parent is not None and is_loop else self
        self.predicate: Node | None = None  # of a branch
        self.condition: Node | None = None  # of a branch or a `while` loop: true in the worlds that run it
        self.is_open = True
        self.size = 0


def _binary(op: str) -> Callable[["Node", "Node | float"], "Node"]:
    return lambda node, other: node.apply(op, other)


class Node:
    """One scalar. Arithmetic on nodes builds new ones, with Python numbers taking the node's type."""

    __slots__ = ("args", "detail", "dtype", "id", "number", "op", "scope", "uniform")

    def __init__(
        self, op: str, dtype: np.dtype, args: tuple["Node", ...], scope: Scope, detail: Any = None
    ) -> None:
        self.op, self.dtype, self.args, self.scope, self.detail = op, dtype, args, scope, detail
        self.id = next(_serial)  # above that of every argument
        self.number: Any = None  # a constant's value as a Python number
        self.uniform = False  # whether every world is known to hold the same value

    def like(self, value: "Node | float") -> "Node":
        """A Python number as a constant of this node's type. A node stays as it is."""
        return value if isinstance(value, Node) else self.scope.graph.const(value, self.dtype)

    def apply(self, op: str, *others: "Node | float") -> "Node":
        """The operation `op` on this node and any others."""
        return self.scope.graph.apply(op, self, *map(self.like, others))

    def to(self, dtype: np.dtype) -> "Node":
        """This value converted to another type."""
        return self.scope.graph.cast("convert", self, dtype)

    def view(self, dtype: np.dtype) -> "Node":
        """This value's bits read as another type of the same width."""
        return self.scope.graph.cast("bitcast", self, dtype)

    def choose(self, yes: "Node | float", no: "Node | float") -> "Node":
        """`yes` where this node is true, else `no`. One of the two must be a node."""
        typed = yes if isinstance(yes, Node) else no
        assert isinstance(typed, Node)
        return self.scope.graph.apply("select", self, typed.like(yes), typed.like(no))

    def __rsub__(self, other: float) -> "Node":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Node":
        return self.like(other) / self

    def __gt__(self, other: "Node | float") -> "Node":
        return self.like(other).apply("lt", self)

    def __ge__(self, other: "Node | float") -> "Node":
        return self.like(other).apply("le", self)

    def equals(self, other: "Node | float") -> "Node":
        """The node that compares two values. `==` stays identity, so that nodes can be keys."""
        return self.apply("eq", other)

    def __neg__(self) -> "Node":
        return self.apply("neg")

    def __abs__(self) -> "Node":
        return self.apply("abs")

    def __invert__(self) -> "Node":
        return self.apply("not")

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth value until the kernel runs")

    __add__ = __radd__ = _binary("add")
    __mul__ = __rmul__ = _binary("mul")
    __sub__, __truediv__, __lt__, __le__ = _binary("sub"), _binary("div"), _binary("lt"), _binary("le")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")


class Region(Node):
    """A branch, which runs where `condition` holds, or a loop, which runs while it does.

    A loop's condition is one of its variables. A counted loop also has `trips` and a `counter`. A loop that
    is `in_step` relies on all its worlds having entered it together.
    """

    __slots__ = ("body", "condition", "counter", "in_step", "trips")

    def __init__(
        self,
        body: Scope,
        condition: Node,
        trips: int = 0,
        counter: Node | None = None,
        *,
        in_step: bool = True,
    ) -> None:
        assert body.parent is not None
        super().__init__("loop" if body.is_loop else "branch", BOOL, (), body.parent)
        self.body, self.condition, self.trips, self.counter = body, condition, trips, counter
        self.in_step = in_step


class Variable(Node):
    """Starts as `initial`, and becomes `update` each time its region's body runs.

    With no `initial` it starts undefined. With a `length` it is a table, and trip i of a counted loop
    sets entry i.
    """

    __slots__ = ("initial", "length", "region", "update")
    region: Region
    update: Node

    def __init__(self, dtype: np.dtype, body: Scope, initial: Node | None, length: int = 0) -> None:
        super().__init__("variable", dtype, (), body)
        self.initial, self.length = initial, length


def entries(node: Node) -> int:
    """How many values an operand, a space or a table of computed values holds; 0 for any other node."""
    if isinstance(node, Variable):
        return node.length
    if node.op == "operand":
        return node.detail[1]
    return node.detail if node.op in SPACES else len(node.args) * (node.op == "table")


def is_constant_table(node: Node) -> bool:
    """Whether a node is a table that holds only constants, and so can live in the code."""
    return node.op == "table" and not node.args


class Function(NamedTuple):
    """A whole program. Each operand and result is a flat list of scalars, with booleans as bytes.

    An operand that stays in memory is one `operand` node.
    """

    scope: Scope
    operands: list[list[Node]]
    results: list[list[Node]]
