"""Shows how a run goes: a live bar on a terminal, and plain lines anywhere else."""

import contextlib
import math
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from jars import names
from jars._base.processes import quoted
from jars._base.terminal import say, waiting
from jars.envs.environment import TERM
from jars.files import folder, logs
from jars.files.checkpoint import Line, Progress
from jars.files.scores import Evaluation
from jars.kernels import paths
from jars.machines import hardware
from jars.runs import status
from jars.runs.evaluate import evaluation
from jars.runs.status import Show, figure
from jars.runs.stopping import Limits, Stop
from jars.runs.train import verdict
from jars.runs.train.build import Job
from jars.search.base import Stage
from jars.settings import sources
from jars.settings.config import Config

# Plain lines come with evaluations, within these bounds on the time between them.
_LEAST_SECONDS, _MOST_SECONDS = 1.0, 10.0


def world(task: str, physics: str | None) -> str:
    """The task, and its physics where there is a choice."""
    has_choice = (
        task in names.TASKS + names.GOAL_ROBOTS + names.FETCH_TASKS
        or names.walks(task)
        or names.family(task) == "playground"
    )
    return f"{task} on {physics} physics" if has_choice or physics not in ("native", None) else task


def scored(result: dict[str, Any]) -> str:
    """An evaluation's result in words."""
    outcomes = "".join(
        f"; {name} {figure(value)}"
        for name, value in result.items()
        if name not in evaluation.KEYS and not name.startswith(TERM)
    )
    episodes = f"over {len(result['returns'])} episodes{outcomes}"
    if result["diverged"]:
        return f"return {status.score(Evaluation.of(np.array(result['returns'], float)))} {episodes}"
    return f"return {figure(result['mean_return'])} +/- {figure(result['std_return'])} {episodes}"


@contextlib.contextmanager
def compiling(job: Job, run: Path) -> Iterator[Callable[[str], None]]:
    """Starts the line at once, and leaves it open for the path, which is known only after compiling."""
    config, at_once = job.config, job.config.searches_at_once
    population = f"{at_once} populations" if at_once > 1 else "a population"
    population = f" with {population} of {config.members:,}" if config.members else ""
    say(
        f"{'Starting' if job.compiled else 'Compiling'} {world(config.task, config.physics)} "
        f"({config.policy} policy, {config.strategy}{population}){hardware.describe(job.mesh)} "
        f"for {run}",
        end="",
    )
    # Any reason for falling back waits until the line has ended.
    with paths.recorded(), waiting("compiling", within_a_line=True):
        try:
            yield lambda path: say(f": {path}", end="")
        finally:
            say("")


def sum_up(
    job: Job, run: Path, progress: Progress, stop: Stop, fresh: Evaluation | None, in_mujoco: dict | None
) -> None:
    """Says how a run ended, where its files are, and what to do next."""
    line, best, path = progress.line, progress.best, quoted(str(run))
    say(
        f"{stop.reason} after {line['iteration']:,} generations: "
        f"{line['episodes']:,} episodes and {line['env_steps']:,} steps in {line['seconds']:.1f} s."
    )
    if best is None:
        score = "no score"
    elif fresh is None:
        score = f"best evaluation {status.score(best.evaluation)}, at generation {best.iteration}"
    else:
        score = f"return {status.score(fresh)} in fresh episodes, from generation {best.iteration}"
    say(f"Policy:   {run / folder.POLICY} ({score})")
    if in_mujoco:
        say(f"MuJoCo C: {scored(in_mujoco)}")
    if job.config.report:
        say(f"Report:   {run / folder.REPORT}")
    if stop.signal:
        say(f"Go on:    python -m jars.train {path} --resume")
    if job.env.simulation.model is not None or job.env.host:
        say(f"Watch it: python -m jars.eval {path} --video {quoted(str(run / 'policy.gif'))}")
    else:
        say(f"Score it: python -m jars.eval {path} --episodes 100")


def name_the_winner(config: Config, stages: list[Stage]) -> None:
    """With the flags that run each of its stages alone."""
    if stages:
        say(f"Winner:   {verdict.winner(stages)}")
    for number, stage in enumerate(stages):
        settings = stage.settings | sources.undoing_the_preset(config.task, stage.settings)
        start = " --init-from THAT_RUN" * bool(number)
        say(f"{'Then:' if number else 'Alone:':10}{verdict.flags(settings)}{start}")


def watching(config: Config, start: Line) -> contextlib.AbstractContextManager[Show]:
    """Gives a function that shows each generation, as a live bar or as plain lines."""
    limits = Limits.of(config.as_dict())
    if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        return status.bar(limits, start)
    return contextlib.nullcontext(_plain_lines(limits, start))


def _plain_lines(limits: Limits, start: Line) -> Show:
    shown = -math.inf

    def show(progress: Progress) -> None:
        nonlocal shown
        line = logs.counted(progress.line)
        if line["seconds"] - shown >= (_LEAST_SECONDS if "eval_return" in line else _MOST_SECONDS):
            shown = line["seconds"]
            evaluation = f"  eval {figure(line['eval_return'])}" if "eval_return" in line else ""
            outcomes = status.outcomes(progress.line)
            say(f"generation {status.words(limits, start, progress)}{evaluation}{outcomes}")

    return show
