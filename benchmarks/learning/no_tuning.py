"""What `auto` reaches with no settings, and how it compares with ARS and PPO on the same physics.

    python -m benchmarks.learning.no_tuning                         # everything that is not yet recorded
    python -m benchmarks.learning.no_tuning control --tasks FishSwim
    python -m benchmarks.learning.no_tuning --report-only

Each run is scored in fresh episodes on MuJoCo C, and adds a line to OUT/auto_SUITE.jsonl, so the command can
be stopped at any time. Delete a line to repeat its run. From the default OUT the tables go to
docs/results/no-tuning.md. Leave the machine idle: the seconds count.
"""

import itertools
import re
import shlex
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import jars
from benchmarks.harness import ROOT, in_gymnasium, parser_for, records, training
from benchmarks.harness.timing import Result
from benchmarks.learning.results import Run
from benchmarks.learning.results_report import figure, table
from jars import names

PAGE = ROOT / "docs" / "results" / "no-tuning.md"
ROBOTS = ("halfcheetah", "ant", "humanoid")
# The settings were tuned on seeds below 10.
FIRST_SEED, EPISODES = 100, 32

# The final scores of Playground's PPO and SAC, from the results in github.com/cvoelcker/reppo.
PUBLISHED = {
    "AcrobotSwingup": (222, 41),
    "AcrobotSwingupSparse": (12, 0),
    "BallInCup": (565, 971),
    "CartpoleBalance": (1000, 994),
    "CartpoleBalanceSparse": (999, 1000),
    "CartpoleSwingup": (693, 862),
    "CartpoleSwingupSparse": (158, 471),
    "CheetahRun": (825, 905),
    "FingerSpin": (570, 878),
    "FingerTurnEasy": (970, 927),
    "FingerTurnHard": (953, 731),
    "FishSwim": (632, 460),
    "HopperHop": (2, 122),
    "HopperStand": (205, 156),
    "HumanoidRun": (143, 184),
    "HumanoidStand": (787, 883),
    "HumanoidWalk": (403, 893),
    "PendulumSwingup": (63, 96),
    "PointMass": (897, 892),
    "ReacherEasy": (982, 958),
    "ReacherHard": (978, 946),
    "SwimmerSwimmer6": (579, 416),
    "WalkerRun": (601, 711),
    "WalkerStand": (983, 984),
    "WalkerWalk": (969, 974),
}
# No episode of the control suite can score more than 1,000.
SOLVED = 970
# The mean leaves out the tasks that not every published method has a score for.
NOT_IN_THE_MEAN = ("AcrobotSwingupSparse", "PointMass", "SwimmerSwimmer6")

# The best that tuning has found for ARS with a linear policy. HalfCheetah's are its preset.
TUNED_ARS = {
    "halfcheetah": "--iterations=none",
    "ant": "--num-directions=32 --num-top=16 --step-size=0.015 --noise-std=0.025 --starts=paired --raw-units "
    "--policy-options='{bias: true}' --reward-shift=0.5 --observation-clip=3 --entrants=4 "
    "--turn-iterations=60 --iterations=800",
    "humanoid": "--num-directions=230 --step-size=0.02 --noise-std=0.0075 --raw-units --iterations=none",
}


def methods() -> Iterator[Run]:
    for task, method in itertools.product(ROBOTS, ("ars", "ppo", "auto")):
        own = shlex.split(TUNED_ARS[task]) if method == "ars" else ()
        yield Run(task, method, FIRST_SEED, (task, f"--strategy={method}", "--max-seconds=60", *own))


def robots() -> Iterator[Run]:
    for seed, task in itertools.product(range(FIRST_SEED, FIRST_SEED + 3), ROBOTS):
        yield Run(task, "auto", seed, (task, "--strategy=auto", "--max-seconds=300"))


def new() -> Iterator[Run]:
    for seed, task in itertools.product(range(FIRST_SEED, FIRST_SEED + 5), ("drone", "crane", "tray")):
        yield Run(
            task, "auto", seed, (f"{Path(__file__).with_name('new_tasks.py')}:{task}", "--max-seconds=30")
        )


def control() -> Iterator[Run]:
    for task in PUBLISHED:
        limits = ("--max-seconds=300", f"--target-return={SOLVED}")
        yield Run(task, "auto", FIRST_SEED, (f"playground:{task}", *limits))


