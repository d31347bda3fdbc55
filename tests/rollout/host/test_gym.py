import json
import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jars
from jars import policies, train
from jars.acting.actor import Controller
from jars.acting.normalizer import RewardScaling, Scaling
from jars.envs.adapters import gym_spaces
from jars.envs.environment import as_environment
from jars.envs.plain_state import PlainState
from jars.rollout.batch import rollout_of
from jars.rollout.host.callback import seed_of
from jars.rollout.segment import Behaviour

# The workers load it by name, as they do a user's.
DRIFT = """
import os, signal
import gymnasium, numpy as np

class Drift(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))
    steps = 0

    def reset(self, seed=None):
        self.x = np.float32([seed % 7 / 7, -0.5, 1000.1])
        return self.x, {}

    def step(self, action):
        print("chatter")
        self.steps += 1
        self.x[:2] += 0.3 * action
        return self.x, np.nan if self.x[0] < -2 else -self.x[1], self.x[0] > 2, False, {}

class Raises(Drift):
    def step(self, action):
        if self.steps == 25:
            raise RuntimeError("the gearbox broke")
        return super().step(action)

class Dies(Drift):
    def step(self, action):
        if self.steps == 25:
            os._exit(7)
        return super().step(action)

class Old(Drift):
    def step(self, action):
        return self.x, 0.0, False, {}
"""


class JaxDrift:
    action_size = 2

    def reset(self, key):
        start = jnp.array([key[1] % 7 / 7, -0.5, 1000.1], jnp.float32)
        return PlainState(start, jnp.float32(0), jnp.bool_(False), key)

    def step(self, state, action):
        x = state.obs.at[:2].add(0.3 * action)
        return PlainState(x, jnp.where(x[0] < -2, jnp.nan, -x[1]), x[0] > 2, state.key)


