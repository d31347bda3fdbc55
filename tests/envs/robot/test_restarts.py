"""A task under Brax's training wrappers, which start each episode from a state that they stored."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jars
from jars.envs import foreign

with foreign.hushed():
    from brax.envs import Env, Wrapper
    from brax.envs.wrappers import training

TASK = jars.Task(
    model="""<mujoco><worldbody><body><joint name="j"/><geom size="0.1"/></body></worldbody>
    <actuator><motor joint="j"/></actuator></mujoco>""",
    initial_state=lambda data: (jax.random.normal(data.key), 0.0),
    next_state=lambda before, action, after: (before.state[0], before.state[1] + 1),
    observation=lambda data: jnp.stack([*data.state, data.qpos[0]]),
    reward=lambda before, action, after: jax.random.normal(after.key),
    start=lambda key, qpos, qvel: (jax.random.normal(key, (1,)), qvel),
    action_delay=(0, 20),
)


class Doubled(Wrapper):
    def reset(self, rng):
        state = self.env.reset(rng)
        return state.replace(obs=2 * state.obs)

    def step(self, state, action):
        state = self.env.step(state, action)
        return state.replace(obs=2 * state.obs)


def episodes(env):
    """The states before each step, and the rewards, as [episode, step] of one world."""
    env = training.wrap(env, episode_length=3)

    def step(before, _):
        after = env.step(before, jnp.ones((2, 1)))
        return after, (before, after.reward)

    run = jax.jit(lambda keys: jax.lax.scan(step, env.reset(keys), length=12)[1])
    found = run(jax.random.split(jax.random.PRNGKey(0), 2))
    return jax.tree.map(lambda x: np.reshape(x[:, 0], (4, 3, *x.shape[2:])), found)


@pytest.fixture(scope="module")
def native():
    return episodes(jars.make(TASK, randomize={"mass": (0.5, 2)}))


def test_each_episode_has_its_own_draws(native):
    states, rewards = native
    (command, clock, angle), world = np.moveaxis(states.obs, -1, 0), states.pipeline_state
    assert len(np.unique(rewards)) == 12
    np.testing.assert_array_equal(clock, [[0, 1, 2]] * 4)
    np.testing.assert_array_equal(angle[:, 0], world.qpos[:, 0, 0])
    for drawn, least in (
        (command, 4),
        (angle[:, :1], 4),
        (world.variation.mass[..., 1], 4),
        (world.delay, 2),
    ):
        assert len(np.unique(drawn)) >= least and not np.ptp(drawn, axis=1).any()


def test_mujoco_gets_the_same_draws(native):
    states, rewards = episodes(jars.make(TASK, physics="mujoco", randomize={"mass": (0.5, 2)}))
    np.testing.assert_allclose(rewards, native[1], atol=1e-5)
    np.testing.assert_allclose(states.obs, native[0].obs, atol=1e-5)


def test_an_observation_that_a_wrapper_changed_still_describes_the_first_state():
    states, rewards = episodes(Doubled(jars.make(TASK)))
    np.testing.assert_allclose(states.obs[..., 0], 2 * states.pipeline_state.state[0], rtol=1e-6)
    assert len(np.unique(rewards)) == 12


def test_a_start_that_a_wrapper_chose_is_kept():
    class Placed(Wrapper):
        def reset(self, rng):
            return self.env.state_at([0.25], [0.0], key=rng)

    states, _ = episodes(Placed(jars.make(TASK)))
    np.testing.assert_array_equal(states.obs[:, 0, 2], 0.25)
    assert len(np.unique(states.obs[:, 0, 0])) == 4


def test_it_passes_the_check_of_braxs_sac():
    assert isinstance(jars.make(TASK), Env) and not isinstance(TASK, Env)
