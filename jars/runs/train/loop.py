"""A run from start to end: prepare, train until something stops it, and close."""

import contextlib
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jars._base.terminal import say, waiting, warn
from jars.acting.actor import Actor
from jars.envs import fingerprint
from jars.files import archive, checkpoint, folder, logs
from jars.files.checkpoint import Best, Progress
from jars.files.folder import RunFolder
from jars.files.scores import Evaluation
from jars.machines.process_group import ProcessGroup
from jars.runs import provenance, status
from jars.runs.evaluate import evaluation
from jars.runs.stopping import Limits, Stop, Stopper
from jars.runs.train import build, display, stalls, trainer, verdict
from jars.runs.train.build import Job
from jars.runs.train.trainer import Trainer
from jars.settings.config import Config


class Request(NamedTuple):
    """A run's settings, its folder, and what to do with a run that is already there."""

    config: Config
    out: Path | None
    resume: bool = False
    overwrite: bool = False
    notes: tuple[str, ...] = ()
    replaces_others: bool = False  # as the first of a group that takes the place of another
    saved: dict[str, Any] | None = None  # the settings that a resume found


def run(request: Request, group: ProcessGroup) -> int:
    """Trains, and returns the exit status."""
    job = build.job(request.config, resume=request.resume)
    with contextlib.closing(job.env):
        return run_job(job, request, group)


def run_job(
    job: Job,
    request: Request,
    group: ProcessGroup,
    on_begin: Callable[[], None] = lambda: None,
) -> int:
    """`run`, for a job that is built. It calls `on_begin` once the run has its first checkpoint."""
    if group.size > 1:
        group.check_same(job.config.as_dict() | provenance.of_the_program(job.env, job.mesh) | job.digests)
    stop = _lead(job, request, group, on_begin) if group.leads else _follow(job, group)
    return 128 + stop.signal if stop.signal else 0


def _lead(job: Job, request: Request, group: ProcessGroup, on_begin: Callable[[], None]) -> Stop:
    may_be_used = request.resume or request.overwrite
    with folder.claim(request.out, job.config.as_dict(), may_be_used=may_be_used) as files:
        replaces = request.overwrite and (files.holds_run() or request.replaces_others)
        job, engine, progress = _prepare(job, files, request, replaces, group)
        stopper = Stopper(Limits.of(job.config.as_dict()), group)
        with stopper.listening():
            first = None
            if replaces:
                # The old run stays until the new one has shown, by a whole generation, that it works.
                if stop := stopper.check(progress):
                    group.leave()
                    say(f"{stop.reason}. The run in {files.path} is as it was.")
                    return stop
                engine.check_alive(first := engine.advance(progress))
                files.clear()
                _describe(job, files)
            files.begin(progress, engine.output_map)
            on_begin()
            progress, stop = _train(job, engine, files, stopper, progress, first)
        closed, fresh, trouble = _close(engine, progress, stop, group)
        if closed is not progress:
            files.amend(closed.line)
            files.write_policy(engine.policy(closed))
        progress = closed
        actor, in_mujoco = engine.policy(progress), None
        if job.config.report:
            with waiting("writing the report"):
                _report(job, files, actor, progress, fresh, in_haste=bool(stop.signal))
                if progress.best and not stop.signal:
                    in_mujoco = evaluation.on_mujoco(job.config, job.env, actor)
        display.sum_up(job, files.path, progress, stop, fresh, in_mujoco)
        if job.search.autopilot and not stop.signal:
            display.name_the_winner(
                job.config, engine.stages(progress, logs.read(files.path / folder.METRICS))
            )
        if trouble:
            say(f"{trouble} {verdict.GUIDE}")
    return stop


def _follow(job: Job, group: ProcessGroup) -> Stop:
    """The leader's computations, in the same order, from the leader's state. It touches no file."""
    job, progress = job.restore(Path("process 0's checkpoint"), group.from_leader(b""))
    engine, stopper = job.trainer(progress, group), Stopper(Limits.of(job.config.as_dict()), group)
    say(
        f"Training from generation {progress.iteration}: {job.path()}. "
        "Process 0 shows the progress and writes the files."
    )
    progress = engine.resumed(progress)
    with stopper.listening():
        while (stop := stopper.check(progress)) is None:
            progress = engine.advance(progress)
    _close(engine, progress, stop, group)
    say(f"{stop.reason} after {progress.iteration:,} generations.")
    return stop


