"""From a model file to a robot that follows a joystick, in jars and in plain MuJoCo."""

import copy
import dataclasses
import json
import re
import runpy
from pathlib import Path

import jax
import legged
import mujoco
import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

import jars
from benchmarks.learning import hardiness
from jars.cli import flags
from jars.envs.environment import as_environment
from jars.runs.evaluate import evaluation
from jars.viz.report import write_report

OPTIMIZE = True
EXAMPLE = Path(__file__).parents[3] / "examples" / "walk_onnx.py"


def driven(capsys, *arguments):
    capsys.readouterr()
    runpy.run_path(str(EXAMPLE))["main"](list(map(str, arguments)))
    return [float(x) for x in re.findall(r"-?\d+\.\d+", capsys.readouterr().out)]


@pytest.mark.slow
def test_a_file_with_no_code_learns_to_walk_and_its_export_does_too(jars_command, tmp_path, capsys):
    (scene := tmp_path / "dog.urdf").write_text(legged.urdf())
    run, options = tmp_path / "run", "{limits: [0.6, 0.3, 0.8], troubles: 0.2}"
    flags = "-n", 200, "--task-options", options, "--strict", "--no-report", "--out", run
    assert "up to 0.6 m/s" in jars_command("train", scene, *flags).out
    result = json.loads(jars_command("eval", run, "--physics", "mujoco", "--json", "--episodes", 8).out)
    assert result["fell"] == 0 and result["speed_error"] < 0.15 and result["term_speed"] > 0
    for name in ("dog.onnx", "dog.mjb"):
        jars_command("export", run, tmp_path / name)
    found = driven(
        capsys, tmp_path / "dog.onnx", "--scene", tmp_path / "dog.mjb", "--command", 0.4, -0.2, 0.5
    )
    np.testing.assert_allclose(found, [0.4, -0.2, 0.5], atol=0.12)


def test_the_pretrained_go1_follows_a_joystick_in_plain_mujoco(jars_command, tmp_path, capsys):
    jars_command("export", "pretrained:go1", tmp_path / "go1.onnx")
    for command in ([1, 0, 0], [-0.6, 0.4, -0.8]):
        np.testing.assert_allclose(
            driven(capsys, tmp_path / "go1.onnx", "--command", *command), command, atol=0.1
        )


@pytest.mark.parametrize(("robot", "recorded"), [("go1", [0.065, 0.076]), ("g1", [0.090, 0.145])])
@pytest.mark.slow
def test_a_pretrained_walker_is_hardy_and_stands_still(jars_command, tmp_path, capsys, robot, recorded):
    """The recorded errors are means of 100 episodes. Each has its own command, so a handful would not do."""
    jars_command("export", f"pretrained:{robot}", tmp_path / "robot.onnx")
    hardiness.main([robot, str(tmp_path / "robot.onnx"), "--episodes", "20"])
    calm, troubled, resting = (
        list(map(float, re.findall(r"\d\.\d+", line))) for line in capsys.readouterr().out.splitlines()
    )
    np.testing.assert_allclose(calm[1:], recorded, rtol=0.2)
    assert calm[0] == 0 and troubled[0] <= 0.05 and resting[3] == 0


def played(env, steps, act=None, seed=0):
    state, step, history = jax.jit(env.reset)(jax.random.PRNGKey(seed)), jax.jit(env.step), []
    for _ in range(steps):
        history.append(state := step(state, act(state.obs) if act else np.zeros(env.action_size)))
    return state, jax.tree.map(lambda *rows: np.stack(rows), *history)