@pytest.fixture
def drift(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("JARS_WORKERS", "1")
    (tmp_path / "drift.py").write_text(DRIFT)
    return tmp_path / "drift.py"


def population(controller, size):
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(controller.init, jax.random.key(0))
    return jax.tree.map(lambda x: random.normal(size=(size, *x.shape)).astype(np.float32), shapes)


def test_the_host_plays_episodes_as_jax_does(drift):
    env = jars.make(f"{drift}:Drift")
    controller = Controller.for_env(env, policies.recurrent(3))
    keys = np.stack([np.zeros(24), np.arange(24)], axis=1).astype(np.uint32)
    rewards = RewardScaling(*np.float32([0.1, 2.0, 1.5, 0.9]))
    behaviour = Behaviour(population(controller, 24), Scaling(jnp.zeros(3), jnp.array([1.0, 2, 0])), rewards)
    expected, played = (
        jax.jit(rollout_of(each, controller, action_repeat=2).episodes)(behaviour, keys, jnp.arange(24))
        for each in (as_environment(JaxDrift(), use_lanes=False), env)
    )
    sound = ~np.asarray(expected.diverged)
    assert 0 < sound.sum() < 24 and (expected.steps < jnp.arange(24))[sound].any()
    np.testing.assert_array_equal(played.diverged, expected.diverged)
    np.testing.assert_array_equal(played.steps, expected.steps)
    # The first has a horizon of 0, and so no moments.
    sound[0] = False
    for ours, theirs in zip(jax.tree.leaves(played), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours[sound], theirs[sound], rtol=1e-4, atol=1e-4)
    assert not played.moments.squares[:, 2].any()
    env.close()


def test_returns_are_gymnasiums_own_on_two_workers(monkeypatch):
    monkeypatch.setenv("JARS_WORKERS", "2")
    # Registered here alone, as in a user's script.
    spec = gymnasium.spec("CartPole-v1")
    monkeypatch.setitem(
        gymnasium.registry, "Short-v0", type(spec)("Short-v0", spec.entry_point, None, False, 30)
    )
    env = jars.make("gym:short-v0")
    controller = Controller.for_env(env, jars.linear())
    params, keys = population(controller, 12), jax.random.split(jax.random.PRNGKey(0), 12)
    run = rollout_of(env, controller).episodes
    played = run(Behaviour(params, Scaling(jnp.zeros(4), jnp.ones(4))), keys, jnp.full(12, 100))
    workers = [worker for pool in env.host.pools for worker in pool._workers]
    env.close()
    assert [worker.poll() for worker in workers] == [0, 0]

    expected = []
    with gymnasium.make("Short-v0") as own:
        for weights, key in zip(params["weights"], keys, strict=True):
            observation, total, ended = own.reset(seed=seed_of(key))[0], 0.0, [False]
            while not any(ended):
                observation, reward, *ended, _ = own.step(int(np.argmax(weights @ observation)))
                total += reward
            expected.append(total)
    assert played.total.value.tolist() == expected and min(expected) < max(expected) == env.horizon == 30


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Raises", "raised RuntimeError: the gearbox broke (drift.py, line 23)"),
        pytest.param("Dies", "exited with status 7", marks=pytest.mark.slow),
    ],
)
def test_a_failure_in_a_worker_is_one_line_and_the_checkpoint_stands(drift, capsys, caplog, name, message):
    out = drift.parent / "run"
    settings = f"--num-directions 2 --horizon 3 --eval-every 100 --eval-episodes 1 --out {out}".split()
    assert train.main([f"{drift}:{name}", "--iterations", "5", *settings]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(message) and not caplog.records

    # A worker has 25 steps in it, which is two generations.
    assert train.main([str(out), "--resume", "--iterations", "3"]) == 0
    lines = (out / "metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["iteration"] for line in lines] == [1, 2, 3]


def test_faults_are_found_before_any_worker_starts(drift, monkeypatch):
    with pytest.raises(jars.JarsError, match=r"step must return \(observation, reward, terminated"):
        jars.make(f"{drift}:Old")
    with pytest.raises(jars.JarsError, match="not a vector of them"):
        jars.make(gymnasium.make_vec("CartPole-v1"))
    monkeypatch.setenv("JARS_WORKERS", "many")
    with pytest.raises(jars.JarsError, match="JARS_WORKERS"):
        jars.policy_search(jars.make("gym:CartPole-v1"), jars.linear(), jars.ars())


class Echo(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, seed=None):
        self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        self.action = action
        return self.observation, np.ones(1), False, False, {}


def test_observations_are_encoded_as_gymnasium_flattens_them():
    pair = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([4, 4], start=[1, 5])])
    space = spaces.Dict(b=pair, a=spaces.Box(0, 255, (2, 2), np.uint8), c=spaces.MultiBinary(3))
    space = spaces.Dict(sorted(space.items()))
    world = gym_spaces.World(Echo(space, spaces.Discrete(2)))
    for seed in range(3):
        observation = world.reset(seed)
        features = jars.spaces.features_of(
            jars.spaces.layout_of(observation, gym_spaces.classes_of(space)), observation
        )
        np.testing.assert_array_equal(features, spaces.flatten(space, world.env.observation))
    with pytest.raises(jars.JarsError, match="cannot read Text"):
        gym_spaces.classes_of(spaces.Text(4))


@pytest.mark.parametrize(
    ("space", "largest"),
    [
        (spaces.Box(-2, 3, (2, 2)), [[3, 3], [3, 3]]),
        (spaces.Discrete(3, start=5), 7),
        (spaces.MultiDiscrete([2, 4], start=[-1, 0]), [0, 3]),
        (spaces.MultiBinary(3), [1, 1, 1]),
    ],
)
def test_actions_span_gymnasiums_space(space, largest):
    world, ours = gym_spaces.World(Echo(spaces.Discrete(2), space)), gym_spaces.actions_of(space)
    world.reset(0)
    world.step(ours.action(10.0 + jnp.arange(ours.outputs), None, True))
    assert space.contains(world.env.action) and world.env.action.tolist() == largest
