"""A network's operations as C99: an array on the stack and a loop for each."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jars.files import network
from jars.files.network import Value

# What <math.h> has under the same name, with an f, is left out.
_FORMULAS = {
    **{"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}", "pow": "powf({}, {})"},
    **{"lt": "{} < {}", "eq": "{} == {}", "neg": "-{}", "abs": "fabsf({})"},
    # Unlike fmaxf and fminf, these hand on a NaN.
    "max": "{0} > {1} || isnan({0}) ? {0} : {1}",
    "min": "{0} < {1} || isnan({0}) ? {0} : {1}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "logistic": "1 / (1 + expf(-{}))",
    "select_n": "{0} > 0.5f ? {2} : {1}",
}
_REDUCTIONS = {
    "reduce_sum": ("0", "add"),
    "reduce_max": ("-INFINITY", "max"),
    "reduce_min": ("INFINITY", "min"),
}


def number(value: float) -> str:
    """The shortest text that gives this float32 back."""
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "-" * bool(value < 0) + "INFINITY"
    return f"{np.float32(value)!s}f"


def array(declaration: str, entries: Sequence[str]) -> str:
    """A definition with its initializer, in lines of a readable length."""
    rows = textwrap.fill(
        ", ".join(entries),
        100,
        initial_indent="  ",
        subsequent_indent="  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return f"{declaration}[{len(entries)}] = {{\n{rows}\n}};"


class Function:
    """Collects the statements of one function. Its `write` is a `network.Write`."""

    def __init__(self, constants: list[str]) -> None:
        self._constants, self.arrays, self.read = constants, list[str](), set[str]()
        self.lines: list[str] = []

    def write(self, operation: str, operands: list[Any], argument: Any, shape: tuple[int, ...]) -> str:
        """Adds an operation, and returns the name of its result."""
        if operation == "reshape":
            return operands[0].name
        result, axes = self._new(shape), list(range(len(shape)))
        values = [self._named(x) for x in operands]
        if operation == "take":
            self._take(result, values[:-1], values[-1])
        elif operation == "dot_general":
            self._product(result, values, *argument)
        elif operation in network.REDUCTIONS:
            first, step = _REDUCTIONS[operation]
            every = list(range(len(values[0].shape)))
            entry = _entry(result, [axis for axis in every if axis not in argument])
            self._loop(dict(enumerate(shape)), f"{_entry(result, axes)} = {first};")
            formula = _FORMULAS[step].format(entry, _entry(values[0], every))
            self._loop(dict(enumerate(values[0].shape)), f"{entry} = {formula};")
        else:
            entries = [_entry(x, axes[len(shape) - len(x.shape) :]) for x in values]
            formula = _FORMULAS.get(operation, f"{operation}f({{}})").format(*entries)
            self._loop(dict(enumerate(shape)), f"{_entry(result, axes)} = {formula};")
        return result.name

    def copy(self, source: Any, target: str, start: int = 0) -> None:
        """Copies a value into an array."""
        value = self._named(source)
        self._loop(
            {0: math.prod(value.shape)},
            f"{target}[{f'{start} + ' * bool(start)}i0] = {value.name}[i0];",
            keep=True,
        )

    def _new(self, shape: tuple[int, ...]) -> Value:
        self.arrays.append(name := f"v{len(self.arrays)}")
        self.lines.append(f"float {name}[{max(math.prod(shape), 1)}];")
        return Value(name, shape)

    def _named(self, operand: Any) -> Value:
        if isinstance(operand, Value):
            self.read.add(operand.name)
            return operand
        name, flat = f"jars_c{len(self._constants)}", np.ravel(operand).tolist() or [0]
        kind, entries = (
            ("long", map(str, flat)) if operand.dtype.kind == "i" else ("float", map(number, flat))
        )
        self._constants.append(array(f"static const {kind} {name}", list(entries)))
        return Value(name, operand.shape)

    def _loop(self, sizes: Mapping[int, int], statement: str, *, keep: bool = False) -> None:
        loops = (
            f"for (long i{x} = 0; i{x} < {size}; i{x}++) " for x, size in sizes.items() if keep or size != 1
        )
        self.lines.append("".join(loops) + statement)

    def _take(self, result: Value, sources: list[Value], places: Value) -> None:
        sizes = [math.prod(x.shape) for x in sources]
        joined = sources[0] if len(sources) == 1 else self._new((sum(sizes),))
        for index, source in enumerate(sources if len(sources) > 1 else ()):
            self.copy(source, joined.name, sum(sizes[:index]))
        self._loop(
            {0: math.prod(result.shape)}, f"{result.name}[i0] = {joined.name}[{places.name}[i0]];", keep=True
        )

    def _product(self, result: Value, sides: list[Value], summed: Any, shared: Any) -> None:
        left = list(range(len(sides[0].shape)))
        pairs = dict(zip((*summed[1], *shared[1]), (*summed[0], *shared[0]), strict=True))
        right = [pairs.get(axis, len(left) + axis) for axis in range(len(sides[1].shape))]
        kept = [*shared[0], *(x for x in left + right if x not in pairs.values())]
        sizes = dict(zip(left + right, sides[0].shape + sides[1].shape, strict=True))
        entry = _entry(result, kept)
        self._loop({x: sizes[x] for x in kept}, f"{entry} = 0;")
        term = f"{_entry(sides[0], left)} * {_entry(sides[1], right)}"
        self._loop({x: sizes[x] for x in (*kept, *summed[0])}, f"{entry} += {term};")


def _entry(value: Value, counters: Sequence[int]) -> str:
    """An array's entry, with one loop's counter for each axis. An axis of one entry is broadcast."""
    strides = (math.prod(value.shape[axis + 1 :]) for axis in range(len(value.shape)))
    axes = zip(counters, value.shape, strides, strict=True)
    terms = [f"i{x}" + f" * {stride}" * (stride != 1) for x, size, stride in axes if size != 1]
    return f"{value.name}[{' + '.join(terms) or 0}]"
