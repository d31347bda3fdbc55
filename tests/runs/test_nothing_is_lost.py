"""An overwrite that fails, a damaged log, a changed model, and a second Ctrl-C."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import commands
import numpy as np
import pytest

import jars

TESTS = Path(commands.__file__).parent


@pytest.fixture
def copy(finished, tmp_path):
    return Path(shutil.copytree(finished[0], tmp_path / "run"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("Typo", "step(state, action) raised NameError"),
        ("Sorter --strict -nd 8", "primitive sort"),
        ("Void -nd 8", "every member diverged"),
    ],
)
def test_an_overwrite_that_cannot_start_leaves_the_old_run(jars_command, copy, task, message):
    before, (name, *flags) = contents(copy), task.split()
    result = jars_command("train", f"{commands.TINY}:{name}", *flags, "--overwrite", "--out", copy, status=2)
    assert message in result.err and result.err.count("\n") == 1
    assert contents(copy) == before


def test_an_overwrite_equals_a_run_in_a_new_folder(quick, jars_command, slide, outcome, copy, tmp_path):
    jars_command(*slide, "--iterations", 4, "--out", copy, "--overwrite")
    jars_command(*slide, "--iterations", 4, "--out", tmp_path / "new")
    assert outcome(copy) == outcome(tmp_path / "new")
    assert (copy / "config.yaml").read_text() == (tmp_path / "new" / "config.yaml").read_text()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda line: line[:20],
        lambda line: b"\0" * len(line),
        lambda line: line.replace(b'"iteration": 4', b'"iteration": 4000'),
        lambda line: line.replace(b'"diverged": 0', b'"diverged": NaN'),
        lambda line: b'{"iteration": 4}',
    ],
)
def test_a_damaged_log_is_reported_and_kept(quick, jars_command, metrics, copy, spoil):
    lines = (copy / "metrics.jsonl").read_bytes().splitlines()
    (copy / "metrics.jsonl").write_bytes(damaged := b"\n".join([*lines[:3], spoil(lines[3]), *lines[4:]]))
    result = jars_command("train", copy, "--resume", "--iterations", 11)
    assert "metrics.jsonl is damaged: it has no sound line for generation 4." in result.err
    assert [path.read_bytes() for path in copy.glob("metrics.jsonl.damaged*")] == [damaged]
    assert [line["iteration"] for line in metrics(copy)] == [1, 2, 3, *range(5, 12)]


def test_a_log_that_an_editor_saved_or_a_crash_tore_is_not_damaged(quick, jars_command, metrics, copy):
    log = copy / "metrics.jsonl"
    log.write_bytes(b"\xef\xbb\xbf" + log.read_bytes().replace(b"\n", b"\r\n") + b'{"iteration": 11, "epi')
    assert jars_command("train", copy, "--resume", "--iterations", 11).err == ""
    assert len(metrics(copy)) == 11


PUCK = """<mujoco><option gravity="0 0 0" timestep="0.05"/><worldbody><body>
<geom size="0.1" mass="1" rgba="{}"/><joint name="x" type="slide" axis="1 0 0" damping="2"/>
</body></worldbody><actuator><motor joint="x" ctrlrange="-1 1" gear="{}"/></actuator></mujoco>"""
TASK = """import jars
task = jars.Task(model="puck.xml", horizon=9, observation=lambda d: d.qvel, reward=lambda b, a, d: d.qvel[0])
"""


@pytest.mark.slow
def test_a_changed_model_is_noticed_and_the_best_policy_scored_afresh(jars_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("puck.py").write_text(TASK)
    Path("puck.xml").write_text(PUCK.format("1 0 0 1", 1))
    settings = ("--physics", "mujoco", "--num-directions", 2, "--eval-episodes", 2, "--no-report")
    jars_command(
        "train", "puck.py:task", *settings, "--policy-options", "{bias: true}", "-n", 10, "--out", "run"
    )

    def evaluate():
        result = jars_command("eval", "run", "--json", "--episodes", 2)
        return json.loads(result.out)["mean_return"], result.err

    Path("puck.xml").write_text(PUCK.format("0 1 0 1", 1))
    before, warning = evaluate()
    assert before > 0.2 and warning == ""
    Path("puck.xml").write_text(PUCK.format("0 1 0 1", -1))
    after, warning = evaluate()
    assert (
        after < 0
        and warning == "warning: the model is not the one that was trained on: actuator_gear changed\n"
    )

    assert "actuator_gear changed" in jars_command("train", "run", "--resume").err
    best = json.loads(str(np.load("run/checkpoint.npz")["header"]))["best"]
    assert best["eval_return"] == pytest.approx(after, rel=0.3) and evaluate() == (after, "")


def test_a_later_seed_is_refused_on_another_model(jars_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("puck.py").write_text(TASK)
    Path("puck.xml").write_text(PUCK.format("1 0 0 1", 1))
    small = ("--physics", "mujoco", "--num-directions", 2, "--eval-episodes", 2, "--no-report", "-n", 1)
    jars_command("train", "puck.py:task", *small, "--seeds", 0, "--out", "group")
    Path("puck.xml").write_text(PUCK.format("1 0 0 1", 2))
    assert "actuator_gear changed" in jars_command("train", "group", "--resume", "--seeds", 1, status=2).err


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        ("Deaf -n 12 -nd 8", "all members have tied at a return of 12 for 10 generations"),
        ("Lucky -n 3 --starts paired", "all twins have tied"),
        ("Deaf -n 2 -nd 8", "for 2 generations"),
        ("Slide -n 4 --noise-std 1e-12", "below the precision"),
    ],
)
def test_a_run_that_cannot_move_says_so_once(jars_command, tmp_path, arguments, warning):
    name, *flags = arguments.split()
    result = jars_command("train", f"{commands.TINY}:{name}", *flags, "--no-report", "--out", tmp_path)
    assert warning in result.err and result.err.count("\n") == 1


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", ["gyms:Stuck --strategy ars", "tiny:Endless --policy-options {bias:~true} --step-size 0.001"]
)
def test_a_second_interrupt_ends_a_generation_that_never_would(task, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [word.replace("~", " ") for word in task.split()]
    command = [
        sys.executable,
        "-m",
        "jars.train",
        *words,
        "-n",
        "none",
        "--checkpoint-seconds",
        "0",
        "--out",
        "run",
    ]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path]), "JARS_WORKERS": "1"}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        try:
            wait_for(Path("run/policy.npz").exists, process)
            Path("stick").touch()
            sizes = [-1]

            def log_stands_still():
                time.sleep(1)
                sizes.append(Path("run/metrics.jsonl").stat().st_size)
                return sizes[-1] == sizes[-2]

            wait_for(log_stands_still, process)
            for _ in range(2):
                assert process.poll() is None
                process.send_signal(signal.SIGINT)
                time.sleep(0.3)
            # Workers share the pipe, so it closes only once they have gone too.
            assert (
                process.communicate(timeout=120)[1].endswith(b"interrupted\n") and process.returncode == 130
            )
        finally:
            process.kill()
    assert json.loads(str(np.load("run/checkpoint.npz")["header"]))["metrics"]["iteration"] > 0
    assert jars.load("run").params
