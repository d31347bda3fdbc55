"""Elementary functions of float32 as plain arithmetic, so that they run on every lane at once.

Each reduces its argument to a short interval, where a Chebyshev fit is good to a few units in the last
place. The sine and the cosine also serve float64. Other types and rarer functions call the C
library, one lane at a time.
"""

import functools
import math
import statistics
from collections.abc import Callable

import numpy as np

from jars.kernels.ir import F32, F64, I32, U32, U64, Node

_SIGN_BIT = 0x8000_0000


def libm(name: str, *args: Node) -> Node:
    """A call of the function of this name in C's maths library."""
    return args[0].scope.graph.node("libm", args[0].dtype, args, name)


def _or_libm(function: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *args: function(*args) if args[0].dtype == F32 else libm(function.__name__, *args)


def _odd(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """Has a function keep the sign of a zero, which its sums would lose."""

    @functools.wraps(function)
    def signed(x: Node) -> Node:
        return function(x) if x.scope.graph.is_real else x.equals(0).choose(x, function(x))

    return signed


def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> Callable[[Node], Node]:
    @functools.cache
    def coefficients() -> list[float]:
        fit = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, domain=[low, high])
        return list(map(float, fit.convert(kind=np.polynomial.Polynomial).coef))

    return lambda x: _polynomial(coefficients(), x)


def _polynomial(coefficients: list[float], x: Node) -> Node:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _erf_inv_ratio(w: float) -> float:
    """erf_inv(x) / x, where w = -log(1 - x^2). Giles (2012) showed that this is nearly a polynomial."""
    x = math.sqrt(-math.expm1(-w))
    return -statistics.NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / math.sqrt(2) / x


_SIN = _fit(lambda z: (math.sin(z**0.5) / z**0.5 - 1) / z, 0, 0.62, 2)
_COS = _fit(lambda z: (math.cos(z**0.5) - 1) / z, 0, 0.62, 3)
_EXP = _fit(lambda r: (math.expm1(r) - r) / r**2, -0.35, 0.35, 5)
_LOG = _fit(lambda z: 2 * (math.atanh(z**0.5) / z**0.5 - 1) / z, 0, 0.03, 2)
_ATAN = _fit(lambda z: (math.atan(z**0.5) / z**0.5 - 1) / z, 0, 1, 8)
_ERF_INV_CENTRE = _fit(lambda t: _erf_inv_ratio(t + 2.5), -2.5, 2.5, 9)
_ERF_INV_TAIL = _fit(lambda t: _erf_inv_ratio((t + 3) ** 2), 5**0.5 - 3, 1.0, 10)


def clamp(x: Node, low: Node | float, high: Node | float) -> Node:
    """Limits x to the range from `low` to `high`."""
    return x.apply("max", low).apply("min", high)


def _flip_sign(x: Node, bits: Node) -> Node:
    """Negates x where the top bit of `bits` is set."""
    return (x.view(U32) ^ (bits & _SIGN_BIT)).view(F32)


def _reduce_in_float64(x: Node) -> tuple[Node, Node]:
    """An integer k and a small r, with x = k pi / 2 + r. It keeps full accuracy up to 1e8."""
    rounder = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
    shifted = x.to(F64) * (2 / math.pi) + rounder
    r = clamp((x.to(F64) - (shifted - rounder) * (math.pi / 2)).to(F32), -1, 1)
    return shifted.view(U64).to(U32), r


def _reduce_in_float32(x: Node) -> tuple[Node, Node]:
    """The same k and r up to 1e7, by Cody and Waite's method: pi / 2 is taken off in three parts."""

    def fma(a: Node, b: float, c: Node) -> Node:
        return a.scope.graph.node("fma", F32, (a, a.like(b), c))

    high, low, _ = _float32_parts(2 / math.pi)
    # Far out, the rounded product misses the nearest integer, and what it lost says by how much.
    k = (x * high).apply("rint")
    k = k + fma(x, low, fma(x, high, -k)).apply("rint")
    r = x
    for part in _float32_parts(math.pi / 2, missing=math.cos(math.pi / 2)):
        r = fma(k, -part, r)
    return k.to(I32).view(U32), clamp(r, -1, 1)


def _float32_parts(value: float, missing: float = 0.0) -> tuple[float, float, float]:
    """Three ever smaller float32 numbers that add up to `value` and the digits `missing` from it."""
    high = float(np.float32(value))
    middle = float(np.float32(value - high))
    return high, middle, value - high - middle + missing


def _wide_sine(x: Node, quarter_turns: int) -> Node:
    """`_sine` in float64, by Taylor's series."""
    rounder, r = 1.5 * 2**52, x
    shifted = x * (2 / math.pi) + rounder
    for part in math.pi / 2, math.cos(math.pi / 2):
        r = x.scope.graph.node("fma", F64, (shifted - rounder, x.like(-part), r))
    r = clamp(r, -1, 1)
    sine, cosine = (
        _polynomial([(-1) ** n / math.factorial(2 * n + odd) for n in range(1, 9)], r * r) for odd in (1, 0)
    )
    quadrant = shifted.view(U64) + quarter_turns
    value = (quadrant & 1).equals(0).choose(r + r * (r * r) * sine, 1 + r * r * cosine)
    return (quadrant & 2).equals(0).choose(value, -value)


def _sine(x: Node, quarter_turns: int) -> Node:
    """sin(x + quarter_turns * pi / 2)."""
    if x.dtype == F64:
        return _wide_sine(x, quarter_turns)
    # Most GPUs run float64 at a small fraction of the rate of float32. A constant folds either way.
    narrow = x.scope.graph.platform == "cuda" and x.number is None
    k, r = _reduce_in_float32(x) if narrow else _reduce_in_float64(x)
    quadrant = k + quarter_turns
    z = r * r
    return _flip_sign((quadrant & 1).equals(0).choose(r + r * z * _SIN(z), 1 + z * _COS(z)), quadrant << 30)


@_odd
def sin(x: Node) -> Node:
    """The sine, for arguments up to 1e7."""
    return _sine(x, 0)


def cos(x: Node) -> Node:
    """The cosine, for arguments up to 1e7."""
    return _sine(x, 1)


def _exp_parts(x: Node) -> tuple[Node, Node]:
    """An integer k and a small f, with exp(x) = 2^k (1 + f)."""
    rounder, coarse_log2 = 1.5 * 2**23, 355 / 512  # few enough bits that its multiples are exact
    shifted = x * (1 / math.log(2)) + rounder
    k = shifted - rounder
    r = (x - k * coarse_log2) - k * (math.log(2) - coarse_log2)
    return shifted.view(I32) - x.like(rounder).view(I32), r + r * r * _EXP(r)


def _power_of_two(k: Node) -> Node:
    return ((k + 127) << 23).view(F32)


@_or_libm
def exp(x: Node) -> Node:
    """e^x, as a power of two times a polynomial."""
    k, f = _exp_parts(clamp(x, -104, 89))
    # In two factors, since 2^k alone may overflow where the result does not.
    return (1 + f) * _power_of_two(k >> 1) * _power_of_two(k - (k >> 1))


@_or_libm
@_odd
def expm1(x: Node) -> Node:
    """e^x - 1, which keeps its digits near 0."""
    return (x > 20).choose(exp(x), _bounded_expm1(x))


def _bounded_expm1(x: Node) -> Node:
    k, f = _exp_parts(clamp(x, -20, 20))
    scale = _power_of_two(k)
    return scale * f + (scale - 1)


@_or_libm
@_odd
def tanh(x: Node) -> Node:
    """The hyperbolic tangent, by way of e^2x - 1."""
    grown = _bounded_expm1(x + x)
    return grown / (grown + 2)


@_or_libm
def log(x: Node) -> Node:
    """The natural logarithm, as the exponent's share plus a series in (m - 1) / (m + 1)."""
    # x = 2^k m, with m between sqrt(1/2) and sqrt(2).
    k = (x.view(I32) - x.like(0.5**0.5).view(I32)) >> 23
    m = (x.view(I32) - (k << 23)).view(F32)
    s = (m - 1) / (m + 1)
    z = s * s
    value = k.to(F32) * math.log(2) + s * (2 + z * _LOG(z))
    special = x.equals(0).choose(-math.inf, (x < 0).choose(math.nan, x))
    return ((x > 0) & (x < math.inf)).choose(value, special)


@_or_libm
def log1p(x: Node) -> Node:
    """log(1 + x), which keeps its digits near 0."""
    # The quotient undoes the rounding of 1 + x.
    u = 1 + x
    return (u.equals(1) | x.equals(math.inf)).choose(x, log(u) * (x / (u - 1)))


@_or_libm
def atan2(y: Node, x: Node) -> Node:
    """The angle of the point (x, y), from a polynomial over the first octant."""
    steep = abs(y) > abs(x)
    small, large = steep.choose(abs(x), abs(y)), steep.choose(abs(y), abs(x))
    ratio = large.equals(0).choose(small, small.equals(large).choose(1, small / large))
    z = ratio * ratio
    angle = ratio + ratio * z * _ATAN(z)
    angle = steep.choose(math.pi / 2 - angle, angle)
    angle = _is_negative(x).choose(math.pi - angle, angle)
    return _is_negative(y).choose(-angle, angle)


def _is_negative(x: Node) -> Node:
    """Among real numbers the sign of a zero is an accident, so there it counts as positive."""
    return x < 0 if x.scope.graph.is_real else x.view(I32) < 0


def asin(x: Node) -> Node:
    """The inverse sine."""
    return atan2(x, ((1 - x) * (1 + x)).apply("sqrt"))


def acos(x: Node) -> Node:
    """The inverse cosine."""
    return atan2(((1 - x) * (1 + x)).apply("sqrt"), x)


def erf_inv(x: Node) -> Node:
    """For float32 only."""
    w = -log((1 - x) * (1 + x))
    ratio = (w < 5).choose(_ERF_INV_CENTRE(w - 2.5), _ERF_INV_TAIL(w.apply("sqrt") - 3))
    return x * abs(x).equals(1).choose(math.inf, ratio)


def integer_power(x: Node, exponent: int) -> Node:
    """Raises x to a constant whole power, by repeated squaring."""
    if exponent < 0:
        return 1 / integer_power(x, -exponent)
    if exponent == 0:
        return x.like(1)
    half = integer_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def power(x: Node, y: Node) -> Node:
    """x^y. A small whole exponent or a square root needs no call of the library."""
    if y.number is not None and abs(y.number) <= 16 and y.number == int(y.number):
        return integer_power(x, int(y.number))
    if x.number is not None and y.number is not None:
        with np.errstate(all="ignore"):
            return x.like(np.power(x.detail, y.detail))
    if y.number != 0.5:
        return libm("pow", x, y.to(x.dtype))
    root = (x + 0).apply("sqrt")
    return root if x.scope.graph.is_real else x.equals(-math.inf).choose(math.inf, root)
