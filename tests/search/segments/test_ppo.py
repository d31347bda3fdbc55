"""The search over segments as a whole."""

import json
import os
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from commands import TINY
from jax.sharding import Mesh
from toys import Cue, Point, Script, State, fresh

import jars
from jars.cli import flags
from jars.search.segments import value

SMALL = {
    "population_size": 32,
    "segment_length": 8,
    "value_hidden": (16,),
    "discount": 0.9,
    "far_discount": 0.95,
}
KEY = jax.random.key(0)


def trained(env, generations, policy=None, **settings):
    """The search, its last state, and the infos of all generations."""
    search = jars.ppo_search(env, policy or jars.linear(bias=True), **SMALL | settings)
    run = jax.jit(lambda key: jax.lax.scan(lambda x, _: search.step(x), search.init(key), length=generations))
    return search, *jax.device_get(run(KEY))


class Rescaled(Point):
    def __init__(self, factor=1.0, constant=0.0):
        super().__init__()
        self.factor, self.constant = factor, constant

    def observe(self, body):
        return self.factor * body

    def step(self, state, action):
        state = super().step(state, action)
        return state._replace(reward=self.factor * (state.reward + self.constant))


class Keyed(Point):
    """Its first state has a typed key, and a reward that is a plain whole number."""

    def reset(self, key):
        first = super().reset(key)
        return first._replace(reward=0, hidden=(first.hidden, jax.random.wrap_key_data(key)))

    def step(self, state, action):
        key, own = jax.random.split(state.hidden[1])
        state = super().step(state._replace(hidden=state.hidden[0]), action + jax.random.uniform(own))
        return state._replace(hidden=(state.hidden, key))


@pytest.fixture(scope="module")
def point():
    return trained(Point(), 60)


def test_it_learns_and_scores_as_whole_episodes_do(point):
    search, state, _ = point
    whole = jars.policy_search(Point(), jars.linear(bias=True), jars.ars())
    returns = search.evaluate(state, KEY, 50)
    np.testing.assert_allclose(returns, whole.evaluate(search.policy(state), KEY, 50), atol=1e-5)
    # Doing nothing earns -6.7.
    assert returns.mean() > -1.3


@pytest.mark.slow
def test_a_generation_changes_the_policy_by_about_its_limit():
    kls = trained(Point(), 80, jars.mlp(16), step_size=0.003)[2].metrics["kl"]
    assert np.exp(np.log(kls[40:]).mean()) == pytest.approx(0.003, 0.3) and kls[40:].max() < 0.015


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "constant"), [(1e-8, 0), (1e8, 0), (1, 100)])
def test_units_do_not_matter(point, factor, constant):
    """Rounding soon makes two runs part, so only the first returns and the last score are compared."""
    search, state, infos = trained(Rescaled(factor, constant), 60)
    returns = infos.returns / factor - constant * infos.lengths
    np.testing.assert_allclose(returns[:4], point[2].returns[:4], atol=0.02)
    assert search.evaluate(state, KEY, 50).mean() / factor - 20 * constant > -1.3


def test_it_learns_discrete_choices_and_keeps_to_the_mask():
    search, state, infos = trained(Cue(), 40)
    assert infos.returns.max() <= 6 and infos.returns[0].mean() < 3
    assert search.evaluate(state, KEY, 8).tolist() == [6] * 8


@pytest.mark.parametrize(
    ("ends", "horizon", "repeat", "expected"),
    [(False, 5, 1, [10, 20]), (True, 50, 1, [2.71, 2.8525]), (True, 50, 2, [2.9, 2.95])],
)
def test_a_time_limit_is_no_end_to_the_value(ends, horizon, repeat, expected):
    env = Script(obs=lambda t, *_: t[None] * ends, reward=lambda *_: 1, done=lambda t, *_: ends & (t >= 3))
    learned = trained(env, 150, horizon=horizon, action_repeat=repeat, value_step_size=0.003)[1].learner.value
    start = -learned.statistics.mean / np.sqrt(learned.statistics.variance + 1e-12)
    values = learned.level + learned.spread * value.network(learned.layers, start)
    np.testing.assert_allclose(values, expected, 0.03)


def test_episodes_of_one_step_fill_every_minibatch():
    assert (trained(Script(done=lambda *_: True), 3)[2].metrics["kl"] > 0).all()


