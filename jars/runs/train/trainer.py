"""The loop of `jars train` and `jars.fit`: a compiled search, and from one `Progress` to the next."""

import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jars._base import keys, sums
from jars._base.types import PyTree
from jars.acting.actor import Actor
from jars.acting.normalizer import Scaling
from jars.errors import JarsError
from jars.files import archive
from jars.files.checkpoint import Best, Line, Progress
from jars.files.scores import Evaluation, finite_mean, outcome_means
from jars.kernels import paths
from jars.rollout import devices
from jars.rollout.episodes import SHORTFALLS
from jars.rollout.population import SearchInfo
from jars.runs import failures
from jars.runs.stopping import Stop, Stopper
from jars.runs.train.pace import Pace
from jars.runs.train.stalls import Watch
from jars.search.evolution import Search
from jars.settings.decay import Countdown

# Evaluations draw from a stream of their own, so that they never change training.
_EVALUATION_STREAM = 0xE7A1


def start(search: Search, key: jax.Array, policy: Actor | None) -> Progress:
    """A run before its first generation, of a new policy or from this one."""
    return Progress(jax.jit(search.init if policy is None else lambda key: search.init(key, policy))(key))


class Program:
    """A search, compiled for states like this one. It serves any seed.

    With the `countdown` of the search's schedules, `step` also takes how many generations come after it.

    Attributes:
        actor: a policy of the search, for all that training does not change.
        kernels: the kinds of kernel in a generation.
        fell_back: whether the lane compiler refused some part of a generation.
    """

    def __init__(
        self,
        search: Search,
        state: PyTree,
        eval_episodes: int,
        mesh: Mesh | None = None,
        countdown: Countdown | None = None,
    ) -> None:
        self.search, self.actor = search, search.policy(state)
        state, key = devices.on_all(state, mesh), np.zeros(2, np.uint32)

        def prepare(state: PyTree, key: jax.Array, generation: jax.Array) -> tuple[jax.Array, Scaling]:
            stream = jax.random.fold_in(keys.threefry(key), _EVALUATION_STREAM)
            return keys.words(jax.random.fold_in(stream, generation)), search.policy(state).scaling

        # JAX knows the search's own functions again, so a second program of one search compiles neither.
        with paths.recorded() as record:
            if countdown:
                self.step = jax.jit(countdown.counting(search.step)).lower(state, np.float32(0)).compile()
            else:
                self.step = jax.jit(search.step).lower(state).compile()
            self.kernels, self.fell_back = set(record.kernels), bool(record.reasons)
            # A search may have been given a mesh that its caller does not know of.
            placed = [x for x in jax.tree.leaves(self.step.output_shardings) if len(x.device_set) > 1]
            self.mesh = placed[0].mesh if placed and mesh is None else mesh
            state = devices.on_all(state, self.mesh)
            self.score = jax.jit(search.score, static_argnums=2).lower(state, key, eval_episodes).compile()
        self.prepare = jax.jit(prepare).lower(state, key, np.int32(0)).compile()

    def scored_part(self, state: PyTree) -> PyTree:
        """The state, with None for each array that an evaluation does not read, such as a replay buffer."""
        (read, _), _ = self.score.input_shardings
        return jax.tree.map(lambda leaf, sharding: None if sharding is None else leaf, state, read)

    @functools.cached_property
    def begun(self) -> Callable[[PyTree, Scaling], PyTree]:
        """(params, scaling) -> the state of a search that starts from that policy."""
        search, controller = self.search, self.actor.controller
        return jax.jit(
            lambda params, scaling: search.init(jax.random.key(0), Actor(controller, params, scaling))
        )


