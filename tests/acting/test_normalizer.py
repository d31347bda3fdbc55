"""Running moments against NumPy in float64."""

import jax
import numpy as np
import pytest
from toys import whole_count

from jars._base import counts
from jars.acting import normalizer

OPTIMIZE = True


@jax.jit
def moments_of(episodes):
    def one(observations):
        start = normalizer.no_moments(observations.shape[1])
        return jax.lax.scan(lambda m, x: (normalizer.observe(m, x), None), start, observations)[0]

    return jax.vmap(one)(episodes)


@jax.jit
def learn(statistics, moments, keep):
    return normalizer.update(statistics, normalizer.pool(moments, keep))


ALL = np.ones(8, bool)


def stream(seed):
    """8 episodes of 50 steps: a plain coordinate, a far one, a tiny one, a constant and a drifting one."""
    noise = np.random.default_rng(seed).normal(size=(8, 50, 5))
    return (noise * [1, 1, 1e-4, 0, 2] + [0, 1e4, 0, 0.1, seed]).astype(np.float32)


def test_equals_numpy_over_the_same_observations():
    statistics = normalizer.init(5)
    for seed in range(20):
        statistics = learn(statistics, moments_of(stream(seed)), ALL)
    seen = np.concatenate([stream(seed) for seed in range(20)]).reshape(-1, 5).astype(np.float64)
    assert whole_count(statistics.samples) == len(seen)
    np.testing.assert_allclose(statistics.mean, seen.mean(0), rtol=2e-7, atol=1e-7)
    np.testing.assert_allclose(statistics.variance, seen.var(0), rtol=2e-4, atol=1e-20)
    assert statistics.variance[3] == 0
    assert statistics.mean[3] == np.float32(0.1)
    assert normalizer.scaling(statistics).scale[3] == 0


def test_parts_that_are_not_kept_may_hold_anything():
    episodes = stream(1)
    episodes[0], episodes[3, 7], episodes[5, 9] = np.nan, np.inf, 1e30
    keep = ~np.isin(np.arange(8), [0, 3, 5])
    statistics = learn(normalizer.init(5), moments_of(episodes), keep)
    seen = episodes[keep].reshape(-1, 5).astype(np.float64)
    np.testing.assert_allclose(statistics.variance, seen.var(0), rtol=1e-3, atol=1e-20)
    unchanged = learn(statistics, moments_of(episodes), ~ALL)
    jax.tree.map(np.testing.assert_array_equal, unchanged, statistics)


def test_still_learns_after_a_count_of_2_to_the_33():
    """Each generation here moves the mean by a sixteenth of what float32 resolves."""
    before, each, generations = 2**33, 2**18, 2000
    mean, variance = np.float32([1e4, 0]), np.float32([1, 4])
    new_mean, new_variance = np.float32([1e4 + 2, -1]), np.float32([1, 4.001])
    statistics = normalizer.init(2)._replace(samples=counts.from_int(before), mean=mean, variance=variance)
    new = normalizer.Moments(np.int32(each), new_mean, new_variance * each)
    repeat = jax.jit(lambda s: jax.lax.fori_loop(0, generations, lambda _, s: normalizer.update(s, new), s))
    statistics = repeat(statistics)

    share, distance = each * generations / (before + each * generations), np.float64(new_mean - mean)
    expected = (1 - share) * np.float64(variance) + share * new_variance + share * (1 - share) * distance**2
    assert whole_count(statistics.samples) == before + each * generations
    np.testing.assert_allclose(statistics.mean, mean + share * distance, rtol=3e-7)
    np.testing.assert_allclose(statistics.variance, expected, rtol=1e-6)


@pytest.mark.parametrize("start", [0, 2**32 - 1, 2**33 - 5, 2**40 + 7])
def test_counts_carry(start):
    assert whole_count(jax.jit(counts.add)(counts.from_int(start), 2**31 - 1)) == start + 2**31 - 1