def test_steps_episodes_and_returns_are_counted():
    env = Script(reward=lambda *_: 2, done=lambda t, *_: t >= 11)
    env.outcomes = lambda state: {"age": state.hidden[0]}
    infos = trained(env, 6, horizon=10**6, short_share=0)[2]
    assert infos.env_steps.tolist() == [32 * 8, 32 * 3] * 3 and infos.episodes.tolist() == [0, 32] * 3
    assert infos.returns[:, 0].tolist() == [16, *[22] * 5] and infos.metrics["population_age"][-1] == 11


def test_most_worlds_practise_the_start_and_only_whole_episodes_are_reported():
    _, state, infos = trained(Script(reward=lambda *_: 1), 80, horizon=300)
    horizons = np.sort(state.collector.worlds.carry.horizon)
    assert (horizons[0], horizons[23], horizons[24]) == (48, 256, 300) and 100 <= horizons[12] <= 120
    assert infos.returns[-1].tolist() == [300] * 8


class Throttle:
    """Pays a constant and its speed, and blows up once that passes 1."""

    action_size = 1

    def __init__(self, constant):
        self.constant = constant

    def reset(self, key):
        return fresh(jnp.zeros(1), jnp.float32(0))

    def step(self, state, action):
        speed = state.hidden + 0.05 * action[0]
        return State(speed[None], jnp.where(speed > 1, jnp.nan, self.constant + speed), jnp.float32(0), speed)


# Where rewards are negative, blowing up would pay if it merely ended the episode.
@pytest.mark.parametrize("constant", [3, -3])
def test_blowing_up_does_not_pay(constant):
    search, state, infos = trained(Throttle(constant), 200, horizon=64)
    assert 0 < infos.diverged[100:].sum() < infos.episodes[100:].sum() / 3
    assert search.play(state.params, search.policy(state).scaling, KEY, 1).returns[0] > 64 * constant + 40


def test_a_world_that_diverges_by_chance_is_counted_and_does_no_harm():
    def reward(t, draw, action):
        return jnp.where((draw < 0.2) & (t == 3), jnp.nan, action)

    search, state, infos = trained(Script(obs=lambda t, *_: t[None], reward=reward), 40, horizon=8)
    assert 0 < infos.diverged.mean() < 12 and (np.isnan(infos.returns).sum(1) == infos.diverged).all()
    assert search.policy(state)(np.float32([4])) > 0.5


@pytest.mark.slow
def test_only_the_value_sees_privileged_observations():
    def losses(privileged):
        env = Script(reward=lambda t, draw, action: draw)
        env.privileged = privileged
        _, state, infos = trained(env, 60, horizon=40, value_step_size=0.003)
        assert state.params["weights"].shape == (1, 1)
        return infos.metrics["loss"][-10:].mean()

    assert (
        losses(lambda state: {"draw": state.hidden[1], "log": jnp.log(state.hidden[0] - 3)})
        < losses(None) / 10
    )


@pytest.mark.slow
def test_a_task_gives_privileged_observations():
    model = '<mujoco><worldbody><body><joint name="a"/><geom size="1"/></body></worldbody>'
    task = jars.Task(
        model=f'{model}<actuator><motor joint="a"/></actuator></mujoco>',
        observation=lambda data: data.qpos,
        reward=lambda before, action, after: after.qvel[0],
        privileged=lambda data: jnp.r_[data.qvel, 7.0],
    )
    statistics = trained(jars.make(task), 2, strict=True)[1].learner.value.statistics
    assert statistics.mean[2] == 7 and statistics.variance[1] > 0


@pytest.mark.slow
def test_devices_share_the_worlds():
    one, three = (trained(Keyed(), 3, mesh=x)[1] for x in (None, Mesh(jax.devices()[:3], ("worlds",))))
    chex.assert_trees_all_close(one.collector, three.collector, atol=1e-4)
    chex.assert_trees_all_close(one.params, three.params, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gym:CartPole-v1", "runs on the host"),
        ("lqr --policy recurrent", "without memory"),
        ("lqr --episodes 2", "episodes does not apply to ppo"),
        ("lqr --reward-shift 1", "reward_shift does not apply to ppo"),
        ("lqr --num-top 2", "has no num_top"),
    ],
)
def test_what_it_cannot_do_is_refused(refused, arguments, message):
    assert message in refused("train", *arguments.split(), "--strategy", "ppo")


def test_it_plays_no_pool(jars_command):
    result = jars_command("train", "pgx:tic_tac_toe", "--opponent=pool", "--strategy=ppo", status=2)
    assert "cannot play against a pool" in result.err


