"""A run's folder. All that a run writes goes through one `RunFolder`."""

import contextlib
import itertools
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from jars.actor import Actor
from jars.errors import JarsError
from jars.runs import archive, checkpoint, logs, policy_file
from jars.runs.checkpoint import Line, Progress
from jars.runs.config import Config
from jars.types import Env

CONFIG = "config.yaml"
VERSIONS = "versions.json"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint.npz"
POLICY = policy_file.FILE_NAME
REPORT = "report.html"
TENSORBOARD = "tensorboard"
_LOCK = ".lock"

# The config goes last when a run is removed, so that what an interruption leaves is still known as a run.
_FILES = (REPORT, POLICY, METRICS, CHECKPOINT, VERSIONS, CONFIG)


class RunFolder:
    """Writes in an order that leaves a run that can resume, whenever the process dies."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path, self.config = path, config
        self._board = logs.TensorBoard(path / TENSORBOARD) if config.tensorboard else None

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
            (self.path / name).unlink(missing_ok=True)

    def write_config(self) -> None:
        archive.replace_file(self.path / CONFIG, self.config.as_yaml().encode())

    def write_versions(self, versions: dict[str, str | None]) -> list[str]:
        """Records them, unless the run began with others: then it returns what has changed."""
        with contextlib.suppress(OSError, ValueError, AttributeError):
            first = json.loads((self.path / VERSIONS).read_bytes())
            return [f"{name} was {old}" for name, old in first.items() if versions.get(name, old) != old]
        archive.replace_file(self.path / VERSIONS, json.dumps(versions, indent=2).encode() + b"\n")
        return []

    def begin(self, progress: Progress) -> None:
        """Brings the logs back to where `progress` stands."""
        checkpoint.save(self.path / CHECKPOINT, self.config, progress)
        logs.rewind(self.path / METRICS, progress.line)
        (self.path / REPORT).unlink(missing_ok=True)
        if self._board:
            self._board.begin(logs.read(self.path / METRICS))

    def log(self, line: Line) -> None:
        logs.append(self.path / METRICS, line)
        if self._board:
            self._board.append(line)

    def amend(self, line: Line) -> None:
        """Adds an evaluation to the last line."""
        logs.rewind(self.path / METRICS, line)
        if self._board:
            added = ("iteration", "seconds", "eval_return", "eval_diverged", *logs.outcome_names(line))
            self._board.append({name: line[name] for name in added})

    def write_checkpoint(self, progress: Progress) -> None:
        logs.sync(self.path / METRICS)
        checkpoint.save(self.path / CHECKPOINT, self.config, progress)

    def write_policy(self, actor: Actor) -> None:
        config = self.config
        where = {"task": config.task, "physics": config.physics, "horizon": config.horizon}
        policy_file.save(self.path / POLICY, actor, **where, action_repeat=config.action_repeat)  # type: ignore[arg-type]

    def write_report(self, env: Env | None, actor: Actor) -> None:
        """Without `env` it has no playback, and takes no time."""
        from jars.runs.report import write_report

        metrics = logs.read(self.path / METRICS)
        write_report(self.path / REPORT, config=self.config.as_dict(), metrics=metrics, env=env, actor=actor)


@contextlib.contextmanager
def claim(out: Path | None, config: Config, *, may_be_used: bool) -> Iterator[RunFolder]:
    """Holds the folder against other runs. With no `out`, it is a new one under runs/."""
    path = out or Path("runs")
    try:
        created = not (out and out.exists())
        path.mkdir(parents=True, exist_ok=True)
        path = out or _new_folder(path, config.task)
        with open(path / _LOCK, "ab") as lock:
            _hold(lock, path)
            if not may_be_used and any((path / name).exists() for name in _FILES):
                raise JarsError(
                    f"{path} already holds a run: give --resume to go on, --overwrite to replace it, "
                    "or another --out"
                )
            try:
                yield RunFolder(path, config)
            finally:
                if created and os.listdir(path) == [_LOCK]:
                    with contextlib.suppress(OSError):
                        (path / _LOCK).unlink()
                        path.rmdir()
    except FileExistsError:
        raise JarsError(f"{path} is a file, and a run needs a folder") from None
    except OSError as error:
        if error.filename is None:
            raise
        raise JarsError(f"cannot use {error.filename}: {error.strerror}") from None


def _new_folder(parent: Path, task: str) -> Path:
    name = re.sub(r"[^\w-]+", "-", task.rpartition(":")[2]) + time.strftime("-%Y%m%d-%H%M%S")
    for number in itertools.count(1):
        path = parent / (name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            path.mkdir()
            break
    return path


def _hold(lock: BinaryIO, path: Path) -> None:
    """Takes a lock that the system drops when this process ends, however it ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise JarsError(f"another run is using {path}: stop it, or give another --out") from None
    except OSError:
        # Some cluster file systems have no locks. The check for a used folder still applies there.
        return
