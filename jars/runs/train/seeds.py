"""`--seeds`: one run for each seed, in a folder of its own under the group's."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from jars._base.processes import quoted
from jars._base.terminal import say
from jars.errors import JarsError
from jars.files import folder
from jars.machines.process_group import ProcessGroup
from jars.runs.stopping import Limits
from jars.runs.train import build, loop, sameness
from jars.runs.train.loop import Request
from jars.settings import resolve, sources
from jars.settings.config import Config


def run(request: Request, processes: ProcessGroup) -> int:
    """Trains the seeds in turn with one compiled program, and returns the exit status."""
    if processes.size > 1:
        raise JarsError("seeds are for one process: give each machine some of them, and its own --out")
    config, seeds, saved = request.config, request.config.seeds, request.saved
    stored = {seed: _stored(request, seed) for seed in seeds}
    limits = {seed: resolve.own_limits(config, stored[seed]) if stored[seed] else {} for seed in seeds}
    # One program serves all, so it can follow a budget if any seed does.
    is_fitted = any(own.get("fit_to_budget") for own in limits.values()) or config.fit_to_budget
    job = build.job(dataclasses.replace(config, fit_to_budget=is_fitted), resume=request.resume)
    shared = dataclasses.replace(job.config, fit_to_budget=config.fit_to_budget)
    configs = {seed: dataclasses.replace(shared, seed=seed, seeds=(), **limits[seed]) for seed in seeds}
    settings, may_be_used = shared.as_dict() | {"seeds": list(seeds)}, request.resume or request.overwrite
    with (
        contextlib.closing(job.env),
        folder.claim_group(request.out, settings, may_be_used=may_be_used) as group,
    ):
        if saved:
            resolve.check_same_run(group.path / folder.GROUP, saved, shared)
            settings["seeds"] = sorted({*seeds, *saved.get("seeds", ())})
            # What is typed for some of the seeds is theirs alone.
            if len(seeds) < len(settings["seeds"]):
                settings |= {name: saved[name] for name in resolve.ADJUSTABLE if name in saved}
            sameness.hold_to_the_first(job, group, settings["seeds"])
        is_new, has_begun = not group.holds_runs(), False
        keep_start = sameness.start_keeper(job, group)

        def begin() -> None:
            # Only now has a run shown that these settings work.
            nonlocal has_begun
            if not has_begun:
                keep_start()
                for seed in seeds[1:] if saved else ():
                    _record_limits(group.folder_of(seed), configs[seed], stored[seed] or settings)
                group.write(settings, keep=seeds[:1] if request.overwrite else None)
            has_begun = True

        if is_new:
            group.write(settings)
        try:
            for place, seed in enumerate(seeds, 1):
                say(f"Seed {seed} ({place} of {len(seeds)})")
                config = configs[seed]
                own = request._replace(
                    config=config,
                    out=group.folder_of(seed),
                    notes=request.notes * (place == 1),
                    replaces_others=not is_new and not has_begun,
                )
                if status := loop.run_job(job._replace(config=config), own, processes, begin):
                    say(f"Go on with all seeds: python -m jars.train {quoted(str(group.path))} --resume")
                    return status
        except Exception:
            if is_new and not has_begun:
                group.remove()
            raise
    say(f"Sum up:   python -m jars.compare {quoted(str(group.path))}")
    return 0


def _stored(request: Request, seed: int) -> dict[str, Any]:
    """The settings of a seed that has been here before."""
    if not (request.saved and request.out):
        return {}
    path = folder.GroupFolder(request.out).folder_of(seed) / folder.CONFIG
    return sources.stored(path) if path.is_file() else {}


def _record_limits(run: Path, config: Config, otherwise: dict[str, Any]) -> None:
    """Gives a seed its new limits now, so that it has them even if the command stops before its turn."""
    if Limits.of(config.as_dict()) != Limits.of(otherwise):
        with folder.claim(run, config.as_dict(), may_be_used=True) as files:
            files.write_config()
