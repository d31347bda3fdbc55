"""A run from start to end: prepare, train until something stops it, and close."""

import contextlib
import shlex
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from jars.errors import JarsError
from jars.kernels import paths
from jars.runs import build, checkpoint, display, folder, hardware, opponent, provenance, trainer
from jars.runs.build import Job
from jars.runs.checkpoint import Best, Progress
from jars.runs.display import say
from jars.runs.flags import Request
from jars.runs.folder import RunFolder
from jars.runs.stopping import Stop, Stopper
from jars.runs.team import Team
from jars.runs.trainer import Trainer


def run(request: Request, team: Team) -> int:
    """Trains, and returns the exit status."""
    job = build.job(request.config, resume=request.resume)
    with build.closing(job.env):
        if team.size > 1:
            team.check_same(
                job.config.as_dict()
                | provenance.of_the_program(job.env, job.mesh)
                | opponent.digest(job.config)
            )
        stop = _lead(job, request, team) if team.leads else _follow(job, team)
    return 128 + stop.signal if stop.signal else 0


def _lead(job: Job, request: Request, team: Team) -> Stop:
    may_be_used = request.resume or request.overwrite
    with folder.claim(request.out, job.config, may_be_used=may_be_used) as files:
        engine, progress = _prepare(job, files, request, team)
        stopper = Stopper(job.config, team)
        with stopper.listening():
            files.begin(progress)
            progress, stop = _train(job, engine, files, stopper, progress)
        progress = _close(job, engine, files, progress, team, in_haste=bool(stop.signal))
        _sum_up(job, files, progress, stop)
    return stop


def _follow(job: Job, team: Team) -> Stop:
    """The leader's computations, in the same order, from the leader's state. It touches no file."""
    progress = trainer.restore(job, Path("process 0's checkpoint"), team.from_leader(b""))
    engine, stopper = Trainer(job, progress, team.wait), Stopper(job.config, team)
    say(
        f"Training from generation {progress.iteration}: {engine.path}. "
        "Process 0 shows the progress and writes the files."
    )
    with stopper.listening():
        while (stop := stopper.check(progress)) is None:
            progress = engine.advance(progress)
    if "eval_return" not in progress.line and not stop.signal:
        engine.evaluate(progress)
    team.leave()
    say(f"{stop.reason} after {progress.iteration:,} generations.")
    return stop


def _prepare(job: Job, files: RunFolder, request: Request, team: Team) -> tuple[Trainer, Progress]:
    config = job.config
    saved = files.checkpoint_to_resume() if request.resume else None
    progress = trainer.restore(job, saved) if saved else None
    if progress and config.iterations and progress.iteration > config.iterations:
        raise config.blame(
            f"the run is at generation {progress.iteration}, past {config.iterations}", "iterations"
        )
    if request.overwrite:
        files.clear()
    files.write_config()
    changes = files.write_versions(provenance.describe(job.env) | opponent.digest(config))

    try:
        with _first_line(job, files) as finish_line:
            first = progress or trainer.start(job)
            if team.size > 1:
                team.from_leader(checkpoint.encode(config, first))
            engine = Trainer(job, first, team.wait)
            finish_line(engine.path)
    except Exception:
        # A run that cannot start should not stand in the way of the corrected one.
        if not request.resume:
            files.clear()
        raise
    for note in request.notes:
        say(note)
    if changes:
        say(f"When this run began, {', '.join(changes)}: it may not repeat bit for bit.")
    if progress:
        say(f"Resuming {files.path} from generation {progress.iteration}.")
    return engine, first


@contextlib.contextmanager
def _first_line(job: Job, files: RunFolder) -> Iterator[Callable[[str], None]]:
    """Starts the line at once, and leaves it open for the path, which is known only after compiling."""
    config, at_once = job.config, job.config.searches_at_once
    population = f"{at_once} populations" if at_once > 1 else "a population"
    say(
        f"Compiling {display.world(config.task, config.physics)} ({config.policy} policy, {config.strategy} "
        f"with {population} of {job.population_size // at_once:,}){hardware.describe(job.mesh)} "
        f"for {files.path}",
        end="",
    )
    # Any reason for falling back waits until the line has ended.
    with paths.recorded():
        try:
            yield lambda path: say(f": {path}", end="")
        finally:
            say("")


def _train(
    job: Job, engine: Trainer, files: RunFolder, stopper: Stopper, progress: Progress
) -> tuple[Progress, Stop]:
    saver = _Saver(engine, files)
    with display.watching(job.config, progress.line) as show:
        while (stop := stopper.check(progress)) is None:
            try:
                advanced = engine.advance(progress)
                files.log(advanced.line)
                _check_alive(job, advanced)
            except Exception:
                saver.save(progress)
                raise
            progress = advanced
            show(progress)
            saver.save_if_due(progress)
    saver.save(progress)
    return progress, stop


def _check_alive(job: Job, progress: Progress) -> None:
    if progress.line["diverged"] == job.population_size:
        raise JarsError(
            f"every member diverged (NaN, infinite or absurd values) in generation {progress.iteration}, "
            "so the run stopped; check the environment, or lower step_size and noise_std"
        )


def _close(
    job: Job, engine: Trainer, files: RunFolder, progress: Progress, team: Team, in_haste: bool
) -> Progress:
    # This evaluation stays out of the checkpoint, so a resumed run equals one that never stopped.
    if "eval_return" not in progress.line and not in_haste:
        progress = engine.evaluate(progress)
        files.amend(progress.line)
        files.write_policy(engine.policy(progress))
    team.leave()
    if job.config.report:
        files.write_report(None if in_haste else job.env, engine.policy(progress))
    return progress


def _sum_up(job: Job, files: RunFolder, progress: Progress, stop: Stop) -> None:
    line, best, path = progress.line, progress.best, shlex.quote(str(files.path))
    say(
        f"{stop.reason} after {line['iteration']:,} generations: "
        f"{line['episodes']:,} episodes and {line['env_steps']:,} steps in {line['seconds']:.1f} s."
    )
    score = (
        f"return {display.figure(best.eval_return)} at generation {best.iteration}" if best else "no score"
    )
    say(f"Policy:   {files.path / folder.POLICY} ({score})")
    if job.config.report:
        say(f"Report:   {files.path / folder.REPORT}")
    if stop.signal:
        say(f"Go on:    python -m jars.train {path} --resume")
    if any(hasattr(job.env, name) for name in ("mj_model", "sys", "evaluator")):
        say(f"Watch it: python -m jars.eval {path} --video {shlex.quote(str(files.path / 'policy.gif'))}")
    else:
        say(f"Score it: python -m jars.eval {path} --episodes 100")


class _Saver:
    """Saves by the clock, since a generation can take less time than a checkpoint."""

    def __init__(self, engine: Trainer, files: RunFolder) -> None:
        self._engine, self._files = engine, files
        self._interval = files.config.checkpoint_seconds
        self._due = time.monotonic() + self._interval
        self._written: Best | None = None

    def save_if_due(self, progress: Progress) -> None:
        if time.monotonic() >= self._due or (progress.best and not self._written):
            self.save(progress)

    def save(self, progress: Progress) -> None:
        self._files.write_checkpoint(progress)
        if progress.best is None or progress.best is not self._written:
            self._files.write_policy(self._engine.policy(progress))
            self._written = progress.best
        self._due = time.monotonic() + self._interval
