"""Playground's own code on the native physics, against the same code on MuJoCo C and on MJX."""

import copy

import jax
import mujoco
import numpy as np
import pytest

import jars
import jars.physics
from jars.cli import flags
from jars.envs.walking import robots
from jars.physics import fields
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


def test_task_options_override_the_config():
    env = jars.make("playground:PendulumSwingup", episode_length=7, ctrl_dt=0.04)
    assert (env.horizon, env.simulation.dt, env.made_from.task_options["ctrl_dt"]) == (7, 0.04, 0.04)
    nested = jars.make("playground:CartpoleBalance", **{"vision_config.nworld": 3})
    assert nested.described._config.vision_config.nworld == 3
    for cause, options in {
        "did you mean episode_length": {"episode_lenght": 5},
        "ctrl_dt must be like 0.02": {"ctrl_dt": "fast"},
        "impl is chosen by physics": {"impl": "warp"},
        "no randomizer for PendulumSwingup": {"domain_randomization": True},
    }.items():
        with pytest.raises(jars.JarsError, match=cause):
            jars.make("playground:PendulumSwingup", **options)


@pytest.mark.slow
def test_a_randomizer_gives_each_episode_its_own_model_on_every_physics(monkeypatch):
    from mujoco_playground import dm_control_suite, registry

    def randomizer(model, keys):
        masses = jax.vmap(lambda key: model.body_mass * jax.random.uniform(key, minval=0.2, maxval=3))(keys)
        axes = jax.tree.map(lambda x: None, model).tree_replace({"body_mass": 0})
        return model.tree_replace({"body_mass": masses}), axes

    def pendulum(name, config):
        return dm_control_suite.load("PendulumSwingup", config_overrides={"impl": config.impl})

    monkeypatch.setattr("jars.envs.adapters.playground._robot", pendulum)
    monkeypatch.setattr(registry, "get_domain_randomizer", lambda name: randomizer)
    name = "playground:Go1JoystickFlatTerrain"
    envs = [jars.make(name, physics=x, domain_randomization=True) for x in ("native", "mjx", "mujoco")]
    ours, *others = map(observations, envs)
    np.testing.assert_allclose(others, [ours, ours], atol=1e-4)
    start = envs[0].reset(jax.random.PRNGKey(0))
    speeds = [envs[0].step(start._replace(drawn=[x * start.drawn[0]]), np.ones(1)).obs[2] for x in (1, 2)]
    assert abs(speeds[0] - speeds[1]) > 1e-3
    assert not np.allclose(envs[0].reset(jax.random.PRNGKey(1)).drawn, start.drawn)


@pytest.mark.slow
def test_go1_under_its_own_randomizer_agrees_with_mjx_world_by_world():
    from mujoco import mjx
    from mujoco_playground import registry

    source = robots._of_playground("go1", None).compile()
    start, keys = mujoco.MjData(source), jax.random.split(jax.random.PRNGKey(0), 8)
    mujoco.mj_resetDataKeyframe(source, start, 0)
    mujoco.mj_step(source, start, 20)
    start.qvel[:2] = 0.5

    def speeds(physics):
        models, axes = registry.get_domain_randomizer("Go1JoystickFlatTerrain")(
            physics.put_model(source), keys
        )
        data = physics.make_data(source).replace(
            **{x: np.float32(getattr(start, x)) for x in ("qpos", "qvel", "ctrl", "qacc_warmstart")}
        )
        return jax.jit(jax.vmap(physics.step, (axes, None)))(models, data).qvel, models

    (ours, _), (theirs, models), exact = speeds(jars.physics), speeds(mjx), []
    for world in range(len(keys)):
        varied, data = copy.copy(source), copy.copy(start)
        varied.body_sameframe = varied.geom_sameframe = varied.site_sameframe = 0
        for name in fields.NAMES:
            if (values := getattr(models, name)).ndim > getattr(source, name).ndim:
                setattr(varied, name, values[world])
        mujoco.mj_step(varied, data)
        exact.append(data.qvel)
    np.testing.assert_allclose(ours, exact, atol=2e-5)
    # In a few worlds, MJX's capped line search ends elsewhere than MuJoCo's.
    is_faithful = np.abs(theirs - np.array(exact)).max(1) < 1e-3
    assert is_faithful.mean() > 0.8
    np.testing.assert_allclose(ours[is_faithful], theirs[is_faithful], atol=2e-4)
    assert np.abs(np.diff(theirs, axis=0)).max(1).min() > 2e-2
