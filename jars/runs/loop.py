"""A run from start to end: prepare, train until something stops it, and close."""

import contextlib
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from jars.envs.spec import spec_of
from jars.errors import JarsError
from jars.files import checkpoint, folder, logs
from jars.files.checkpoint import Best, Line, Progress
from jars.files.folder import RunFolder
from jars.machines.process_group import ProcessGroup
from jars.runs import build, evaluation, fingerprint, opponent, provenance, stalls, trainer
from jars.runs.build import Job
from jars.runs.stopping import Stop, Stopper
from jars.runs.trainer import Trainer
from jars.settings.config import Config


class Request(NamedTuple):
    """A run's settings, its folder, and what to do with a run that is already there."""

    config: Config
    out: Path | None
    resume: bool = False
    overwrite: bool = False
    notes: tuple[str, ...] = ()


class Display(Protocol):
    """What a run tells its user. `jars.cli.display` is the one for a terminal."""

    def say(self, text: str) -> None:
        """Gives one line of news."""

    def warn(self, message: str) -> None:
        """Gives one line about something that may be wrong."""

    def compiling(self, job: Job, run: Path) -> AbstractContextManager[Callable[[str], None]]:
        """Lasts while the run compiles, and gives a function that takes the name of its path."""

    def watching(self, config: Config, start: Line) -> AbstractContextManager[Callable[[Progress], None]]:
        """Lasts while the run trains, and gives a function that takes each generation."""

    def sum_up(
        self, job: Job, run: Path, progress: Progress, stop: Stop, fresh: float | None, in_mujoco: dict | None
    ) -> None:
        """Reports the end, with any return in fresh episodes, and any result on MuJoCo C."""


def run(request: Request, group: ProcessGroup, display: Display) -> int:
    """Trains, and returns the exit status."""
    job = build.job(request.config, resume=request.resume)
    with contextlib.closing(spec_of(job.env)):
        if group.size > 1:
            group.check_same(
                job.config.as_dict()
                | provenance.of_the_program(job.env, job.mesh)
                | opponent.digest(job.config)
            )
        stop = _lead(job, request, group, display) if group.leads else _follow(job, group, display)
    return 128 + stop.signal if stop.signal else 0


def _lead(job: Job, request: Request, group: ProcessGroup, display: Display) -> Stop:
    may_be_used = request.resume or request.overwrite
    with folder.claim(request.out, job.config.as_dict(), may_be_used=may_be_used) as files:
        replaces = request.overwrite and files.holds_run()
        engine, progress = _prepare(job, files, request, replaces, group, display)
        stopper = Stopper(job.config, group)
        with stopper.listening():
            first = None
            if replaces:
                # The old run stays until the new one has shown, by a whole generation, that it works.
                if stop := stopper.check(progress):
                    group.leave()
                    display.say(f"{stop.reason}. The run in {files.path} is as it was.")
                    return stop
                _check_alive(job, first := engine.advance(progress))
                files.clear()
                _describe(job, files)
            files.begin(progress, engine.output_map)
            progress, stop = _train(job, engine, files, stopper, progress, first, display)
        progress, fresh = _close(job, engine, files, progress, group, in_haste=bool(stop.signal))
        is_checked = job.config.report and progress.best and not stop.signal
        in_mujoco = evaluation.on_mujoco(job.config, job.env, engine.policy(progress)) if is_checked else None
        display.sum_up(job, files.path, progress, stop, fresh, in_mujoco)
    return stop


def _follow(job: Job, group: ProcessGroup, display: Display) -> Stop:
    """The leader's computations, in the same order, from the leader's state. It touches no file."""
    progress = trainer.restore(job, Path("process 0's checkpoint"), group.from_leader(b""))
    engine, stopper = Trainer(job, progress, group.wait), Stopper(job.config, group)
    display.say(
        f"Training from generation {progress.iteration}: {engine.path}. "
        "Process 0 shows the progress and writes the files."
    )
    progress = engine.on_this_model(progress)
    with stopper.listening():
        while (stop := stopper.check(progress)) is None:
            progress = engine.advance(progress)
    if "eval_return" not in progress.line and not stop.signal:
        progress = engine.evaluate(progress)
    if progress.best and not stop.signal:
        engine.fresh_score(progress)
    group.leave()
    display.say(f"{stop.reason} after {progress.iteration:,} generations.")
    return stop


