"""Times `jars train TASK` from an empty cache, and scores its policy in fresh episodes on MuJoCo C.

    python -m benchmarks.learning.cold_runs halfcheetah
    python -m benchmarks.learning.cold_runs go1 --seeds 11 12 13 14 15
    python -m benchmarks.learning.cold_runs FOLDER/scene.xml playground:CheetahRun --episodes 32
    python -m benchmarks.learning.cold_runs halfcheetah -- --strategy cma_es

Gymnasium's tasks are scored in Gymnasium itself, and the others by `jars eval --physics mujoco`. What follows
`--` goes to `jars train`. Leave the machine idle: the seconds count.
"""

import sys
from pathlib import Path

import numpy as np

import jars
from benchmarks.harness import in_gymnasium, parser_for, training
from jars import names

# What a walking robot's evaluation adds.
OUTCOMES = ("fell", "speed_error", "turn_error")
HEADINGS = ("Task", "Seed", "Seconds", "Million steps", "Best in training", "On MuJoCo C", *OUTCOMES)


def row(task: str, seed: int, episodes: int, flags: list[str], out: Path) -> str:
    name = "-".join([*Path(task).parts[-2:], str(seed)]).replace(":", "-").replace(".", "-")
    run = training.train(out / name, task, f"--seed={seed}", "--overwrite", *flags, cold=True)
    if (known_as := training.settings(task, *flags)["task"]) in names.TASKS:
        result = {"returns": in_gymnasium.returns(known_as, jars.load(run.folder), episodes)}
    else:
        result = run.evaluate("--physics=mujoco", f"--episodes={episodes}", "--seed=1")
    # An episode that diverged has no return, and makes the mean NaN.
    returns = np.array(result["returns"], float)
    cells = [
        task,
        str(seed),
        f"{run.seconds:.0f}",
        f"{run.lines[-1]['env_steps'] / 1e6:.1f}",
        f"{max((line['eval_return'] for line in run.evaluations), default=np.nan):.1f}",
        f"{returns.mean():.1f} ± {returns.std() / np.sqrt(len(returns)):.1f}",
        *(f"{result[name]:.3f}" if name in result else "" for name in OUTCOMES),
    ]
    return f"| {' | '.join(cells)} |"


def main(argv: list[str]) -> None:
    parser = parser_for("learning.cold_runs", __doc__)
    parser.add_argument("tasks", nargs="+", metavar="TASK")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--out", type=Path, default=Path("runs/cold"), help="for the runs' folders")
    split = [*argv, "--"].index("--")
    options, flags = parser.parse_args(argv[:split]), argv[split + 1 :]
    print(f"| {' | '.join(HEADINGS)} |\n|---|{'--:|' * (len(HEADINGS) - 1)}", flush=True)
    for task in options.tasks:
        for seed in options.seeds:
            print(row(task, seed, options.episodes, flags, options.out), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
