"""The fused generation: perturb, roll out, update the parameters, update the statistics."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable
from typing import NamedTuple, Protocol

import chex
import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jars import counts, devices, normalizer, rollout
from jars.actor import Actor, Controller
from jars.errors import JarsError, check_count, check_fraction, check_positive, unknown
from jars.normalizer import Moments, RewardScaling, Scaling, Statistics
from jars.policies import Policy
from jars.strategies.base import Strategy, key_words
from jars.types import Env, PyTree

# Members with the same number start their episodes from the same states.
START_GROUPS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "independent": lambda member: member,
    "paired": lambda member: member // 2,
    "shared": jnp.zeros_like,
}

# A starting policy's statistics count as this many full generations. With no weight, the first generation
# would replace them and so change how the policy acts; with all of it they could never follow a new gait.
START_GENERATIONS = 100


class SearchState(NamedTuple):
    """Everything that one generation hands to the next."""

    strategy: PyTree
    statistics: Statistics
    key: jax.Array  # [2] uint32
    generation: jax.Array  # [] int32
    env_steps: jax.Array  # [2] uint32, the running total; see `jars.counts`
    return_statistics: Statistics | None = None  # of the discounted return, where rewards are scaled

    @property
    def params(self) -> PyTree:
        return self.strategy.params


class SearchInfo(NamedTuple):
    """What one generation reports."""

    returns: jax.Array  # [population], shifted but never scaled; NaN for a member that diverged
    lengths: jax.Array  # [population], the mean length of a member's episodes
    env_steps: jax.Array  # [] int32, in this generation, none after an episode's end
    diverged: jax.Array  # [] int32, how many members did
    metrics: dict[str, jax.Array]  # other numbers to log, such as the means of the environment's outcomes


class Scores(NamedTuple):
    """Of each episode of an evaluation, NaN where it diverged."""

    returns: jax.Array  # [episodes], unshifted
    outcomes: dict[str, jax.Array]  # [episodes] each; see `Env`

    @classmethod
    def of(cls, played: rollout.Episode) -> "Scores":
        scores = cls(played.total_reward, played.outcomes or {})
        return jax.tree.map(lambda x: jnp.where(played.diverged, jnp.nan, x), scores)


class Init(Protocol):
    def __call__(self, key: jax.Array, start: Actor | None = None) -> PyTree:
        """The first state: of a new policy, or with the parameters and statistics of `start`."""


class Search(NamedTuple):
    """A policy search as pure functions. Its state has `params` and `generation`."""

    init: Init
    step: Callable[[PyTree], tuple[PyTree, SearchInfo]]
    policy: Callable[[PyTree], Actor]
    score: Callable[[PyTree, jax.Array, int], Scores]  # (state, key, episodes)

    def evaluate(self, state: PyTree, key: jax.Array, episodes: int) -> jax.Array:
        """The returns of `score`."""
        return self.score(state, key, episodes).returns


class _Results(NamedTuple):
    """What leaves a device: a few numbers for each of its members, and their pooled moments."""

    returns: jax.Array
    steps: jax.Array
    fitness: jax.Array | None  # where it is not the return
    outcomes: dict[str, jax.Array]
    moments: Moments
    return_moments: Moments | None


def policy_search(
    env: Env,
    policy: Policy,
    strategy: Strategy,
    *,
    horizon: int | None = None,
    reward_shift: float | None = None,
    normalize: bool = True,
    observation_clip: float | None = None,
    scale_rewards: bool = False,
    reward_discount: float = 0.99,
    reward_clip: float | None = 10.0,
    episodes: int = 1,
    starts: str = "independent",
    action_repeat: int = 1,
    mesh: Mesh | None = None,
    axis_name: str | None = None,
    strict: bool = False,
) -> Search:
    """Trains `policy` in `env` by `strategy`. `step` is pure: use it under `jit`, `scan` or `vmap`.

    Args:
        env: from `jars.make`, or any object with Brax's `reset`, `step` and `action_size`.
        policy: such as `jars.linear()`.
        strategy: such as `jars.ars(...)`.
        horizon: the most steps in an episode. Default: the task's own, or 1,000.
        reward_shift: subtracted from each step's reward in training. Default: the task's own, or 0.
        normalize: scale observations by their running mean and deviation. With ARS, this is V2 and not V1.
        observation_clip: a bound on normalized observations.
        scale_rewards: in training, divide rewards by the running deviation of the discounted return.
        reward_discount: the discount of that return.
        reward_clip: a bound on scaled rewards.
        episodes: how many episodes make up a member's return.
        starts: who shares start states in a generation: "independent", "paired" (twins) or "shared" (all).
        action_repeat: for how many steps an action is held.
        mesh: devices to spread the population over.
        axis_name: the axis of an enclosing `pmap` or `shard_map` to spread the population over.
        strict: raise where the lane compiler would fall back to `vmap`.

    Example:
        >>> import jax, jars
        >>> search = jars.policy_search(jars.make("swimmer"), jars.linear(), jars.ars(num_directions=4))
        >>> state, info = jax.jit(search.step)(search.init(jax.random.key(0)))
        >>> info.returns.shape
        (8,)
    """
    limit = getattr(env, "horizon", 1000) if horizon is None else horizon
    shift = getattr(env, "reward_shift", 0.0) if reward_shift is None else reward_shift
    size = strategy.population_size
    for name, count in {"horizon": limit, "episodes": episodes, "action_repeat": action_repeat}.items():
        check_count(name, count)
    for name, bound in {"observation_clip": observation_clip, "reward_clip": reward_clip}.items():
        if bound is not None:
            check_positive(name, bound)
    _check_shift(shift)
    check_fraction("reward_discount", reward_discount)
    if starts not in START_GROUPS:
        raise unknown("starts", starts, START_GROUPS)
    devices.check(mesh)
    if mesh is not None and axis_name is not None:
        raise JarsError("give either mesh or axis_name, not both")
    if size * episodes * limit >= 2**31:
        raise JarsError(f"{size * episodes} episodes of {limit} steps pass the limit of 2^31 a generation")

    controller = Controller.for_env(env, policy, observation_clip)
    evaluator = getattr(env, "evaluator", functools.partial(rollout.evaluator, env))
    run = evaluator(controller, action_repeat=action_repeat, strict=strict)
    if scale_rewards and "reward_scaling" not in inspect.signature(run).parameters:
        raise JarsError("scale_rewards does not apply: this environment's evaluator takes no reward_scaling")

    def init(key: jax.Array, start: Actor | None = None) -> SearchState:
        policy_key, key = jax.random.split(key_words(key))
        if start is None:
            params, statistics = controller.init(policy_key), normalizer.init(controller.num_features)
        else:
            params = controller.adopt(start)
            statistics = normalizer.from_scaling(start.scaling, START_GENERATIONS * size * episodes * limit)
        returns = normalizer.init(1) if scale_rewards else None
        return SearchState(strategy.init(params), statistics, key, jnp.int32(0), counts.from_int(0), returns)

    def roll_out(
        members: jax.Array, state: SearchState, noise_key: jax.Array, start_key: jax.Array
    ) -> tuple[PyTree, _Results]:
        population, asked = strategy.ask(noise_key, state.strategy, jnp.minimum(members, size - 1))
        groups = START_GROUPS[starts](members)[:, None] * episodes + jnp.arange(episodes)
        played = run(
            jax.tree.map(lambda x: jnp.repeat(x, episodes, axis=0), population),
            normalizer.scaling(state.statistics),
            fold_in_each(start_key, groups.ravel()),
            jnp.repeat(jnp.where(members < size, jnp.int32(limit), 0), episodes),
            **reward_options(state.return_statistics),
        )
        return asked, _summarize(played, episodes, shift)

    def reward_options(returns: Statistics | None) -> dict[str, RewardScaling]:
        if returns is None:
            return {}
        return {"reward_scaling": normalizer.reward_scaling(returns, shift, reward_clip, reward_discount)}

    def step(state: SearchState) -> tuple[SearchState, SearchInfo]:
        chex.assert_shape(state.statistics.mean, (controller.num_features,))
        key, *keys = jax.random.split(state.key, 3)
        with jax.named_scope("roll_out"):
            asked, results = devices.spread(roll_out, size, state, *keys, mesh=mesh, axis_name=axis_name)
            returns, steps, fitness, outcomes = jax.tree.map(lambda x: x.ravel()[:size], results[:4])
        with jax.named_scope("update"):
            told = strategy.tell(asked, returns if fitness is None else fitness)
            statistics = _learn(state.statistics, results.moments if normalize else None)
            return_statistics = _learn(state.return_statistics, results.return_moments)
        lengths, diverged = steps.astype(jnp.float32) / episodes, jnp.isnan(returns).sum(dtype=jnp.int32)
        info = SearchInfo(
            returns, lengths, steps.sum(dtype=jnp.int32), diverged, population_metrics(outcomes)
        )
        env_steps = counts.add(state.env_steps, info.env_steps)
        return SearchState(told, statistics, key, state.generation + 1, env_steps, return_statistics), info

    def actor(state: SearchState) -> Actor:
        return Actor(controller, state.params, normalizer.scaling(state.statistics))

    def score(state: SearchState, key: jax.Array, episodes: int) -> Scores:
        return scores_of(run, actor(state), key, episodes, limit, mesh)

    return Search(init, step, actor, score)


def scores_of(
    run: rollout.Evaluate, actor: Actor, key: jax.Array, episodes: int, horizon: int, mesh: Mesh | None = None
) -> Scores:
    """Plays one unperturbed policy."""
    check_count("episodes", episodes)

    def play(numbers: jax.Array, params: PyTree, scaling: Scaling, key: jax.Array) -> tuple[None, Scores]:
        params = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(numbers), *x.shape)), params)
        horizons = jnp.where(numbers < episodes, jnp.int32(horizon), 0)
        return None, Scores.of(run(params, scaling, fold_in_each(key, numbers), horizons))

    shared = actor.params, actor.scaling, key_words(key)
    scores = devices.spread(play, episodes, *shared, mesh=mesh, axis_name=None)[1]
    return jax.tree.map(lambda x: x.ravel()[:episodes], scores)


def population_metrics(outcomes: dict[str, jax.Array]) -> dict[str, jax.Array]:
    return {f"population_{name}": jnp.nanmean(values) for name, values in outcomes.items()}


def _summarize(played: rollout.Episode, episodes: int, shift: float) -> _Results:
    """From episodes to members. One episode that diverges takes its member's others with it."""
    rewards, steps, diverged = (x.reshape(-1, episodes) for x in played[:3])
    diverged = diverged.any(1)
    keep = ~jnp.repeat(diverged, episodes)
    returns = jnp.where(diverged, jnp.nan, (rewards - shift * steps.astype(jnp.float32)).mean(1))
    fitness = return_moments = None
    if played.scaled is not None:
        fitness = jnp.where(diverged, jnp.nan, played.scaled.total.reshape(-1, episodes).mean(1))
        return_moments = normalizer.pool(played.scaled.moments, keep)
    moments = normalizer.pool(played.moments, keep)
    outcomes = jax.tree.map(lambda x: x.reshape(-1, episodes).mean(1), Scores.of(played).outcomes)
    return _Results(returns, steps.sum(1, dtype=jnp.int32), fitness, outcomes, moments, return_moments)


def _learn(statistics: PyTree, moments: Moments | None) -> PyTree:
    return statistics if moments is None else normalizer.update(statistics, normalizer.pool(moments))


def _check_shift(shift: object) -> None:
    """Arrays may be traced, and have no value to check yet."""
    if not isinstance(shift, jax.Array) and not (isinstance(shift, numbers.Real) and math.isfinite(shift)):
        raise JarsError(f"reward_shift must be a finite number, not {shift!r}")


def fold_in_each(key: jax.Array, indices: jax.Array) -> jax.Array:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
