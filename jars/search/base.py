"""What a search is, and the one generation that every search has: collect, update the statistics, learn."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import keys, sums
from jars._base.declared import COUNT, POSITIVE, SWITCH, Settings, setting
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Moments, Scaling, Statistics
from jars.envs.origin import Origin
from jars.errors import JarsError
from jars.rollout.population import Population, Results, Scores

# A starting policy's statistics count as this many full generations. With no weight, the first generation
# would replace them and so change how the policy acts; with all of it they could never follow a new gait.
START_GENERATIONS = 100


class SearchSettings(Settings):
    """What every search takes."""

    horizon: int | None = setting(None, COUNT, "the most steps in an episode (default: the task's)")
    normalize: bool = setting(True, SWITCH, "scale observations by their running mean and deviation")
    observation_clip: float | None = setting(None, POSITIVE, "a bound on normalized observations")
    raw_units: bool = setting(
        False, SWITCH, "take actions and observations in their own units, as ARS's paper does"
    )


class PlaySettings(SearchSettings):
    """What a search takes whose episodes run as kernels."""

    action_repeat: int | None = setting(
        None, COUNT, "steps for which an action is held (default: the task's)"
    )
    strict: bool = setting(False, SWITCH, "fail where the lane compiler would fall back to vmap")


class SearchState(NamedTuple):
    """Everything that one generation hands to the next."""

    learner: PyTree
    collector: PyTree
    statistics: Statistics
    key: jax.Array  # [2] uint32
    generation: jax.Array  # [] int32

    @property
    def params(self) -> PyTree:
        """The current solution."""
        return self.learner.params


class SearchInfo(NamedTuple):
    """What one generation reports."""

    returns: jax.Array  # [population], shifted but never scaled; NaN for a member that diverged
    lengths: jax.Array  # [population], the mean length of a member's episodes
    env_steps: jax.Array  # [] int32, in this generation, none after an episode's end
    diverged: jax.Array  # [] int32, how many members did
    metrics: dict[str, jax.Array]  # other figures: means, such as those of the outcomes, and int32 counts
    remainders: jax.Array  # [population], what float32 leaves out of `returns`
    episodes: jax.Array  # [] int32, how many ended
    tied: jax.Array | None = None  # [] bool, where the learner needs members that differ: whether none did
    is_hopeless: jax.Array | None = None  # [] bool, where that is not the same as that every member diverged

    @classmethod
    def of(cls, population: Population, results: Results) -> "SearchInfo":
        """For a population that has played whole episodes."""
        scores, steps = results.scores(), results.steps
        metrics = {f"population_{name}": jnp.nanmean(values) for name, values in scores.outcomes.items()}
        metrics |= {name: counts.sum().astype(jnp.int32) for name, counts in scores.shortfalls.items()}
        return cls(
            returns=scores.returns,
            lengths=steps.astype(jnp.float32) / population.episodes,
            env_steps=steps.sum(dtype=jnp.int32),
            diverged=jnp.isnan(scores.returns).sum(dtype=jnp.int32),
            metrics=metrics,
            remainders=results.returns.remainder,
            episodes=jnp.int32(population.size * population.episodes),
        )


class Stage(NamedTuple):
    """A method that has worked on a policy."""

    name: str
    settings: dict[str, Any]  # those of a config that runs it alone


class Autopilot(NamedTuple):
    """How a search that plans its own course wants to be run.

    Its figures include `settled`, which reaches 1 when it has stopped gaining and has wound down.
    """

    having_used: Callable[[PyTree, float], PyTree]  # (state, the share of the budget that is used) -> state
    stages: Callable[
        [PyTree, Mapping[str, Any]], list[Stage]
    ]  # (state, a generation's figures): who led then
    eval_every: int
    eval_episodes: int


class Search(NamedTuple):
    """A policy search as pure functions. Its state has `params` and `generation`."""

    init: Callable[..., PyTree]  # (key, start=None): of a new policy, or from the trained policy `start`
    step: Callable[[PyTree], tuple[PyTree, SearchInfo]]
    policy: Callable[[PyTree], Actor]
    play: Callable[[PyTree, Scaling, jax.Array, int], Scores]  # (params, scaling, key, episodes)
    figures: Callable[[SearchInfo], dict[str, Any]]  # on the host: what a log keeps of a generation
    controller: Controller
    autopilot: Autopilot | None = None

    def score(self, state: PyTree | Actor, key: jax.Array, episodes: int) -> Scores:
        """Plays a state's policy, or any policy of the same network, with no perturbation or shift."""
        if isinstance(state, Actor):
            return self.play(self.controller.adopt(state), state.scaling, key, episodes)
        actor = self.policy(state)
        return self.play(actor.params, actor.scaling, key, episodes)

    def evaluate(self, state: PyTree | Actor, key: jax.Array, episodes: int) -> jax.Array:
        """The returns of `score`."""
        return self.score(state, key, episodes).returns


