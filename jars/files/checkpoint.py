"""`checkpoint.npz`: everything that a run needs to go on. docs/formats.md has the format."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jars._base.types import PyTree
from jars.acting.normalizer import Scaling
from jars.envs.fingerprint import Fingerprint
from jars.files import archive, upgrade
from jars.files.scores import Evaluation
from jars.spaces.maps import OutputMap

VERSION = 3

Settings = dict[str, Any]  # a config, as JSON's types
Line = dict[str, Any]  # of metrics.jsonl
_BEFORE_TRAINING: Line = {"iteration": 0, "episodes": 0, "env_steps": 0, "seconds": 0.0}
_OF_THE_BEST = ("iteration", "eval_return", "eval_diverged")


class Best(NamedTuple):
    """The policy with the best evaluation so far."""

    iteration: int
    evaluation: Evaluation
    params: PyTree
    scaling: Scaling
    scored: PyTree  # the search's state then, with None for each array that an evaluation does not read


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
        arrays |= archive.flatten("scored", best.scored)
        arrays |= archive.flatten("best", {"params": best.params, "scaling": best.scaling})
    return archive.encode("checkpoint", VERSION, header, arrays)


def load(
    path: Path,
    check: Callable[[Settings], None],
    shapes: Callable[[OutputMap], tuple[PyTree, Scaling]],
    content: bytes | None = None,
) -> Progress:
    """Restores a run whose settings pass `check`, and whose state and scaling have these `shapes`."""
    header, arrays = archive.read(path, "checkpoint", VERSION, content)
    with archive.damage(path):
        check(header["config"] if header["version"] > 2 else upgrade.first_config(header["config"]))
        line = {
            **header["metrics"],
            **{k: type(v)(header["metrics"][k]) for k, v in _BEFORE_TRAINING.items()},
        }
        scores = header["best"] and [header["best"][name] for name in _OF_THE_BEST]
        output_map = OutputMap.from_json(header["output_map"]) if header["version"] > 1 else OutputMap()
        model = dict(header.get("model") or {}) or None
    arrays = arrays if header["version"] > 2 else upgrade.state(arrays)
    state, scaling = shapes(output_map)
    best = None
    if scores:
        policy = archive.unflatten("best", arrays, {"params": state.params, "scaling": scaling}, path)
        kept = [leaf if name in arrays else None for name, leaf in archive.named("scored", state).items()]
        scored = archive.unflatten(
            "scored", arrays, jax.tree.unflatten(jax.tree.structure(state), kept), path
        )
        best = Best(scores[0], Evaluation(*scores[1:]), policy["params"], policy["scaling"], scored)
    return Progress(archive.unflatten("state", arrays, state, path), line, best, model)
