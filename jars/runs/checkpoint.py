"""`checkpoint.npz`: everything that a run needs to go on. docs/formats.md has the format."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jars.errors import JarsError
from jars.normalizer import Scaling
from jars.runs import archive, factories
from jars.runs.config import Config
from jars.types import PyTree

VERSION = 1

# These say when to stop, look and write. Every other setting shapes training, and is fixed once it starts.
ADJUSTABLE = (
    *("iterations", "max_seconds", "target_return", "eval_every", "eval_episodes"),
    *("checkpoint_seconds", "tensorboard", "report", "strict"),
)

Line = dict[str, Any]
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
        return self.line["iteration"]


def save(path: Path, config: Config, progress: Progress) -> None:
    archive.replace_file(path, encode(config, progress))


def encode(config: Config, progress: Progress) -> bytes:
    header = {"config": config.as_dict(), "metrics": progress.line, "best": None}
    arrays = archive.flatten("state", progress.state)
    if best := progress.best:
        header["best"] = {name: getattr(best, name) for name in Best._fields[:3]}
        arrays |= archive.flatten("best", {"params": best.params, "scaling": best.scaling})
    return archive.encode("checkpoint", VERSION, header, arrays)


def load(
    path: Path,
    config: Config,
    shapes: Callable[[], tuple[PyTree, Scaling]],
    content: bytes | None = None,
) -> Progress:
    """Restores a run of this config, whose state and scaling have these `shapes`."""
    header, arrays = archive.read(path, "checkpoint", VERSION, content)
    with archive.damage(path):
        _check_same_run(path, header["config"], config.as_dict())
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


def _check_same_run(path: Path, saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    # A setting or an option that the file is too old to know had its default then.
    saved = factories.with_defaults(Config(**saved)).as_dict()
    differences = [
        f"{name} {saved[name]!r}, not {value!r}"
        for name, value in wanted.items()
        if name not in ADJUSTABLE and saved[name] != value
    ]
    if differences:
        raise JarsError(
            f"cannot resume: {path} was trained with {'; '.join(differences)}. "
            f"To go on with other settings, start a new run with --init-from {path.parent}"
        )
