"""Groups of seeds side by side: the numbers of `jars compare`, as a table and as CSV."""

import csv
import io
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jars.errors import JarsError, unknown
from jars.runs import groups as grouping
from jars.runs.groups import Group
from jars.runs.status import figure
from jars.text import printable
from jars.viz import curves
from jars.viz.curves import Run


class Row(NamedTuple):
    """One group, by each run's last evaluation. The costs are medians, in which never is infinite."""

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
        runs = [run for run in (_cut(run, max_steps) for run in group.runs) if run.scored(metric)]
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
        runs = kept[label].runs if label in kept else []
        if missing := len(group.runs) - len(runs):
            warn(f"{label}: {missing} of {len(group.runs)} runs have no {metric} yet, and are left out")
        if unfinished := sum(not run.is_finished for run in runs):
            warn(f"{label}: {unfinished} of {len(runs)} runs are unfinished, and count as they stand")
    if len({_yardstick(group) for group in kept.values()}) > 1:
        tasks = dict.fromkeys(map(grouping.task_of, kept.values()))
        what = (
            f"tasks ({'; '.join(tasks)})" if len(tasks) > 1 else "tasks, in their horizon, physics or files"
        )
        warn(f"these groups are of different {what}, so their returns are not on one scale")
    return kept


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
            level = target if has_target else min(scores[name][0] for name in alike)
        totals = [statistics.median(run.lines[-1][name] for run in runs) for name in ("env_steps", "seconds")]
        costs = [[run.cost(metric, level, against) for run in runs] for against in ("steps", "seconds")]
        counts = len(runs), sum(not run.is_finished for run in runs)
        reaching = level, sum(map(math.isfinite, costs[0])), *map(statistics.median, costs)
        found.append(Row._make([label, task, *counts, *scores[label], *totals, *reaching]))
    return found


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
            figure(row.iqm),
            "-" if math.isnan(row.low) else f"[{figure(row.low)}, {figure(row.high)}]",
            f"{row.steps:,.0f}",
            figure(row.threshold),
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


def _cut(run: Run, max_steps: int | None) -> Run:
    if max_steps is None or not run.lines or run.lines[-1]["env_steps"] < max_steps:
        return run
    # As in training, the generation that passes the limit still counts.
    last = next(place for place, line in enumerate(run.lines) if line["env_steps"] >= max_steps)
    return Run(run.lines[: last + 1])


def _yardstick(group: Group) -> tuple[Any, ...]:
    settings = group.settings
    physics = "native" if settings["physics"] in ("mjx", "mujoco", "jars") else settings["physics"]
    return grouping.task_of(group), settings["task"], settings["horizon"], physics