def test_the_policy_sees_only_what_the_robot_senses_with_its_noise(tmp_path):
    (scene := tmp_path / "dog.xml").write_text(legged.robot())
    env = jars.make(scene, physics="mujoco", velocity_estimate=True, control_rate=25, variation=0, payload=0)
    _, states = played(env, 30)
    data, (names, sizes) = states.pipeline_state.data, zip(*env.task.wiring["observation"], strict=True)
    seen = dict(zip(names, np.split(states.obs, np.cumsum(sizes)[:-1], axis=1), strict=True))
    base = Rotation.from_quat(data.qpos[:, 3:7], scalar_first=True).inv()
    for name, truth, most in [
        ("gyro", data.qvel[:, 3:6], 0.2),
        ("gravity", base.apply([0, 0, -1]), 0.05),
        ("angles", data.qpos[:, 7:] - env.task.wiring["pose"], 0.05),
        ("speeds", data.qvel[:, 6:], 1.5),
        ("velocity", base.apply(data.qvel[:, :3]), 0.1),
    ]:
        assert 0.6 * most < np.abs(seen[name] - truth).max() <= most + 1e-5, name
    assert env.dt == pytest.approx(0.04) and env.task.delays() == (0, 1)
    assert "velocity" not in dict(jars.make(scene, physics="mujoco").task.wiring["observation"])


def test_the_reward_is_made_of_its_logged_terms_by_their_weights(tmp_path):
    (scene := tmp_path / "dog.xml").write_text(legged.robot())
    env = jars.make(scene, physics="mujoco", troubles=0, command=(0.5, 0, 0), weights={"speed": 7, "feet": 0})
    last, states = played(env, 10)
    outcomes = {name: float(value) for name, value in env.outcomes(last).items()}
    costs = sum(value for name, value in outcomes.items() if name.startswith("term_"))
    assert costs == pytest.approx(np.mean(1 / states.reward - 1), rel=1e-4) and outcomes["term_feet"] == 0
    speed = np.sqrt(9.81 * env.task.robot.length)
    assert outcomes["term_speed"] == pytest.approx(7 * outcomes["speed_error"] / float(speed), rel=1e-4)


@pytest.mark.slow
def test_each_episode_has_its_own_model_and_a_typed_range_comes_first(tmp_path):
    (scene := tmp_path / "dog.xml").write_text(legged.robot())
    env = jars.make(scene, physics="mujoco", payload=(1, 2), randomize={"friction": (0.2, 0.3)})
    drawn = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.PRNGKey(0), 64)).pipeline_state.variation
    payloads = (drawn.mass[:, 1] - 1) * env.mj_model.body_mass[1]
    assert 1 <= payloads.min() < 1.2 and 1.8 < payloads.max() <= 2 and drawn.friction.max() <= 0.3
    assert 0.15 < np.ptp(drawn.gain) <= 0.2 and 0.15 < np.ptp(drawn.mass[:, 2:]) <= 0.2
    assert drawn.centre_of_mass[:, 1].all() and not drawn.centre_of_mass[:, 2:].any()


def test_on_rough_ground_it_starts_just_above_a_slope_as_steep_as_was_asked(tmp_path):
    (scene := tmp_path / "dog.xml").write_text(legged.robot())
    env = jars.make(scene, physics="mujoco", troubles=0, bumps=0.03, slope=15)
    starts = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.PRNGKey(0), 32))
    model, data, tilts = env.mj_model, mujoco.MjData(env.mj_model), []
    for data.qpos in starts.pipeline_state.qpos:
        mujoco.mj_forward(model, data)
        foot = data.geom("left0").xpos
        assert 0.01 < mujoco.mj_rayHfield(model, data, 0, foot, np.array([0, 0, -1.0])) < 0.08
        tilts.append(np.degrees(np.arccos(min(data.xmat[1, 8], 1))))
    assert min(tilts) < 1 and max(tilts) == pytest.approx(15, abs=0.1)


