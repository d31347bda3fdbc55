"""Playground's own code on the native physics, against the same code on MuJoCo C and on MJX."""

import jax
import numpy as np
import pytest
import yaml

import jars
from jars.cli import flags
from jars.settings.sources import preset


def observations(env, steps=5):
    def episode(key):
        actions = jax.random.uniform(key, (steps, env.action_size), minval=-1)
        return jax.lax.scan(lambda state, x: (new := env.step(state, x), new.obs), env.reset(key), actions)[1]

    return jax.jit(jax.vmap(episode))(jax.random.split(jax.random.PRNGKey(0), 3))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "other"), [("ReacherHard", "mujoco"), ("CartpoleSwingup", "native")])
def test_an_episode_is_the_same(name, other):
    ours, theirs = (jars.make(f"playground:{name}", physics=physics) for physics in ("jars", other))
    assert ("mujoco.mjx" in type(theirs.mjx_model).__module__) == (other == "native")
    np.testing.assert_allclose(observations(ours), observations(theirs), atol=1e-3)


@pytest.mark.slow
def test_the_command_trains_in_a_kernel_and_scores_on_mujoco(jars_command, tmp_path):
    said = jars_command(
        "train", "playground:CartpoleBalance", "-n", 1500, "--no-normalize", "--strict", "--out", tmp_path
    ).out
    assert "on native physics" in said and "CPU lanes" in said
    assert float(said.partition("MuJoCo C: return ")[2].split()[0]) > 900


def test_a_stored_run_keeps_its_physics(tmp_path):
    def physics(*arguments):
        return flags.read(list(map(str, arguments))).config.physics

    task = "playground:CheetahRun"
    assert physics(task) == physics(task, "--physics", "native") == "jars"
    assert flags.read([task, "--physics", "mjx"]).config.policy == "linear"
    # The first release wrote this, and ran on MJX.
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"task": task, "physics": "native"}))
    assert physics(tmp_path, "--resume") == physics(tmp_path, "--resume", "--physics", "native") == "native"
    assert physics(tmp_path / "config.yaml") == "native"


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


def test_only_the_control_suite_gets_wide_noise():
    from mujoco_playground import dm_control_suite, registry

    wide = {name for name in registry.ALL_ENVS if preset(f"playground:{name}").settings["noise_std"] > 0.05}
    assert wide == set(dm_control_suite.ALL_ENVS)
