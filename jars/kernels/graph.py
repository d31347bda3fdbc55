"""Builds the scalar IR, simplifying as it goes: constants fold, and equal expressions are one node.

Every identity keeps NaN, infinity and the sign of a zero, but while the graph `is_real`. Then they are those
of real numbers: `x * 0`, `0 / x` and `x - x` are 0, and a zero has no sign. That is what strips the third
dimension from a planar robot. Sums are never regrouped, so compensated ones such as `(a + b) - a` are safe.
"""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jars.kernels.ir import BOOL, I32, Node, Region, Scope, UnsupportedError, Variable

# Past this many operations, compiling takes minutes and the code no longer fits a processor's caches.
MAX_OPERATIONS = 400_000

_COMMUTATIVE = frozenset({"add", "mul", "max", "min", "and", "or", "xor", "eq"})
_COMPARISONS = frozenset({"lt", "le", "eq"})


class Graph:
    """The nodes of one program, for the `platform` "cpu" or "cuda"."""

    def __init__(self, platform: str) -> None:
        self.platform = platform
        self.root = self.scope = Scope(self, None)
        self.size = 0
        self.is_real = False
        self._known: dict[tuple[Any, ...], Node] = {}
        self._folded: dict[tuple[Any, ...], Node] = {}  # sparse arrays fold the same few constants very often

    def const(self, value: Any, dtype: np.dtype) -> Node:
        """The node of a constant. Equal constants are one node."""
        # As a key, -0.0 would be 0.0.
        node = self._known.get((dtype, value)) if value or self.is_real or not _has_sign(value) else None
        if node is None:
            typed = dtype.type(value)
            typed = typed if typed or not self.is_real else dtype.type(0)
            number = typed.item()
            key = (dtype, str(number) if number != number or (not number and _has_sign(number)) else number)
            if key not in self._known:
                node = self._known[key] = Node("const", dtype, (), self.root, typed)
                node.number, node.uniform = number, True
            node = self._known[key]
        return node

    def is_strict(self, node: Node) -> bool:
        """Whether it matters now that this value may be NaN, infinite or a negative zero."""
        return not self.is_real and node.dtype.kind == "f"

    def apply(self, op: str, *args: Node) -> Node:
        """The node for an operation whose type follows from its arguments."""
        dtype = BOOL if op in _COMPARISONS else args[-1].dtype
        first, last = args[0], args[-1]
        if first.number is not None and last.number is not None and op != "select":
            if (folded := self._folded.get(key := (op, self.is_real, *args))) is None:
                with np.errstate(all="ignore"):
                    folded = self._folded[key] = self.const(_FOLD[op](*(arg.detail for arg in args)), dtype)
            return folded
        # A constant goes last, and otherwise the older node first.
        if op in _COMMUTATIVE and last.number is None and (first.number is not None or first.id > last.id):
            args = (last, first)
        simplify = _SIMPLIFY.get(op)
        simpler = None if simplify is None else simplify(self, *args)
        return self.node(op, dtype, args) if simpler is None else simpler

    def cast(self, op: str, value: Node, dtype: np.dtype) -> Node:
        """Changes a node's type: by value if `op` is "convert", and by its bits if it is "bitcast"."""
        if value.dtype == dtype:
            return value
        if op == "convert" and dtype == BOOL:
            return ~value.equals(0)
        if value.number is not None and op == "convert":
            return self.const(_convert(value.detail, dtype), dtype)
        if value.number is not None:
            return self.const(value.detail.view(dtype), dtype)
        return self.node(op, dtype, (value,))

    def least(self, value: Node) -> Node:
        """The least of an unsigned value over the worlds that run in lockstep, even those that sit out."""
        if value.uniform or self.platform != "cpu":
            return value
        node = self.node("least", value.dtype, (value,))
        node.uniform = True
        return node

    def table(self, entries: Sequence[Node]) -> Callable[[Node], Node]:
        """A function from an index, which must be in range, to that entry."""
        if all(entry is entries[0] for entry in entries):
            return lambda index: entries[0]
        dtype = entries[0].dtype
        stored = I32 if dtype == BOOL else dtype
        if all(entry.op == "const" for entry in entries):
            return self.lookup(np.array([entry.detail for entry in entries], dtype))
        table = self.node("table", stored, tuple(entry.to(stored) for entry in entries))

        def take(index: Node) -> Node:
            if index.number is not None:
                return entries[index.number]
            return self.node("take", stored, (table, index.to(I32))).to(dtype)

        return take

    def lookup(self, values: np.ndarray) -> Callable[[Node], Node]:
        """`table` for constants, which need no nodes of their own."""
        if np.all(values == values[0]) and (self.is_real or np.ptp(np.signbit(values).view(np.uint8)) == 0):
            return lambda index: self.const(values[0].item(), values.dtype)
        stored = I32 if values.dtype == BOOL else values.dtype
        table = self.node("table", stored, (), values.astype(stored).tobytes())
        table.uniform = True

        def take(index: Node) -> Node:
            if index.number is not None:
                return self.const(values[index.number].item(), values.dtype)
            return self.node("take", stored, (table, index.to(I32))).to(values.dtype)

        return take

    def node(self, op: str, dtype: np.dtype, args: tuple[Node, ...], detail: Any = None) -> Node:
        """Finds or makes a node as given, in the outermost scope that can hold it."""
        key = (op, dtype, detail, *args)
        node = self._known.get(key)
        if node is not None and node.scope.is_open:
            return node
        # A table leaves branches too, or a branch within a loop would fill it on every trip.
        scope, uniform = self.root if op == "table" else self.scope.floor, bool(args)
        for arg in args:
            uniform = uniform and arg.uniform
            if arg.scope.depth > scope.depth:
                scope = arg.scope
        node = self._known[key] = Node(op, dtype, args, scope, detail)
        node.uniform = uniform
        scope.size += 1
        self.size += 1
        if self.size > MAX_OPERATIONS:
            raise UnsupportedError(f"it unrolls to more than {MAX_OPERATIONS:,} operations")
        return node

    def find(self, op: str, *args: Node) -> Node | None:
        """The node for this operation, if one has been made and is still in scope."""
        node = self._known.get((op, args[-1].dtype, None, *args))
        return node if node is not None and node.scope.is_open else None

    @contextlib.contextmanager
    def body(self, predicate: Node | None = None) -> Iterator[Scope]:
        """Opens the body of a branch, or with no predicate that of a loop."""
        outer = self.scope
        self.scope = body = Scope(self, outer, is_loop=predicate is None)
        body.predicate = body.condition = predicate
        yield body
        body.is_open, self.scope = False, outer
        outer.size += body.size

    def discard(self, body: Scope) -> None:
        """Stops counting a closed body that will not be used."""
        self.size -= body.size
        self.scope.size -= body.size

    def final(self, variable: Variable, region: Region, update: Node) -> Node:
        """Completes a variable, and returns its value after the region."""
        variable.region, variable.update = region, update
        return Node("final", variable.dtype, (variable,), region.scope)