@pytest.mark.slow
def test_the_report_has_a_row_for_each_trouble(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "TROUBLED_EPISODES", 2)
    env = jars.make("go1", troubles=0, push=9, action_delay=(0, 2)).replace(horizon=200)
    results = evaluation.under_troubles(env, jars.load("pretrained:go1"), 0)
    write_report(tmp_path / "report.html", config={}, metrics=[], env=None, actor=None, troubles=results)
    rows = re.findall(r"<tr><td>(.*?)</td><td>(\d+)%", (tmp_path / "report.html").read_text())
    assert [words for words, _ in rows] == [
        "None",
        "Kicks of up to 9 m/s",
        "A delay of 40 ms",
        "All together",
    ]
    assert [share != "0" for _, share in rows] == [False, True, False, True]


@pytest.mark.slow
def test_eval_draws_the_model_from_the_ranges_that_it_is_given(jars_command):
    def error(*flags):
        fixed = (
            "--physics=mujoco",
            "--episodes=1",
            "--horizon=50",
            "--task-options={troubles: 0, command: [1, 0, 0]}",
        )
        return json.loads(jars_command("eval", "pretrained:go1", "--json", *fixed, *flags).out)["speed_error"]

    assert error("--randomize", "{friction: [0.03, 0.04]}") > 2 * error()


def test_a_task_that_was_changed_in_python_keeps_the_preset_that_is_named(tmp_path):
    (tmp_path / "mine.py").touch()
    config = flags.read(["go1", "--task", f"{tmp_path}/mine.py:task"]).config
    assert (
        config.task.endswith("mine.py:task")
        and config.strategy_options == flags.read(["go1"]).config.strategy_options
    )
    assert flags.read(["go1", "--strategy=ppo"]).config.noise_std == config.noise_std == 0.3


def test_the_pretrained_go1_trots_and_its_outcomes_are_what_mujocos_sensors_show():
    env, act = (
        jars.make("go1", physics="mujoco", troubles=0, command=(0.7, 0.2, 0)),
        jars.load("pretrained:go1"),
    )
    state, states = played(env, 200, act)
    data = states.pipeline_state.data
    feet = ("FR", "FL", "RR", "RL")
    down = np.hstack([data.sensor(f"{foot}_floor_found").data for foot in feet])[50:] > 0
    heights = np.stack([data.site(foot).xpos[50:, 2] for foot in feet], axis=1)
    assert np.all((down.mean(0) > 0.3) & (down.mean(0) < 0.7)) and np.all(np.ptp(heights, axis=0) > 0.04)
    assert np.mean(down[:, 0] == down[:, 3]) > 0.75 and np.mean(down[:, 0] == down[:, 1]) < 0.35
    error = np.linalg.norm(data.sensor("local_linvel").data[:, :2] - [0.7, 0.2], axis=1).mean()
    assert env.outcomes(state)["speed_error"] == pytest.approx(error, abs=0.015)
    assert env.horizon * env.dt == pytest.approx(10)


def test_a_robot_on_its_back_has_fallen(tmp_path):
    (scene := tmp_path / "dog.xml").write_text(legged.robot())
    env = jars.make(scene, physics="mujoco")
    qpos = np.array(env.task.wiring["qpos"])
    for turn, fell in (([1, 0, 0, 0], 0), ([0, 1, 0, 0], 1)):
        qpos[3:7] = turn
        state = env.step(env.state_at(qpos, np.zeros(18)), np.zeros(12))
        assert state.done == env.outcomes(state)["fell"] == fell


@pytest.mark.slow
def test_a_video_is_drawn_by_jars_where_mujoco_cannot_render(jars_command, tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "off")
    flags = "--physics", "mujoco", "--episodes", 1, "--horizon", 6
    jars_command("eval", "pretrained:go1", *flags, "--video", tmp_path / "go1.gif")
    with Image.open(tmp_path / "go1.gif") as video:
        assert video.n_frames == 4 and len(video.getcolors()) > 20


def test_options_are_refused_where_they_mean_nothing(refused):
    assert "lqr takes no task_options" in refused("train", "lqr", "--task-options", "{kp: 3}")
    assert "does not belong" in refused("train", "go1", "--task-options", "{physics: mjx}")
    assert "no model file" in refused("train", "absent.xml")


