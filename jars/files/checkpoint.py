"""`checkpoint.npz`: everything that a run needs to go on. docs/formats.md has the format."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from jars.files import archive
from jars.normalizer import Scaling
from jars.types import PyTree

VERSION = 1

Settings = dict[str, Any]  # a config, as JSON's types
Line = dict[str, Any]  # of metrics.jsonl
_BEFORE_TRAINING: Line = {"iteration": 0, "episodes": 0, "env_steps": 0, "seconds": 0.0}


class Best(NamedTuple):
    """The policy with the best evaluation so far."""

    iteration: int
    eval_return: float
    eval_diverged: int
    params: PyTree
    scaling: Scaling


class Progress(NamedTuple):
    """Where a run stands after a generation."""

    state: PyTree  # the search's
    line: Line = _BEFORE_TRAINING  # that generation's metrics, which hold the running totals
    best: Best | None = None

    @property
    def iteration(self) -> int:
        """How many generations the run has had."""
        return self.line["iteration"]


def save(path: Path, settings: Settings, progress: Progress) -> None:
    """Writes a checkpoint, atomically."""
    archive.replace_file(path, encode(settings, progress))


def encode(settings: Settings, progress: Progress) -> bytes:
    """The bytes of a checkpoint."""
    header = {"config": settings, "metrics": progress.line, "best": None}
    arrays = archive.flatten("state", progress.state)
    if best := progress.best:
        header["best"] = {name: getattr(best, name) for name in Best._fields[:3]}
        arrays |= archive.flatten("best", {"params": best.params, "scaling": best.scaling})
    return archive.encode("checkpoint", VERSION, header, arrays)


def load(
    path: Path,
    check: Callable[[Settings], None],
    shapes: Callable[[], tuple[PyTree, Scaling]],
    content: bytes | None = None,
) -> Progress:
    """Restores a run whose settings pass `check`, and whose state and scaling have these `shapes`."""
    header, arrays = archive.read(path, "checkpoint", VERSION, content)
    with archive.damage(path):
        check(header["config"])
        line = {
            **header["metrics"],
            **{k: type(v)(header["metrics"][k]) for k, v in _BEFORE_TRAINING.items()},
        }
        scores = header["best"] and [header["best"][name] for name in Best._fields[:3]]
    state, scaling = shapes()
    best = None
    if scores:
        policy = archive.unflatten("best", arrays, {"params": state.params, "scaling": scaling}, path)
        best = Best._make([*scores, policy["params"], policy["scaling"]])
    return Progress(archive.unflatten("state", arrays, state, path), line, best)
