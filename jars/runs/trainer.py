"""The loop of `jars train` and `jars.fit`: a compiled search, and from one `Progress` to the next."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jars import devices, keys
from jars.actor import Actor
from jars.envs import fingerprint
from jars.errors import JarsError
from jars.files.checkpoint import Best, Line, Progress
from jars.files.logs import finite_mean
from jars.kernels import paths
from jars.normalizer import Scaling
from jars.population import SearchInfo
from jars.rollout import SHORTFALLS
from jars.runs import failures
from jars.runs.stalls import Watch
from jars.runs.stopping import Stop, Stopper
from jars.search import Search
from jars.types import PyTree

# Evaluations draw from a stream of their own, so that they never change training.
_EVALUATION_STREAM = 0xE7A1


def start(search: Search, key: jax.Array, policy: Actor | None) -> Progress:
    """A run before its first generation, of a new policy or from this one."""
    return Progress(jax.jit(search.init if policy is None else lambda key: search.init(key, policy))(key))


class Program:
    """A search, compiled for states like this one. It serves any seed.

    Attributes:
        actor: a policy of the search, for all that training does not change.
        kernels: the kinds of kernel in a generation.
        fell_back: whether the lane compiler refused some part of a generation.
    """

    def __init__(self, search: Search, state: PyTree, eval_episodes: int, mesh: Mesh | None = None) -> None:
        self.search, self.actor = search, search.policy(state)
        state, key = devices.on_all(state, mesh), np.zeros(2, np.uint32)

        def prepare(state: PyTree, key: jax.Array) -> tuple[jax.Array, Scaling]:
            stream = jax.random.fold_in(keys.threefry(key), _EVALUATION_STREAM)
            return keys.words(jax.random.fold_in(stream, state.generation)), search.policy(state).scaling

        # JAX knows the search's own functions again, so a second program of one search compiles neither.
        with paths.recorded() as record:
            self.step = jax.jit(search.step).lower(state).compile()
            self.kernels, self.fell_back = set(record.kernels), bool(record.reasons)
            # A search may have been given a mesh that its caller does not know of.
            placed = [x for x in jax.tree.leaves(self.step.output_shardings) if len(x.device_set) > 1]
            self.mesh = placed[0].mesh if placed and mesh is None else mesh
            state = devices.on_all(state, self.mesh)
            self.score = jax.jit(search.score, static_argnums=2).lower(state, key, eval_episodes).compile()
        self.prepare = jax.jit(prepare).lower(state, key).compile()

    @functools.cached_property
    def begun(self) -> Callable[[PyTree, Scaling], PyTree]:
        """(params, scaling) -> the state of a search that starts from that policy."""
        search, controller = self.search, self.actor.controller
        return jax.jit(
            lambda params, scaling: search.init(jax.random.key(0), Actor(controller, params, scaling))
        )


class Trainer:
    """One run of a program. Its clock starts when it is made, at the seconds of `progress`."""

    def __init__(self, program: Program, progress: Progress, key: jax.Array, eval_every: int) -> None:
        self._program, self._key, self._eval_every = program, np.asarray(keys.words(key)), eval_every
        self.origin, self.output_map = program.actor.origin, program.actor.controller.output_map
        self.search, self._returns = program.search, np.zeros(0)
        self._began = time.perf_counter() - progress.line["seconds"]

    def train(
        self,
        progress: Progress,
        stopper: Stopper,
        watch: Watch,
        log: Callable[[Line], None],
        see: Callable[[Progress], None],
        ahead: Progress | None = None,
    ) -> tuple[Progress, Stop]:
        """Runs generations until something stops it.

        Args:
            log: takes each generation's line.
            see: takes each generation, unless it was one in which every member diverged.
            ahead: the next generation, if that has been run already.
        """
        while ahead or (stop := stopper.check(progress)) is None:
            progress, ahead = ahead or self.advance(progress), None
            log(progress.line)
            self.check_alive(progress)
            see(progress)
            watch.see(progress, self._returns)
        watch.finish(progress)
        return progress, stop

    @failures.explained()
    def advance(self, progress: Progress) -> Progress:
        """One generation, evaluated if that is due."""
        state, info = self._program.step(devices.on_all(progress.state, self._program.mesh))
        info = jax.device_get(info)
        self._returns = info.returns
        progress = progress._replace(state=state, line=self._line(progress.line, info))
        return self.evaluate(progress) if progress.iteration % self._eval_every == 0 else progress

    def check_alive(self, progress: Progress) -> None:
        """Refuses to go on from the latest generation if every member diverged in it."""
        if progress.line["diverged"] == self._returns.size:
            raise JarsError(
                f"every member diverged (NaN, infinite or absurd values) in generation {progress.iteration}, "
                "so the run stopped. A reward must stay below 1e10, and so must an observation unless the "
                "environment declares more; check the environment, or lower step_size and noise_std"
            )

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
        best = progress.best
        if best and fingerprint.change(progress.model, self.origin.model):
            mean, diverged = self.fresh_score(progress)
            best = None if mean is None else best._replace(eval_return=mean, eval_diverged=diverged)
        return progress._replace(best=best, model=self.origin.model)

    @failures.explained()
    def fresh_score(self, progress: Progress) -> tuple[float | None, int]:
        """The best policy's mean return in episodes that did not help choose it, and how many diverged."""
        actor = self.policy(progress)
        # As a search that has just begun, it gets the episodes of generation 0, which training never scores.
        return self._scored(self._program.begun(actor.params, actor.scaling))[:2]

    def policy(self, progress: Progress) -> Actor:
        """The best policy, or before any evaluation the latest."""
        if progress.best is None:
            return self.search.policy(devices.on_one(progress.state))
        params, scaling = devices.on_one((progress.best.params, progress.best.scaling))
        return dataclasses.replace(self._program.actor, params=params, scaling=scaling)

    def _scored(self, state: PyTree) -> tuple[float | None, int, dict[str, jax.Array], Scaling]:
        state = devices.on_all(state, self._program.mesh)
        key, scaling = self._program.prepare(state, self._key)
        returns, outcomes = self._program.score(state, np.asarray(key))
        return finite_mean(returns), int((~np.isfinite(returns)).sum()), outcomes, scaling

    def _line(self, before: Line, info: SearchInfo) -> Line:
        returns = np.asarray(info.returns, float) + float(self.origin.reward_shift) * np.asarray(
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
            "episodes": before["episodes"] + info.returns.size * self.origin.episodes,
            "env_steps": before["env_steps"] + int(np.sum(info.env_steps, dtype=np.int64)),
            "seconds": round(time.perf_counter() - self._began, 6),
            **{
                f"{name}_return": float(f(returns)) if returns.size else None for name, f in summaries.items()
            },
            "diverged": int(np.sum(info.diverged)),
            **metrics,
        }
