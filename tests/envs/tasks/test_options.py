"""Gymnasium's keyword arguments and its v4 tasks, against Gymnasium.

They run on MuJoCo C, which compiles no physics. `test_gymnasium.py` holds the native physics to v5.
"""

import dataclasses
import inspect
import json
import math
import shutil
import sys
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
import yaml

import jars
from benchmarks.fidelity import agreement
from benchmarks.harness import in_gymnasium
from jars import names
from jars.cli import flags
from jars.envs import foreign
from jars.envs.robot import models
from jars.envs.tasks import gymnasium_v4, gymnasium_v5
from jars.errors import letters
from jars.files.folder import RunFolder

TINY, GYMS = (Path(__file__).parents[2] / name for name in ("tiny.py", "gyms.py"))

# Every argument gets a value that is not its default, and that tells within a few steps.
RANGES = {
    "healthy_state_range": (-4.0, 3.0),
    "healthy_angle_range": (-0.03, 0.05),
    "contact_force_range": (0.1, 3.0),
    "contact_cost_range": (0.01, 0.02),
    "impact_cost_range": (0.3, 0.5),
}
HEIGHTS = {"hopper": (1.22, math.inf), "walker2d": (1.22, 1.26), "ant": (0.5, 0.8), "humanoid": (1.35, 1.5)}


def theirs(task):
    spec = gymnasium.spec(in_gymnasium.id_of(task))
    parameters = inspect.signature(gymnasium.envs.registration.load_env_creator(spec.entry_point)).parameters
    return {
        name: x.default for name, x in parameters.items() if name not in ("kwargs", "default_camera_config")
    }


def changed(task, turns):
    """Each switch is turned over where `turns` has a 1 for it."""
    options, turns = {}, iter(turns * 6)
    for place, (name, default) in enumerate(theirs(task).items()):
        if isinstance(default, bool):
            options[name] = default ^ next(turns)
        elif isinstance(default, tuple):
            options[name] = RANGES.get(name) or HEIGHTS[task.removesuffix("-v4")]
        elif name not in ("xml_file", "uph_cost_weight"):
            options[name] = {"frame_skip": 3, "main_body": "aux_2"}.get(name, default * (1.3 + 0.2 * place))
    return options


def assert_same(task, options, physics="mujoco", states=120):
    with foreign.hushed(), models.quiet():
        own = gymnasium.make(in_gymnasium.id_of(task), **options).unwrapped
    env, random, rows, before = jars.make(task, physics=physics, **options), np.random.default_rng(0), [], []
    for step in range(states):
        if step % 30 == 0:
            own.reset(seed=step)
        state = np.float32(own.data.qpos), np.float32(own.data.qvel)
        action = np.float32(random.uniform(-1.2, 1.2, env.action_size) * own.action_space.high)
        own.reset(seed=0)
        own.set_state(*state)
        observation, reward, terminated, *_ = own.step(action)
        before.append((*state, action, 0))
        rows.append([*observation, reward, terminated])
    found = agreement.jars_step(env, agreement.Visits(*map(np.array, zip(*before, strict=True))))
    assert found.shape == np.shape(rows) and agreement.errors(found, np.array(rows)).max() < 1e-3
    assert env.dt == pytest.approx(own.dt)

    starts = jax.eval_shape(env.reset, jax.random.key(0))
    assert starts.obs.shape == own.observation_space.shape
    rest = np.float32(own.model.qpos0), np.zeros(own.model.nv, np.float32)
    ours = np.hstack(
        jax.jit(jax.vmap(lambda key: env.task.start(key, *rest)))(jax.random.split(jax.random.key(0), 400))
    )
    drawn = np.array([(own.reset(seed=seed), own.state_vector())[1] for seed in range(400)])
    np.testing.assert_allclose(ours.std(0), drawn.std(0), rtol=0.2, atol=1e-5)
    return np.array(rows)


@pytest.mark.parametrize("task", names.GYMNASIUM_TASKS + names.V4_TASKS)
def test_it_has_all_of_gymnasiums_arguments_with_their_defaults(task):
    if task in names.V4_TASKS:
        robot, takes = gymnasium_v4.ROBOTS[task.removesuffix("-v4")]
    else:
        robot = gymnasium_v5.ROBOTS[letters(task)]
        takes = {field.name for field in dataclasses.fields(robot)} - {"max_episode_steps"}
    assert {name: getattr(robot(), name) for name in takes} == theirs(task)


QUICK = ("hopper", "ant-v4")


@pytest.mark.parametrize(
    ("task", "turns"),
    [
        pytest.param(task, turns, marks=[] if task in QUICK else [pytest.mark.slow])
        for task in names.GYMNASIUM_TASKS + names.V4_TASKS
        for turns in (
            [[True, False], [False, True]] if "healthy_z_range" in theirs(task) else [[True, False]]
        )
    ],
)
def test_changed_arguments_mean_what_they_do_in_gymnasium(task, turns):
    options = changed(task, turns)
    rows = assert_same(task, options)
    if options.get("terminate_when_unhealthy"):
        assert 0.05 < rows[:, -1].mean() < 0.95


@pytest.mark.slow
def test_a_model_of_ones_own_may_have_terrain_and_the_position_is_observed_on_native_physics(tmp_path):
    text = models.gymnasium_file("hopper.xml").read_text()
    bump = '<geom type="sphere" size="0.5" pos="0.1 0 -0.47" contype="1" conaffinity="1"/>'
    (tmp_path / "bumpy.xml").write_text(text.replace("<worldbody>", f"<worldbody>{bump}"))
    for file in (str(tmp_path / "bumpy.xml"), "hopper.xml"):
        assert_same(
            "hopper", {"xml_file": file, "exclude_current_positions_from_observation": False}, "native"
        )


