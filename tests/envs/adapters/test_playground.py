"""Playground's own code on the native physics, against the same code on MuJoCo C and on MJX."""

import jax
import numpy as np
import pytest

import jars
import jars.physics
from jars.cli import flags
from jars.runs.train import build


def observations(env, steps=5):
    def episode(key):
        actions = jax.random.uniform(key, (steps, env.action_size), minval=-1)
        return jax.lax.scan(lambda state, x: (new := env.step(state, x), new.obs), env.reset(key), actions)[1]

    return jax.jit(jax.vmap(episode))(jax.random.split(jax.random.PRNGKey(0), 3))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "other"), [("ReacherHard", "mujoco"), ("CartpoleSwingup", "mjx")])
def test_an_episode_is_the_same(name, other):
    ours, theirs = (jars.make(f"playground:{name}", physics=physics) for physics in ("native", other))
    assert ("mujoco.mjx" in type(theirs.mjx_model).__module__) == (other == "mjx")
    np.testing.assert_allclose(observations(ours), observations(theirs), atol=1e-3)


@pytest.mark.slow
def test_the_command_trains_in_a_kernel_and_scores_on_mujoco(jars_command, tmp_path):
    said = jars_command(
        "train", "playground:CartpoleBalance", "--strategy=ppo", "-n", 150, "--strict", "--out", tmp_path
    ).out
    assert "on native physics" in said and "CPU lanes" in said
    assert float(said.partition("MuJoCo C: return ")[2].split()[0]) > 900


def test_the_native_physics_is_the_default_and_the_task_repeats_actions_as_published(monkeypatch):
    from mujoco_playground import registry

    assert flags.read(["playground:CheetahRun"]).config.physics == "native"
    published = registry.get_default_config("PendulumSwingup")
    published.action_repeat = 3
    monkeypatch.setattr(registry, "get_default_config", lambda name: published)
    job = build.job(flags.read(["playground:PendulumSwingup"]).config)
    assert job.config.action_repeat == 3
    for env in (job.env, jars.make("playground:PendulumSwingup")):
        assert isinstance(env.mjx_model, jars.physics.Model)
    search, score = jars.policy_search(env, jars.linear(), jars.ars()), jars.Scorer(env, jars.linear())
    for policy in (search.policy(search.init(jax.random.key(0))), score.policy(score.start)):
        assert policy.origin.action_repeat == 3


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["absent", "."])
def test_a_missing_robot_is_not_downloaded(folder, tmp_path, monkeypatch, refused):
    monkeypatch.setenv("MENAGERIE_ROOT", str(tmp_path / folder))
    monkeypatch.setattr("mujoco_playground._src.mjx_env._clone_with_progress", pytest.fail)
    assert "set MENAGERIE_ROOT" in refused("train", "playground:Go1JoystickFlatTerrain")


def test_the_preset_gives_way_to_a_command_from_before_it():
    typed = "playground:CheetahRun", "--policy-options", "{bias: true}", "-n", "9000", "--horizon", "1000"
    config = flags.read(typed).config
    assert (config.policy, config.max_seconds, config.training_episode_seconds) == ("linear", None, None)


def test_a_robots_privileged_state_goes_to_the_value_alone(monkeypatch):
    """Its robots need Menagerie's files, so a pendulum with a robot's kind of observation stands in."""

    def pendulum(name, config):
        from mujoco_playground import dm_control_suite

        env = dm_control_suite.load("PendulumSwingup", config_overrides={"impl": config.impl})
        plain = env._get_obs
        env._get_obs = lambda data, info: {
            "state": plain(data, info)[:2],
            "privileged_state": plain(data, info),
        }
        return env

    monkeypatch.setattr("jars.envs.adapters.playground._robot", pendulum)
    search = jars.ppo_search(jars.make("playground:Go1JoystickFlatTerrain"), jars.linear())
    state = jax.eval_shape(lambda key: search.step(search.init(key))[0], jax.random.key(0))
    assert state.params["weights"].shape == (1, 2) and state.learner.value.statistics.mean.shape == (5,)