@pytest.mark.parametrize("task", ["ant", "hopper-best", "hopper-v1", "go1", "lqr"])
def test_its_preset_takes_the_place_of_the_tasks(task):
    config = flags.read([task, "--strategy", "PPO"]).config
    assert (config.policy, config.entrants, config.raw_units, config.normalize) == ("mlp", 1, False, True)


def test_a_start_that_was_not_normalized_stays_so():
    walker = Path(__file__).parents[2] / "promises" / "994bd48" / "walker"
    for task, start, expected in ("go1", walker, False), ("hopper", "pretrained:hopper", True):
        assert flags.read([task, "--strategy=ppo", f"--init-from={start}"]).config.normalize is expected


CHANGING = """
import toys
env = toys.Script(obs=lambda t, draw, action: t[None], reward=lambda t, draw, action: action * {})
"""


@pytest.mark.slow
def test_a_run_goes_on_after_its_reward_has_begun_to_read_more_of_the_state(jars_command, metrics, tmp_path):
    (code := tmp_path / "code.py").write_text(CHANGING.format("1"))
    run = ("--strategy=ppo", "--population-size=8", "--horizon=20", "--no-report", "--out", tmp_path / "run")
    jars_command("train", f"{code}:env", *run, "--iterations=2")
    code.write_text(CHANGING.format("draw"))
    with pytest.warns(UserWarning, match="start anew"):
        jars_command("train", tmp_path / "run", "--resume", "--iterations=4")
    assert len(metrics(tmp_path / "run")) == 4


@pytest.mark.slow
def test_the_command_resumes_exactly_and_exports(jars_command, outcome, metrics, tmp_path):
    run = ("train", f"{TINY}:Slide", "--strategy=ppo", "--population-size=16", "--decay-iterations=6")
    run += ("--eval-every=2", "--fit-to-budget=false", "--strategy-options={value_hidden: [8]}")
    jars_command(*run, "--iterations=7", "--out", whole := tmp_path / "whole")
    jars_command(*run, "--iterations=3", "--out", tmp_path / "parts")
    jars_command("train", tmp_path / "parts", "--resume", "--iterations=7")
    assert outcome(whole) == outcome(tmp_path / "parts") and (whole / "report.html").exists()
    assert {"kl", "loss", "noise_std"} < metrics(whole)[-1].keys()
    assert np.isfinite(json.loads(jars_command("eval", whole, "--json").out)["mean_return"])
    jars_command("export", whole, tmp_path / "policy.onnx")
    act = jars.load(whole)
    seen = np.ones((1, act.controller.num_features), np.float32)
    exported = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": seen})[0]
    np.testing.assert_allclose(exported, act(seen), atol=1e-5)


DIGEST = """
import hashlib, jax, jax.numpy as jnp, jars, toys
env = toys.Script(obs=lambda t, draw, action: jnp.sin(jnp.arange(1, 201) * (t + draw + action)))
digest = hashlib.sha256()
evolution = jars.policy_search(env, jars.linear(), jars.ars(num_directions=200), horizon=5)
step = jax.jit(evolution.step)
states = [step(step(jax.jit(evolution.init)(jax.random.key(0)))[0])]
# Among its entrants are PPO, and ARS with noise of rank 1.
race = jars.auto(env, horizon=20)
state, step = jax.jit(race.init)(jax.random.key(0)), jax.jit(race.step)
for runner in 4, 4, 4, 0, 0, 3, 5, 5:
    state, _ = step(state._replace(standings=state.standings._replace(runner=jnp.int32(runner))))
    states.append(state)
for leaf in jax.tree.leaves(states):
    digest.update(leaf.tobytes())
print(digest.hexdigest())
"""


@pytest.mark.slow
def test_any_number_of_threads_gives_the_same_bits():
    """XLA makes as many threads as NPROC says."""

    def digest(threads):
        names = dict.fromkeys(("NPROC", "JARS_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        own = {"PYTHONPATH": os.pathsep.join([str(Path(TINY).parent), *sys.path]), "JAX_NUM_CPU_DEVICES": "1"}
        as_users_have_it = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "0", "XLA_FLAGS": ""}
        environment = os.environ | names | own | as_users_have_it
        return subprocess.check_output([sys.executable, "-c", DIGEST], env=environment)

    assert digest(1) == digest(12)
