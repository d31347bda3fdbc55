"""JAX's primitives in terms of scalar nodes, as one table. `scalarize` has those that hold a program.

A rule takes the graph, the operands as arrays of nodes, and the primitive's parameters by keyword,
together with `out`, the type of its first result.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jars.kernels.graph import MAX_OPERATIONS, Graph
from jars.kernels.ir import BOOL, F32, I32, U32, U64, Node, UnsupportedError
from jars.kernels.jaxprs import Type
from jars.kernels.scalar import arrays, elementary, indexing
from jars.kernels.scalar.arrays import Array

Rule = Callable[..., Any]


def _op(name: str, on_bools: str = "") -> Callable[..., Node]:
    def apply(*args: Node) -> Node:
        return args[0].scope.graph.apply(on_bools if on_bools and args[0].dtype == BOOL else name, *args)

    return apply


def _extreme(name: str, on_bools: str, a: Node, b: Node) -> Node:
    """`max` or `min`. To XLA -0 is less than 0, and to an x86 processor it is not."""
    result = _op(name, on_bools)(a, b)
    if not a.scope.graph.is_strict(a) or a.number or b.number:
        return result
    x, y = (node.view(np.dtype(f"u{a.dtype.itemsize}")) for node in (a, b))
    return a.equals(b).choose((x & y if name == "max" else x | y).view(a.dtype), result)


_max, _min = functools.partial(_extreme, "max", "or"), functools.partial(_extreme, "min", "and")


def _integer_division(op: str, a: Node, b: Node) -> Node:
    """XLA defines the cases on which a processor would trap."""
    if a.dtype.kind == "f":
        return a.apply(op, b)
    by_zero = traps = b.equals(0)
    if a.dtype.kind == "i":
        traps = traps | (b.equals(-1) & a.equals(np.iinfo(a.dtype).min))
    return by_zero.choose(~a.like(0) if op == "div" else a, a.apply(op, traps.choose(1, b)))


def _shift(op: str, kind: str, a: Node, count: Node) -> Node:
    """Shifts `a` as a signed ("i") or unsigned ("u") number. In XLA, long shifts push every bit out."""
    dtype, bits = np.dtype(f"{kind}{a.dtype.itemsize}"), 8 * a.dtype.itemsize
    count = count.view(np.dtype(f"u{a.dtype.itemsize}"))
    shifted = a.view(dtype).apply(op, count.apply("min", bits - 1).view(dtype))
    return (shifted if kind == "i" else (count < bits).choose(shifted, 0)).view(a.dtype)


def _select(which: Node, *cases: Node) -> Node:
    if which.dtype == BOOL:
        return which.choose(cases[-1], cases[0])
    result = cases[0]
    for number, case in enumerate(cases[1:], 1):
        result = (which >= number).choose(case, result)
    return result


def _sign(x: Node) -> Node:
    return (x > 0).choose(1, x if x.dtype.kind == "u" else (x < 0).choose(-1, x))


def _rank(x: Node) -> Node:
    """Orders floats totally, with NaN past infinity."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(np.dtype(f"i{x.dtype.itemsize}"))
    return (bits < 0).choose(bits ^ np.iinfo(bits.dtype).max, bits)


def _erf_inv(x: Node) -> Node:
    if x.dtype != F32:
        raise UnsupportedError(f"it draws normal numbers in {x.dtype}")
    return elementary.erf_inv(x)


_LIBM = ("sinh", "cosh", "asinh", "acosh", "atanh", "cbrt", "erf", "erfc", "exp2", "nextafter")

