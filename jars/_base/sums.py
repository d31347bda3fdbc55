"""Sums with twice the digits of float32, on devices that have no float64.

A return of a million has steps of 0.06 in float32, which may be more than all that a policy changes.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike


class Sum(NamedTuple):
    """The number `value + remainder`, where `value` is the nearest float32."""

    value: jax.Array
    remainder: jax.Array


def zero() -> Sum:
    """The sum of no terms."""
    return Sum(jnp.float32(0), jnp.float32(0))


def add(total: Sum, term: jax.Array) -> Sum:
    """Knuth's two-sum, whose error term is exact whichever side is larger."""
    rounded = total.value + term
    taken = rounded - total.value
    lost = (total.value - (rounded - taken)) + (term - taken) + total.remainder
    is_finite = jnp.isfinite(rounded)
    value = jnp.where(is_finite, rounded + lost, rounded)
    return Sum(value, jnp.where(is_finite, lost - (value - rounded), 0))


def add_product(total: Sum, factor: ArrayLike, count: jax.Array) -> Sum:
    """Adds a float32 times an int32 that is not negative. Each product of 12 bits by 12 is exact."""
    factor = jnp.asarray(factor, jnp.float32)
    bits = jax.lax.bitcast_convert_type(factor, jnp.uint32) & np.uint32(0xFFFFF000)
    high = jax.lax.bitcast_convert_type(bits, jnp.float32)
    for part in (high, factor - high):
        for mask in (0x7F000000, 0xFFF000, 0xFFF):
            total = add(total, part * (count & mask).astype(jnp.float32))
    return total


def less(total: Sum, level: ArrayLike) -> jax.Array:
    """The difference, which keeps all its digits if `level` is near."""
    return (total.value - level) + total.remainder


def mean(totals: Sum) -> Sum:
    """Along the last axis."""
    first = totals.value[..., 0]
    return add(Sum(first, jnp.zeros_like(first)), less(totals, first[..., None]).mean(-1))


def of_rows(rows: jax.Array) -> jax.Array:
    """`rows.sum(0)` as a product. The last digits of a large `sum` depend on how many threads XLA has."""
    return jnp.matmul(jnp.ones(len(rows), rows.dtype), rows, precision="highest")


def level_of(values: jax.Array) -> jax.Array:
    """What to take off some values so that the best differ in many digits, or 0 if they do already."""
    is_finite = jnp.isfinite(values)
    best = values.max(where=is_finite, initial=-jnp.inf)
    # One freak value must not cost all the others their digits.
    near = (is_finite & (best - values < jnp.abs(best) / 256)).sum()
    return jnp.where(4 * near > is_finite.sum(), best, 0)


def on_host(values: ArrayLike, remainders: ArrayLike | None) -> np.ndarray:
    """As float64."""
    return np.asarray(values, np.float64) + np.asarray(0 if remainders is None else remainders, np.float64)


def finite_mean(values: np.typing.ArrayLike) -> float | None:
    """A mean that strict JSON can hold."""
    numbers = np.asarray(values, np.float64)
    kept = numbers[np.isfinite(numbers)]
    return float(kept.mean()) if kept.size else None
