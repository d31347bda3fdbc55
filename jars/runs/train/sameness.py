"""The seeds of a group differ in their seed alone, though they may train days apart."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jars.envs import fingerprint
from jars.errors import JarsError
from jars.files import archive, checkpoint, folder, logs
from jars.files.folder import GroupFolder
from jars.machines.process_group import ProcessGroup
from jars.runs import provenance
from jars.runs.compare import groups
from jars.runs.train import display, inputs, trainer
from jars.runs.train.build import Job

_FIGURES = ("mean_return", "min_return", "max_return", "std_return", "env_steps", "diverged")
# The key in versions.json of a seed that has gone on with a changed task.
_MOVED_ON = "went_on_after"


def start_keeper(job: Job, group: GroupFolder) -> Callable[[], None]:
    """Reads the policy that `init_from` names. The function keeps it for later seeds, if it is the job's."""
    path = inputs.policy_path(job.config.init_from) if job.config.init_from else None
    content = archive.content_of(path) if path and path.is_file() else b""

    def keep() -> None:
        if (digest := hashlib.sha256(content).hexdigest()) == job.digests.get(inputs.START):
            archive.replace_file(_copy_of_start(group, digest), content)

    return keep


def hold_to_the_first(job: Job, group: GroupFolder, members: list[int]) -> None:
    """Gives the job the group's own start, and refuses another task than the other seeds have had."""
    begun = [seed for seed in members if (group.folder_of(seed) / folder.CHECKPOINT).exists()]
    if len(members) == 1 or not begun:
        return
    seed, run = begun[0], group.folder_of(begun[0])
    copy = _copy_of_start(group, str(provenance.recorded(run).get(inputs.START)))
    any_begins = not set(job.config.seeds) <= set(begun)
    if any_begins or copy.is_file():
        job.start(copy if copy.is_file() else None)
    has_moved_on = _MOVED_ON in provenance.recorded(run)
    change = "the task has changed" if has_moved_on and any_begins else _recorded_change(job, run)
    # No digest covers the data that code reads.
    if (
        not (change or has_moved_on)
        and inputs.code_names(job.config)
        and (inputs.START in job.digests or not job.config.init_from)
    ):
        own = job._replace(config=dataclasses.replace(job.config, seed=seed))
        change = None if _repeats(own, run) else "the task gives other returns"
    if change and not any_begins and len(job.config.seeds) == len(members) and _all_have_finished(group.path):
        # They all go on together, as a single run may. From here on they are held to the new task.
        for path in map(group.folder_of, members):
            versions = provenance.recorded(path) | job.digests | {_MOVED_ON: change}
            archive.replace_file(path / folder.VERSIONS, json.dumps(versions, indent=2).encode() + b"\n")
    elif change:
        raise JarsError(
            f"since {run} began, {change}, so the seeds would not be alike. "
            + ("Start" if has_moved_on and any_begins else "Undo that change, or start")
            + " a new group with another --out"
        )


def _copy_of_start(group: GroupFolder, digest: str) -> Path:
    return group.path / f"start-{digest[:8]}.npz"


def _all_have_finished(path: Path) -> bool:
    return all(run.is_finished for group in groups.find(path) for run in group.runs)


def _recorded_change(job: Job, run: Path) -> str | None:
    then = provenance.recorded(run)
    for key, digest in job.digests.items():
        if then.get(key, digest) != digest:
            return f"{inputs.MEANINGS[key]} has changed"
    model = archive.header_of(run / folder.CHECKPOINT).get("model")
    return fingerprint.change(model, fingerprint.of(job.env))


def _repeats(job: Job, run: Path) -> bool:
    """Whether the run's first generation comes out as it did, or whether it need not."""
    logged = logs.read(run / folder.METRICS, before=2)
    if not logged or not provenance.describe(job.env).items() <= provenance.recorded(run).items():
        return True
    job = job.from_its_start()
    with display.compiling(job, run.parent) as finish_line:
        first = trainer.start(job.search, job.key, job.start())
        engine = job.trainer(first, ProcessGroup())
        finish_line(job.path())

    def agree(*lines: checkpoint.Line) -> bool:
        figures = np.array([[line.get(name) for name in _FIGURES] for line in lines], float)
        return np.allclose(figures[0], figures[1], rtol=1e-5, atol=0, equal_nan=True)

    line = engine.step(first).line
    # An environment that ignores its seed never repeats itself.
    return agree(line, logged[0]) or not agree(line, engine.step(first).line)
