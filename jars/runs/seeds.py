"""`--seeds`: one run for each seed, in a folder of its own under the group's."""

import contextlib
import dataclasses
import shlex

from jars.envs.spec import spec_of
from jars.errors import JarsError
from jars.files import folder
from jars.machines.process_group import ProcessGroup
from jars.runs import build, loop
from jars.runs.loop import Display, Request
from jars.settings import resolve


def run(request: Request, processes: ProcessGroup, display: Display) -> int:
    """Trains the seeds in turn with one compiled program, and returns the exit status."""
    if processes.size > 1:
        raise JarsError("seeds are for one process: give each machine some of them, and its own --out")
    seeds, job = request.config.seeds, build.job(request.config, resume=request.resume)
    settings, may_be_used = job.config.as_dict(), request.resume or request.overwrite
    with (
        contextlib.closing(spec_of(job.env)),
        folder.claim_group(request.out, settings, may_be_used=may_be_used) as group,
    ):
        members = list(seeds)
        if request.saved:
            resolve.check_same_run(group.path / folder.GROUP, request.saved, job.config)
            members = sorted({*seeds, *request.saved.get("seeds", ())})
        is_new, has_begun = not group.holds_runs(), False

        def begin() -> None:
            # Only now has a run shown that these settings work.
            nonlocal has_begun
            if not has_begun:
                group.write(settings | {"seeds": members}, keep=seeds[:1] if request.overwrite else None)
            has_begun = True

        if is_new:
            group.write(settings | {"seeds": members})
        try:
            for place, seed in enumerate(seeds, 1):
                display.say(f"Seed {seed} ({place} of {len(seeds)})")
                config = dataclasses.replace(job.config, seed=seed, seeds=())
                own = request._replace(
                    config=config,
                    out=group.folder_of(seed),
                    notes=request.notes * (place == 1),
                    replaces_others=not is_new and not has_begun,
                )
                if status := loop.run_job(job._replace(config=config), own, processes, display, begin):
                    display.say(
                        f"Go on with all seeds: python -m jars.train {shlex.quote(str(group.path))} --resume"
                    )
                    return status
        except Exception:
            if is_new and not has_begun:
                group.remove()
            raise
    display.say(f"Sum up:   python -m jars.compare {shlex.quote(str(group.path))}")
    return 0
