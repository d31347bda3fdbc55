"""`python -m jars.compare DIR [DIR ...]`: groups of seeds as a table, learning curves and CSV."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from jars._base import declared
from jars._base.terminal import say, warn
from jars.cli.command import Parser, command, flag_type
from jars.errors import JarsError
from jars.files import archive
from jars.runs.compare import comparison, groups
from jars.viz import curves, plots


@command
def main(argv: Sequence[str] | None = None) -> int:
    """Runs `jars compare` with these arguments, or else the process's own, and returns the exit status."""
    arguments = _parser().read(argv)
    _check_files(arguments)
    metric, against = arguments.metric, arguments.against
    distinct = {path.expanduser().resolve(): path for path in arguments.folders}
    found = [group for path in distinct.values() for group in groups.find(path)]
    labels = arguments.labels or groups.labels(found)
    if not len(found) == len(labels) == len(set(labels)):
        raise JarsError(f"there are {len(found)} groups, and each needs a label of its own: give --labels")
    kept = comparison.usable(found, labels, metric, arguments.max_steps, warn)
    for label, group, own in zip(arguments.labels or (), found, groups.labels(found), strict=False):
        say(f"{label} is {own}, in {group.path}")
    rows = comparison.rows(kept, metric, arguments.threshold)
    for line in comparison.table(rows, metric):
        say(line)

    if arguments.csv:
        archive.replace_file(arguments.csv, comparison.as_csv(comparison.Row._fields, rows))
    if arguments.plot or arguments.curves:
        drawn = {label: curves.curve(group.runs, metric, against) for label, group in kept.items()}
        if arguments.curves:
            points = [(label, *point) for label, curve in drawn.items() for point in zip(*curve, strict=True)]
            header = "label", against, "iqm", "low", "high", "runs"
            archive.replace_file(arguments.curves, comparison.as_csv(header, points))
        for path in arguments.plot:
            panels = {title: {x: drawn[own[x]] for x in own} for title, own in groups.by_task(kept).items()}
            plots.save(plots.draw(panels, metric, against), path)
    for path in filter(None, (*arguments.plot, arguments.csv, arguments.curves)):
        say(f"wrote {path}")
    return 0


def _check_files(arguments: argparse.Namespace) -> None:
    for path in arguments.plot:
        plots.check_path(path)
    # A slip such as `--csv run/metrics.jsonl` must not replace anything but a table.
    for path in filter(None, (arguments.csv, arguments.curves)):
        if path.suffix.lower() != ".csv":
            raise JarsError(f"a table's name ends in .csv, unlike {path}")
    if arguments.csv and arguments.csv == arguments.curves:
        raise JarsError("--csv and --curves are two tables, so they need two names")
    for path in filter(None, (*arguments.plot, arguments.csv, arguments.curves)):
        if not path.parent.is_dir():
            raise JarsError(f"cannot write {path}: there is no folder {path.parent}")


def _file(typed: str) -> Path:
    return Path(typed).expanduser()


def _parser() -> Parser:
    parser = Parser(
        prog="jars compare",
        description="Compares groups of seeds by their interquartile means, with bootstrap intervals.",
        epilog="example: jars compare runs/ars runs/pgpe --threshold 3000 --plot figure.pdf --csv table.csv",
    )
    add = parser.add_argument
    add(
        "folders",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="a group from --seeds, a run, or a folder of either",
    )
    add(
        "--threshold",
        type=flag_type(declared.NUMBER),
        metavar="X",
        help="default: the runs' target_return, or else the lowest IQM",
    )
    add(
        "--plot",
        type=_file,
        action="append",
        default=[],
        metavar="FILE",
        help="draw learning curves, as .png, .pdf or .svg",
    )
    add(
        "--against",
        type=str.lower,
        choices=curves.AXES,
        default="steps",
        help="the curves' axis (default: steps)",
    )
    add("--csv", type=_file, metavar="FILE", help="write the table")
    add("--curves", type=_file, metavar="FILE", help="write the curves' points as CSV")
    add(
        "--labels",
        nargs="+",
        metavar="NAME",
        help="one for each group (default: the settings in which they differ)",
    )
    add(
        "--metric",
        default="eval_return",
        metavar="NAME",
        help="another key of the logs, such as success_rate",
    )
    add(
        "--max-steps",
        type=flag_type(declared.count(1, 10**15)),
        metavar="N",
        help="compare the runs as they stood after this many steps",
    )
    return parser


if __name__ == "__main__":
    sys.exit(main())
