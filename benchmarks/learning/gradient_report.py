"""The records of `gradient_methods.py` as a table and a figure."""

import statistics
from pathlib import Path

from benchmarks.learning import results_report
from jars.viz import curves, plots

FILE = "gradient_methods.jsonl"


def table(folder: Path) -> str:
    """Each figure is the median of the seeds."""
    rows = []
    for (task, method), records in results_report.groups(folder / FILE).items():
        ends = [[*record["curve"][-1][:2], record["gymnasium"]] for record in records]
        medians = map(statistics.median, zip(*ends, strict=True))
        rows.append([task, method, *map(results_report.figure, medians)])
    return "\n".join(results_report.table(["Task", "Method", "Seconds", "Steps", "Score"], rows))


def plot(folder: Path) -> None:
    panels: dict[str, dict[str, curves.Curve]] = {}
    for (task, method), records in results_report.groups(folder / FILE).items():
        runs = [curves.Run([{"seconds": x, "eval_return": y} for x, _, y in own["curve"]]) for own in records]
        panels.setdefault(task, {})[method] = curves.curve(runs, "eval_return", "seconds")
    plots.draw(panels, "eval_return", "seconds").savefig(folder / "gradient_methods.png", dpi=80)
