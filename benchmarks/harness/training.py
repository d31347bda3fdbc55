"""Trains with `jars train` and scores with `jars eval`, each in a new process, as a user would."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import records
from benchmarks.harness.timing import Result
from jars.cli import flags

_JARS = (sys.executable, "-m", "jars")


class Trained(NamedTuple):
    """A run that has ended."""

    folder: Path
    seconds: float  # of the whole command, with start-up and compilation
    lines: list[Result]  # of its log, whose seconds leave those out

    @property
    def evaluations(self) -> list[Result]:
        """The lines of the generations that were evaluated."""
        return [line for line in self.lines if line.get("eval_return") is not None]

    def evaluate(self, *arguments: str) -> Result:
        """What `jars eval --json` reports for the run's policy, or no return if every episode diverged."""
        done = subprocess.run(
            [*_JARS, "eval", self.folder, "--json", *arguments], capture_output=True, text=True
        )
        if "every episode diverged" in done.stderr:
            return {"returns": [None]}
        if done.returncode:
            raise SystemExit(done.stderr)
        return json.loads(done.stdout)


def settings(*arguments: str) -> Result:
    """What `jars train` makes of these arguments."""
    return flags.read(arguments).config.as_dict()


def train(folder: Path, *arguments: str | Path, cold: bool = False) -> Trained:
    """Runs `jars train ARGUMENTS --out FOLDER`. A cold run starts from an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | ({"JARS_CACHE_DIR": cache} if cold else {})
        command, began = [*_JARS, "train", *arguments, f"--out={folder}"], time.perf_counter()
        # On Ctrl-C, `subprocess.run` would kill the run before it has saved its checkpoint.
        if status := subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL).wait():
            raise SystemExit(status)
        seconds = time.perf_counter() - began
    return Trained(folder, seconds, records.read(folder / "metrics.jsonl"))