class Collected(NamedTuple):
    """A generation's experience."""

    state: SearchState  # with the collector's next state, and the learner's after it has drawn the members
    experience: PyTree  # what the learner needs beyond that
    moments: Moments  # of the observations that the statistics are to learn from
    info: SearchInfo


class Collector(Protocol):
    """Has a learner's members act in the environment."""

    @property
    def population(self) -> Population:
        """How much a generation plays."""

    def init(self, key: jax.Array, state: SearchState) -> PyTree:
        """Its own first state, given the rest."""

    def collect(self, drawn: jax.Array, state: SearchState) -> Collected:
        """Plays a generation. `drawn` has three keys: for the members, their starts, and its own use."""

    def play(self, params: PyTree, scaling: Scaling, key: jax.Array, episodes: int) -> Scores:
        """Scores one policy."""


class Learner(Protocol):
    """Improves a policy from experience. Its state has `params`."""

    def init(self, key: jax.Array, params: PyTree) -> PyTree:
        """Its first state."""

    def learn(self, key: jax.Array, collected: Collected, scaling: Scaling) -> tuple[PyTree, SearchInfo]:
        """Its next state, and the generation's info with its own figures."""


def compose(
    controller: Controller, collector: Collector, learner: Learner, origin: Origin, *, normalize: bool
) -> Search:
    """The search of a collector and a learner. Its policies record `origin`."""
    population = collector.population

    def init(key: jax.Array, start: Actor | None = None) -> SearchState:
        policy_key, key, learner_key, collector_key = keys.split(key, 4)
        if start is None:
            params, statistics = (
                controller.init(keys.threefry(policy_key)),
                normalizer.init(controller.num_features),
            )
        else:
            params = controller.adopt(start)
            statistics = controller.statistics(start.scaling, START_GENERATIONS * population.most_steps)
        state = SearchState(learner.init(learner_key, params), None, statistics, key, jnp.int32(0))
        return state._replace(collector=collector.init(collector_key, state))

    def step(state: SearchState) -> tuple[SearchState, SearchInfo]:
        if state.statistics.mean.shape != (controller.num_features,):
            raise JarsError("the state is of another search, or a batch of states that needs jax.vmap")
        drawn = keys.split(state.key, 5)
        with jax.named_scope("collect"):
            collected = collector.collect(drawn[1:4], state)
        with jax.named_scope("learn"):
            statistics = (
                normalizer.update(state.statistics, collected.moments) if normalize else state.statistics
            )
            learned, info = learner.learn(drawn[4], collected, controller.scaling(statistics))
        return SearchState(
            learned, collected.state.collector, statistics, drawn[0], state.generation + 1
        ), info

    def policy(state: SearchState) -> Actor:
        return Actor(controller, state.params, controller.scaling(state.statistics), origin)

    figures = functools.partial(figures_of, reward_shift=population.reward_shift)
    return Search(init, step, policy, collector.play, figures, controller)


def figures_of(info: SearchInfo, reward_shift: float = 0.0) -> dict[str, Any]:
    """Returns are those of the task, with no shift. A count of 0 goes without saying."""
    shift = float(np.float32(reward_shift))
    returns = sums.on_host(info.returns, info.remainders) + shift * np.asarray(info.lengths, float)
    returns = returns[np.isfinite(returns)]
    summaries: dict[str, Any] = {"mean": np.mean, "min": np.min, "max": np.max, "std": np.std}
    counts = {name: int(np.sum(x)) for name, x in info.metrics.items() if x.dtype == np.int32}
    return {
        **{f"{name}_return": float(f(returns)) if returns.size else None for name, f in summaries.items()},
        "diverged": int(np.sum(info.diverged)),
        **{name: sums.finite_mean(x) for name, x in info.metrics.items() if name not in counts},
        **{name: count for name, count in counts.items() if count},
    }
