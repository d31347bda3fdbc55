"""The logs of a run: `metrics.jsonl`, and TensorBoard's on request."""

import contextlib
import json
import math
import os
import time
from pathlib import Path

from jars.errors import missing_extra
from jars.files import archive
from jars.files.checkpoint import Line


def outcome_names(line: Line) -> list[str]:
    """The environment's own figures, such as success_rate. An evaluated line has them under these names."""
    return [name.removeprefix("population_") for name in line if name.startswith("population_")]


def counted(line: Line) -> Line:
    """A line of a log, with minus infinity for each figure of an evaluation that divergence left unknown."""
    if not line.get("eval_diverged") and line.get("eval_return", 0) is not None:
        return line
    unknown = [name for name in outcome_names(line) if line.get(name) is None]
    return {**line, **dict.fromkeys(("eval_return", *unknown), -math.inf)}


def read(path: Path, before: float = math.inf) -> list[Line]:
    """The sound lines of a log, in order, up to a generation. What is torn or damaged is left out."""
    lines: dict[int, Line] = {}
    for text in path.read_bytes().splitlines() if path.exists() else ():
        if (line := _decode(text)) and line["iteration"] < before:
            lines.setdefault(line["iteration"], line)
    return [lines[iteration] for iteration in sorted(lines)]


def damage(path: Path, last: Line) -> str | None:
    """What is wrong with a log that should reach `last`. A crash tears only lines that come after that."""
    texts = [text for text in path.read_bytes().splitlines() if text.strip()] if path.exists() else []
    lines = list(map(_decode, texts))
    numbers = [line["iteration"] if line else None for line in lines]
    if missing := sorted(set(range(1, last["iteration"])) - set(numbers)):
        others = f" and {len(missing) - 1:,} more" if missing[1:] else ""
        return f"it has no sound line for generation {missing[0]}{others}"
    stray = next(
        (place for place, number in enumerate(numbers[: last["iteration"]], 1) if number != place), None
    )
    return f"its line {stray} is not that of generation {stray}" if stray else None


def rewind(path: Path, last: Line) -> None:
    """Makes `last` the log's last line, in place of all that came from its generation on."""
    kept = [*read(path, last["iteration"]), last] if last["iteration"] else []
    archive.replace_file(path, b"".join(map(_encode, kept)))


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


def _decode(text: bytes) -> Line | None:
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        line = json.loads(text)
        _encode(line)
        figures = [x for value in line.values() for x in (value if isinstance(value, list) else [value])]
        if all(isinstance(x, int | float | None) for x in figures) and "mean_return" in line:
            totals = [line[name] for name in ("iteration", "episodes", "env_steps", "seconds")]
            return line if min(totals) >= 0 and isinstance(totals[0], int) and totals[0] else None
    return None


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
