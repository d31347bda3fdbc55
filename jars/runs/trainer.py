"""A job's compiled functions, and the bookkeeping that turns one `Progress` into the next."""

import dataclasses
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jars import devices
from jars.actor import Actor
from jars.envs.spec import spec_of
from jars.files import checkpoint
from jars.files.checkpoint import Best, Line, Progress
from jars.files.logs import finite_mean
from jars.kernels import paths
from jars.machines import hardware
from jars.normalizer import Scaling
from jars.population import Scores, SearchInfo
from jars.rollout import SHORTFALLS
from jars.runs import failures, fingerprint
from jars.runs.build import Job
from jars.settings import methods, resolve
from jars.space_maps import OutputMap
from jars.types import PyTree

# Evaluations draw from a stream of their own, so that they never change training.
_EVALUATION_STREAM = 0xE7A1


def restore(job: Job, path: Path, content: bytes | None = None) -> Progress:
    """Loads a checkpoint of this job, from `content` if that is given and else from `path`."""

    def first(output_map: OutputMap) -> tuple[PyTree, Scaling]:
        key = jax.random.key(0)
        actor = job.search.policy(job.search.init(key))
        # The stored parameters mean what they did only under the stored map, which a start passes on.
        state = job.search.init(
            key, dataclasses.replace(actor, controller=actor.controller.with_map(output_map))
        )
        return state, actor.scaling

    check = functools.partial(resolve.check_same_run, path, wanted=job.config)
    return checkpoint.load(path, check, functools.partial(jax.eval_shape, first), content)


def start(job: Job) -> Progress:
    """A run before its first generation."""

    def first(seed: jax.Array) -> PyTree:
        return job.search.init(jax.random.key(seed), job.start)

    return Progress(jax.jit(first)(np.uint32(job.config.seed)), model=fingerprint.of(job.env))


def _compile(job: Job, state: PyTree) -> tuple[jax.stages.Compiled, jax.stages.Compiled, str]:
    """A generation, an evaluation, and the name of the path that a generation's episodes take."""
    search = job.search

    def evaluate(state: PyTree, seed: jax.Array) -> tuple[Scores, Scaling]:
        stream = jax.random.fold_in(jax.random.key(seed), _EVALUATION_STREAM)
        scores = search.score(state, jax.random.fold_in(stream, state.generation), job.config.eval_episodes)
        return scores, search.policy(state).scaling

    with paths.recorded() as record:
        step = jax.jit(search.step).lower(state).compile()
        path = _name_of_path(job, record)
        return step, jax.jit(evaluate).lower(state, np.uint32(0)).compile(), path


def _name_of_path(job: Job, record: paths.Record) -> str:
    spec = spec_of(job.env)
    if not spec.is_jax:
        return "worker processes" if spec.build else "the environment's own evaluator"
    if not record.kernels:
        return "vmap"
    whole = hardware.wants_lanes(job.env, strict=job.config.strict)
    whole &= methods.strategy(job.config.strategy).scales_with_devices
    return min(record.kernels) if whole and not record.reasons else "vmap, around a kernel for each step"