def test_another_gait_than_that_of_training_gets_a_warning():
    def change(**options):
        return evaluation.prepare(Path("pretrained:go1"), None, "mujoco", None, options).model_change

    assert change(command=(0.2, 0, 0), push=0.5) is None and "limits" in change(limits=(0.5, 0.2, 0.5))


def test_what_would_mean_something_else_for_a_walker_is_refused(tmp_path):
    (scene := tmp_path / "dog.xml").write_text(legged.robot())
    with pytest.raises(jars.JarsError, match="randomize gain"):
        jars.make(scene, randomize={"gear": (0.9, 1.1)})
    with pytest.raises(jars.JarsError, match="MJX cannot vary"):
        jars.make(scene, physics="mjx")


def test_a_servo_with_a_filter_starts_at_its_pose(tmp_path):
    (scene := tmp_path / "dog.xml").write_text(
        legged.robot(servo=True).replace("kv=", 'timeconst="0.05" kv=')
    )
    env = jars.make(scene, physics="mujoco")
    act = jax.jit(env.reset)(jax.random.PRNGKey(0)).pipeline_state.data.act
    np.testing.assert_allclose(act, 2 * np.array(env.task.wiring["pose"]), atol=1e-3)


def test_a_changed_task_keeps_its_wiring_only_while_that_is_its_controller(tmp_path):
    (scene := tmp_path / "dog.xml").write_text(legged.robot())
    task = jars.make(scene, physics="mujoco").task
    slower = copy.copy(task.model)
    slower.opt.timestep *= 2

    def wiring(**changes):
        return jars.make(dataclasses.replace(task, **changes), physics="mujoco").made_from.wiring

    assert wiring(reward=lambda *_: 1.0, horizon=7, model=copy.copy(task.model)) == task.wiring
    for name, value in {
        "observation": lambda data: -task.observation(data),
        "control": lambda data, action: task.control(data, 2 * action),
        "initial_state": lambda data: task.initial_state(data)._replace(steps=np.float32(1)),
        "next_state": lambda before, action, after: before.state,
        "frame_skip": task.frame_skip + 1,
        "model": slower,
    }.items():
        assert wiring(**{name: value}) is None, name


def test_a_wrapper_is_not_taken_for_the_task_inside():
    class Wrapper:
        def __getattr__(self, name):
            return getattr(env, name)

    env = jars.make("go1")
    assert env.simulation.on_mujoco and env.made_from.wiring
    wrapped = as_environment(Wrapper())
    assert wrapped.simulation.on_mujoco is wrapped.made_from.wiring is None and wrapped.simulation.shortfalls


def test_a_shin_meets_the_ground_in_the_simplified_model_too(tmp_path):
    (scene := tmp_path / "dog.xml").write_text(legged.robot().replace(' contype="0"', ""))
    task = jars.make(scene, physics="mujoco").task
    assert np.bincount(task.model.geom_bodyid[task._footing(task.model).feet])[3::2].tolist() == [2] * 4


@pytest.mark.parametrize("legs", [2, 4])
def test_training_keeps_the_friction_and_what_keeps_a_bipeds_legs_apart(tmp_path, legs):
    text = legged.robot(legs, top='<option cone="elliptic"/>').replace('conaffinity="0"', 'conaffinity="1"')
    (scene := tmp_path / "robot.xml").write_text(text.replace('"0.02" conaff', '"0.02" condim="4" conaff'))
    env = jars.make(scene)
    pairs, names = env.described._model.pairs, [env.mj_model.body(i).name for i in range(env.mj_model.nbody)]
    assert all(x.is_elliptic and x.condim == 4 for x in pairs)
    met = {frozenset(names[body].split("_")[0] for body in both) for x in pairs for both in x.bodies}
    assert {x for x in met if "world" not in x} == ({frozenset(["left0", "right0"])} if legs == 2 else set())
