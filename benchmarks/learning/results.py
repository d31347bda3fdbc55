"""Trains over seeds, and reports how often and how soon each task's threshold is reached.

    python -m benchmarks.learning.results                       # everything that is not yet recorded
    python -m benchmarks.learning.results paper --tasks hopper
    python -m benchmarks.learning.results --report-only

Each finished run adds a line to OUT/SUITE.jsonl, and an interrupted one goes on from its checkpoint, so the
command can be stopped at any time. A run whose settings have changed is run again. The curves go to OUT too,
and from the default OUT the tables go to docs/results/learning.md. Leave the machine idle: the seconds count.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jars
from benchmarks.harness import ROOT, in_gymnasium, parser_for, records, training
from benchmarks.harness.timing import Result
from benchmarks.learning import results_report
from benchmarks.learning.results_report import THRESHOLDS
from jars import names
from jars.files import pretrained
from jars.settings.config import Config

PAGE = ROOT / "docs" / "results" / "learning.md"

PAPER_SEEDS = {"swimmer": 20, "hopper": 20, "halfcheetah": 20, "walker2d": 10, "ant": 5, "humanoid": 2}
# The presets were tuned on seeds from 1,000.
PRESET_SEEDS = dict.fromkeys(("swimmer", "hopper", "halfcheetah", "walker2d"), 10)
PRESET_SEEDS |= dict.fromkeys(("inverted_pendulum", "inverted_double_pendulum"), 3)
VARIANT_SEEDS = 5

# Without the division by the returns' deviation, a step must be far smaller.
VARIANTS = {
    "ars-v2": (),
    "ars-v1-t": (),
    "ars-v1": (),
    "brs": ("--step-size=1e-4", "--num-top=none"),
}

SCORED_EPISODES, EPISODES_OF_THE_BEST, CURVE_POINTS = 10, 100, 30
# The suites whose policies come with the package, and what their names end in.
SHIPPED = {"presets": "", "best": "-best"}


class Run(NamedTuple):
    task: str
    variant: str
    seed: int
    arguments: tuple[str, ...]


def paper() -> Iterator[Run]:
    for task, seeds in PAPER_SEEDS.items():
        for seed in range(seeds):
            yield Run(task, "ars-v2-t", seed, (str(ROOT / "configs" / "paper" / f"{task}.yaml"),))


def variants() -> Iterator[Run]:
    for run in paper():
        if run.task in ("hopper", "halfcheetah") and run.seed < VARIANT_SEEDS:
            for variant, more in VARIANTS.items():
                yield Run(run.task, variant, run.seed, (*run.arguments, f"--strategy={variant}", *more))


def presets() -> Iterator[Run]:
    for task, seeds in PRESET_SEEDS.items():
        for seed in range(seeds):
            yield Run(task, "preset", seed, (task,))


def ranks() -> Iterator[Run]:
    settings = (
        "--strategy=openai_es",
        "--policy=mlp",
        "--num-directions=128",
        "--entrants=1",
        "--iterations=150",
        "--raw-units",
    )
    for variant, more in {"full noise": (), "rank 1": ("--rank=1",)}.items():
        for seed in range(VARIANT_SEEDS):
            yield Run("halfcheetah", variant, seed, ("halfcheetah", *settings, *more))


def best() -> Iterator[Run]:
    for task in results_report.TARGETS:
        yield Run(task, "best", training.settings(f"{task}-best")["seed"], (f"{task}-best",))


SUITES = {suite.__name__: suite for suite in (paper, variants, presets, ranks, best)}


def digest(run: Run) -> str:
    """Stands for the run's settings, as resolved. Defaults are left out, so a new setting changes nothing."""
    settings, defaults = training.settings(*run.arguments), Config().as_dict()
    # These are what a record's run had where its digest does not name them.
    defaults |= {"physics": "native", "raw_units": True, "strategy": "ars"}
    changed = {name: value for name, value in settings.items() if value != defaults[name]}
    return hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:8]


