"""Normalization against Gymnasium's wrappers, on the same stream."""

from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import wrappers
from toys import Script

import jars
from jars.strategies import Strategy

OPTIMIZE = True
STEPS, SHIFT, DISCOUNT, CLIP = 300, 0.5, 0.9, 1.5
_random = np.random.default_rng(0)
OBSERVATIONS = (_random.normal(size=(STEPS + 1, 3)) * [2, 1, 0] + [-1, 1e4, 7]).astype(np.float32)
REWARDS = (_random.standard_t(2, size=STEPS + 1) * 3).astype(np.float32)


class Replay(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float64(OBSERVATIONS[0]), {}

    def step(self, action):
        self.time += 1
        return np.float64(OBSERVATIONS[self.time]), REWARDS[self.time] - SHIFT, False, False, {}


class Heard(NamedTuple):
    params: dict
    fitness: jax.Array


def listener():
    """A strategy of one member, which keeps the fitness that it is told."""
    return Strategy(
        init=lambda params: Heard(params, jnp.zeros(1)),
        ask=lambda key, state, members: (jax.tree.map(lambda x: x[None], state.params), state),
        tell=lambda state, fitness: state._replace(fitness=fitness),
        population_size=1,
    )


def replay_search(**options):
    env = Script(
        obs=lambda t, *_: jnp.asarray(OBSERVATIONS)[t.astype(int)],
        reward=lambda t, *_: jnp.asarray(REWARDS)[t.astype(int)],
    )
    env.action_size = 3
    return jars.policy_search(env, jars.linear(clip=False), listener(), horizon=STEPS, **options)


@pytest.fixture(scope="module")
def two_generations():
    search = replay_search(
        reward_shift=SHIFT,
        scale_rewards=True,
        reward_discount=DISCOUNT,
        reward_clip=CLIP,
        observation_clip=2.0,
    )
    step = jax.jit(search.step)
    first, _ = step(search.init(jax.random.key(0)))
    return search, first, *step(first)


def test_observations_are_normalized_as_by_gymnasium(two_generations):
    search, state, *_ = two_generations
    env = wrappers.NormalizeObservation(Replay())
    # Gymnasium starts from 1e-4 of a sample at mean 0, which at a mean of 1e4 would add 33 to the variance.
    env.obs_rms = wrappers.utils.RunningMeanStd(epsilon=0.0, shape=(3,))
    env.reset()
    for _ in range(STEPS - 1):
        env.step(None)
    np.testing.assert_allclose(state.statistics.mean, env.obs_rms.mean, rtol=1e-6)
    np.testing.assert_allclose(state.statistics.variance, env.obs_rms.var, rtol=1e-5)

    env.update_running_mean = False
    expected = np.array([env.observation(np.float64(x)) for x in OBSERVATIONS])
    assert np.abs(expected).max() > 2
    transparent = search.policy(state._replace(learner=Heard({"weights": np.eye(3, dtype=np.float32)}, None)))
    # float32 holds a mean of 1e4 to 5e-4.
    np.testing.assert_allclose(transparent(OBSERVATIONS), expected.clip(-2, 2), atol=6e-4)
    assert transparent(np.float32([0, 0, 8]))[2] == 0


def test_rewards_are_scaled_as_by_gymnasium(two_generations):
    _, first, second, info = two_generations
    env = wrappers.NormalizeReward(Replay(), gamma=DISCOUNT)
    env.reset()
    for _ in range(STEPS):
        env.step(None)
    np.testing.assert_allclose(first.collector.variance, [env.return_rms.var], rtol=1e-5)

    env.update_running_mean = False
    env.reset()
    scaled = np.array([env.step(None)[1] for _ in range(STEPS)])
    assert np.abs(scaled).max() > CLIP
    np.testing.assert_allclose(second.learner.fitness, [scaled.clip(-CLIP, CLIP).sum()], rtol=1e-5)
    np.testing.assert_allclose(info.returns, [np.float64(REWARDS[1:] - SHIFT).sum()], rtol=1e-5)


def test_scaling_of_rewards_leaves_no_trace_when_it_is_off():
    def program(**options):
        search = replay_search(**options)
        return str(jax.make_jaxpr(search.step)(jax.eval_shape(search.init, jax.random.key(0))))

    assert "rsqrt" in program(scale_rewards=True)
    assert "rsqrt" not in program()
    assert program(reward_discount=0.5, reward_clip=None) == program()
