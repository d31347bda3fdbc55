"""The learned value of a state, and the advantages that follow from it.

The value is `level + spread * network(inputs)`. The level and the spread follow the targets, and the last
layer is changed along with them so that no value moves (PopArt; van Hasselt et al. 2016). So neither the
units of the reward nor a constant in it make a difference.

The network has an output for each of two discounts. A near horizon gives a clear signal soon, and only a far
one sees what pays off late. No single discount suits all tasks, so their advantages are added.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base import sums
from jars.acting import normalizer
from jars.acting.normalizer import Moments, Statistics
from jars.kernels.steady import steady
from jars.search.segments.collector import Experience

Layers = list[tuple[jax.Array, jax.Array]]  # weights [inputs, outputs] and a bias for each

_INPUT_CLIP = 5.0
# The share by which a generation moves the level and the spread.
_FOLLOWING = 0.02
# The far value takes long to learn, so its advantages count in full only from this generation on.
_FAR_FROM = 500
# A divergence is worth at most this many spreads less than the level.
_DEEPEST = 5.0
# This many deviations from the usual, a state has blown up already, and would swamp a gradient.
_WILD = 100.0


class Value(NamedTuple):
    """The value's network and its scales."""

    layers: Layers
    statistics: Statistics  # of its inputs. The policy may not normalize its own, and sees fewer
    level: jax.Array  # [discounts]
    spread: jax.Array  # [discounts]


class Estimates(NamedTuple):
    """For each decision of a generation."""

    inputs: jax.Array  # [worlds, decisions, inputs], normalized
    targets: jax.Array  # [worlds, decisions, discounts], for the network
    advantages: jax.Array  # [worlds, decisions], with a mean of 0 and a deviation of 1
    counted: jax.Array  # [worlds, decisions] bool, whether to learn from it


def init(key: jax.Array, inputs: int, hidden: Sequence[int]) -> Value:
    """A value that is the same in every state."""
    layers = [
        (
            jax.random.normal(jax.random.fold_in(key, i), (m, n), jnp.float32) / m**0.5,
            jnp.zeros(n, jnp.float32),
        )
        for i, (m, n) in enumerate(itertools.pairwise([inputs, *hidden]))
    ]
    zeros = jnp.zeros(2, jnp.float32)
    last = jnp.zeros(([inputs, *hidden][-1], 2), jnp.float32), zeros
    return Value([*layers, last], normalizer.init(inputs), zeros, zeros + 1)


def network(layers: Layers, x: jax.Array) -> jax.Array:
    """A perceptron whose layers are divided by their root mean square, which keeps it able to learn."""
    for weights, bias in layers[:-1]:
        x = x @ weights + bias
        x = jnp.maximum(x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6), 0)
    return x @ layers[-1][0] + layers[-1][1]


def estimate(
    value: Value,
    seen: jax.Array,
    played: Experience,
    generation: jax.Array,
    discounts: jax.Array,
    trace: float,
) -> tuple[Value, Estimates]:
    """The value with its scales moved, and what to learn. `seen` is [worlds, decisions + 1, inputs]."""
    rows, counts = seen[:, :-1].reshape(-1, seen.shape[2]), played.happened.ravel().astype(jnp.int32)
    statistics = normalizer.update(
        value.statistics, normalizer.pool(Moments(counts, rows, jnp.zeros_like(rows)))
    )
    scaling = normalizer.scaling(statistics)
    normalized, is_first = (seen - scaling.mean) * scaling.scale, generation == 0
    inputs = jnp.clip(normalized, -_INPUT_CLIP, _INPUT_CLIP)
    doomed = played.doomed & (jnp.abs(normalized[:, :-1]) < _WILD).all(2)
    counted = played.happened | doomed

    def mean(x: jax.Array) -> jax.Array:
        rows = jnp.where(counted.reshape(-1, 1), x.reshape(counted.size, -1), 0)
        return sums.of_rows(rows) / jnp.maximum(counted.sum(dtype=jnp.float32), 1)

    def standardized(x: jax.Array) -> jax.Array:
        x = x - mean(x)
        return x * jax.lax.rsqrt(mean(x**2) + 1e-30)

    # The first level is the value of getting the mean reward, and of ending at the mean rate, for good.
    level = jnp.where(is_first, mean(played.rewards) / (1 - discounts + mean(played.terminal)), value.level)
    values = value.spread * steady(network)(value.layers, inputs)
    gains = jax.vmap(advantages, (2, 0, None, 0, None), 2)(values, level, played, discounts, trace)
    # Blowing up must never pay, so it is as bad as ending, or as getting the lowest reward for good.
    worst = jnp.maximum(played.rewards.min(initial=0) / (1 - discounts) - level, -_DEEPEST * value.spread)
    gains = jnp.where(doomed[..., None], worst - values[:, :-1], gains)

    targets, rate = (
        gains + values[:, :-1],
        jnp.maximum(1 / (generation + 1.0), _FOLLOWING).astype(jnp.float32),
    )
    # Exactly what the level moves by, after rounding.
    shift = jax.lax.optimization_barrier(level + rate * mean(targets)) - level
    spread = jnp.sqrt((1 - rate) * value.spread**2 + rate * mean((targets - shift) ** 2) + 1e-30)
    weights, bias = value.layers[-1]
    last = weights * (value.spread / spread), jnp.where(is_first, 0, (bias * value.spread - shift) / spread)
    near, far = jnp.unstack(standardized(gains), axis=2)
    return (
        Value([*value.layers[:-1], last], statistics, level + shift, spread),
        Estimates(
            inputs[:, :-1],
            (targets - shift) / spread,
            standardized(near + jnp.minimum(generation / _FAR_FROM, 1).astype(jnp.float32) * far),
            counted,
        ),
    )


def advantages(
    values: jax.Array, level: jax.Array, played: Experience, discount: jax.Array, trace: float
) -> jax.Array:
    """Generalized advantage estimates (Schulman et al. 2016), from values that are measured from `level`.

    Where a segment or a time limit cuts an episode off, the value of its last state stands for the rest.
    """
    following = jnp.where(played.terminal, -level, values[:, 1:])
    errors = (played.rewards - (1 - discount) * level) + discount * following - values[:, :-1]
    errors = jnp.where(played.happened, errors, 0).T

    def earlier(later: jax.Array, error: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (now := error + discount * trace * later), now

    return jax.lax.scan(earlier, jnp.zeros_like(errors[0]), errors, reverse=True)[1].T