_ELEMENTWISE: dict[str, Callable[..., Node]] = {
    **{name: _op(name) for name in ("sub", "neg", "sqrt", "floor", "ceil", "and", "or", "xor", "not", "clz")},
    **{name: functools.partial(elementary.libm, name) for name in _LIBM},
    **{name: getattr(elementary, name) for name in ("sin", "cos", "asin", "acos", "atan2", "tanh")},
    **{name: getattr(elementary, name) for name in ("exp", "expm1", "log", "log1p")},
    "add": _op("add", "or"),
    "add_any": _op("add", "or"),
    "mul": _op("mul", "and"),
    "max": _max,
    "min": _min,
    "div": functools.partial(_integer_division, "div"),
    "rem": functools.partial(_integer_division, "rem"),
    "abs": lambda x: abs(x) if x.dtype.kind in "if" else x,
    "sign": _sign,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "pow": elementary.power,
    "tan": lambda x: elementary.sin(x) / elementary.cos(x),
    "atan": lambda x: elementary.atan2(x, x.like(1)),
    "logistic": lambda x: 1 / (1 + elementary.exp(-x)),
    "erf_inv": _erf_inv,
    "is_finite": lambda x: abs(x) < math.inf,
    "eq": Node.equals,
    "ne": lambda a, b: ~a.equals(b),
    "lt": Node.__lt__,
    "le": Node.__le__,
    "gt": Node.__gt__,
    "ge": Node.__ge__,
    "lt_to": lambda a, b: _rank(a) < _rank(b),
    "le_to": lambda a, b: _rank(a) <= _rank(b),
    "select_n": _select,
    "clamp": lambda low, x, high: _min(_max(x, low), high),
    "population_count": _op("popcount"),
    "shift_left": functools.partial(_shift, "shl", "u"),
    "shift_right_logical": functools.partial(_shift, "shr", "u"),
    "shift_right_arithmetic": functools.partial(_shift, "shr", "i"),
}


def _elementwise(function: Callable[..., Node]) -> Rule:
    def rule(graph: Graph, *operands: Array, out: Type, out_dtype: Any = None, **_: Any) -> Array:
        if out_dtype is not None:
            operands = tuple(_convert(graph, operand, out=out) for operand in operands)
        return arrays.each(function, *operands)

    return rule


def _convert(graph: Graph, x: Array, *, out: Type, **_: Any) -> Array:
    return arrays.each(lambda node: node.to(out.dtype), x)


def _bitcast(graph: Graph, x: Array, *, out: Type, **_: Any) -> Array:
    if x.shape != out.shape:
        raise UnsupportedError("it reinterprets bits as a type of another width")
    return arrays.each(lambda node: node.view(out.dtype), x)


def _round(graph: Graph, x: Array, *, rounding_method: Any, **_: Any) -> Array:
    def away_from_zero(node: Node) -> Node:
        nearest = node.apply("rint")
        return abs(node - nearest).equals(0.5).choose(node + _sign(node) * 0.5, nearest)

    return arrays.each(_op("rint") if rounding_method.name == "TO_NEAREST_EVEN" else away_from_zero, x)


def _broadcast(graph: Graph, x: Array, *, out: Type, broadcast_dimensions: Any, **_: Any) -> Array:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(out.shape))]), out.shape)


def _reshape(graph: Graph, x: Array, *, out: Type, **params: Any) -> Array:
    order = params.get("dimensions")
    return (x if order is None else x.transpose(order)).reshape(out.shape)


def _slice(
    graph: Graph, x: Array, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any
) -> Array:
    slices: Any = (*map(slice, start_indices, limit_indices, strides or [1] * x.ndim), ...)
    return x[slices]


def _pad(graph: Graph, x: Array, value: Array, *, out: Type, padding_config: Any, **_: Any) -> Array:
    sources, places = [], []
    for length, size, (low, _high, interior) in zip(x.shape, out.shape, padding_config, strict=True):
        place = low + np.arange(length) * (interior + 1)
        fits = (place >= 0) & (place < size)
        sources.append(np.flatnonzero(fits))
        places.append(place[fits])
    result = np.broadcast_to(value, out.shape).copy()
    result[np.ix_(*places)] = x[np.ix_(*sources)]
    return result


def _iota(graph: Graph, *, out: Type, dimension: int, **_: Any) -> Array:
    return arrays.constant(graph, np.indices(out.shape)[dimension].astype(out.dtype))


