"""Seconds from `jars train` to its first generation, for each of some models, from an empty cache.

    python -m benchmarks.speed.start MODEL.xml ...

Each model becomes a task of one's own with no settings, and so is trained by `auto`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jars
from benchmarks.harness import ROOT, parser_for
from benchmarks.speed import subject
from jars.envs.robot import models


def task(path: str) -> jars.Task:
    return subject.task_of(models.load(path))


def first_generation(folder: Path, *arguments: str) -> tuple[float, str]:
    """The seconds until a run in this folder has logged a generation, and what it printed.

    Its cache lies beside the folder. A run that fails raises `RuntimeError` with its last line.
    """
    command = [sys.executable, "-m", "jars.train", *arguments, f"--out={folder}", "-n1", "--no-report"]
    environment = os.environ | {"JARS_CACHE_DIR": str(folder.parent / "cache")}
    start, log, printed = time.perf_counter(), folder / "metrics.jsonl", folder.with_suffix(".txt")
    with (
        printed.open("w") as file,
        subprocess.Popen(command, cwd=ROOT, env=environment, stdout=file, stderr=file) as process,
    ):
        while process.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.02)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise RuntimeError(f"after {seconds:.0f} s, {printed.read_text().splitlines()[-1]}")
    return seconds, printed.read_text()


def main() -> None:
    parser = parser_for("speed.start", __doc__)
    parser.add_argument("models", nargs="+", type=Path)
    paths = parser.parse_args().models
    print("| Model | Seconds | Runs on |\n|---|--:|---|")
    for path in paths:
        options = f"--task-options={{path: '{path.resolve()}'}}"
        with tempfile.TemporaryDirectory() as root:
            try:
                seconds, printed = first_generation(Path(root, "run"), f"{__file__}:task", options)
                result = f"{seconds:.0f} | {'MuJoCo C' if 'runs on MuJoCo' in printed else 'a kernel'}"
            except RuntimeError as error:
                result = f"| {error}"
        print(f"| {path.parent.name}/{path.stem} | {result} |", flush=True)


if __name__ == "__main__":
    main()
