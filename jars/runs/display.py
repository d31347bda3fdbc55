"""Shows how a run goes: a live bar on a terminal, and plain lines anywhere else."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterator

from jars.envs import registry
from jars.runs import logs
from jars.runs.checkpoint import Line, Progress
from jars.runs.config import Config

# Plain lines come with evaluations, within these bounds on the time between them.
_LEAST_SECONDS, _MOST_SECONDS = 1.0, 10.0

Show = Callable[[Progress], None]


def say(text: str, end: str = "\n") -> None:
    try:
        print(text, end=end, flush=True)
    except BrokenPipeError:
        # The reader has gone, as `head` does. That is no reason to lose a run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def world(task: str, physics: str) -> str:
    """For a task that brings its own physics, the default says nothing."""
    has_choice = task in registry.TASKS + registry.GOAL_ROBOTS
    return f"{task} on {physics} physics" if has_choice or physics != "native" else task


def figure(value: float | None) -> str:
    """A return, with enough digits whether it is near 0.01 or 10,000."""
    return "-" if value is None else f"{value:.1f}" if abs(value) >= 100 else f"{value:.4g}"


@contextlib.contextmanager
def watching(config: Config, start: Line) -> Iterator[Show]:
    if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        with _bar(config, start) as show:
            yield show
    else:
        yield _plain_lines(config, start)


def _plain_lines(config: Config, start: Line) -> Show:
    shown = -math.inf

    def show(progress: Progress) -> None:
        nonlocal shown
        line = progress.line
        if line["seconds"] - shown >= (_LEAST_SECONDS if "eval_return" in line else _MOST_SECONDS):
            shown = line["seconds"]
            evaluation = f"  eval {figure(line['eval_return'])}" if "eval_return" in line else ""
            say(f"generation {_count(config, line)}  {_status(progress, start)}{evaluation}{_outcomes(line)}")

    return show


@contextlib.contextmanager
def _bar(config: Config, start: Line) -> Iterator[Show]:
    from rich import progress as rich

    columns = [rich.BarColumn(12), rich.TextColumn("{task.description}"), rich.TimeRemainingColumn(True)]
    with rich.Progress(*columns, refresh_per_second=4) as bar:
        task = bar.add_task("", total=config.iterations, completed=start["iteration"])
        outcomes = ""

        def show(progress: Progress) -> None:
            nonlocal outcomes
            outcomes = _outcomes(progress.line) or outcomes
            text = f"{_count(config, progress.line)}  {_status(progress, start)}{outcomes}"
            bar.update(task, completed=progress.iteration, description=text)

        yield show


def _count(config: Config, line: Line) -> str:
    return f"{line['iteration']}/{config.iterations}" if config.iterations else str(line["iteration"])


def _outcomes(line: Line) -> str:
    """Among several, those that are 0 go without saying."""
    names = [name for name in logs.outcome_names(line) if name in line]
    return "".join(f"  {name} {figure(line[name])}" for name in names if line[name] or len(names) == 1)


def _status(progress: Progress, start: Line) -> str:
    line = progress.line
    rate = (line["env_steps"] - start["env_steps"]) / max(line["seconds"] - start["seconds"], 1e-9)
    best = figure(progress.best.eval_return if progress.best else None)
    diverged = f"  {line['diverged']} diverged" if line["diverged"] else ""
    return f"return {figure(line['mean_return'])}  best {best}  {rate:,.0f} steps/s{diverged}"