@pytest.mark.parametrize(
    ("task", "options", "expected"),
    [
        ("walker2d", {"ctrl_cost_wieght": 1}, "did you mean ctrl_cost_weight"),
        ("walker2d-v4", {"frame_skip": 2}, "walker2d-v4: unknown task option 'frame_skip'"),
        ("hopper", {"ctrl_cost_weight": "much"}, "ctrl_cost_weight must be a finite number"),
        ("hopper", {"ctrl_cost_weight": math.nan}, "ctrl_cost_weight must be a finite number"),
        ("hopper", {"reset_noise_scale": -1}, "of at least 0"),
        ("hopper", {"terminate_when_unhealthy": "never"}, "true or false"),
        ("hopper", {"healthy_z_range": (2, 1)}, r"two numbers, \[low, high\]"),
        ("hopper", {"frame_skip": 0}, "frame_skip must be a whole number"),
        ("hopper", {"xml_file": "nowhere.xml"}, "there is no model file"),
        ("ant", {"main_body": "torzo"}, "did you mean torso"),
        ("ant", {"main_body": 99}, "none has the number 99"),
        (
            "hopper",
            {"physics": "spring", "healthy_reward": 2},
            "hopper on spring physics takes no task_options",
        ),
        ("hopper-v1", {"healthy_reward": 2}, "hopper-v1 takes no task_options"),
        ("go1", {"push": True}, "push must be a finite number of at least 0"),
        ("fetch_reach", {"max_episode_steps": 0.5}, "max_episode_steps must be a whole number"),
        ("Pusher-v4", {}, "Gymnasium itself refuses"),
        ("gym:Hopper-v5", {"healthy_rewards": 2}, "did you mean healthy_reward"),
        ("gym:Pendulum", {"gravity": 2}, "unknown task option 'gravity'; choose from render_mode, g"),
        (f"{TINY}:Paid", {"wages": 2}, "did you mean Wage"),
        (f"{TINY}:Slide", {"wage": 2}, "wage: this task takes no options"),
    ],
)
def test_bad_options_are_refused_by_name(task, options, expected):
    with pytest.raises(jars.JarsError, match=expected):
        jars.make(task, **options)


def test_a_fault_in_a_users_function_is_not_hidden_by_an_option_that_it_takes_unnamed(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "mine.py").write_text("def mine(size=1, **rest):\n    return len(rest['colour'])")
    with pytest.raises(jars.JarsError, match=r"has no len.*mine.py, line 2"):
        jars.make(f"{tmp_path}/mine.py:mine", colour=3)


def test_the_arguments_of_gymnasiums_make():
    with pytest.warns(UserWarning, match="no use for render_mode"):
        assert jars.make("reacher", physics="mujoco", max_episode_steps=7, render_mode="human").horizon == 7
    with pytest.warns(UserWarning, match="uph_cost_weight has no effect"):
        jars.make("humanoidstandup", physics="mujoco", uph_cost_weight=2)
    assert jars.make("gym:Pendulum-v1", max_episode_steps=9).horizon == 9


def test_a_model_file_that_could_be_gymnasiums_or_the_users_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(models.gymnasium_file("hopper.xml"), "hopper.xml")
    with pytest.raises(jars.JarsError, match=r"give \./hopper\.xml or"):
        jars.make("hopper", xml_file="hopper.xml")


def test_a_run_and_its_policy_remember_their_options(jars_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(models.gymnasium_file("ant.xml"), "mine.xml")
    options = "{healthy_reward: 1000, healthy_z_range: [0, .inf], xml_file: mine.xml}"
    small = [
        "--physics",
        "mujoco",
        "--horizon",
        "2",
        "--num-directions",
        "1",
        "--entrants",
        "1",
        "--eval-episodes",
        "1",
        "--no-report",
    ]
    jars_command("train", "ant", "--task-options", options, *small, "--iterations", 1, "--out", "run")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["reward_shift"] == 1000
    monkeypatch.chdir("run")
    result = json.loads(jars_command("eval", "policy.npz", "--episodes", 1, "--json").out)
    assert result["mean_return"] == pytest.approx(2000, abs=10)


@pytest.mark.parametrize(
    ("task", "options", "expected"),
    [
        (f"{TINY}:Paid", "{Wage: 7}", 7 * 12),
        pytest.param(f"{GYMS}:Paid", "{wage: 7}", 7 * 12, marks=pytest.mark.slow),
        pytest.param("gym:CartPole-v1", "{sutton_barto_reward: true}", -1, marks=pytest.mark.slow),
    ],
)
def test_options_reach_other_peoples_environments(jars_command, metrics, tmp_path, task, options, expected):
    small = ["--num-directions", "1", "--eval-episodes", "2", "--iterations", "1", "--no-report"]
    jars_command("train", task, "--task-options", options, *small, "--out", tmp_path)
    assert metrics(tmp_path)[0]["mean_return"] == expected
    assert (
        json.loads(jars_command("eval", tmp_path, "--episodes", 1, "--json").out)["mean_return"] == expected
    )


def test_other_peoples_code_gets_options_as_typed_and_ours_forgives_case_and_quotes(tmp_path):
    typed = """{Mode: "none", on: off, id: '007', w: {LeftFoot: 1e-3}}"""
    config = flags.read([f"{TINY}:Paid", "--task-options", typed]).config
    assert config.task_options == {"Mode": "none", "on": False, "id": "007", "w": {"LeftFoot": 1e-3}}
    RunFolder(tmp_path, config.as_dict()).write_config()
    assert flags.read([tmp_path / "config.yaml"]).config == config
    ours = flags.read(["hopper", "--task-options", '{Healthy-Reward: "2"}']).config
    assert ours.task_options == {"healthy_reward": 2}
