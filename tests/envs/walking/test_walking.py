"""From a model file to a robot that follows a joystick, in jars and in plain MuJoCo."""

import copy
import dataclasses
import json
import re
import runpy
from pathlib import Path

import jax
import legged
import numpy as np
import pytest
from PIL import Image

import jars
from jars.envs.environment import as_environment
from jars.runs.evaluate import evaluation

OPTIMIZE = True
EXAMPLE = Path(__file__).parents[3] / "examples" / "walk_onnx.py"


def driven(capsys, *arguments):
    capsys.readouterr()
    runpy.run_path(str(EXAMPLE))["main"](list(map(str, arguments)))
    return [float(x) for x in re.findall(r"-?\d+\.\d+", capsys.readouterr().out)]


@pytest.mark.slow
def test_a_file_with_no_code_learns_to_walk_and_its_export_does_too(jars_command, tmp_path, capsys):
    (scene := tmp_path / "dog.xml").write_text(legged.robot(facing=140))
    run, options = tmp_path / "run", "{limits: [0.6, 0.3, 0.8], noise: 0.2, push: 0.1, action_delay: [0, 1]}"
    flags = "-n", 150, "--decay-iterations", 150, "--task-options", options, "--strict", "--out", run
    said = jars_command("train", scene, *flags).out
    assert "up to 0.6 m/s" in said and re.search(r"MuJoCo C: .* fell 0; speed_error 0.[01]", said)
    result = json.loads(jars_command("eval", run, "--physics", "mujoco", "--json", "--episodes", 8).out)
    assert result["fell"] == 0 and result["speed_error"] < 0.15 and result["mean_return"] > 350
    jars_command("export", run, tmp_path / "dog.onnx")
    found = driven(capsys, tmp_path / "dog.onnx", "--scene", scene, "--command", 0.4, -0.2, 0.5)
    np.testing.assert_allclose(found, [0.4, -0.2, 0.5], atol=0.12)


def test_the_pretrained_go1_follows_a_joystick_in_plain_mujoco(jars_command, tmp_path, capsys):
    jars_command("export", "pretrained:go1", tmp_path / "go1.onnx")
    for command in ([1, 0, 0], [-0.6, 0.4, -0.8]):
        np.testing.assert_allclose(
            driven(capsys, tmp_path / "go1.onnx", "--command", *command), command, atol=0.1
        )


def test_the_pretrained_go1_trots_and_its_outcomes_are_what_mujocos_sensors_show():
    env, act = jars.make("go1", physics="mujoco", command=(0.7, 0.2, 0)), jars.load("pretrained:go1")
    state, step, history = jax.jit(env.reset)(jax.random.PRNGKey(0)), jax.jit(env.step), []
    for _ in range(200):
        state = step(state, act(state.obs))
        history.append(state.pipeline_state.data)
    data = jax.tree.map(lambda *rows: np.stack(rows), *history)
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
    with pytest.raises(jars.JarsError, match="other geoms than these feet"):
        jars.make(scene, feet=["left0_thigh", "right0_thigh"], simplify="feet_only")


def test_a_servo_with_a_filter_starts_at_its_pose(tmp_path):
    (scene := tmp_path / "dog.xml").write_text(
        legged.robot(servo=True).replace("kv=", 'timeconst="0.05" kv=')
    )
    env = jars.make(scene, physics="mujoco")
    act = jax.jit(env.reset)(jax.random.PRNGKey(0)).pipeline_state.data.act
    np.testing.assert_allclose(act, env.task.wiring["pose"], atol=1e-6)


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
        "initial_state": lambda data: task.initial_state(data)._replace(phase=np.float32(0)),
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
