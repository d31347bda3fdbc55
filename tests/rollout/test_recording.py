"""The two things that an episode gives only on request: its transitions, and the environment's outcomes."""

import functools
import operator

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Point

import jars
from jars.acting import normalizer
from jars.acting.actor import Controller
from jars.rollout.segment import Behaviour, Player


class Fenced(Point):
    def step(self, state, action):
        state = super().step(state, action)
        return state._replace(done=jnp.float32(state.obs[0] > 1))

    def outcomes(self, state):
        return {"escaped": state.done > 0, "distance": state.obs[0]}


def test_a_recording_is_the_episode_step_by_step():
    env, params, scaling = (
        jars.make(Fenced()),
        {"weights": jnp.array([[0.4, 0.0]])},
        normalizer.scaling(normalizer.init(2)),
    )
    controller, keys = Controller.for_env(env, jars.linear()), jax.random.split(jax.random.PRNGKey(0), 12)
    record = functools.partial(Player(env, controller, 1, 15).episode, Behaviour(params, scaling), horizon=15)
    played = jax.device_get(jax.jit(jax.vmap(record))(keys))
    played, recorded = played._replace(recording=None), played.recording
    run = functools.partial(Player(env, controller).episode, Behaviour(params, scaling), horizon=15)
    # The remainders are rounding, which differs between the two programs.
    whole = jax.jit(jax.vmap(run))(keys)
    whole = whole._replace(total=whole.total._replace(remainder=played.total.remainder))
    chex.assert_trees_all_close(played, whole, rtol=1e-5, atol=1e-6)
    assert 0 < recorded.done.mean() < 1

    for episode, steps in enumerate(played.steps):
        observations, actions, rewards, done, *_ = jax.tree.map(operator.itemgetter(episode), recorded)
        position, velocity = observations[0]
        for step in range(steps):
            assert actions[step, 0] == pytest.approx(np.clip(0.4 * position, -1, 1), abs=1e-5)
            velocity += 0.3 * actions[step, 0]
            position += 0.3 * velocity
            np.testing.assert_allclose(
                [*observations[step + 1], rewards[step]], [position, velocity, -(position**2)], 1e-4
            )
        assert done == (position > 1)
        assert not rewards[steps:].any() and (observations[steps:] == observations[steps]).all()
    np.testing.assert_array_equal(played.outcomes["distance"], recorded.observations[:, -1, 0])


def test_outcomes_are_averaged_over_members_and_their_episodes():
    # At rest and with no force, a point escapes at its first step or never.
    strategy = jars.ars(num_directions=4, noise_std=0.0)
    search = jars.policy_search(Fenced(start=1.0), jars.linear(), strategy, episodes=5)
    _, info = jax.jit(search.step)(search.init(jax.random.key(0)))
    escaped = (20 - info.lengths.mean()) / 19
    assert 0 < escaped < 1
    assert info.metrics["population_escaped"] == pytest.approx(escaped)


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [({"seconds": 1.0}, "cannot take the name"), ({"x": np.ones(2)}, "single numbers")],
)
def test_outcomes_that_the_log_cannot_hold(outcomes, expected):
    with pytest.raises(jars.JarsError, match=expected):
        jars.make(type("Mine", (Point,), {"outcomes": lambda self, state: outcomes})())
