"""A task learns the same in any units, and with any constant added to its reward."""

import functools
import math

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gym_units import Dial
from toys import Point, Script, State, fresh

import jars
from jars import spaces
from jars._base import sums
from jars.goals import hindsight_search

KEY = jax.random.key(3)
STRATEGIES = ["ars", "openai_es", "pgpe", "snes", "cma_es", "cem"]


class Plant:
    """A random linear system to steer to 0. Its rewards are multiples of 1/64, so a bonus rounds nothing."""

    action_size, horizon = 2, 200

    def __init__(self, seed, seen=1.0, acted=1.0, bonus=0.0):
        random = np.random.default_rng(seed)
        self.drift = np.float32(0.95 * np.linalg.qr(random.normal(size=(3, 3)))[0])
        self.gain = np.float32(0.2 * random.normal(size=(3, 2)))
        self.seen, self.acted, self.bonus = np.float32(seen), np.float32(acted), bonus
        self.action_space = spaces.Box(*(tuple(np.multiply(x, acted)) for x in ([-2.0, -1.0], [2.0, 3.0])))

    def observe(self, x):
        # One coordinate is far from 0, and passes 1e10 in large units.
        return (x + jnp.array([0.0, 0.0, 200.0])) * self.seen

    def reset(self, key):
        x = 2 * jax.random.normal(key, (3,))
        return fresh(self.observe(x), x)

    def step(self, state, action):
        x = self.drift @ state.hidden + self.gain @ (action / self.acted)
        return State(self.observe(x), self.bonus - jnp.round(16 * x @ x) / 64, jnp.float32(0), x)


@functools.partial(jax.jit, static_argnums=(0, 2))
def run(search, first, generations):
    last = jax.lax.scan(lambda state, _: (search.step(state)[0], None), first, length=generations)[0]
    return last, search.score(last, KEY, 64)


def trained(search, generations=40):
    state, scores = run(search, search.init(KEY), generations)
    return state, sums.on_host(scores.returns, scores.remainders).mean()


def search_of(env, strategy="ars"):
    return jars.policy_search(env, jars.linear(), jars.strategies.factory(strategy)(), starts="paired")


@pytest.mark.parametrize("seed", range(3))
def test_units_of_actions_and_observations_do_not_matter(seed):
    random, strategy = np.random.default_rng(seed), STRATEGIES[seed]
    plain = search_of(Plant(seed), strategy)
    score, idle = trained(plain)[1], plain.evaluate(plain.init(KEY), KEY, 64).mean()
    assert score > 0.8 * idle
    seen, acted = (
        random.permutation([1e-8, 1e8, 10.0 ** random.choice([-8, 8])]),
        random.permutation([1e-8, 1e8]),
    )
    assert trained(search_of(Plant(seed, seen, acted), strategy))[1] == pytest.approx(score, rel=0.01)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_constant_in_the_reward_does_not_matter(strategy):
    plain, paid = (
        trained(search_of(Plant(7, bonus=bonus), strategy), 3)[0].params["weights"] for bonus in (0.0, 1e5)
    )
    assert np.abs(plain).max() > 0.01
    np.testing.assert_allclose(paid, plain, atol=1e-5)


def test_fit_keeps_the_same_best_policy_under_a_constant():
    def scores(bonus):
        result = jars.fit(search_of(Plant(2, bonus=bonus)), KEY, iterations=6, eval_every=1, progress=False)
        found = [line[name] for line in result.history for name in ("mean_return", "eval_return")]
        return np.array([*found, result.score]) - bonus * Plant.horizon

    np.testing.assert_allclose(scores(1e5), scores(0.0), atol=0.01)


def test_a_race_tells_its_entrants_apart_under_a_constant():
    def standings(bonus):
        race = jars.race(search_of(Plant(1, bonus=bonus)), entrants=4, turn_iterations=1)
        state = trained(race, 3)[0]
        return np.float64(state.scores[:3]) + float(state.level) - bonus * Plant.horizon

    np.testing.assert_allclose(standings(1e5), standings(0.0), atol=1e-3)


@pytest.mark.slow
def test_neither_matters_on_the_host(monkeypatch):
    monkeypatch.setenv("JARS_WORKERS", "1")

    def weights(**options):
        env = jars.make(Dial(**options))
        strategy = jars.ars(num_directions=4, step_size=0.1)
        state = trained(jars.policy_search(env, jars.linear(), strategy, horizon=5, starts="paired"), 8)[0]
        env.close()
        return state.params["weights"].item()

    plain = weights()
    assert plain < -0.2 and weights(unit=1e-8, bonus=1e8) == pytest.approx(plain, rel=1e-3)