def train(run: Run, folder: Path) -> Result:
    resume = "--resume" if (folder / "checkpoint.npz").exists() else "--overwrite"
    lines = training.train(folder, *run.arguments, f"--seed={run.seed}", "--no-report", resume).lines
    episodes = EPISODES_OF_THE_BEST if run.variant == "best" else SCORED_EPISODES
    scores = in_gymnasium.returns(training.settings(*run.arguments)["task"], jars.load(folder), episodes)
    final = {"gymnasium": round(scores.mean(), 1), "deviation": round(scores.std(), 1)}
    return summary(lines, THRESHOLDS.get(run.task, ())) | final


def summary(lines: list[Result], thresholds: tuple[int, ...]) -> Result:
    """From a run's log: what each threshold cost, or None, what the whole run cost, and a short curve."""

    def cost(line: Result) -> Result:
        return {
            "episodes": line["episodes"],
            "steps": line["env_steps"],
            "seconds": round(line["seconds"], 2),
        }

    scored = [line for line in lines if line.get("eval_return") is not None]
    shown = np.unique(np.linspace(0, len(scored) - 1, CURVE_POINTS).round().astype(int))
    return {
        "reached": {
            str(level): next((cost(line) for line in scored if line["eval_return"] >= level), None)
            for level in thresholds
        },
        "total": cost(lines[-1]),
        "best": round(max(line["eval_return"] for line in scored), 1),
        "curve": [
            [line["episodes"], round(line["seconds"], 1), round(line["eval_return"])]
            for line in (scored[index] for index in shown)
        ],
    }


def record(suite: str, runs: list[Run], out: Path, work: Path) -> None:
    file = out / f"{suite}.jsonl"
    for run in runs:
        new = {"task": run.task, "variant": run.variant, "seed": run.seed, "settings": digest(run)}
        if records.has(file, new):
            continue
        new |= train(run, folder := folder_of(new, work))
        records.put(file, new)
        print(f"{run.task}, {run.variant}, seed {run.seed}: {new['best']} in {new['total']}", flush=True)
        if suite not in SHIPPED:
            shutil.rmtree(folder)


def ship(out: Path, work: Path) -> None:
    """Puts each task's best run of each kind of preset in the package."""
    for suite, ending in SHIPPED.items():
        for (task, _), seeds in results_report.groups(out / f"{suite}.jsonl").items():
            chosen = results_report.best(seeds)
            if (policy := folder_of(chosen, work) / "policy.npz").exists():
                shutil.copyfile(policy, pretrained.FOLDER / f"{task}{ending}.npz")
                if not ending:
                    others = [x for x in records.read(out / "shipped.jsonl") if x["task"] != task]
                    own = {name: chosen[name] for name in ("task", "variant", "seed", "gymnasium")}
                    records.write(out / "shipped.jsonl", [*others, own])
                print(f"Shipped {task}{ending}, seed {chosen['seed']}: {chosen['gymnasium']} in Gymnasium")


def folder_of(record: Result, work: Path) -> Path:
    return work / "{task}-{variant}-{seed}-{settings}".format(**record)


def main(argv: list[str] | None = None) -> None:
    parser = parser_for("learning.results", __doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; default all")
    parser.add_argument("--tasks", nargs="+", choices=names.GYMNASIUM_TASKS, metavar="TASK")
    parser.add_argument("--seeds", type=int, default=1000, help="at most this many for a task")
    parser.add_argument("--out", type=Path, default=records.FOLDER)
    parser.add_argument("--work", type=Path, default=Path("runs/results"), help="for the runs' folders")
    parser.add_argument("--report-only", action="store_true")
    parser.add_argument("--ship", action="store_true", help="then update the package's pretrained policies")
    options = parser.parse_args(argv)
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()}; choose from {', '.join(SUITES)}")

    for suite in () if options.report_only else options.suites or SUITES:
        runs = [run for run in SUITES[suite]() if run.task in (options.tasks or [run.task])]
        record(
            suite,
            [run for run in runs if suite == "best" or run.seed < options.seeds],
            options.out,
            options.work,
        )
    if options.ship:
        ship(options.out, options.work)
    for suite in options.suites or SUITES:
        print(f"\n## {suite}\n\n{results_report.tables(options.out, suite)}")
    if options.out == records.FOLDER:
        PAGE.write_text(results_report.filled(PAGE.read_text("utf-8"), records.FOLDER), "utf-8")
    results_report.plot(options.out)


if __name__ == "__main__":
    main()
