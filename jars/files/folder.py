"""A run's folder. All that a run writes goes through one `RunFolder`."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import filelock

from jars import names
from jars.acting.actor import Actor
from jars.errors import JarsError
from jars.files import archive, checkpoint, logs, ownership, policy_file, pretrained
from jars.files.checkpoint import Line, Progress, Settings
from jars.spaces.maps import OutputMap

CONFIG = "config.yaml"
VERSIONS = "versions.json"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.npz"
POLICY = policy_file.FILE_NAME
REPORT = "report.html"
TENSORBOARD = "tensorboard"
GROUP = policy_file.GROUP_FILE
_LOCK = ".lock"

# A run's files besides its config, each with the test of whether jars wrote it.
_FILES = {
    REPORT: ownership.is_report,
    POLICY: ownership.is_archive("policy"),
    METRICS: ownership.is_log,
    CHECKPOINT: ownership.is_archive("checkpoint"),
    VERSIONS: ownership.is_versions,
}


class RunFolder:
    """Writes in an order that leaves a run that can resume, whenever the process dies."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self._settings = path, settings
        self._board = logs.TensorBoard(path / TENSORBOARD) if settings["tensorboard"] else None
        self._config, self._has_kept_log = ownership.StoredConfig(path / CONFIG, [path / CHECKPOINT]), False

    def holds_run(self) -> bool:
        """Whether a run has been here."""
        return _holds_run(self.path)

    def checkpoint_to_resume(self) -> Path | None:
        """None where the run ended before its first generation."""
        if (self.path / CHECKPOINT).exists():
            return self.path / CHECKPOINT
        if (self.path / POLICY).exists() or logs.read(self.path / METRICS):
            raise JarsError(f"cannot resume: {self.path / CHECKPOINT} is missing")
        return None

    def clear(self) -> None:
        """Removes a run's own files, and no others."""
        logs.clear_events(self.path / TENSORBOARD)
        for name in _FILES:
            self._keep_if_users(name)
            (self.path / name).unlink(missing_ok=True)
        # It goes last, so that what an interruption leaves is still known as a run.
        self._config.remove()

    def write_config(self) -> None:
        """Writes every setting, so that the file repeats the run."""
        self._config.write(self._settings)

    def write_versions(self, versions: dict[str, str | None]) -> list[str]:
        """Records them, unless the run began with others: then it returns what has changed."""
        with contextlib.suppress(OSError, ValueError, AttributeError):
            first = json.loads((self.path / VERSIONS).read_bytes())
            return [f"{name} was {old}" for name, old in first.items() if versions.get(name, old) != old]
        self._keep_if_users(VERSIONS)
        archive.replace_file(self.path / VERSIONS, json.dumps(versions, indent=2).encode() + b"\n")
        return []

    def keep_damaged_log(self, progress: Progress) -> str | None:
        """If the log is damaged, copies it before `begin` rewrites it, and returns a warning."""
        log = self.path / METRICS
        if not (damage := logs.damage(log, progress.line)):
            return None
        if not log.exists():
            return f"{log} is missing, so the log and the report start at generation {progress.iteration}"
        copy = archive.copy_beside(log, f"{METRICS}.damaged-")
        self._has_kept_log = True
        return (
            f"{log} is damaged: {damage}. The run goes on with its sound lines, and {copy} has it as it was"
        )

    def begin(self, progress: Progress, output_map: OutputMap) -> None:
        """Brings the logs back to where `progress` stands."""
        self._keep_if_users(POLICY)
        if not self._has_kept_log:
            self._keep_if_users(METRICS)
        checkpoint.save(self.path / CHECKPOINT, self._settings, progress, output_map)
        logs.rewind(self.path / METRICS, progress.line)
        if self._settings["report"] or not self._is_users(REPORT):
            self._keep_if_users(REPORT)
            (self.path / REPORT).unlink(missing_ok=True)
        if self._board:
            self._board.begin(logs.read(self.path / METRICS))

    def log(self, line: Line) -> None:
        """Appends a generation's metrics."""
        logs.append(self.path / METRICS, line)
        if self._board:
            self._board.append(line)

    def amend(self, line: Line) -> None:
        """Adds an evaluation to the last line."""
        logs.rewind(self.path / METRICS, line)
        if self._board:
            added = ("iteration", "seconds", "eval_return", "eval_diverged", *logs.outcome_names(line))
            self._board.append({name: line[name] for name in added})

    def write_checkpoint(self, progress: Progress, output_map: OutputMap) -> None:
        """Saves the run, once the log has reached the disk."""
        logs.sync(self.path / METRICS)
        checkpoint.save(self.path / CHECKPOINT, self._settings, progress, output_map)

    def write_policy(self, actor: Actor) -> None:
        """Saves a policy, with the task that it was trained on."""
        kept = ("task", "physics", "simplify", "task_options")
        policy_file.save(self.path / POLICY, actor, **{name: self._settings[name] for name in kept})

    def _is_users(self, name: str) -> bool:
        return (self.path / name).exists() and not _FILES[name](self.path / name)

    def _keep_if_users(self, name: str) -> None:
        if self._is_users(name):
            ownership.keep_copy(self.path / name)