class Trainer:
    """Compiles when it is made, so that its clock counts only training.

    Attributes:
        path: the name of the way that episodes run.
        output_map: that of the run's policies.
        wiring: that of the environment.
        all_tied: whether the last generation's members, or all its twins, tied after the shift.
    """

    def __init__(self, job: Job, progress: Progress, wait: Callable[[], None]) -> None:
        self._job, self.wiring = job, spec_of(job.env).wiring
        self._step, self._score, self.path = _compile(job, devices.on_all(progress.state, job.mesh))
        self._actor = job.search.policy(progress.state)
        self.output_map, self.all_tied = self._actor.controller.output_map, False
        # Compilation takes no seconds, in this process or in another.
        wait()
        self._began = time.perf_counter() - progress.line["seconds"]

    @failures.explained()
    def advance(self, progress: Progress) -> Progress:
        """One generation, evaluated if that is due."""
        state, info = self._step(devices.on_all(progress.state, self._job.mesh))
        info = jax.device_get(info)
        # A strategy that tries directions learns only from what differs between twins.
        rivals = info.returns.reshape(-1, 2 if self._job.config.num_directions else info.returns.shape[-1])
        self.all_tied = not np.ptp(rivals, axis=1).any()
        progress = progress._replace(state=state, line=self._line(progress.line, info))
        return self.evaluate(progress) if progress.iteration % self._job.config.eval_every == 0 else progress

    @failures.explained()
    def evaluate(self, progress: Progress) -> Progress:
        """Scores the current policy, adds that to the generation's line, and keeps it if it is best."""
        mean, diverged, outcomes, scaling = self._scored(progress.state)
        best = progress.best
        # The mean leaves out episodes that diverged, so a policy with fewer of them ranks higher.
        if mean is not None and (best is None or (-diverged, mean) > (-best.eval_diverged, best.eval_return)):
            best = Best(progress.iteration, mean, diverged, progress.state.params, scaling)
        means = {name: finite_mean(values) for name, values in outcomes.items()}
        line = {**progress.line, "eval_return": mean, "eval_diverged": diverged, **means}
        return progress._replace(line=line, best=best)

    @failures.explained()
    def on_this_model(self, progress: Progress) -> Progress:
        """A resumed run, whose best policy is scored afresh if the model has changed."""
        best, model = progress.best, fingerprint.of(self._job.env)
        if best and fingerprint.change(progress.model, model):
            mean, diverged = self.fresh_score(progress)
            best = None if mean is None else best._replace(eval_return=mean, eval_diverged=diverged)
        return progress._replace(best=best, model=model)

    @failures.explained()
    def fresh_score(self, progress: Progress) -> tuple[float | None, int]:
        """The best policy's mean return in episodes that did not help choose it, and how many diverged."""
        actor = self.policy(progress)

        # As a search that has just begun, it gets the episodes of generation 0, which training never scores.
        def begun(params: PyTree, scaling: Scaling) -> PyTree:
            return self._job.search.init(jax.random.key(0), Actor(actor.controller, params, scaling))

        return self._scored(jax.jit(begun)(actor.params, actor.scaling))[:2]

    def _scored(self, state: PyTree) -> tuple[float | None, int, dict[str, jax.Array], Scaling]:
        state = devices.on_all(state, self._job.mesh)
        (returns, outcomes), scaling = self._score(state, np.uint32(self._job.config.seed))
        return finite_mean(returns), int((~np.isfinite(returns)).sum()), outcomes, scaling

    def policy(self, progress: Progress) -> Actor:
        """The best policy, or before any evaluation the latest."""
        if progress.best is None:
            return self._job.search.policy(devices.on_one(progress.state))
        params, scaling = devices.on_one((progress.best.params, progress.best.scaling))
        return dataclasses.replace(self._actor, params=params, scaling=scaling)

    def _line(self, before: Line, info: SearchInfo) -> Line:
        config = self._job.config
        returns = np.asarray(info.returns, float) + (config.reward_shift or 0.0) * np.asarray(
            info.lengths, float
        )
        metrics: Line = {name: finite_mean(value) for name, value in info.metrics.items()}
        for name in SHORTFALLS:
            if metrics.pop(name, None):
                metrics[name] = round(float(np.sum(info.metrics[name])))
        if "entrant" in metrics:
            metrics["entrant"] = int(metrics["entrant"])
        if returns.ndim > 1:
            metrics["entrant_returns"] = list(map(finite_mean, returns))
        returns = returns[np.isfinite(returns)]
        summaries: dict[str, Any] = {"mean": np.mean, "min": np.min, "max": np.max, "std": np.std}
        return {
            "iteration": before["iteration"] + 1,
            "episodes": before["episodes"] + self._job.population_size * config.episodes,
            "env_steps": before["env_steps"] + int(np.sum(info.env_steps, dtype=np.int64)),
            "seconds": round(time.perf_counter() - self._began, 6),
            **{
                f"{name}_return": float(f(returns)) if returns.size else None for name, f in summaries.items()
            },
            "diverged": int(np.sum(info.diverged)),
            **metrics,
        }
