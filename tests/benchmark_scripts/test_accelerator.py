"""The accelerator benchmark, on the CPU."""

import os
import re
from pathlib import Path

import pytest

from benchmarks import accelerator
from benchmarks.harness import turns
from benchmarks.learning import populations

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the benchmark pauses processes by a signal")

CASES = """
import os, time
from benchmarks.harness import turns
from benchmarks.learning import populations

def slow():
    yield {"row": 0}
    time.sleep(3600)

def broken():
    yield {"row": 0}
    raise ValueError("no such robot")

def busy(path):
    while not os.path.exists(path + ".seen"):
        with open(path + ".new", "w") as file:
            file.write(str(os.getpid()))
        os.replace(path + ".new", path)
        time.sleep(0.01)
    yield {}

def watchful(path):
    while not os.path.exists(path):
        time.sleep(0.01)
    turns.wait_for_turn()
    while "stopped" not in open(f"/proc/{open(path).read()}/status").read():
        time.sleep(0.01)
    open(path + ".seen", "w").close()
    yield {"saw": "it stopped"}
"""


@pytest.fixture
def rows(tmp_path, monkeypatch):
    (tmp_path / "toy.py").write_text(CASES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return lambda *cases, seconds=60: [(x.function, *rest) for x, *rest in turns.run(cases, 2, seconds)]


def test_a_case_that_outlasts_its_time_is_ended(rows):
    last = rows(turns.Case("toy.slow", [], 2), seconds=0.5)[-1]
    assert last[1] == 1 and last[2]["failed"].startswith("not finished")


def test_a_case_that_fails_keeps_its_rows_and_names_the_cause(rows):
    failure = {"failed": "ValueError: no such robot"}
    assert [row[1:] for row in rows(turns.Case("toy.broken", [], 3))] == [
        (0, {"row": 0}),
        (1, failure),
        (2, failure),
    ]


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="reads /proc")
def test_the_others_are_paused_during_a_turn(rows, tmp_path):
    cases = [turns.Case(f"toy.{name}", [str(tmp_path / "pid")], 1) for name in ("busy", "watchful")]
    assert rows(*cases) == [("toy.watchful", 0, {"saw": "it stopped"}), ("toy.busy", 0, {})]


def test_agreement_that_was_not_shown_is_a_failure(capsys):
    assert accelerator.main(["--seconds", "0"]) == 1
    out = capsys.readouterr().out
    assert "halfcheetah | jars, kernel | 1,024 | no time left" in out
    assert "humanoid | MJX | 131,072 | no time left" in out


@pytest.mark.slow
def test_it_checks_agreement_and_then_measures(capsys):
    arguments = "--tasks inverted_pendulum --engines kernel spring --populations 64 --horizon 5"
    assert accelerator.main(arguments.split()) == 0
    out = capsys.readouterr().out
    assert "(cpu)" in out
    for title in "jars, kernel", "Brax spring":
        assert re.search(rf"by CPU lanes: agrees.*{title} \| 64 \| [\d,]+ steps/s", out, re.DOTALL)


@pytest.mark.slow
def test_each_population_gets_a_row_and_a_bad_run_says_why(capsys):
    populations.main(["--seconds", "0.3", "lqr --strategy ars --num-directions 3", "no_such_task"])
    out = capsys.readouterr().out
    assert re.search(r"--num-directions 3 \| 6 \| [\d,.]+ \| [\d,]+ \|", out) and "unknown task" in out