class GroupFolder:
    """Holds a run's folder for each seed, and the settings that they share."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._config = ownership.StoredConfig(path / GROUP, (run / CHECKPOINT for run in self._runs()))

    def folder_of(self, seed: int) -> Path:
        """Where a seed's run goes."""
        return self.path / f"seed-{seed}"

    def holds_runs(self) -> bool:
        """Whether a group has been here."""
        return self._config.is_whole() or bool(self._runs())

    def write(self, settings: Settings, keep: Sequence[int] | None = None) -> None:
        """Writes the settings. With `keep`, it first removes the runs of all other seeds."""
        for path in set(self._runs()) - set(map(self.folder_of, keep)) if keep is not None else ():
            with _lock(path):
                RunFolder(path, {"tensorboard": False}).clear()
            _remove_if_empty(path)
        self._config.write({name: x for name, x in settings.items() if name != "seed"})

    def remove(self) -> None:
        """Takes back `write`, for a group that could not start."""
        self._config.remove()

    def _runs(self) -> list[Path]:
        return [path for path in self.path.glob("seed-*") if path.name[5:].isdigit() and _holds_run(path)]


@contextlib.contextmanager
def claim(out: Path | None, settings: Settings, *, may_be_used: bool) -> Iterator[RunFolder]:
    """Holds the folder against other runs. With no `out`, it is a new one under runs/."""
    with _held(out, settings["task"]) as path:
        if (path / GROUP).exists() and GroupFolder(path).holds_runs():
            raise JarsError(f"{path} holds a group of seeds: give --seeds, or another --out")
        # With a file of this name, the folder would pass for a group.
        _check_absent([path / GROUP])
        if not _holds_run(path):
            _check_absent([path / name for name in (CONFIG, *_FILES)])
            _check_absent((path / TENSORBOARD).glob("events.out.tfevents.*.jars"))
        elif not may_be_used:
            raise _taken(path, "a run")
        yield RunFolder(path, settings)


@contextlib.contextmanager
def claim_group(out: Path | None, settings: Settings, *, may_be_used: bool) -> Iterator[GroupFolder]:
    """`claim`, for the folder of several seeds."""
    with _held(out, settings["task"]) as path:
        if _holds_run(path):
            raise JarsError(
                f"{path} holds a single run, and seeds need a folder of their own: give another --out"
            )
        if not (group := GroupFolder(path)).holds_runs():
            _check_absent([path / GROUP])
        elif not may_be_used:
            raise _taken(path, "a group of seeds")
        yield group


def check_outlives(setting: str, source: str, out: Path) -> None:
    """Refuses a policy that a run is to read, if overwriting `out` would remove it."""
    file = pretrained.locate(source)
    file = (file / POLICY if file.is_dir() else file).resolve()
    doomed = filter(Path.exists, (run / POLICY for run in (out, *out.glob("seed-*"))))
    if file.exists() and any(map(file.samefile, doomed)):
        raise JarsError(
            f"{setting} is {file}, which --overwrite would remove: give another --out, or name a copy of it"
        )


def is_part_of_a_run(path: Path) -> bool:
    """Whether a run has, or will have, a file at this path. Many file systems ignore a letter's case."""
    return path.name.lower() in (CONFIG, *_FILES) and _holds_run(path.parent)


def _holds_run(path: Path) -> bool:
    """A policy, a log or a report alone may be anyone's."""
    has_begun = any((path / name).exists() and _FILES[name](path / name) for name in (VERSIONS, CHECKPOINT))
    return has_begun or ownership.StoredConfig(path / CONFIG, ()).is_whole()


def _check_absent(paths: Iterable[Path]) -> None:
    for path in filter(os.path.lexists, paths):
        raise JarsError(
            f"{path} belongs to no run there, and a run needs that name for itself: "
            "give another --out, or rename the file"
        )


def _taken(path: Path, what: str) -> JarsError:
    return JarsError(
        f"{path} already holds {what}: give --resume to go on, --overwrite to replace it, or another --out"
    )


def _remove_if_empty(path: Path) -> None:
    """Its lock must have been let go, since Windows deletes no file that is open."""
    with contextlib.suppress(OSError):
        if set(os.listdir(path)) <= {_LOCK}:
            (path / _LOCK).unlink(missing_ok=True)
            path.rmdir()


@contextlib.contextmanager
def _held(out: Path | None, task: str) -> Iterator[Path]:
    path = out or Path("runs")
    try:
        created = not (out and out.exists())
        path.mkdir(parents=True, exist_ok=True)
        path = out or _new_folder(path, task)
        lock = _lock(path)
        try:
            with lock:
                yield path
        finally:
            if created:
                _remove_if_empty(path)
    except (FileExistsError, NotADirectoryError):
        file = next(filter(Path.is_file, (path, *path.parents)), path)
        raise JarsError(f"{file} is a file, and a run needs a folder") from None
    except OSError as error:
        if error.filename is None:
            raise
        raise JarsError(f"cannot use {error.filename}: {error.strerror}") from None


def _new_folder(parent: Path, task: str) -> Path:
    # Most robots have a scene.xml, in a folder of their own name.
    short = (
        f"{Path(task).parent.name}-{Path(task).stem}"
        if names.family(task) == "scene"
        else task.rpartition(":")[2]
    )
    name = re.sub(r"[^\w-]+", "-", short) + time.strftime("-%Y%m%d-%H%M%S")
    for number in itertools.count(1):
        path = parent / (name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _lock(path: Path) -> contextlib.AbstractContextManager[object]:
    """Takes a lock that the system drops when this process ends, however it ends."""
    try:
        return filelock.FileLock(path / _LOCK, blocking=False, fallback_to_soft=False).acquire()
    except filelock.Timeout:
        raise JarsError(f"another run is using {path}: stop it, or give another --out") from None
    except OSError as error:
        if error.filename:
            raise
        # Some cluster file systems have no locks. The check for a used folder still applies there.
        return contextlib.nullcontext()
