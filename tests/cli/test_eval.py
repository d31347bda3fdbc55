import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image

import jars
from jars import spaces
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.files import policy_file

TINY = Path(__file__).parents[1] / "tiny.py"


def saved(path, weight, bias, **record):
    layout = (spaces.Field((), (1,)),)
    controller = Controller(jars.linear(bias=True, clip=False), layout, spaces.Box((-1.0,), (1.0,)))
    params = {"weights": np.float32([[weight]]), "bias": np.float32([bias])}
    policy_file.save(path, Actor(controller, params, Scaling(np.float32([0]), np.float32([1]))), **record)
    return path


def test_json_is_one_object_of_unshifted_returns(jars_command, finished):
    result = json.loads(jars_command("eval", finished[0], "--episodes", 5, "--json").out)
    assert len(set(result["returns"])) == 5
    assert result["mean_return"] == pytest.approx(np.mean(result["returns"]))
    assert result["std_return"] == pytest.approx(np.std(result["returns"]))
    # With the shift taken off, no step earns more than 0.
    assert 0 < max(result["returns"]) <= 12


def test_the_horizon_and_the_action_repeat_are_those_of_training(jars_command, tmp_path):
    task = f"{TINY}:Clock"
    file = saved(tmp_path / "p.npz", 1, 0, task=task, horizon=5, action_repeat=2)
    # The actions are 0, 0, 2, 2 and 4.
    assert "return 8 +/- 0 over 3 episodes" in jars_command("eval", file, "--task", task, "--episodes", 3).out


def test_a_policy_file_cannot_name_code_to_run(refused, tmp_path):
    (tmp_path / "trap.py").write_text(f"import os\nos.mkdir({str(tmp_path / 'made')!r})")
    for task in (f"{tmp_path / 'trap.py'}:Env", "trap:Env", "gym:trap:Env-v0"):
        file = saved(tmp_path / "policy.npz", 1, 0, task=task)
        assert "name it with --task" in refused("eval", file)
        assert "name it with --task" in refused("eval", tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_policy_that_always_diverges_is_an_error(jars_command, tmp_path):
    result = jars_command("eval", saved(tmp_path / "p.npz", 0, 1), "--task", f"{TINY}:Fuse", status=2)
    assert "every episode diverged" in result.err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--task hoper", "did you mean hopper"),
        ("--physics mujocoo", "did you mean mujoco"),
        ("--episodes 0", "must be a whole number"),
        ("--episode 3", "did you mean --episodes"),
        ("--episodes 2e9", "GiB of memory"),
        ("--video film.avi", "ends in .mp4 or .gif"),
    ],
)
def test_bad_flags_are_refused(refused, finished, monkeypatch, flags, expected):
    monkeypatch.setattr("jars.machines.memory.available", lambda: 16 * 2**30)
    assert expected in refused("eval", finished[0], *flags.split())


@pytest.mark.slow
def test_the_main_job_from_training_to_gymnasium(jars_command, tmp_path):
    run = tmp_path / "run"
    bold = ("--noise-std", 0.3, "--step-size", 0.2, "--num-directions", 32, "--num-top", 4)
    trained = jars_command(
        "train", "InvertedPendulum-v5", *bold, "--horizon", 100, "--target-return", 100, "--out", run
    )
    assert f"python -m jars.eval {run} --video" in trained.out
    assert "<canvas" in (run / "report.html").read_text()
    file = shutil.copy(run / "policy.npz", tmp_path / "alone.npz")
    result = json.loads(jars_command("eval", file, "--json", "--video", tmp_path / "film.gif").out)
    assert (result["task"], result["physics"]) == ("inverted_pendulum", "native") and result[
        "mean_return"
    ] > 90
    with Image.open(tmp_path / "film.gif") as film:
        assert film.n_frames > 10

    act, env = jars.load(file), gymnasium.make("InvertedPendulum-v5")
    observation, _ = env.reset(seed=0)
    for _ in range(100):
        observation, _, fallen, _, _ = env.step(act(observation))
        assert not fallen


@pytest.mark.slow
def test_an_error_in_a_host_environment_is_one_line_and_the_checkpoint_stands(
    jars_command, metrics, tmp_path, monkeypatch
):
    (tmp_path / "tired.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Tired(CartPoleEnv):\n"
        "    resets = 0\n"
        "    def reset(self, **options):\n"
        "        Tired.resets += 1\n"
        "        assert Tired.resets <= 5, 'worn out'\n"
        "        return super().reset(**options)\n"
    )
    monkeypatch.setenv("JARS_WORKERS", "1")
    task, run = f"{tmp_path / 'tired.py'}:Tired", tmp_path / "run"
    result = jars_command("train", task, "--num-directions", 1, "--out", run, status=2)
    assert "worn out" in result.err and result.err.count("\n") == 1
    assert json.loads(str(np.load(run / "checkpoint.npz")["header"]))["metrics"] == metrics(run)[1]


def test_an_evaluation_runs_in_batches_of_different_episodes(jars_command, finished, monkeypatch):
    def returns():
        return json.loads(jars_command("eval", finished[0], "--episodes", 11, "--json").out)["returns"]

    whole = returns()
    monkeypatch.setattr("jars.runs.evaluate.evaluation._BATCH_BYTES", 600)
    parts = returns()
    assert len(set(parts)) == 11 and parts[:4] == whole[:4] and not set(parts[4:]) & set(whole)