def _has_sign(number: Any) -> bool:
    return math.copysign(1, number) < 0


def _convert(value: Any, dtype: np.dtype) -> Any:
    if value.dtype.kind == "f" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return 0 if np.isnan(value) else int(min(max(float(value), limits.min), limits.max))
    with np.errstate(all="ignore"):
        return value.astype(dtype)


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _leading_zeros(a: Any) -> int:
    bits = 8 * a.dtype.itemsize
    return bits - (int(a) % 2**bits).bit_length()


_FOLD: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide,
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "popcount": lambda a: (int(a) % 2 ** (8 * a.dtype.itemsize)).bit_count(),
    "clz": _leading_zeros,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
}


# Signs move outward through products and into sums, so that `a * -b` and `-(a * b)` meet in one node.


def _add(graph: Graph, a: Node, b: Node) -> Node | None:
    if b.number == 0 and (not graph.is_strict(b) or _has_sign(b.number)):
        return a
    if b.op == "neg":
        return a - b.args[0]
    return b - a.args[0] if a.op == "neg" else None


def _sub(graph: Graph, a: Node, b: Node) -> Node | None:
    if b.number == 0:
        return a + -b
    if graph.is_strict(a):
        return a + b.args[0] if b.op == "neg" else None
    if a.number == 0:
        return -b
    if a is b:
        return a.like(0)
    if b.op == "neg":
        return a + b.args[0]
    if a.op == "neg":
        return -(a.args[0] + b)
    mirror = graph.find("sub", b, a)
    return None if mirror is None else -mirror


def _mul(graph: Graph, a: Node, b: Node) -> Node | None:
    if b.number == 0 and not graph.is_strict(b):
        return b
    if b.number == 1:
        return a
    if a.op == "neg":
        return -(a.args[0] * b)
    if b.op == "neg" or (b.number is not None and b.number < 0 and b.dtype.kind == "f"):
        return -(a * -b)
    return None


def _div(graph: Graph, a: Node, b: Node) -> Node | None:
    if a.dtype.kind != "f":
        return a if b.number == 1 else None
    if a.number == 0 and graph.is_real:
        return a
    if a.op == "neg":
        return -(a.args[0] / b)
    return a * (1 / b) if b.number is not None and 1e-30 < abs(b.number) < 1e30 else None


def _select(graph: Graph, condition: Node, yes: Node, no: Node) -> Node | None:
    if condition.number is not None:
        return yes if condition.number else no
    if yes is no:
        return yes
    if condition.op == "not":
        return condition.args[0].choose(no, yes)
    return (condition & yes) | (~condition & no) if yes.dtype == BOOL else None


def _and(graph: Graph, a: Node, b: Node) -> Node | None:
    if b.number == 0:
        return b
    return a if a is b or b.number is True else None


def _or(graph: Graph, a: Node, b: Node) -> Node | None:
    if b.number is True:
        return b
    return a if a is b or b.number == 0 else None


def _equal(graph: Graph, a: Node, b: Node) -> Node | None:
    if a.op == "convert" and a.args[0].dtype == BOOL and b.number in (0, 1):
        return a.args[0] if b.number else ~a.args[0]
    return None


def _unless_zero(graph: Graph, a: Node, b: Node) -> Node | None:
    return a if b.number == 0 else None


_SIMPLIFY: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "sub": _sub,
    "mul": _mul,
    "div": _div,
    "select": _select,
    "and": _and,
    "or": _or,
    "eq": _equal,
    "xor": _unless_zero,
    "shl": _unless_zero,
    "shr": _unless_zero,
    "neg": lambda graph, a: a.args[0] if a.op == "neg" else None,
    "not": lambda graph, a: a.args[0] if a.op == "not" else None,
    "abs": lambda graph, a: abs(a.args[0]) if a.op == "neg" else None,
}