def _rows(x: Array, axes: Any) -> Array:
    """`x` as a matrix with `axes` along its rows."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    sizes = [math.prod(x.shape[axis] for axis in group) for group in (others, axes)]
    return x.transpose([*others, *axes]).reshape(sizes)


def _identity(name: str, dtype: np.dtype) -> Any:
    """What a reduction of nothing gives."""
    if name in ("max", "min"):
        if dtype.kind == "b":
            return name == "min"
        ends = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return ends[name == "min"]
    return np.array({"mul": 1, "and": -1}.get(name, 0)).astype(dtype)[()]


def _reduce(name: str) -> Rule:
    def rule(graph: Graph, x: Array, *, out: Type, axes: Any, **_: Any) -> Array:
        rows = _rows(x, axes).tolist()
        # XLA starts a sum from 0, so that of negative zeros is positive.
        starts = not x.size or (name == "add" and x.size > len(rows))
        first = [graph.const(_identity(name, out.dtype), out.dtype)] * starts
        return arrays.build((functools.reduce(_ELEMENTWISE[name], first + row) for row in rows), out.shape)

    return rule


def _arg_extreme(beats: Callable[[Node, Node], Node]) -> Rule:
    def rule(graph: Graph, x: Array, *, out: Type, axes: Any, **_: Any) -> Array:
        def winner(row: list[Node]) -> Node:
            best, index = row[0], graph.const(0, out.dtype)
            for number, node in enumerate(row[1:], 1):
                better = beats(node, best) | (~node.equals(node) & best.equals(best))  # the first NaN wins
                best, index = better.choose(node, best), better.choose(number, index)
            return index

        return arrays.build(map(winner, _rows(x, axes).tolist()), out.shape)

    return rule


def _cumulative(name: str) -> Rule:
    def rule(graph: Graph, x: Array, *, axis: int, reverse: bool, **_: Any) -> Array:
        step = -1 if reverse else 1
        layers = [arrays.wrap(layer) for layer in np.moveaxis(x, axis, 0)[::step]]
        totals = list(itertools.accumulate(layers, functools.partial(arrays.each, _ELEMENTWISE[name])))
        return np.stack(totals[::step], axis) if totals else x

    return rule


def _sort(graph: Graph, *operands: Array, dimension: int, **_: Any) -> list[Array]:
    """JAX's own functions sort lists of one index, as `jnp.insert` does."""
    if operands[0].shape[dimension] > 1:
        raise UnsupportedError("it uses the primitive sort")
    return list(operands)


def _dot(graph: Graph, a: Array, b: Array, *, out: Type, dimension_numbers: Any, **_: Any) -> Array:
    def stack_of_matrices(x: Array, contracted: Any, batch: Any) -> list[list[list[Node]]]:
        free = [axis for axis in range(x.ndim) if axis not in (*contracted, *batch)]
        sizes = [math.prod(x.shape[axis] for axis in group) for group in (batch, free, contracted)]
        return _convert(graph, x, out=out).transpose([*batch, *free, *contracted]).reshape(sizes).tolist()

    contracted, batch = dimension_numbers
    if math.prod(out.shape) * math.prod(a.shape[axis] for axis in contracted[0]) > 20 * MAX_OPERATIONS:
        raise UnsupportedError(f"it multiplies arrays of shapes {a.shape} and {b.shape}, too large to unroll")
    add, mul, zero = _ELEMENTWISE["add"], _ELEMENTWISE["mul"], graph.const(0, out.dtype)
    keeps_zeros = graph.is_strict(zero)

    def inner(row: list[Node], column: list[Node]) -> Node:
        total = zero
        for x, y in zip(row, column, strict=True):
            if keeps_zeros or (x is not zero and y is not zero):
                total = add(total, mul(x, y))
        return total

    pairs = zip(
        stack_of_matrices(a, contracted[0], batch[0]),
        stack_of_matrices(b, contracted[1], batch[1]),
        strict=True,
    )
    return arrays.build((inner(row, column) for x, y in pairs for row in x for column in y), out.shape)


