"""Running mean and variance of observations and of returns, accurate in float32.

An episode gathers its own `Moments` step by step. A generation pools them, and `update` merges the
pool into the long-lived `Statistics`. Throughout, a constant coordinate keeps a variance of exactly 0.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars._base import counts, sums
from jars._base.types import PyTree

# Under `raw_units` a coordinate with a smaller deviation normalizes to zero, as in the ARS authors' code.
RAW_CONSTANT_STD = 1e-7
# Otherwise only rounding counts as constant: float64's about 0, or a few steps of float32 about the mean.
_CONSTANT_STD, _CONSTANT_SHARE = 1e-14, 2.0**-22

_HUGE = 2.0**40

# Added to the variance of returns, as in Gymnasium and Stable-Baselines3.
_RETURN_EPSILON = 1e-8


class Moments(NamedTuple):
    """A summary of some observations."""

    samples: jax.Array  # [] int32
    mean: jax.Array  # [features]
    squares: jax.Array  # [features], the sum of squared distances from the mean


class Statistics(NamedTuple):
    """A summary of every observation so far.

    Late in a run a generation moves the mean by less than float32 resolves, so each figure keeps
    the remainder that rounding would have lost.
    """

    samples: jax.Array  # [2] uint32, see `jars._base.counts`
    mean: jax.Array  # [features]
    variance: jax.Array  # [features]
    mean_remainder: jax.Array  # [features]
    variance_remainder: jax.Array  # [features]


class Scaling(NamedTuple):
    """Frozen statistics: a policy sees `(features - mean) * scale`."""

    mean: jax.Array  # [features]
    scale: jax.Array  # [features]


class OffsetScaling(NamedTuple):
    """What an episode is given: a policy sees `(features - mean) * scale + offset`."""

    mean: jax.Array  # [features]
    scale: jax.Array  # [features]
    offset: jax.Array  # []


class RewardScaling(NamedTuple):
    """Frozen statistics: a strategy sees the sum of `(reward - shift) * scale`, each clipped to `bound`."""

    shift: jax.Array  # []
    scale: jax.Array  # []
    bound: jax.Array  # []
    discount: jax.Array  # []


class ScaledReturn(NamedTuple):
    """An episode's scaled rewards so far."""

    total: sums.Sum  # []
    discounted: jax.Array  # [], the discounted sum of the shifted rewards
    moments: Moments  # of `discounted`, as one feature


def init(size: int) -> Statistics:
    """Empty statistics, which normalize by a mean of 0 and a deviation of 1."""
    zeros = [jnp.zeros(size, jnp.float32) for _ in range(3)]
    return Statistics(counts.from_int(0), zeros[0], jnp.ones(size, jnp.float32), zeros[1], zeros[2])


