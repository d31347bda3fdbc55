"""The logs of a run: `metrics.jsonl`, and TensorBoard's on request."""

import contextlib
import json
import os
import time
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jars.errors import missing_extra
from jars.files import archive
from jars.files.checkpoint import Line


def finite_mean(values: ArrayLike) -> float | None:
    """A mean that strict JSON can hold."""
    numbers = np.asarray(values, np.float64)
    kept = numbers[np.isfinite(numbers)]
    return float(kept.mean()) if kept.size else None


def outcome_names(line: Line) -> list[str]:
    """The environment's own figures, such as success_rate. An evaluated line has them under these names."""
    return [name.removeprefix("population_") for name in line if name.startswith("population_")]


def read(path: Path) -> list[Line]:
    """The whole lines of a log, in order. What a crash tore is left out."""
    lines: list[Line] = []
    for text in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError, KeyError, TypeError):
            line = json.loads(text)
            if line["iteration"] > (lines[-1]["iteration"] if lines else 0):
                lines.append(line)
    return lines


def rewind(path: Path, last: Line) -> None:
    """Makes `last` the log's last line, in place of all that came from its generation on."""
    kept = [line for line in read(path) if line["iteration"] < last["iteration"]]
    archive.replace_file(path, b"".join(map(_encode, [*kept, last] if last["iteration"] else [])))


def append(path: Path, line: Line) -> None:
    """Adds a whole line to the log, or if the disk is full, none of it."""
    try:
        with open(path, "ab", buffering=0) as file:
            end, rest = file.tell(), _encode(line)
            try:
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                file.truncate(end)
                raise
    except OSError as error:
        raise archive.cannot_write(path, error) from None


def sync(path: Path) -> None:
    """Puts the log on the disk, so that no checkpoint is ever ahead of it."""
    try:
        with open(path, "ab", buffering=0) as file:
            os.fsync(file.fileno())
    except OSError as error:
        raise archive.cannot_write(path, error) from None


def _encode(line: Line) -> bytes:
    return json.dumps(line, allow_nan=False).encode() + b"\n"


def clear_events(folder: Path) -> None:
    """Removes the TensorBoard files that jars wrote in a folder."""
    for path in folder.glob("events.out.tfevents.*.jars"):
        path.unlink()


class TensorBoard:
    """Writes events directly. tensorboardX's own writer starts threads and looks up the host's name."""

    def __init__(self, folder: Path) -> None:
        try:
            from tensorboardX import record_writer
            from tensorboardX.proto import event_pb2
        except ImportError:
            raise missing_extra("TensorBoard logging", "tensorboard") from None
        self._folder, self._began = folder, time.time()
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.jars"
        self._event, self._checksum = event_pb2.Event, record_writer.masked_crc32c

    def begin(self, lines: list[Line]) -> None:
        """Replaces earlier events, some of which may come after the checkpoint, by those of `lines`."""
        self._began -= lines[-1]["seconds"] if lines else 0.0
        self._folder.mkdir(exist_ok=True)
        clear_events(self._folder)
        version = self._record(self._event(file_version="brain.Event:2").SerializeToString())
        archive.replace_file(self._path, version + b"".join(map(self._encode, lines)))

    def append(self, line: Line) -> None:
        """Adds one generation's numbers."""
        try:
            with open(self._path, "ab") as file:
                file.write(self._encode(line))
        except OSError as error:
            raise archive.cannot_write(self._path, error) from None

    def _encode(self, line: Line) -> bytes:
        event = self._event(step=line["iteration"], wall_time=self._began + line["seconds"])
        for name, value in line.items():
            if name not in ("iteration", "seconds") and isinstance(value, int | float):
                event.summary.value.add(tag=name, simple_value=value)
        return self._record(event.SerializeToString())

    def _record(self, data: bytes) -> bytes:
        length = len(data).to_bytes(8, "little")
        return b"".join(part + self._checksum(part).to_bytes(4, "little") for part in (length, data))
