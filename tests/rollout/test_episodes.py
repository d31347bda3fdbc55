"""What counts in an episode, and what does not."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Cue, Script, whole_count

import jars


def first_generations(env, count=1, directions=3, **options):
    strategy = jars.ars(num_directions=directions, noise_std=1.0)
    search = jars.policy_search(
        env, jars.linear(clip=False), strategy, **{"horizon": 6, "raw_units": True, **options}
    )
    state, step, results = search.init(jax.random.key(0)), jax.jit(search.step), []
    for _ in range(count):
        state, info = step(state)
        results.append(jax.device_get((state, info)))
    return results


def test_equal_returns_leave_the_parameters_unchanged():
    @jax.jit
    def generation(reward):
        search = jars.policy_search(Script(reward=lambda *_: reward), jars.linear(), jars.ars(), horizon=1)
        return search.step(search.init(jax.random.key(0)))

    for reward in (0.0, 1e6, 1e6 / 3):
        state, info = generation(reward)
        np.testing.assert_array_equal(info.returns, np.full(64, reward, np.float32))
        np.testing.assert_array_equal(state.params["weights"], [[0]])


@functools.cache
def sabotage():
    """One generation in which the member with the largest action meets `poison`, at its third step."""
    strategy = jars.ars(num_directions=4, noise_std=1.0)

    @jax.jit
    def generation(above, poison, in_reward):
        def spoil(value, t, action, here):
            return jnp.where(here & (t == 3) & (action > above), poison, value)

        env = Script(
            obs=lambda t, _, action: jnp.stack([1.0, spoil(0.0, t, action, ~in_reward)]),
            reward=lambda t, _, action: spoil(action, t, action, in_reward),
        )
        search = jars.policy_search(env, jars.linear(clip=False), strategy, horizon=5, raw_units=True)
        return search.step(search.init(jax.random.key(0)))

    return generation


@pytest.mark.parametrize("in_reward", [True, False], ids=["reward", "observation"])
@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf, 1e30])
def test_a_diverged_member_spoils_nothing(poison, in_reward):
    actions = np.float64(sabotage()(np.inf, poison, in_reward)[1].returns) / 5
    victim = actions.argmax()
    state, info = jax.device_get(sabotage()(float(np.sort(actions)[-2:].mean()), poison, in_reward))
    assert info.diverged == 1
    np.testing.assert_array_equal(np.isnan(info.returns), np.arange(8) == victim)

    tried = fitness = np.delete(actions.reshape(4, 2), victim // 2, axis=0)
    if in_reward and poison == -np.inf:
        # This member stays in, as far below the worst as that is below the best.
        tried, others = actions.reshape(4, 2), np.delete(actions, victim)
        fitness = np.where(tried == actions[victim], others.min() - np.ptp(others), tried)
    expected = 0.02 / (len(tried) * fitness.std()) * (fitness[:, 0] - fitness[:, 1]) @ tried[:, 0]
    np.testing.assert_allclose(state.params["weights"][0, 0], expected, rtol=1e-5)
    assert np.isfinite(state.params["weights"]).all()
    assert whole_count(state.statistics.samples) == 7 * 5
    np.testing.assert_array_equal([state.statistics.mean, state.statistics.variance], [[1, 0], [0, 0]])


def test_a_generation_in_which_all_diverge_changes_nothing():
    [(state, info)] = first_generations(Script(obs=lambda *_: jnp.full(1, jnp.nan)))
    assert (info.diverged, info.env_steps) == (6, 0)
    assert (state.params["weights"], state.statistics.mean, state.statistics.variance) == (0, 0, 1)


@pytest.mark.parametrize(
    ("first", "later", "diverges"), [(1, 1e12, True), (1e8, 1e12, False), (0, 1e12, False), (1e8, 1e16, True)]
)
def test_an_observation_has_blown_up_when_it_is_far_past_its_own_size(first, later, diverges):
    env = Script(obs=lambda t, *_: jnp.where(t > 2, float(later), first)[None])
    [(_, info)] = first_generations(env, raw_units=False)
    assert info.diverged == 6 * diverges


def test_nothing_after_done_counts():
    def end(draw):
        return jnp.ceil(draw * 9)

    env = Script(
        obs=lambda t, draw, _: jnp.where(t > end(draw), jnp.nan, t)[None],
        reward=lambda t, draw, _: jnp.where(t > end(draw), jnp.nan, t),
        done=lambda t, draw, _: t == end(draw),
    )
    [(state, info)] = first_generations(env, directions=19, reward_shift=1.0)
    lengths = info.lengths.astype(int)
    assert set(lengths) == {1, 2, 3, 4, 5, 6}
    np.testing.assert_array_equal(info.returns, lengths * (lengths + 1) / 2 - lengths)
    assert info.env_steps == lengths.sum() == whole_count(state.statistics.samples)
    seen = np.concatenate([np.arange(length) for length in lengths])
    np.testing.assert_allclose(state.statistics.mean, [seen.mean()], rtol=1e-6)
    np.testing.assert_allclose(state.statistics.variance, [seen.var()], rtol=1e-6)


@pytest.mark.parametrize(("starts", "distinct"), [("independent", 6), ("paired", 3), ("shared", 1)])
def test_start_states_are_shared_as_asked_and_differ_between_generations(starts, distinct):
    results = first_generations(Script(reward=lambda t, draw, _: draw), count=2, starts=starts, horizon=1)
    first, second = (info.returns for _, info in results)
    assert len(set(first)) == len(set(second)) == distinct
    assert not set(first) & set(second)
    assert (first[::2] == first[1::2]).all() == (starts != "independent")


def test_a_return_is_the_mean_of_distinct_episodes():
    env = Script(obs=lambda t, draw, _: draw[None], reward=lambda t, draw, _: draw**2)
    [(state, info)] = first_generations(env, episodes=3, starts="shared", horizon=2)
    mean, variance = state.statistics.mean[0], state.statistics.variance[0]
    assert variance > 1e-3
    np.testing.assert_allclose(info.returns, np.full(6, 2 * (variance + mean**2)), rtol=1e-6)
    np.testing.assert_array_equal(info.lengths, np.full(6, 2))
    assert info.env_steps == 6 * 3 * 2


def test_one_diverged_episode_takes_its_members_others_along():
    env = Script(reward=lambda t, draw, _: jnp.where(draw < 0.2, jnp.inf, 1.0))
    [(state, info)] = first_generations(env, directions=8, episodes=3)
    assert 0 < info.diverged < 16
    assert whole_count(state.statistics.samples) == (16 - info.diverged) * 3 * 6


def test_an_action_is_held_and_the_horizon_counts_steps_of_the_environment():
    env = Script(obs=lambda t, *_: (t + 1)[None])
    [(_, every)] = first_generations(env, horizon=7)
    [(state, held)] = first_generations(env, horizon=7, action_repeat=3)
    weights = every.returns / sum(range(1, 8))
    np.testing.assert_allclose(held.returns, weights * (1 + 1 + 1 + 4 + 4 + 4 + 7), rtol=1e-6)
    assert held.env_steps == 6 * 7
    np.testing.assert_allclose([state.statistics.mean, state.statistics.variance], [[4], [6]], rtol=1e-6)


def test_a_repeated_action_is_dropped_once_it_is_illegal():
    class Rotating(Cue):
        def observe(self, cue):
            return {"cue": cue, "action_mask": jnp.arange(4) == cue}

    search = jars.policy_search(Rotating(), jars.linear(), jars.ars(num_directions=2), action_repeat=3)
    np.testing.assert_array_equal(search.evaluate(search.init(jax.random.key(0)), jax.random.key(1), 4), 6)