def _prepare(
    job: Job, files: RunFolder, request: Request, replaces: bool, group: ProcessGroup, display: Display
) -> tuple[Trainer, Progress]:
    config = job.config
    saved = files.checkpoint_to_resume() if request.resume else None
    progress = trainer.restore(job, saved) if saved else None
    if progress and config.iterations and progress.iteration > config.iterations:
        raise config.blame(
            f"the run is at generation {progress.iteration}, past {config.iterations}", "iterations"
        )
    if progress and not progress.model:
        progress = progress._replace(model=fingerprint.of_old_run(files.path))
    changes = [] if replaces else _describe(job, files)

    for line in spec_of(job.env).summary:
        display.say(line)
    try:
        with display.compiling(job, files.path) as finish_line:
            first = progress or trainer.start(job)
            if group.size > 1:
                output_map = job.search.policy(first.state).controller.output_map
                group.from_leader(checkpoint.encode(config.as_dict(), first, output_map))
            engine = Trainer(job, first, group.wait)
            finish_line(engine.path)
    except Exception:
        # A run that cannot start should not stand in the way of the corrected one.
        if not request.resume and not replaces:
            files.clear()
        raise
    for note in request.notes:
        display.say(note)
    if changes:
        display.say(f"When this run began, {', '.join(changes)}: it may not repeat bit for bit.")
    if not progress:
        return engine, first
    display.say(f"Resuming {files.path} from generation {progress.iteration}.")
    if damage := files.keep_damaged_log(progress):
        display.warn(damage)
    now = engine.on_this_model(progress)
    if change := fingerprint.change(progress.model, now.model):
        scores = [f"{x.best.eval_return:.6g}" if x.best else "nothing" for x in (now, progress)]
        display.warn(f"{change}. The best policy now scores {scores[0]}, where it had {scores[1]}")
    return engine, now


def _describe(job: Job, files: RunFolder) -> list[str]:
    """Writes the config and the versions, and returns which versions differ from those at the run's start."""
    files.write_config()
    return files.write_versions(provenance.describe(job.env) | opponent.digest(job.config))


def _train(
    job: Job,
    engine: Trainer,
    files: RunFolder,
    stopper: Stopper,
    progress: Progress,
    ahead: Progress | None,
    display: Display,
) -> tuple[Progress, Stop]:
    """`ahead` is the next generation, if that has been run already."""
    saver = _Saver(engine, files, job.config.checkpoint_seconds)
    watch = stalls.Watch(job.config, display.warn, next(iter(logs.read(files.path / folder.METRICS)), None))
    with display.watching(job.config, progress.line) as show:
        while ahead or (stop := stopper.check(progress)) is None:
            try:
                advanced, ahead = ahead or engine.advance(progress), None
                files.log(advanced.line)
                _check_alive(job, advanced)
            except Exception:
                saver.save(progress)
                raise
            progress = advanced
            show(progress)
            watch.see(progress, engine.all_tied)
            saver.save_if_due(progress)
    saver.save(progress)
    watch.finish(progress)
    return progress, stop


def _check_alive(job: Job, progress: Progress) -> None:
    if progress.line["diverged"] == job.population_size:
        raise JarsError(
            f"every member diverged (NaN, infinite or absurd values) in generation {progress.iteration}, "
            "so the run stopped. A reward must stay below 1e10, and so must an observation unless the "
            "environment declares more; check the environment, or lower step_size and noise_std"
        )


def _close(
    job: Job, engine: Trainer, files: RunFolder, progress: Progress, group: ProcessGroup, in_haste: bool
) -> tuple[Progress, float | None]:
    # This evaluation stays out of the checkpoint, so a resumed run equals one that never stopped.
    if "eval_return" not in progress.line and not in_haste:
        progress = engine.evaluate(progress)
        files.amend(progress.line)
        files.write_policy(engine.policy(progress), progress.model, engine.wiring)
    # The best of many noisy evaluations flatters its policy.
    fresh = engine.fresh_score(progress)[0] if progress.best and not in_haste else None
    group.leave()
    if job.config.report:
        # It loads MuJoCo, which a run may not need.
        from jars.viz.report import write_report

        # Without an environment the report has no playback, and takes no time.
        write_report(
            files.path / folder.REPORT,
            config=job.config.as_dict(),
            metrics=logs.read(files.path / folder.METRICS),
            env=None if in_haste else job.env,
            actor=engine.policy(progress),
            fresh_return=fresh,
        )
    return progress, fresh


class _Saver:
    """Saves by the clock, since a generation can take less time than a checkpoint."""

    def __init__(self, engine: Trainer, files: RunFolder, interval: float) -> None:
        self._engine, self._files, self._interval = engine, files, interval
        self._due = time.monotonic() + self._interval
        self._written: Best | None = None

    def save_if_due(self, progress: Progress) -> None:
        if time.monotonic() >= self._due or (progress.best and not self._written):
            self.save(progress)

    def save(self, progress: Progress) -> None:
        self._files.write_checkpoint(progress, self._engine.output_map)
        if progress.best is None or progress.best is not self._written:
            self._files.write_policy(self._engine.policy(progress), progress.model, self._engine.wiring)
            self._written = progress.best
        self._due = time.monotonic() + self._interval