def _threefry(graph: Graph, *operands: Array, out: Type, **_: Any) -> list[Array]:
    """Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw 2011)."""

    def hash_words(key0: Node, key1: Node, x: Node, y: Node) -> tuple[Node, Node]:
        keys = [key0, key1, key0 ^ key1 ^ 0x1BD11BDA]
        x, y = x + key0, y + key1
        for group in range(1, 6):
            for bits in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
                x = x + y
                y = ((y << bits) | (y >> (32 - bits))) ^ x
            x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
        return x, y

    pairs = list(map(hash_words, *(np.broadcast_to(operand, out.shape).flat for operand in operands)))
    return [arrays.build((pair[word] for pair in pairs), out.shape) for word in (0, 1)]


def _counters(graph: Graph, *, out: Type, **_: Any) -> list[Array]:
    low = np.arange(math.prod(out.shape), dtype=U32).reshape(out.shape)
    return [arrays.constant(graph, np.zeros_like(low)), arrays.constant(graph, low)]


def _wrap_key(graph: Graph, words: Array, **_: Any) -> Array:
    return arrays.each(lambda low, high: low.to(U64) | (high.to(U64) << 32), words[..., 0], words[..., 1])


def _unwrap_key(graph: Graph, keys: Array, **_: Any) -> Array:
    return np.stack([arrays.each(lambda key, bits=bits: (key >> bits).to(U32), keys) for bits in (0, 32)], -1)


def _platform_index(graph: Graph, *, platforms: Any, **_: Any) -> Node:
    matches = [index for index, names in enumerate(platforms) if names is None or graph.platform in names]
    if not matches:
        raise UnsupportedError(f"it has no branch for the platform {graph.platform}")
    return graph.const(matches[0], I32)


IDENTITIES = (
    *("copy", "copy_p", "device_put", "name", "optimization_barrier", "pvary", "reshard", "stop_gradient"),
)

RULES: dict[str, Rule] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    **dict.fromkeys(IDENTITIES, lambda graph, *operands, **_: list(operands)),
    **{
        f"cum{name}": _cumulative(op)
        for name, op in {"sum": "add", "prod": "mul", "max": "max", "min": "min"}.items()
    },
    **{
        f"scatter-{op}": functools.partial(indexing.scatter, _ELEMENTWISE[op])
        for op in ("add", "sub", "mul", "max", "min")
    },
    "integer_pow": lambda graph, x, *, y, **_: arrays.each(lambda node: elementary.integer_power(node, y), x),
    "round": _round,
    "convert_element_type": _convert,
    "bitcast_convert_type": _bitcast,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda graph, x, *, out, **_: x.reshape(out.shape),
    "transpose": lambda graph, x, *, permutation, **_: x.transpose(permutation),
    "rev": lambda graph, x, *, dimensions, **_: np.flip(x, dimensions),
    "tile": lambda graph, x, *, reps, **_: np.tile(x, reps),
    "concatenate": lambda graph, *parts, dimension, **_: np.concatenate(parts, dimension),
    "stack": lambda graph, *parts, axis, **_: np.stack(parts, axis),
    "unstack": lambda graph, x, *, axis, **_: list(np.moveaxis(x, axis, 0)),
    "split": lambda graph, x, *, sizes, axis, **_: np.split(x, np.cumsum(sizes)[:-1], axis),
    "slice": _slice,
    "pad": _pad,
    "iota": _iota,
    "empty": lambda graph, *, out, **_: arrays.constant(graph, np.zeros(out.shape, out.dtype)),
    "dynamic_slice": indexing.dynamic_slice,
    "dynamic_update_slice": indexing.dynamic_update_slice,
    "gather": indexing.gather,
    "reduce_sum": _reduce("add"),
    "reduce_prod": _reduce("mul"),
    "reduce_max": _reduce("max"),
    "reduce_min": _reduce("min"),
    "reduce_and": _reduce("and"),
    "reduce_or": _reduce("or"),
    "reduce_xor": _reduce("xor"),
    "argmax": _arg_extreme(Node.__gt__),
    "argmin": _arg_extreme(Node.__lt__),
    "sort": _sort,
    "dot_general": _dot,
    "threefry2x32": _threefry,
    "iota_2x32_shape": _counters,
    "random_wrap": _wrap_key,
    "random_unwrap": _unwrap_key,
    "platform_index": _platform_index,
}
