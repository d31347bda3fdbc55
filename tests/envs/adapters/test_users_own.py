"""Environments as users write them for Gymnasium and gymnax."""

import os
import subprocess
import sys
import warnings

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import wrappers
from gyms import Lamp
from PIL import Image

import jars
from jars.envs import user_code
from jars.errors import JarsWarning
from jars.rollout.host.callback import seed_of
from jars.viz.video import write_video


def test_seeds_fit_numpy_and_a_signed_int():
    seeds = [seed_of(key) for key in np.asarray(jax.random.split(jax.random.PRNGKey(0), 200))]
    assert len(set(seeds)) == 200 and all(type(seed) is int and 0 <= seed < 2**31 for seed in seeds)


@pytest.mark.parametrize(
    ("make", "horizon"),
    [
        (lambda: wrappers.ClipAction(wrappers.TimeLimit(Lamp(), 1500)), 1500),
        (lambda: wrappers.TimeLimit(gymnasium.make("CartPole-v1").unwrapped, 2000), 2000),
        (lambda: wrappers.TimeLimit(gymnasium.make("CartPole-v1"), 2000), 500),
        (Lamp, 1000),
    ],
)
def test_the_horizon_is_the_shortest_time_limit(make, horizon):
    assert jars.make(make()).horizon == horizon


class Curriculum(gymnasium.RewardWrapper):
    steps = 0

    def reward(self, reward):
        self.steps += 1
        return reward + self.steps


def test_state_between_episodes_gets_a_warning():
    with pytest.warns(JarsWarning, match="keeps state between episodes"):
        jars.make(Curriculum(Lamp()))


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeObservation, wrappers.NormalizeReward])
def test_a_wrapper_that_learns_to_normalize_is_refused_in_every_way_in(wrapper, monkeypatch):
    def make():
        return wrappers.TimeLimit(wrapper(Lamp()), 5)

    monkeypatch.setitem(gymnasium.registry, "Lamp-v0", gymnasium.envs.registration.EnvSpec("Lamp-v0", make))
    monkeypatch.setattr("gyms.make", make, raising=False)
    for task in make(), "gym:Lamp-v0", "gyms:make":
        with pytest.raises(jars.JarsError, match=f"{wrapper.__name__} learns .* remove it"):
            jars.make(task)


def test_an_edit_within_the_same_second_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for sign in "+-":
        (file := tmp_path / "mine.py").write_text(f"reward = {sign}1")
        os.utime(file, (1e9, 1e9))
        assert user_code.find(f"{file}:reward") == int(f"{sign}1")


def test_harmless_wrappers_get_none():
    frozen = wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1"))
    frozen.update_running_mean = False
    with warnings.catch_warnings(action="error", category=JarsWarning):
        env = jars.make(wrappers.FrameStackObservation(wrappers.RecordEpisodeStatistics(frozen), 2))
    assert env.reset(None).obs.shape == (2, 3)


def test_an_instance_whose_copy_would_differ_is_refused():
    own = gymnasium.make("InvertedPendulum-v5")
    own.unwrapped.model.opt.gravity[2] = -1
    with pytest.raises(jars.JarsError, match=r"a copy of this .* acts differently"):
        jars.make(own)


@pytest.mark.parametrize("name", ["Lamp", "Torch"])
def test_a_users_class_is_filmed(name, constant_actor, tmp_path):
    env = jars.make(f"gyms:{name}")
    write_video(tmp_path / "a.gif", env, constant_actor(env, 0))
    with Image.open(tmp_path / "a.gif") as gif:
        np.testing.assert_allclose(gif.convert("RGB"), np.full((8, 8, 3), 200), atol=1)


def test_a_class_that_cannot_draw_is_told_so(constant_actor, tmp_path):
    env = jars.make("gyms:Dark")
    with pytest.raises(jars.JarsError, match=r"render\(\) gives no picture"):
        write_video(tmp_path / "a.gif", env, constant_actor(env, 0))


CELL = """
import gymnasium, jax, jars, numpy as np

class Dot(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))
    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)
        return np.ones(1, "f"), {}
    def step(self, action):
        return np.ones(1, "f"), PAY, True, False, {}

PAY = 7.0
gymnasium.register("Dot-v0", "__main__:Dot")
def wrapped():
    return gymnasium.wrappers.ClipAction(gymnasium.make("Dot-v0"))

for task in ("gym:Dot-v0", "__main__:Dot", "__main__:wrapped", Dot()):
    search = jars.policy_search(jars.make(task), jars.linear(), jars.ars(num_directions=1))
    print(search.step(search.init(jax.random.key(0)))[1].returns)
"""


@pytest.mark.slow
def test_a_class_that_has_no_file_trains_in_workers(monkeypatch):
    monkeypatch.setenv("JARS_WORKERS", "1")
    assert subprocess.check_output([sys.executable, "-c", CELL], text=True) == "[7. 7.]\n" * 4


@pytest.mark.parametrize("form", ["class", "pair", "wrapper"])
def test_a_users_gymnax_environment_steps_as_gymnax_steps_it(form):
    pytest.importorskip("gymnax")
    from gymnax.environments.classic_control import Pendulum
    from gymnax.wrappers.purerl import GymnaxWrapper

    class Own(Pendulum):
        pass

    class Doubled(GymnaxWrapper):
        def step(self, *arguments):
            observation, state, reward, *rest = self._env.step(*arguments)
            return observation, state, 2 * reward, *rest

    own, params = Doubled(Own()) if form == "wrapper" else Own(), Own().default_params
    params = params.replace(g=2.0, max_steps_in_episode=30) if form == "pair" else params
    env = jars.make((own, params) if form == "pair" else own)
    key, action = jax.random.PRNGKey(0), np.float32([0.5])
    first = jax.jit(env.reset)(key)
    second, (observation, _, reward, *_) = (
        jax.jit(env.step)(first, action),
        own.step(key, first.world, action, params),
    )
    np.testing.assert_allclose([*second.obs, second.reward], [*observation, reward], rtol=1e-5)
    assert env.horizon == params.max_steps_in_episode


def test_a_gymnax_class_written_from_scratch():
    environment = pytest.importorskip("gymnax.environments.environment")
    from gymnax.environments import spaces

    class Count(environment.Environment):
        def reset_env(self, key, params):
            return 0, 0

        def step_env(self, key, time, action, params):
            return (time + 1) % 3, time + 1, 1.0, time >= 6, {}

        def action_space(self, params):
            return spaces.Discrete(2)

        def observation_space(self, params):
            return spaces.Discrete(3)

    search = jars.policy_search(jars.make(Count()), jars.linear(), jars.ars())
    state = search.init(jax.random.key(0))
    assert state.params["weights"].shape == (2, 3) and search.evaluate(state, jax.random.key(0), 1) == 7
