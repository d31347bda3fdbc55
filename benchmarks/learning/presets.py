"""Trains each preset from the command line, and scores its policy in Gymnasium itself on fresh episodes.

python -m benchmarks.learning.presets halfcheetah --seeds 5 --cold
python -m benchmarks.learning.presets halfcheetah --seeds 1 -- --strategy cma_es
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import jars
from benchmarks.harness import in_gymnasium
from jars import names


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=names.GYMNASIUM_TASKS, type=names.task_name)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=10)
    parser.add_argument("--cold", action="store_true", help="start each run with an empty cache")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options, flags = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]

    print("| Task | Seed | Command s | Steps | Best in jars | In Gymnasium |\n|---|--:|--:|--:|--:|--:|")
    for task in options.tasks:
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as scratch:
                run = (options.out or Path(scratch)) / f"{task}-{seed}"
                command = [
                    sys.executable,
                    "-m",
                    "jars.train",
                    task,
                    "--seed",
                    str(seed),
                    "--out",
                    str(run),
                    *flags,
                ]
                environment = os.environ | ({"JARS_CACHE_DIR": scratch} if options.cold else {})
                start = time.perf_counter()
                subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
                seconds = time.perf_counter() - start
                lines = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
                best = max(line["eval_return"] for line in lines if line.get("eval_return") is not None)
                scores = in_gymnasium.returns(task, jars.load(run), options.episodes)
            score = f"{scores.mean():.1f} ± {scores.std() / np.sqrt(len(scores)):.1f}"
            print(
                f"| {task} | {seed} | {seconds:.0f} | {lines[-1]['env_steps']:,} | {best:.1f} | {score} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
