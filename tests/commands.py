"""Fixtures that run the commands in this process."""

import contextlib
import io
import json
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest

from jars import __main__ as console
from jars.runs.train import build

TINY = Path(__file__).with_name("tiny.py")


class Result(NamedTuple):
    status: int
    out: str
    err: str


def run(*argv):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = console.main([str(word) for word in argv])
        except SystemExit as stop:
            status = stop.code
    return Result(status, out.getvalue(), err.getvalue())


@contextlib.contextmanager
def compilations():
    """The names of the functions that XLA compiles within it."""
    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="session")
def jars_command():
    """Runs `jars ARGUMENTS` in this process, and expects `status`."""

    def command(*argv, status=0):
        result = run(*argv)
        assert result.status == status, result
        return result

    return command


@pytest.fixture
def refused(tmp_path, monkeypatch):
    """The one line with which `jars ARGUMENTS` is refused. Only the checker may compile on the way."""
    monkeypatch.chdir(tmp_path)

    def command(*argv):
        # The first key in a process compiles something too.
        jax.random.PRNGKey(0)
        with compilations() as compiled:
            result = run(*argv)
        assert (result.status, result.out) == (2, "") and set(compiled) <= {"jit(one_step)"}, (
            result,
            compiled,
        )
        assert result.err.startswith("error: ") and result.err.count("\n") == 1
        assert not (tmp_path / "runs").exists()
        return result.err

    return command


@pytest.fixture(scope="session")
def slide():
    """The arguments of a small run. Its optimizer and its schedule have state to lose in a resume."""
    return (
        *("train", f"{TINY}:Slide", "--num-directions", 5, "--seed", 3, "--optimizer", "adam"),
        *("--step-size", 0.3, "--final-step-size", 0.1, "--decay-iterations", 8),
        *("--eval-every", 3, "--eval-episodes", 4, "--no-report"),
    )


@pytest.fixture(scope="session")
def finished(jars_command, slide, tmp_path_factory):
    """Ten generations of `slide`, never interrupted: the folder and what was printed."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    return folder, jars_command(*slide, "--iterations", 10, "--out", folder).out


@pytest.fixture(scope="session")
def _compiled_once():
    return {}


@pytest.fixture
def quick(monkeypatch, _compiled_once):
    """Compiles once for all runs of `slide`, where a test is about files and not about the search."""
    real = build.job

    def job(config, **options):
        assert (config.task, config.eval_episodes) == (f"{TINY}:Slide", 4)
        own = real(config, **options)
        first = _compiled_once.setdefault("job", own)
        return own._replace(search_for=first.search_for, compiled=first.compiled)

    monkeypatch.setattr(build, "job", job)


@pytest.fixture(scope="session")
def metrics():
    def not_json(word):
        raise AssertionError(f"{word} is not JSON")

    def read(folder):
        text = (folder / "metrics.jsonl").read_text()
        assert text.endswith("\n") or not text
        return [json.loads(line, parse_constant=not_json) for line in text.splitlines()]

    return read


@pytest.fixture(scope="session")
def outcome(metrics):
    """All that a run leaves behind, bit for bit, apart from its clock and its settings."""

    def read(folder):
        lines = [{**line, "seconds": None} for line in metrics(folder)]
        with np.load(folder / "checkpoint.npz") as file:
            state = {name: file[name].tobytes() for name in file if name != "header"}
            best = json.loads(str(file["header"]))["best"]
        return lines, state, best, (folder / "policy.npz").read_bytes()

    return read
