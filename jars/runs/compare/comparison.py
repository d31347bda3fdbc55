"""Groups of seeds side by side: the numbers of `jars compare`, as a table and as CSV."""

import csv
import io
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jars._base.text import printable
from jars.errors import JarsError, unknown
from jars.runs.compare import groups as grouping
from jars.runs.compare.groups import Group
from jars.runs.status import figure
from jars.viz import curves
from jars.viz.curves import Run

# Budgets that differ by more than this factor get a warning.
_UNEQUAL = 1.25


class Row(NamedTuple):
    """One group, by each run's last evaluation. A cost is infinite where most runs never got there."""

    label: str
    task: str
    runs: int  # that have an evaluation
    unfinished: int  # among those
    iqm: float
    low: float
    high: float
    steps: float
    seconds: float
    threshold: float
    reached: int
    steps_to_threshold: float
    seconds_to_threshold: float


def usable(
    groups: Sequence[Group],
    labels: Sequence[str],
    metric: str,
    max_steps: int | None,
    warn: Callable[[str], None],
) -> dict[str, Group]:
    """The groups by label, with their runs that have this figure, cut at `max_steps`."""
    kept = {}
    for label, group in zip(labels, groups, strict=True):
        runs = [run for run in (_cut(run, metric, max_steps) for run in group.runs) if run.scored(metric)]
        if runs:
            kept[label] = group._replace(runs=runs)
    if not kept:
        known = dict.fromkeys(
            name for group in groups for run in group.runs for line in run.lines for name in line
        )
        if known and metric not in (*known, "eval_return"):
            raise unknown("metric", metric, known)
        raise JarsError(f"no run has an evaluation {f'within {max_steps:,} steps' if max_steps else 'yet'}")
    for label, group in zip(labels, groups, strict=True):
        for doubt in _doubts(group, kept[label].runs if label in kept else [], metric, max_steps):
            warn(f"{label}: {doubt}")
    ends = [statistics.median(run.lines[-1]["env_steps"] for run in group.runs) for group in kept.values()]
    if len({_yardstick(group) for group in kept.values()}) > 1:
        tasks = dict.fromkeys(map(grouping.task_of, kept.values()))
        what = (
            f" ({'; '.join(tasks)})" if len(tasks) > 1 else ", in their horizon, physics, model or opponent"
        )
        warn(f"these groups are of different tasks{what}, so their returns are not on one scale")
    elif max(ends) > _UNEQUAL * min(ends):
        warn(f"these groups trained for {min(ends):,.0f} to {max(ends):,.0f} steps; see --max-steps")
    return kept


def _doubts(group: Group, runs: Sequence[Run], metric: str, max_steps: int | None) -> Iterator[str]:
    """What a reader should know of a group, of whose runs these count."""
    if missing := len(group.runs) - len(runs):
        yield f"{missing} of {len(group.runs)} runs have no {metric} yet, and are left out"
    if unfinished := sum(not run.is_finished for run in runs):
        yield f"{unfinished} of {len(runs)} runs are unfinished, and count as they stand"
    if diverged := sum(map(_has_diverged, runs)):
        yield f"{diverged} of {len(runs)} runs diverged in their last evaluation, and count as the worst"
    if len(set(group.seeds)) < len(group.seeds):
        yield "some runs have the same seed, so they are not independent"
    if len(set(group.limits)) > 1 and max_steps is None:
        yield "its runs have different limits; --max-steps gives them one budget"


def rows(groups: dict[str, Group], metric: str, threshold: float | None) -> list[Row]:
    """Without a threshold, each task has the target that its groups share, or else their lowest score."""
    scores = {
        label: [
            float(x)
            for x in curves.estimate(np.array([run.scored(metric)[-1][metric] for run in group.runs], float))
        ]
        for label, group in groups.items()
    }
    found = []
    for label, group in groups.items():
        task, runs = grouping.task_of(group), group.runs
        alike = {name: other for name, other in groups.items() if grouping.task_of(other) == task}
        target, *others = {other.settings["target_return"] for other in alike.values()}
        level = threshold
        if level is None:
            has_target = target is not None and not others and metric == "eval_return"
            finite = [scores[name][0] for name in alike if math.isfinite(scores[name][0])]
            level = target if has_target else min(finite, default=math.inf)
        totals = [statistics.median(run.lines[-1][name] for run in runs) for name in ("env_steps", "seconds")]
        costs = [[run.cost(metric, level, against) for run in runs] for against in ("steps", "seconds")]
        counts = len(runs), sum(not run.is_finished for run in runs)
        reaching = level, sum(map(math.isfinite, costs[0])), *map(_typical, costs)
        found.append(Row._make([label, task, *counts, *scores[label], *totals, *reaching]))
    return found


def _typical(costs: Sequence[float]) -> float:
    """The median. Where just half of the runs got there, that is the last of those."""
    return median if math.isfinite(median := statistics.median(costs)) else statistics.median_low(costs)


def table(found: Sequence[Row], metric: str) -> list[str]:
    """Lines for a terminal."""
    name = "return" if metric == "eval_return" else metric
    interval = f"{curves.CONFIDENCE:.0%} interval"
    cells = [
        [
            "group",
            "runs",
            f"IQM {name}",
            interval,
            "steps",
            "threshold",
            "reached",
            "steps to it",
            "seconds to it",
        ]
    ]
    cells += [
        [
            printable(row.label),
            str(row.runs),
            figure(row.iqm) if math.isfinite(row.iqm) else "diverged",
            "-" if math.isnan(row.low) else f"[{figure(row.low)}, {figure(row.high)}]",
            f"{row.steps:,.0f}",
            figure(row.threshold if math.isfinite(row.threshold) else None),
            f"{row.reached} of {row.runs}",
            "never" if math.isinf(row.steps_to_threshold) else f"{row.steps_to_threshold:,.0f}",
            "never" if math.isinf(row.seconds_to_threshold) else f"{row.seconds_to_threshold:,.2f}",
        ]
        for row in found
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in cells]
    return [
        *lines,
        "IQM: the interquartile mean of each run's last evaluation. Steps and seconds are medians.",
    ]


def as_csv(header: Sequence[str], lines: Iterable[Sequence[Any]]) -> bytes:
    """A number that does not exist is an empty cell. A spreadsheet takes no text for a formula."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
        return value if math.isfinite(value) else ""

    text = io.StringIO()
    csv.writer(text).writerows([header, *(map(cell, line) for line in lines)])  # type: ignore[list-item]
    return text.getvalue().encode()


def _cut(run: Run, metric: str, max_steps: int | None) -> Run:
    """It ends on its curve at exactly `max_steps`. A large population's last evaluation may be far before."""
    scored = run.scored(metric)
    if max_steps is None or not scored or scored[-1]["env_steps"] < max_steps:
        return run
    if scored[0]["env_steps"] > max_steps:
        return Run([])
    steps, names = [line["env_steps"] for line in scored], (metric, *curves.AXES.values())
    end = {name: float(np.interp(max_steps, steps, [line[name] for line in scored])) for name in names}
    return Run([*(line for line in run.lines if line["env_steps"] < max_steps), end])


def _has_diverged(run: Run) -> bool:
    return any(line["eval_return"] == -math.inf for line in run.scored("eval_return")[-1:])


def _yardstick(group: Group) -> tuple[Any, ...]:
    settings = group.settings
    physics = "native" if settings["physics"] in ("mjx", "mujoco") else settings["physics"]
    others = [f"{name} {x}" for name, x in settings.items() if name.startswith(("randomize", "opponent"))]
    return grouping.task_of(group), settings["task"], settings["horizon"], physics, *sorted(others)