def _prepare(
    job: Job, files: RunFolder, request: Request, replaces: bool, group: ProcessGroup
) -> tuple[Job, Trainer, Progress]:
    config = job.config
    saved = files.checkpoint_to_resume() if request.resume else None
    job, progress = job.restore(saved) if saved else (job.from_its_start(), None)
    if progress and "iterations" in config.given and progress.iteration > (config.iterations or math.inf):
        raise config.blame(
            f"{files.path} is at generation {progress.iteration}, past {config.iterations}", "iterations"
        )
    changes = [] if replaces else _describe(job, files)

    for line in job.env.simulation.summary:
        say(line)
    try:
        with display.compiling(job, files.path) as finish_line:
            first = progress or trainer.start(job.search, job.key, job.start())
            if group.size > 1:
                group.from_leader(checkpoint.encode(config.as_dict(), first, job.output_map))
            engine = job.trainer(first, group)
            finish_line(job.path())
    except Exception:
        # A run that cannot start should not stand in the way of the corrected one.
        if not request.resume and not replaces:
            files.clear()
        raise
    for note in request.notes:
        say(note)
    if changes:
        say(f"When this run began, {', '.join(changes)}: it may not repeat bit for bit.")
    if not progress:
        return job, engine, engine.resumed(first)
    say(f"Resuming {files.path} from generation {progress.iteration}.")
    if damage := files.keep_damaged_log(progress):
        warn(damage)
    now = engine.resumed(progress)
    news = [fingerprint.change(progress.model, now.model), _rescored(files, progress.best, now.best)]
    if any(news):
        warn("; ".join(filter(None, news)))
    return job, engine, now


def _rescored(files: RunFolder, then: Best | None, now: Best | None) -> str | None:
    """If the best score has changed, keeps a copy of the policy that had it, and returns a warning."""
    if then is None or (now and now.evaluation == then.evaluation):
        return None
    scores = [status.score(best.evaluation) if best else "nothing" for best in (now, then)]
    # Another processor moves the last digits.
    if (
        now
        and not now.evaluation.diverged
        and np.isclose(now.evaluation.score, then.evaluation.score, 1e-6, 0)
    ):
        return None
    news = f"the best policy now scores {scores[0]}, where it had {scores[1]}"
    if not (path := files.path / folder.POLICY).is_file():
        return news
    copy = archive.copy_beside(path, "policy-before-", path.suffix)
    return f"{news}. {copy} keeps the policy from before this resume"


def _describe(job: Job, files: RunFolder) -> list[str]:
    """Writes the config and the versions, and returns which versions differ from those at the run's start."""
    files.write_config()
    return files.write_versions(provenance.describe(job.env) | job.digests)


def _train(
    job: Job,
    engine: Trainer,
    files: RunFolder,
    stopper: Stopper,
    progress: Progress,
    ahead: Progress | None,
) -> tuple[Progress, Stop]:
    """`ahead` is the next generation, if that has been run already."""
    config, first = job.config, next(iter(logs.read(files.path / folder.METRICS)), None)
    saver = _Saver(engine, files, progress, config.checkpoint_seconds)
    watch = stalls.Watch(warn, first, config.noise_std)
    with display.watching(config, progress.line) as show:

        def see(now: Progress) -> None:
            saver.see(now)
            show(now)

        try:
            progress, stop = engine.train(progress, stopper, watch, files.log, see, ahead)
        except Exception:
            saver.save()
            raise
    saver.save()
    return progress, stop


def _close(
    engine: Trainer, progress: Progress, stop: Stop, group: ProcessGroup
) -> tuple[Progress, Evaluation | None, str | None]:
    """The last that all processes compute together."""
    progress = engine.closed(progress, stop)
    # The best of many noisy evaluations flatters its policy.
    fresh, trouble = engine.closing(progress) if progress.best and not stop.signal else (None, None)
    if progress.best is None and progress.line.get("eval_diverged"):
        trouble = verdict.DIVERGES
    group.leave()
    return progress, fresh, trouble


def _report(
    job: Job, files: RunFolder, actor: Actor, progress: Progress, fresh: Evaluation | None, in_haste: bool
) -> None:
    # It loads MuJoCo, which a run may not need.
    from jars.viz.report import write_report

    # Without an environment the report has no playback, and takes no time.
    write_report(
        files.path / folder.REPORT,
        config=job.config.as_dict(),
        metrics=list(map(logs.counted, logs.read(files.path / folder.METRICS))),
        env=None if in_haste else job.env,
        actor=actor,
        troubles={}
        if in_haste or not progress.best
        else evaluation.under_troubles(job.env, actor, job.config.seed),
        fresh_return=fresh.score if fresh else None,
        best_return=progress.best.evaluation.score if progress.best else None,
    )


class _Saver:
    """Saves by the clock, since a generation can take less time than a checkpoint."""

    def __init__(self, engine: Trainer, files: RunFolder, progress: Progress, interval: float) -> None:
        self._engine, self._files, self._progress, self._interval = engine, files, progress, interval
        self._due = time.monotonic() + self._interval
        self._written: Best | None = None

    def see(self, progress: Progress) -> None:
        self._progress = progress
        if time.monotonic() >= self._due or (progress.best and not self._written):
            self.save()

    def save(self) -> None:
        progress = self._progress
        self._files.write_checkpoint(progress, self._engine.output_map)
        if progress.best is None or progress.best is not self._written:
            self._files.write_policy(self._engine.policy(progress))
            self._written = progress.best
        self._due = time.monotonic() + self._interval
