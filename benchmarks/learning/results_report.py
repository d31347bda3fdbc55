"""The tables and curves of the records that `results.py` makes."""

import math
import re
import statistics
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness.records import read
from benchmarks.harness.timing import Result
from jars import names

# The first is the ARS paper's.
THRESHOLDS = {
    "swimmer": (325,),
    "hopper": (3120,),
    "halfcheetah": (3430, 5500),
    "walker2d": (4390,),
    "ant": (3580,),
    "humanoid": (6000,),
}
# What the long presets aim at.
TARGETS = {"hopper": 3900, "halfcheetah": 11_000, "walker2d": 9000, "ant": 7000, "humanoid": 10_000}
SUITES = ("paper", "variants", "presets", "ranks", "best")


def groups(file: Path) -> dict[tuple[str, str], list[Result]]:
    """The seeds of each task and variant."""
    grouped = defaultdict(list)
    for record in sorted(read(file), key=lambda record: names.GYMNASIUM_TASKS.index(record["task"])):
        grouped[record["task"], record["variant"]].append(record)
    return grouped


def costs(records: list[Result], level: int, unit: str) -> list[float]:
    """Each seed's cost of reaching a level. One that never did counts as infinite, and is not left out."""
    return [(record["reached"][str(level)] or {unit: math.inf})[unit] for record in records]


def figure(value: float) -> str:
    if value == math.inf:
        return "never"
    return f"{value / 1e6:.1f}M" if value >= 1e6 else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}"


def table(headings: list[str], rows: list[list[str]]) -> list[str]:
    rule = ["---" if heading in ("Task", "Method") else "--:" for heading in headings]
    return [f"| {' | '.join(headings)} |", f"|{'|'.join(rule)}|", *(f"| {' | '.join(row)} |" for row in rows)]


def best(records: list[Result]) -> Result:
    """By its evaluations in training. The score in Gymnasium plays no part, and so stays unbiased."""
    return max(records, key=lambda record: record["best"])


def tables(folder: Path, suite: str) -> str:
    """What reaching each threshold cost, and the final scores. The peers stand beside the presets."""
    grouped = groups(folder / f"{suite}.jsonl")
    if suite == "best" and grouped:
        return _records([record for (record,) in grouped.values()])
    if suite == "presets":
        grouped |= groups(folder / "peers.jsonl")
    in_package = {record["task"]: record["gymnasium"] for record in read(folder / "shipped.jsonl")}
    reaching, scores = [], []
    for (task, variant), records in grouped.items():
        for level in THRESHOLDS.get(task, ())[: None if variant == "preset" else 1]:
            seconds = costs(records, level, "seconds")
            medians = [statistics.median(costs(records, level, x)) for x in ("episodes", "steps", "seconds")]
            reached = f"{sum(map(math.isfinite, seconds))} of {len(records)}"
            reaching.append([task, variant, str(level), reached, *map(figure, medians)])
        whole = statistics.median(record["total"]["seconds"] for record in records)
        finals = sorted(record["gymnasium"] for record in records)
        shipped = [figure(in_package[task]) if variant == "preset" and task in in_package else ""] * (
            suite == "presets"
        )
        figures = map(figure, (whole, statistics.median(finals), finals[0], finals[-1]))
        scores.append([task, variant, str(len(records)), *figures, *shipped])
    if not grouped:
        return "Not measured."
    headings = ["Task", "Method", "Threshold", "Reached", "Episodes", "Steps", "Seconds"]
    endings = ["Task", "Method", "Seeds", "Whole run, s", "Median score", "Lowest", "Highest"]
    endings += ["Shipped"] * (suite == "presets")
    return "\n".join([*table(headings, reaching), "", *table(endings, scores)])


def _records(records: list[Result]) -> str:
    rows = [
        [x["task"], str(x["seed"]), f"{x['total']['steps'] / 1e6:,.0f}M", f"{x['total']['seconds'] / 60:.0f}"]
        + [f"{number:,.0f}" for number in (x["gymnasium"], x["deviation"], TARGETS[x["task"]])]
        for x in records
    ]
    return "\n".join(table(["Task", "Seed", "Steps", "Minutes", "Score", "Deviation", "Aim"], rows))


def filled(page: str, folder: Path) -> str:
    """The page with each suite's tables between `<!-- SUITE -->` and `<!-- end -->`."""
    marked = rf"<!-- ({'|'.join(SUITES)}) -->\n.*?<!-- end -->"
    return re.sub(
        marked, lambda x: f"<!-- {x[1]} -->\n{tables(folder, x[1])}\n<!-- end -->", page, flags=re.S
    )


def plot(folder: Path) -> None:
    """A picture for each suite of several seeds: by seconds for presets, and else by episodes."""
    for suite in SUITES[:-1]:
        grouped = {key: x for key, x in groups(folder / f"{suite}.jsonl").items() if key[0] in THRESHOLDS}
        if not grouped:
            continue
        columns = {"variants": 4, "ranks": 2}.get(suite, 3)
        rows, column = -(-len(grouped) // columns), int(suite == "presets")
        whole = Figure(figsize=(10, 2.2 * rows), layout="constrained")
        for place, ((task, variant), records) in enumerate(grouped.items()):
            first = whole.axes[0] if suite == "ranks" and place else None
            axes = whole.add_subplot(rows, columns, place + 1, sharey=first)
            for record in records:
                curve = np.array(record["curve"])
                reached = record["reached"][str(THRESHOLDS[task][0])]
                axes.plot(curve[:, column], curve[:, 2], linewidth=0.9, color="C0" if reached else "C3")
            axes.axhline(THRESHOLDS[task][0], color="grey", linestyle=":")
            axes.set_title(f"{task}, {variant}" if suite in ("variants", "ranks") else task, fontsize=10)
            axes.locator_params(nbins=4)
        whole.supxlabel("seconds" if column else "episodes", fontsize=10)
        whole.supylabel("evaluated return", fontsize=10)
        whole.savefig(folder / f"{suite}.png", dpi=80)