class Trainer:
    """One run of a program. Its clock starts when it is made, at the seconds of `progress`.

    A program with a countdown needs a `pace`.
    """

    def __init__(
        self, program: Program, progress: Progress, key: jax.Array, eval_every: int, pace: Pace | None = None
    ) -> None:
        self._program, self._key, self._eval_every = program, np.asarray(keys.words(key)), eval_every
        self.origin, self.output_map = program.actor.origin, program.actor.controller.output_map
        self.search, self._returns, self._pace = program.search, np.zeros(0), pace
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

    def advance(self, progress: Progress) -> Progress:
        """One generation, evaluated if that is due."""
        progress = self.step(progress)
        return self.evaluate(progress) if progress.iteration % self._eval_every == 0 else progress

    @failures.explained()
    def step(self, progress: Progress) -> Progress:
        """One generation."""
        state, *left = self._pace.next(progress) if self._pace else (progress.state,)
        state, info = self._program.step(devices.on_all(state, self._program.mesh), *left)
        info = jax.device_get(info)
        self._returns = sums.on_host(info.returns, info.remainders)
        return progress._replace(state=state, line=self._line(progress.line, info))

    def check_alive(self, progress: Progress) -> None:
        """Refuses to go on from the latest generation if every member diverged in it."""
        if progress.line["diverged"] == self._returns.size:
            if progress.line.get("contacts_full"):
                raise JarsError(
                    f"every member diverged in generation {progress.iteration}, since more geoms touched at "
                    'once than the list of contacts holds; give the model <size nconmax="20000"/>'
                )
            raise JarsError(
                f"every member diverged (NaN, infinite or absurd values) in generation {progress.iteration}, "
                "so the run stopped. A reward must stay below 1e10, and an observation must not blow up "
                "past that; check the environment, or lower step_size and noise_std"
            )

    @failures.explained()
    def evaluate(self, progress: Progress) -> Progress:
        """Scores the current policy, adds that to the generation's line, and keeps it if it is best."""
        evaluation, outcomes, scaling = self._scored(progress.state, progress.iteration)
        best, state = progress.best, progress.state
        if evaluation.finite_return is not None and (best is None or evaluation.rank > best.evaluation.rank):
            best = Best(
                progress.iteration, evaluation, state.params, scaling, self._program.scored_part(state)
            )
        return progress._replace(line={**progress.line, **evaluation.as_logged(), **outcomes}, best=best)

    @failures.explained()
    def resumed(self, progress: Progress) -> Progress:
        """Scores the best policy again, since its task may have changed in ways that nothing records.

        It replays the episodes that chose that policy, so where nothing has changed it changes nothing.
        """
        progress = progress._replace(model=self.origin.model)
        if not (best := progress.best):
            return progress
        needed = self._program.scored_part(progress.state)
        if archive.named("", best.scored).keys() == archive.named("", needed).keys():
            state = jax.tree.map(lambda now, then: now if then is None else then, progress.state, best.scored)
        else:
            # An older checkpoint has only the policy, whose statistics come back to within rounding.
            state = self._begun(progress)
        evaluation = self._scored(state, best.iteration)[0]
        if evaluation == best.evaluation:
            return progress
        best = None if evaluation.finite_return is None else best._replace(evaluation=evaluation)
        progress = progress._replace(best=best)
        # The latest policy lost by the old scores, and the run may have no generation left.
        return (
            progress._replace(best=self.evaluate(progress).best)
            if "eval_return" in progress.line
            else progress
        )

    @failures.explained()
    def fresh_score(self, progress: Progress) -> Evaluation:
        """The best policy in episodes that did not help choose it."""
        # Training never scores the episodes of generation 0.
        return self._scored(self._begun(progress), 0)[0]

    def policy(self, progress: Progress) -> Actor:
        """The best policy, or before any evaluation the latest."""
        if progress.best is None:
            return self.search.policy(devices.on_one(progress.state))
        params, scaling = devices.on_one((progress.best.params, progress.best.scaling))
        return dataclasses.replace(self._program.actor, params=params, scaling=scaling)

    def _begun(self, progress: Progress) -> PyTree:
        actor = self.policy(progress)
        return self._program.begun(actor.params, actor.scaling)

    def _scored(self, state: PyTree, generation: int) -> tuple[Evaluation, dict[str, float | None], Scaling]:
        state = devices.on_all(state, self._program.mesh)
        key, scaling = self._program.prepare(state, self._key, np.int32(generation))
        scores = jax.device_get(self._program.score(state, np.asarray(key)))
        returns = sums.on_host(scores.returns, scores.remainders)
        return Evaluation.of(returns), outcome_means(returns, scores.outcomes), scaling

    def _line(self, before: Line, info: SearchInfo) -> Line:
        returns = self._returns + float(np.float32(self.origin.reward_shift)) * np.asarray(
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
