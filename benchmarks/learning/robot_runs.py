"""Runs `jars train TASK` from an empty cache, and scores the result on MuJoCo C.

python -m benchmarks.learning.robot_runs go1 --seeds 11 12 13 14 15
python -m benchmarks.learning.robot_runs FOLDER/scene.xml playground:CheetahRun --episodes 32 [-- more flags]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def row(task: str, seed: int, episodes: int, flags: list[str], out: Path) -> str:
    with tempfile.TemporaryDirectory() as cache:

        def jars(*arguments: object) -> str:
            command = [sys.executable, "-m", "jars", *map(str, arguments)]
            return subprocess.check_output(command, env=os.environ | {"JARS_CACHE_DIR": cache}, text=True)

        began = time.perf_counter()
        jars("train", task, "--seed", seed, "--out", out, "--overwrite", *flags)
        seconds = time.perf_counter() - began
        result = json.loads(
            jars("eval", out, "--physics", "mujoco", "--json", "--episodes", episodes, "--seed", 1)
        )
    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    best = max(line.get("eval_return") or 0 for line in lines)
    outcomes = "".join(
        f" {result[name]:.3f} |" for name in ("fell", "speed_error", "turn_error") if name in result
    )
    steps = lines[-1]["env_steps"] / 1e6
    figures = " | ".join(f"{x:.0f}" for x in (seed, seconds, steps, best, result["mean_return"]))
    return f"| {task} | {figures} |{outcomes}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    split = [*sys.argv, "--"].index("--")
    arguments = parser.parse_args(sys.argv[1:split])
    print(
        "| Task | Seed | Seconds | Million steps | Return | On MuJoCo C | fell | speed_error | turn_error |"
    )
    for task in arguments.tasks:
        for seed in arguments.seeds:
            name = "-".join([*Path(task).parts[-2:], str(seed)]).replace(":", "-").replace(".", "-")
            print(
                row(task, seed, arguments.episodes, sys.argv[split + 1 :], arguments.out / name), flush=True
            )


if __name__ == "__main__":
    main()