class Seeker:
    action_size, horizon = 1, 5

    def __init__(self, unit):
        self.unit, self.action_space = unit, spaces.Box((-1 / unit,), (1 / unit,))

    def reset(self, key):
        x, goal = jax.random.uniform(key, (2, 1)) * self.unit
        return fresh({"observation": x, "achieved_goal": x, "desired_goal": goal})

    def step(self, state, action):
        x, goal = state.obs["observation"] + 0.3 * self.unit * (action * self.unit), state.obs["desired_goal"]
        seen = {"observation": x, "achieved_goal": x, "desired_goal": goal}
        return State(seen, self.compute_reward(x, goal), jnp.float32(0))

    def is_success(self, achieved, desired):
        return jnp.abs(achieved - desired)[0] < 0.1 * self.unit

    def compute_reward(self, achieved, desired):
        return jnp.float32(self.is_success(achieved, desired)) - 1


@pytest.mark.slow
def test_units_do_not_matter_to_hindsight():
    options = {"updates": 3, "batch_size": 16, "critic_hidden": [8], "buffer_episodes": 64}
    plain, other = (
        trained(hindsight_search(Seeker(unit), jars.linear(), **options), 3)[0].params["weights"]
        for unit in (1.0, 2.0**-27)
    )
    assert np.abs(plain).max() > 1e-3
    np.testing.assert_allclose(other, plain, atol=1e-5)


def test_a_policy_with_no_bias_leaves_a_fixed_start():
    search = search_of(Point(spread=0.0, start=1.0))
    scores = jax.vmap(lambda key: run(search, search.init(key), 150)[1].returns[0])(jax.random.split(KEY, 8))
    assert scores.min() > -0.9 * Point.horizon and np.median(scores) > -0.5 * Point.horizon


def test_rounding_is_no_signal():
    def seen(t, draw, action):
        return jnp.stack([0.2 * (jnp.sin(t * draw) ** 2 + jnp.cos(t * draw) ** 2), 1e-9 * draw])

    search = jars.policy_search(Script(obs=seen), jars.linear(), jars.ars(), horizon=50)
    state = trained(search, 1)[0]
    assert state.statistics.variance[0] > 0
    np.testing.assert_array_equal(search.policy(state).scaling.scale > 0, [False, True])


def test_a_large_coordinate_may_start_from_zero_beside_a_small_one():
    env = Script(obs=lambda t, draw, action: jnp.stack([t * 1e10, draw]))
    search = jars.policy_search(env, jars.linear(), jars.ars(), horizon=20)
    assert not any(line["diverged"] for line in jars.fit(search, KEY, iterations=3, progress=False).history)


def test_raw_units_are_the_papers_rules():
    search = jars.policy_search(Plant(0, seen=[1e-8, 1, 1]), jars.linear(), jars.ars(), raw_units=True)
    policy = search.policy(trained(search, 1)[0])
    assert policy.scaling.scale[0] == 0 and not policy.controller.output_map.scale


def test_a_million_steps_sum_exactly():
    score = jars.Scorer(Script(reward=lambda t, draw, action: 0.1), jars.linear(), horizon=10**6)
    assert score(np.zeros((1, 1)), KEY).returns[0] == pytest.approx(1e6 * float(np.float32(0.1)), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_sums_are_those_of_float64(seed):
    random = np.random.default_rng(seed)
    terms = np.float32(random.normal(size=500) * 10.0 ** random.integers(-3, 6, 500))
    factor, count = np.float32(random.normal()), random.integers(2**31)
    total = jax.lax.scan(lambda x, term: (sums.add(x, term), None), sums.Sum(*jnp.zeros(2)), terms)[0]
    total = jax.jit(sums.add_product)(total, factor, jnp.int32(count))
    assert sums.on_host(*total) == pytest.approx(
        math.fsum([*terms.tolist(), float(factor) * count]), rel=1e-12
    )


@pytest.mark.parametrize(
    ("space", "ours"),
    [
        (gymnasium.spaces.Box(0, 400, (2,)), spaces.Box((0.0, 0.0), (400.0, 400.0))),
        (gymnasium.spaces.MultiDiscrete([2, 3]), spaces.Discrete((2, 3))),
        (gymnasium.spaces.MultiDiscrete([2, 3], start=[1, 1]), None),
        (gymnasium.spaces.Box(0, 4, (2,), int), None),
    ],
)
def test_another_librarys_action_space_is_followed_or_refused(space, ours):
    env = Plant(0)
    env.action_space = space
    if ours is None:
        with pytest.raises(jars.JarsError, match="action_space must be"):
            search_of(env)
    else:
        assert search_of(env).policy(search_of(env).init(KEY)).controller.actions == ours