def units_for(layout: spaces.Layout, observations: list[PyTree]) -> np.ndarray | None:
    """For each feature a power of two that keeps its squares within float32, or None if 1 will do for all."""
    if not any(np.abs(leaf).max(initial=0) >= _HUGE for leaf in jax.tree.leaves(observations)):
        return None
    with jax.ensure_compile_time_eval():
        sizes = np.abs([spaces.features_of(layout, observation) for observation in observations])
    largest = sizes.max(0, where=np.isfinite(sizes), initial=1)
    # Coarse steps, so that a resumed run finds the same units.
    return np.where(largest < _HUGE, 1, 2.0 ** (np.log2(largest) // 16 * 16)).astype(np.float32)


def scaling(statistics: Statistics, *, raw_units: bool = False) -> Scaling:
    """Freezes statistics into what a policy needs. A constant coordinate gets a scale of 0."""
    std = jnp.sqrt(statistics.variance)
    least = jnp.maximum(_CONSTANT_STD, _CONSTANT_SHARE * jnp.abs(statistics.mean))
    least = jnp.full_like(std, RAW_CONSTANT_STD) if raw_units else least
    return Scaling(statistics.mean, jnp.where(std < least, 0.0, 1.0 / jnp.maximum(std, least)))


def blind_at_first(frozen: Scaling, statistics: Statistics) -> OffsetScaling:
    """Until there are statistics, every feature reads 1.

    Nothing is known of the units then. Members still act, each in its own way, and so gather the statistics.
    """
    is_empty = counts.to_float(statistics.samples) == 0
    return OffsetScaling(frozen.mean, jnp.where(is_empty, 0, frozen.scale), is_empty.astype(jnp.float32))


def with_offset(frozen: Scaling | OffsetScaling) -> OffsetScaling:
    """Either kind in one form, so that training and evaluation share a kernel."""
    return frozen if isinstance(frozen, OffsetScaling) else OffsetScaling(*frozen, jnp.float32(0))


def about_zero(statistics: Statistics) -> Statistics:
    """Statistics that divide each feature by its root mean square, and take no mean off."""
    squares = statistics.variance + statistics.mean**2
    return statistics._replace(mean=jnp.zeros_like(statistics.mean), variance=squares)


def from_scaling(scaling: Scaling, samples: int) -> Statistics:
    """Statistics that normalize as `scaling` does, and weigh as much as `samples` observations."""
    mean, scale = (jnp.array(x, jnp.float32) for x in scaling)
    variance = jnp.where(scale > 0, 1.0 / scale, 0.0) ** 2
    return init(mean.size)._replace(samples=counts.from_int(samples), mean=mean, variance=variance)


def reward_scaling(returns: Statistics, shift: float, bound: float | None, discount: float) -> RewardScaling:
    """Freezes the statistics of the discounted return into a scale for rewards."""
    scale = jax.lax.rsqrt(returns.variance[0] + _RETURN_EPSILON)
    settings = (shift, scale, jnp.inf if bound is None else bound, discount)
    return RewardScaling(*(jnp.asarray(x, jnp.float32) for x in settings))


def no_rewards() -> ScaledReturn:
    """The scaled return at the start of an episode."""
    return ScaledReturn(sums.zero(), jnp.float32(0), no_moments(1))


def add_reward(scaled: ScaledReturn, scaling: RewardScaling, reward: jax.Array) -> ScaledReturn:
    """Adds one step's reward to an episode's scaled return."""
    scaled, term = discounted(scaled, scaling, reward)
    return scaled._replace(total=sums.add(scaled.total, term))


def discounted(scaled: ScaledReturn, scaling: RewardScaling, reward: Any) -> tuple[ScaledReturn, Any]:
    """`add_reward` but for the total, and the term to add to that. It takes NumPy's arrays too."""
    reward = reward - scaling.shift
    latest = scaled.discounted * scaling.discount + reward
    term = (reward * scaling.scale).clip(-scaling.bound, scaling.bound)
    return ScaledReturn(scaled.total, latest, observe(scaled.moments, latest[None])), term


def no_moments(size: int) -> Moments:
    """The moments of no observations."""
    return Moments(jnp.int32(0), jnp.zeros(size, jnp.float32), jnp.zeros(size, jnp.float32))


def observe(moments: Moments, features: Any) -> Moments:
    """Adds one observation by Welford's rule. It takes NumPy's arrays too."""
    samples = moments.samples + 1
    distance = features - moments.mean
    mean = moments.mean + distance * (1.0 / samples.astype(distance.dtype))
    return Moments(samples, mean, moments.squares + distance * (features - mean))


def pool(parts: Moments, keep: jax.Array | bool = True) -> Moments:
    """Merges the moments along the leading axis by Chan's formula. Parts not kept may hold anything."""
    keep = keep & (parts.samples > 0)
    samples = jnp.where(keep, parts.samples, 0)
    weight = samples.astype(jnp.float32)[:, None]
    origin = jnp.where(keep.any(), parts.mean[jnp.argmax(keep)], 0.0)
    offsets = jnp.where(keep[:, None], parts.mean - origin, 0.0)
    offset = sums.of_rows(weight * offsets) / jnp.maximum(sums.of_rows(weight), 1.0)
    squares = jnp.where(keep[:, None], parts.squares, 0.0) + weight * (offsets - offset) ** 2
    return Moments(samples.sum(dtype=jnp.int32), origin + offset, sums.of_rows(squares))


def update(statistics: Statistics, new: Moments) -> Statistics:
    """Merges `new` into the statistics by Chan's formula."""
    before, added = counts.to_float(statistics.samples), new.samples.astype(jnp.float32)
    total = jnp.maximum(before + added, 1.0)
    new_variance = new.squares / jnp.maximum(added, 1.0)

    distance = (new.mean - statistics.mean) - statistics.mean_remainder
    spread = (new_variance - statistics.variance) - statistics.variance_remainder
    spread = spread + (before / total) * distance**2
    mean = _add(statistics.mean, statistics.mean_remainder + distance * (added / total))
    variance = _add(statistics.variance, statistics.variance_remainder + spread * (added / total))

    samples = counts.add(statistics.samples, new.samples)
    merged = Statistics(samples, mean[0], jnp.maximum(variance[0], 0.0), mean[1], variance[1])
    first = Statistics(samples, new.mean, new_variance, jnp.zeros_like(new.mean), jnp.zeros_like(new.mean))
    return jax.tree.map(
        lambda old, one, many: jnp.where(added == 0, old, jnp.where(before == 0, one, many)),
        statistics,
        first,
        merged,
    )


def _add(value: jax.Array, change: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The rounded sum, and what the rounding lost."""
    total = value + change
    return total, change - (total - value)
