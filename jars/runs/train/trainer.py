"""The loop of `jars train` and `jars.fit`: a compiled search, and from one `Progress` to the next."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jars._base import keys, sums
from jars._base.types import PyTree
from jars.acting.actor import Actor
from jars.acting.normalizer import Scaling
from jars.errors import JarsError
from jars.files.checkpoint import Best, Line, Progress
from jars.files.scores import Evaluation, outcome_means
from jars.kernels import paths
from jars.rollout import devices
from jars.rollout.population import Scores
from jars.runs import failures
from jars.runs.stopping import Stop, Stopper
from jars.runs.train import verdict
from jars.runs.train.pace import Ending, Pace
from jars.runs.train.stalls import Watch
from jars.search.base import Search, Stage
from jars.settings.decay import Countdown

# Evaluations draw from a stream of their own, so that they never change training.
_EVALUATION_STREAM = 0xE7A1
_TOTALS = ("episodes", "env_steps")


def start(search: Search, key: jax.Array, policy: Actor | None) -> Progress:
    """A run before its first generation, of a new policy or from this one."""
    return Progress(jax.jit(search.init if policy is None else lambda key: search.init(key, policy))(key))


class Program:
    """A search, compiled for states like this one. It serves any seed.

    With the `countdown` of the search's schedules, `step` also takes how many generations come after it.

    Attributes:
        actor: a policy of the search, for all that training does not change.
        step, play: the search's own.
        frozen: gives the parameters and the scaling of a state's policy.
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

        def frozen(state: PyTree) -> tuple[PyTree, Scaling]:
            actor = search.policy(state)
            return actor.params, actor.scaling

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
            self.frozen = jax.jit(frozen).lower(state := devices.on_all(state, self.mesh)).compile()
            policy = devices.on_all(self.frozen(state), self.mesh)
            self.play = jax.jit(search.play, static_argnums=3).lower(*policy, key, eval_episodes).compile()


@jax.jit
def _evaluation_key(key: jax.Array, generation: jax.Array) -> jax.Array:
    stream = jax.random.fold_in(keys.threefry(key), _EVALUATION_STREAM)
    return keys.words(jax.random.fold_in(stream, generation))


class Trainer:
    """One run of a program. Its clock starts when it is made, at the seconds of `progress`.

    A program with a countdown or an autopilot needs a `pace`.
    """

    def __init__(
        self,
        program: Program,
        progress: Progress,
        key: jax.Array,
        eval_every: int,
        pace: Pace | Ending | None = None,
    ) -> None:
        self._program, self._key, self._eval_every = program, np.asarray(keys.words(key)), eval_every
        self.origin, self.output_map = program.actor.origin, program.actor.controller.output_map
        self.search, self._pace = program.search, pace
        self._info: Any = None  # of the latest generation
        # It compiles before the clock starts.
        _evaluation_key(self._key, np.int32(0))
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
            watch.see(progress, self._info.tied)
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
        before, info = progress.line, jax.device_get(info)
        self._info = info
        line = {
            "iteration": before["iteration"] + 1,
            **{name: before[name] + int(np.sum(getattr(info, name), dtype=np.int64)) for name in _TOTALS},
            "seconds": round(time.perf_counter() - self._began, 6),
        }
        return progress._replace(state=state, line=line | self.search.figures(info))

    def check_alive(self, progress: Progress) -> None:
        """Refuses to go on from the latest generation if every member diverged in it."""
        is_hopeless = self._info.is_hopeless
        if progress.line["diverged"] == self._info.returns.size if is_hopeless is None else is_hopeless.all():
            if progress.line.get("contacts_full"):
                raise JarsError(
                    f"every member diverged in generation {progress.iteration}, since more geoms touched at "
                    'once than the list of contacts holds; give the model <size nconmax="20000"/>'
                )
            plain = " with --strategy ars" if self.search.autopilot else ""
            raise JarsError(
                f"every member diverged (NaN, infinite or absurd values) in generation {progress.iteration}, "
                "so the run stopped. A reward must stay below 1e10, and an observation must not blow up "
                f"past that; check the environment, or lower step_size and noise_std{plain}"
            )

    def evaluate(self, progress: Progress) -> Progress:
        """Scores the current policy, adds that to the generation's line, and keeps it if it is best."""
        params, scaling = self._program.frozen(devices.on_all(progress.state, self._program.mesh))
        best = progress.best
        evaluation, outcomes = self._scored(params, scaling, progress.iteration)
        if evaluation.finite_return is not None and (best is None or evaluation.rank > best.evaluation.rank):
            best = Best(progress.iteration, evaluation, params, scaling)
        return progress._replace(line={**progress.line, **evaluation.as_logged(), **outcomes}, best=best)

    def closed(self, progress: Progress, stop: Stop) -> Progress:
        """The run with its last generation evaluated, unless it has been, or a signal asks for haste.

        Keep the result from training, so that a run that goes on equals one that never stopped.
        """
        is_due = progress.iteration and "eval_return" not in progress.line and not stop.signal
        return self.evaluate(progress) if is_due else progress

    def resumed(self, progress: Progress) -> Progress:
        """Scores the best policy again, since its task may have changed in ways that nothing records.

        It replays the episodes that chose that policy, so where nothing has changed it changes nothing.
        """
        progress = progress._replace(model=self.origin.model)
        if not (best := progress.best):
            return progress
        evaluation = self._scored(best.params, best.scaling, best.iteration)[0]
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

    def closing(self, progress: Progress) -> tuple[Evaluation, str | None]:
        """The best policy in episodes that did not help choose it, and a sentence if it is no good."""
        actor = self.policy(progress)
        zeros = jax.tree.map(lambda x: jax.device_put(np.zeros(x.shape, x.dtype)), actor.params)
        # Training never scores the episodes of generation 0.
        fresh, idle = (self._played(params, actor.scaling, 0) for params in (actor.params, zeros))
        trouble = verdict.trouble(fresh, idle)
        return Evaluation.of(sums.on_host(fresh.returns, fresh.remainders)), trouble

    def stages(self, progress: Progress, history: Sequence[Line]) -> list[Stage]:
        """The methods that made the best policy, where the search has several."""
        iteration = progress.best.iteration if progress.best else progress.iteration
        line = next((line for line in history if line["iteration"] == iteration), progress.line)
        autopilot = self.search.autopilot
        return autopilot.stages(devices.on_one(progress.state), line) if autopilot and iteration else []

    def policy(self, progress: Progress) -> Actor:
        """The best policy, or before any evaluation the latest."""
        if progress.best is None:
            return self.search.policy(devices.on_one(progress.state))
        params, scaling = devices.on_one((progress.best.params, progress.best.scaling))
        return dataclasses.replace(self._program.actor, params=params, scaling=scaling)

    def _scored(self, params: PyTree, scaling: Scaling, generation: int) -> tuple[Evaluation, Line]:
        scores = self._played(params, scaling, generation)
        returns = sums.on_host(scores.returns, scores.remainders)
        return Evaluation.of(returns), outcome_means(returns, scores.outcomes)

    @failures.explained()
    def _played(self, params: PyTree, scaling: Scaling, generation: int) -> Scores:
        key = np.asarray(_evaluation_key(self._key, np.int32(generation)))
        return jax.device_get(self._program.play(*devices.on_all((params, scaling), self._program.mesh), key))