SUITES = {suite.__name__: suite for suite in (methods, robots, new, control)}


def measured(run: Run) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        trained = training.train(Path(scratch), *run.arguments, f"--seed={run.seed}", "--no-report")
        if run.task in names.TASKS:
            result = {"returns": in_gymnasium.returns(run.task, jars.load(scratch), EPISODES)}
        else:
            result = trained.evaluate("--physics=mujoco", f"--episodes={EPISODES}", "--seed=1")
    # An episode that diverged has no return, and counts as 0.
    returns, last = np.nan_to_num(np.array(result["returns"], float)), trained.lines[-1]
    return {
        "score": round(float(returns.mean()), 1),
        "error": round(float(returns.std()) / len(returns) ** 0.5, 1),
        "success_rate": result.get("success_rate"),
        "steps": last["env_steps"],
        "seconds": round(last["seconds"]),
        "whole_seconds": round(trained.seconds),
        "stages": last.get("stages"),
    }


def tables(folder: Path, suite: str) -> str:
    grouped: dict[tuple[str, str], list[Result]] = {(run.task, run.variant): [] for run in SUITES[suite]()}
    for record in records.read(folder / f"auto_{suite}.jsonl"):
        grouped[record["task"], record["variant"]].append(record)
    if not any(grouped.values()):
        return "Not measured."
    if suite == "control":
        return _beside_the_published({task: seeds[0] for (task, _), seeds in grouped.items() if seeds})

    def row(task: str, method: str, seeds: list[Result]) -> list[str]:
        each = [f"{x['success_rate']:.0%}" if suite == "new" else figure(x["score"]) for x in seeds]
        medians = [figure(statistics.median(x[name] for x in seeds)) for name in ("score", "steps")]
        seconds = f"{statistics.median(x['seconds'] for x in seeds):.0f}"
        return [task, method, *medians, seconds, ", ".join(each), _cores(seeds)]

    each = "Successes of each seed" if suite == "new" else "Each seed"
    headings = ["Task", "Method", "Score", "Steps", "Seconds", each, "Cores"]
    return "\n".join(table(headings, [row(*name, seeds) for name, seeds in grouped.items() if seeds]))


def _beside_the_published(found: dict[str, Result]) -> str:
    rows = [
        [task, f"{x['score']:.0f} ± {x['error']:.0f}", *map(str, PUBLISHED[task]), _cores([x])]
        for task, x in found.items()
    ]
    counted = [(x["score"], *PUBLISHED[task]) for task, x in found.items() if task not in NOT_IN_THE_MEAN]
    rows.append([f"Mean of {len(counted)}", *(f"{mean:.0f}" for mean in np.mean(counted, 0)), ""])
    return "\n".join(table(["Task", "`auto`", "Playground's PPO", "Playground's SAC", "Cores"], rows))


def _cores(seeds: list[Result]) -> str:
    return " or ".join(sorted({record["machine"].split()[-2] for record in seeds}))


def filled(page: str, folder: Path) -> str:
    """The page with each suite's table between `<!-- SUITE -->` and `<!-- end -->`."""
    marked = rf"<!-- ({'|'.join(SUITES)}) -->\n.*?<!-- end -->"
    return re.sub(
        marked, lambda x: f"<!-- {x[1]} -->\n{tables(folder, x[1])}\n<!-- end -->", page, flags=re.S
    )


def main() -> None:
    parser = parser_for("learning.no_tuning", __doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; default all")
    parser.add_argument("--tasks", nargs="+", metavar="TASK")
    parser.add_argument("--out", type=Path, default=records.FOLDER)
    parser.add_argument("--report-only", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()}; choose from {', '.join(SUITES)}")

    for suite in options.suites or SUITES:
        file = options.out / f"auto_{suite}.jsonl"
        for run in () if options.report_only else SUITES[suite]():
            name = {"task": run.task, "variant": run.variant, "seed": run.seed}
            if run.task in (options.tasks or [run.task]) and not records.has(file, name):
                records.put(file, record := name | measured(run))
                print(record, flush=True)
        print(f"\n## {suite}\n\n{tables(options.out, suite)}")
    if options.out == records.FOLDER:
        PAGE.write_text(filled(PAGE.read_text("utf-8"), options.out), "utf-8")


if __name__ == "__main__":
    main()
