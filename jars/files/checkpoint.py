"""`checkpoint.npz`: everything that a run needs to go on. docs/reference/formats.md has the format."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jars._base.types import PyTree
from jars.acting.normalizer import Scaling
from jars.envs.fingerprint import Fingerprint
from jars.errors import warn
from jars.files import archive, upgrade
from jars.files.scores import Evaluation
from jars.spaces.maps import OutputMap

VERSION = 3

Settings = dict[str, Any]  # a config, as JSON's types
Line = dict[str, Any]  # of metrics.jsonl
_BEFORE_TRAINING: Line = {"iteration": 0, "episodes": 0, "env_steps": 0, "seconds": 0.0}
_UNDER_WAY = "/collector/worlds/"
_OF_THE_BEST = ("iteration", "eval_return", "eval_diverged")


class Best(NamedTuple):
    """The policy with the best evaluation so far."""

    iteration: int
    evaluation: Evaluation
    params: PyTree
    scaling: Scaling


class Progress(NamedTuple):
    """Where a run stands after a generation."""

    state: PyTree  # the search's
    line: Line = _BEFORE_TRAINING  # that generation's metrics, which hold the running totals
    best: Best | None = None
    model: Fingerprint | None = None  # on which `best` was scored

    @property
    def iteration(self) -> int:
        """How many generations the run has had."""
        return self.line["iteration"]


def save(path: Path, settings: Settings, progress: Progress, output_map: OutputMap) -> None:
    """Writes a checkpoint, atomically."""
    archive.replace_file(path, encode(settings, progress, output_map))


def encode(settings: Settings, progress: Progress, output_map: OutputMap) -> bytes:
    """The bytes of a checkpoint."""
    header = {"config": settings, "metrics": progress.line, "best": None, "model": progress.model}
    header["output_map"] = dataclasses.asdict(output_map)
    arrays = archive.flatten("state", progress.state)
    if best := progress.best:
        header["best"] = dict(zip(_OF_THE_BEST, (best.iteration, *best.evaluation), strict=True))
        arrays |= archive.flatten("best", {"params": best.params, "scaling": best.scaling})
    return archive.encode("checkpoint", VERSION, header, arrays)


class Stored(NamedTuple):
    """A checkpoint that has been read. Its arrays get their places from the search that it is for."""

    path: Path
    settings: Settings
    output_map: OutputMap
    arrays: archive.Arrays
    progress: Progress  # with None for its arrays

    def with_worlds_for(self, state: PyTree, first: Callable[[], PyTree]) -> "Stored":
        """Episodes under way fit only the code that began them. If that has changed, they start anew."""

        def worlds(arrays: Mapping[str, Any]) -> dict[str, Any]:
            return {name: x.shape for name, x in arrays.items() if _UNDER_WAY in name}

        if worlds(self.arrays) == worlds(archive.named("state", state)):
            return self
        warn(f"the task's state differs from that in {self.path}, so the episodes under way start anew")
        fresh = {name: x for name, x in archive.flatten("state", first()).items() if _UNDER_WAY in name}
        return self._replace(
            arrays={name: x for name, x in self.arrays.items() if _UNDER_WAY not in name} | fresh
        )

    def restore(self, state: PyTree, scaling: Scaling) -> Progress:
        """The run, whose state and scaling have these shapes."""
        best = self.progress.best
        if best:
            policy = archive.unflatten(
                "best", self.arrays, {"params": state.params, "scaling": scaling}, self.path
            )
            best = best._replace(**policy)
        return self.progress._replace(
            state=archive.unflatten("state", self.arrays, state, self.path), best=best
        )


def read(path: Path, content: bytes | None = None) -> Stored:
    """Reads a checkpoint of any version, from `content` if that is given."""
    header, arrays = archive.read(path, "checkpoint", VERSION, content)
    with archive.damage(path):
        header, arrays = upgrade.checkpoint(header, arrays)
        metrics, best = header["metrics"], None
        line = metrics | {name: type(zero)(metrics[name]) for name, zero in _BEFORE_TRAINING.items()}
        if header["best"]:
            iteration, *scores = (header["best"][name] for name in _OF_THE_BEST)
            best = Best(iteration, Evaluation(*scores), None, None)  # type: ignore[arg-type]
        progress = Progress(None, line, best, dict(header["model"] or {}) or None)
        return Stored(
            path, dict(header["config"]), OutputMap.from_json(header["output_map"]), arrays, progress
        )
