"""The benchmarks start, and so do the processes that they start."""

import runpy
import sys

import gymnasium
import numpy as np
import pytest

from benchmarks.harness import ROOT, timing
from benchmarks.learning import cold_runs
from benchmarks.speed import replay

# Those whose docstring shows a command.
COMMANDS = sorted(
    name
    for path in (ROOT / "benchmarks").rglob("*.py")
    for name in [".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__main__")]
    if f"python -m {name}" in path.read_text()
)


@pytest.mark.filterwarnings("ignore:.* found in sys.modules")
@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit) as ending:
        runpy.run_module(name, run_name="__main__")
    assert ending.value.code == 0 and capsys.readouterr().out.startswith("usage: ")


def test_a_case_runs_in_a_process_of_its_own():
    assert timing.isolated("harness.timing.summary", [1, 2, 6]) == {"median": 2, "low": 1, "high": 6}
    assert timing.isolated("harness.timing.summary", [])["failed"].startswith("statistics.StatisticsError")


def test_another_python_replays_the_episodes():
    recording = replay.record(gymnasium.make("InvertedPendulum-v5"), [lambda observation: np.ones(1)])
    with replay.elsewhere(recording, sys.executable) as other:
        assert other() == recording.steps > 0


@pytest.mark.slow
def test_a_cold_run_is_trained_with_its_flags_and_scored(tmp_path, capsys):
    flags = ["--iterations=2", "--target-return=none"]
    cold_runs.main(["inverted_pendulum", "--seeds=3", "--episodes=2", f"--out={tmp_path}", "--", *flags])
    cells = [cell.strip() for cell in capsys.readouterr().out.splitlines()[-1].split("|")[1:-1]]
    row = dict(zip(cold_runs.HEADINGS, cells, strict=True))
    assert (row["Task"], row["Seed"]) == ("inverted_pendulum", "3")
    assert 1 <= float(row["On MuJoCo C"].split(" ± ")[0]) <= 1000
    assert len((tmp_path / "inverted_pendulum-3" / "metrics.jsonl").read_text().splitlines()) == 2
