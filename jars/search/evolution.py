"""The fused generation: perturb, roll out, update the parameters, update the statistics."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jars._base import counts, keys, sums
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Moments, Statistics
from jars.envs import fingerprint
from jars.envs.environment import Environment, as_environment, check_shift
from jars.errors import JarsError, check_count, check_fraction, check_positive, unknown
from jars.policies import Policy
from jars.rollout import devices
from jars.rollout.episodes import Evaluate
from jars.rollout.population import START_GROUPS, Population, Scores, SearchInfo, evaluator_for, scores_of
from jars.spaces.maps import OutputMap
from jars.strategies.base import Strategy, check_strategy
from jars.strategies.directions import LowRankAsk


class SearchState(NamedTuple):
    """Everything that one generation hands to the next."""

    strategy: PyTree
    statistics: Statistics
    key: jax.Array  # [2] uint32
    generation: jax.Array  # [] int32
    env_steps: jax.Array  # [2] uint32, the running total; see `jars._base.counts`
    return_statistics: Statistics | None = None  # of the discounted return, where rewards are scaled
    output_map: OutputMap | None = None  # that of the starting policy, where a new one would have another

    @property
    def params(self) -> PyTree:
        """The current solution."""
        return self.strategy.params


class Init(Protocol):
    """The type of `Search.init`."""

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


def policy_search(
    env: Environment,
    policy: Policy,
    strategy: Strategy,
    *,
    horizon: int | None = None,
    eval_horizon: int | None = None,
    reward_shift: float | None = None,
    normalize: bool = True,
    observation_clip: float | None = None,
    raw_units: bool = False,
    scale_rewards: bool = False,
    reward_discount: float = 0.99,
    reward_clip: float | None = 10.0,
    episodes: int = 1,
    starts: str = "independent",
    action_repeat: int | None = None,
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
        eval_horizon: the same for `score` and `evaluate`. Default: `horizon`.
        reward_shift: subtracted from each step's reward in training. Default: the task's own, or 0.
        normalize: scale observations by their running mean and deviation. With ARS, this is V2 and not V1.
        observation_clip: a bound on normalized observations.
        raw_units: follow the ARS paper, where units matter. Outputs are actions, the first generation sees
            raw observations, and a deviation below 1e-7 counts as constant.
        scale_rewards: in training, divide rewards by the running deviation of the discounted return.
        reward_discount: the discount of that return.
        reward_clip: a bound on scaled rewards.
        episodes: how many episodes make up a member's return.
        starts: who shares start states in a generation: "independent", "paired" (twins) or "shared" (all).
        action_repeat: for how many steps an action is held. Default: the task's own, or 1.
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
    env = as_environment(env)
    check_strategy(strategy)
    limit = env.horizon if horizon is None else horizon
    shift = env.reward_shift if reward_shift is None else reward_shift
    action_repeat = env.held_steps if action_repeat is None else action_repeat
    size = strategy.population_size
    scored = limit if eval_horizon is None else eval_horizon
    numbers = {"horizon": limit, "eval_horizon": scored, "episodes": episodes, "action_repeat": action_repeat}
    for name, count in numbers.items():
        check_count(name, count)
    for name, bound in {"observation_clip": observation_clip, "reward_clip": reward_clip}.items():
        if bound is not None:
            check_positive(name, bound)
    check_shift("reward_shift", shift)
    check_fraction("reward_discount", reward_discount)
    if starts not in START_GROUPS:
        raise unknown("starts", starts, START_GROUPS)
    devices.check(mesh)
    if mesh is not None and axis_name is not None:
        raise JarsError("give either mesh or axis_name, not both")
    if size * episodes * limit >= 2**31:
        raise JarsError(f"{size * episodes} episodes of {limit} steps pass the limit of 2^31 a generation")

    controller = Controller.for_env(env, policy, observation_clip, raw_units=raw_units)
    population = Population(size, limit, episodes, starts, shift, mesh, axis_name)
    controller.check_size()
    fitted = functools.cache(controller.with_map)
    trained = fingerprint.origin_of(
        env, horizon=scored, action_repeat=action_repeat, reward_shift=shift, episodes=episodes
    )

    @functools.cache
    def run(output_map: OutputMap | None) -> Evaluate:
        return evaluator_for(env, fitted(output_map), action_repeat=action_repeat, strict=strict)

    keywords, draw = inspect.signature(run(None)).parameters, strategy.ask
    if is_factored := isinstance(draw, LowRankAsk) and "centre" in keywords:
        draw = draw.offsets  # type: ignore[attr-defined]
    if "reward_scaling" not in keywords and scale_rewards:
        raise JarsError("scale_rewards does not apply: this environment's evaluator takes no reward_scaling")

    def init(key: jax.Array, start: Actor | None = None) -> SearchState:
        policy_key, key = keys.split(key)
        params, statistics = population.first_policy(controller, policy_key, start)
        returns = normalizer.init(1) if scale_rewards else None
        counters, kept = (jnp.int32(0), counts.from_int(0)), controller.map_kept_from(start)
        return SearchState(strategy.init(params), statistics, key, *counters, returns, kept)

    def reward_options(returns: Statistics | None) -> dict[str, PyTree]:
        if returns is None:
            return {}
        return {"reward_scaling": normalizer.reward_scaling(returns, shift, reward_clip, reward_discount)}

    def for_members(state: SearchState) -> Statistics:
        """The second generation stands in for the paper's first: it takes no mean off.

        Blind twins mirror each other, so their mean may be the very start state. Centred on that, a policy
        with no bias would never act.
        """
        if raw_units or not normalize:
            return state.statistics
        # A starting policy's statistics weigh more than one generation's.
        is_new = counts.to_float(state.statistics.samples) <= size * episodes * limit
        choose = functools.partial(jnp.where, is_new & (state.generation == 1))
        return jax.tree.map(choose, normalizer.about_zero(state.statistics), state.statistics)

    def step(state: SearchState) -> tuple[SearchState, SearchInfo]:
        if state.statistics.mean.shape != (controller.num_features,):
            raise JarsError("the state is of another search, or a batch of states that needs jax.vmap")
        key, noise_key, start_key = keys.split(state.key, 3)
        with jax.named_scope("roll_out"):
            centre = keys.threefry(noise_key), state.strategy
            scaling = controller.exploring(for_members(state), normalize)
            options = reward_options(state.return_statistics)
            options |= {"centre": state.params} if is_factored else {}
            asked, results = population.play(
                draw, run(state.output_map), centre, scaling, start_key, **options
            )
        with jax.named_scope("update"):
            level = sums.level_of(results.fitness.value) if getattr(strategy, "is_relative", False) else 0
            told = strategy.tell(asked, sums.less(results.fitness, level))
            statistics = _learn(state.statistics, results.moments if normalize else None)
            return_statistics = _learn(state.return_statistics, results.return_moments)
        info = population.report(results)
        counters = state.generation + 1, counts.add(state.env_steps, info.env_steps)
        return SearchState(told, statistics, key, *counters, return_statistics, state.output_map), info

    def actor(state: SearchState) -> Actor:
        return Actor(fitted(state.output_map), state.params, controller.scaling(state.statistics), trained)

    def score(state: SearchState, key: jax.Array, episodes: int) -> Scores:
        policy, options = actor(state), {}
        if is_factored:
            # As offsets of zero, it shares the kernel of training, and is not copied for each episode.
            offsets = jax.eval_shape(draw, state.key, state.strategy)[0]
            zeros = jax.tree.map(lambda x: jnp.zeros(x.shape[1:], x.dtype), offsets)
            policy, options = dataclasses.replace(policy, params=zeros), {"centre": state.params}
        return scores_of(run(state.output_map), policy, key, episodes, scored, mesh, **options)

    return Search(init, step, actor, score)


def _learn(statistics: PyTree, moments: Moments | None) -> PyTree:
    return statistics if moments is None else normalizer.update(statistics, normalizer.pool(moments))
