"""Keeps the digits of the state that float32 rounds away.

A step adds a small change to a large number, and rounding would bias that sum or drop the change whole. So
each number of the state has a remainder, which goes into the next change, as in Kahan's summation.

`Data.remainder` has two rows over the fields of `Fine`: the values as a step left them, and their remainders.
A value that anyone has changed since then no longer matches, and so loses its remainder.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics.data import Data

# Within this of the origin, a position's rounding is no worse than that of the lengths around it.
FAR = 4


class Fine(NamedTuple):
    """What each field of the state lacks of its true value."""

    qpos: Any
    qvel: Any
    act: Any
    time: Any


def add(value: jax.Array, remainder: jax.Array, change: jax.Array | float) -> tuple[jax.Array, jax.Array]:
    """The sum of all three, and its remainder. It is as exact as the change is."""
    change = change + remainder
    total = value + change
    return total, jax.lax.stop_gradient(change - (total - value))


def exact_sum(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rounded sum and all that it lacks, whichever term is larger, by Knuth's method."""
    # Where a term is a constant, XLA would cancel it.
    a, b = jax.lax.optimization_barrier((a, b))
    total = a + b
    of_b = total - a
    return total, jax.lax.stop_gradient((a - (total - of_b)) + (b - of_b))


def of(data: Data) -> Fine:
    """The remainders that still belong to this state."""
    values = _joined(data)
    xp = _namespace(values, data.remainder)
    if data.remainder is None:
        kept = xp.zeros_like(values)
    else:
        kept = xp.where(values == data.remainder[..., 0, :], data.remainder[..., 1, :], 0)
    *parts, time = xp.split(kept, np.cumsum([np.shape(x)[-1] for x in (data.qpos, data.qvel, data.act)]), -1)
    return Fine._make([*parts, time[..., 0]])


def attached(data: Data, fine: Fine) -> Data:
    """The state with these remainders."""
    values, rests = _joined(data), _joined(fine)
    xp = _namespace(values, rests)
    both = xp.stack([values, rests], -2)
    return data._replace(remainder=both if xp is np else jax.lax.stop_gradient(both))


def blank(data: Data) -> Data:
    """The state with remainders of zero."""
    return attached(data, of(data._replace(remainder=None)))


def widened(data: Data) -> Data:
    """A state in float64, with its remainders added in."""
    whole = {name: getattr(data, name) + rest for name, rest in of(data)._asdict().items()}
    return data._replace(**whole, remainder=None)


def narrowed(data: Data) -> Data:
    """A state in float64, with values that float32 holds and all else in their remainders."""
    values = Fine._make(getattr(data, name) for name in Fine._fields)
    # XLA may skip a conversion that the next one undoes.
    short = jax.lax.optimization_barrier(jax.tree.map(lambda x: x.astype(jnp.float32), values))
    short = jax.tree.map(lambda x: x.astype(jnp.float64), short)
    return attached(data._replace(**short._asdict()), jax.tree.map(jnp.subtract, values, short))


def _joined(state: Data | Fine) -> Any:
    xp = _namespace(state.qpos, state.qvel, state.act, state.time)
    return xp.concatenate([state.qpos, state.qvel, state.act, xp.expand_dims(state.time, -1)], -1)


def _namespace(*arrays: Any) -> Any:
    """MuJoCo's states are read and written on the host, where JAX must not be called back."""
    return jnp if any(isinstance(x, jax.Array) for x in arrays) else np
