"""Episodes: one policy in one world, batched from outside."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base import sums, varying
from jars._base.types import PyTree
from jars.acting import factored, normalizer
from jars.acting.actor import Controller
from jars.acting.normalizer import Moments, RewardScaling, ScaledReturn, Scaling
from jars.envs.environment import (
    ABSURD,
    LARGEST_OBSERVATION,
    WIDEST_IN_A_KERNEL,
    Environment,
)
from jars.kernels import UnsupportedError, lanes, paths

# An observation that has grown this many times over has blown up.
_BLOWN_UP = 1e6

# How often the physics fell short. These travel among an episode's outcomes, and a generation reports sums.
SHORTFALLS = ("solver_capped", "contacts_full")


class Recording(NamedTuple):
    """An episode step by step. Entries past its end repeat the last, and rewards there are 0."""

    observations: PyTree  # [horizon + 1, ...]
    actions: jax.Array  # [horizon, ...]
    rewards: jax.Array  # [horizon]
    done: jax.Array  # [] bool, whether the world ended the episode, and not the horizon
    relabels: PyTree = None  # only from the host; see `jars.goals.hindsight.gym_source`


class Episode(NamedTuple):
    """How an episode went. Nothing after its end counts."""

    total_reward: jax.Array  # []
    steps: jax.Array  # [] int32, steps of the environment
    diverged: jax.Array  # [] bool; if so, the reward and the moments mean nothing
    moments: Moments  # of the observations that the policy acted on
    scaled: ScaledReturn | None = None  # only where rewards are scaled
    outcomes: dict[str, jax.Array] | None = None  # only where the environment has them
    recording: Recording | None = None  # only from `record_episode`
    remainder: jax.Array | None = None  # [], what float32 leaves out of `total_reward`


# (params [n, ...], scaling, keys [n, 2], horizons [n]) -> episodes [n]: the seam to the environment.
# One that can scale rewards also takes the keyword `reward_scaling`. One that takes `centre` then
# gets offsets from it as its params; see `factored`.
Evaluate = Callable[..., Episode]


class _Progress(NamedTuple):
    world: PyTree
    memory: PyTree
    action: jax.Array
    episode: Episode


class _Loop(NamedTuple):
    first: _Progress
    running: Callable[[_Progress], jax.Array]
    advance: Callable[[_Progress], _Progress]
    finish: Callable[[_Progress], Episode]


def run_episode(
    env: Environment,
    controller: Controller,
    action_repeat: int,
    params: PyTree,
    scaling: Scaling,
    key: jax.Array,
    horizon: jax.Array,
    reward_scaling: RewardScaling | None = None,
) -> Episode:
    """Runs until the world is done, diverges, or has taken `horizon` steps."""
    loop = _loop(env, controller, action_repeat, params, scaling, key, horizon, reward_scaling)
    return loop.finish(jax.lax.while_loop(loop.running, loop.advance, loop.first))


def record_episode(
    env: Environment, controller: Controller, horizon: int, params: PyTree, scaling: Scaling, key: jax.Array
) -> Episode:
    """The episode of `run_episode`, with its recording. It always costs `horizon` steps."""
    loop = _loop(env, controller, 1, params, scaling, key, horizon, None)

    def advance(before: _Progress, _: None) -> tuple[_Progress, PyTree]:
        running = loop.running(before)
        after = jax.tree.map(functools.partial(jnp.where, running), loop.advance(before), before)
        return after, (after.world.obs, after.action, jnp.where(running, _reward(after.world), 0.0))

    last, (observations, actions, rewards) = jax.lax.scan(advance, loop.first, length=horizon)
    observations = jax.tree.map(
        lambda first, rest: jnp.concatenate([jnp.asarray(first, rest.dtype)[None], rest]),
        loop.first.world.obs,
        observations,
    )
    return loop.finish(last)._replace(recording=Recording(observations, actions, rewards, _done(last.world)))


def _loop(
    env: Environment,
    controller: Controller,
    action_repeat: int,
    params: PyTree,
    scaling: Scaling,
    key: jax.Array,
    horizon: jax.Array | int,
    reward_scaling: RewardScaling | None,
) -> _Loop:
    world, memory = env.reset(key), controller.policy.initial_state()
    # Measured from the first observation, the moments keep their digits when the mean dwarfs the spread.
    origin = controller.features(world.obs)
    limit = env.observation_limit or _limit_for(origin, scaling)

    def running(progress: _Progress) -> jax.Array:
        episode = progress.episode
        done = (episode.steps > 0) & _done(progress.world)
        return (episode.steps < horizon) & ~done & ~episode.diverged

    def advance(progress: _Progress) -> _Progress:
        world, episode = progress.world, progress.episode
        decided = (
            *controller.act(params, scaling, progress.memory, world.obs),
            normalizer.observe(episode.moments, controller.features(world.obs) - origin),
        )
        if action_repeat > 1:
            held = (progress.memory, progress.action, episode.moments)
            due = (episode.steps % action_repeat == 0) | controller.must_let_go(progress.action, world.obs)
            decided = jax.tree.map(functools.partial(jnp.where, due), decided, held)
        memory, action, moments = decided
        world = env.step(world, action)
        reward = _reward(world)
        diverged = _absurd(reward, ABSURD) | _absurd(controller.features(world.obs), limit)
        scaled = episode.scaled
        if scaled is not None and reward_scaling is not None:
            scaled = normalizer.add_reward(scaled, reward_scaling, reward)
        total, remainder = sums.add(sums.Sum._make((episode.total_reward, episode.remainder)), reward)
        episode = Episode(total, episode.steps + 1, diverged, moments, scaled, remainder=remainder)
        return varying.like(_Progress(world, memory, action, episode), progress)

    def finish(progress: _Progress) -> Episode:
        moments = progress.episode.moments
        episode = progress.episode._replace(moments=moments._replace(mean=moments.mean + origin))
        outcomes = dict(env.outcomes(progress.world)) if env.outcomes else {}
        outcomes |= env.simulation.shortfalls(progress.world) if env.simulation.shortfalls else {}
        return episode._replace(
            outcomes={name: jnp.float32(x).reshape(()) for name, x in outcomes.items()} or None
        )

    action = jnp.zeros_like(jax.eval_shape(controller.act, params, scaling, memory, world.obs)[1])
    start = Episode(jnp.float32(0), jnp.int32(0), _absurd(origin, limit), normalizer.no_moments(origin.size))
    start = start._replace(remainder=jnp.float32(0))
    if reward_scaling is not None:
        start = start._replace(scaled=normalizer.no_rewards())
    first = varying.like(_Progress(world, memory, action, start), params, scaling, key, horizon)
    return _Loop(first, running, advance, finish)


def evaluator(
    env: Environment, controller: Controller, *, action_repeat: int = 1, strict: bool = False
) -> Evaluate:
    """Batches `run_episode`: through the lane compiler where it applies, and otherwise by `vmap`."""
    use_lanes = strict or env.use_lanes
    is_too_wide = use_lanes and not strict and controller.num_features > WIDEST_IN_A_KERNEL

    # Under `jit`, training and evaluation share one trace of the episode, whatever their batch sizes.
    @jax.jit
    def precise_episode(centre: PyTree, *args: PyTree) -> Episode:
        policy = controller.policy if centre is None else factored.around(controller.policy, centre)
        with jax.default_matmul_precision("highest"):
            return run_episode(env, dataclasses.replace(controller, policy=policy), action_repeat, *args)

    batch = functools.partial(lanes, strict=strict) if use_lanes and not is_too_wide else jax.vmap
    batched = batch(precise_episode, (None, 0, None, 0, 0, None))

    def evaluate(
        params: PyTree,
        scaling: Scaling,
        keys: jax.Array,
        horizons: jax.Array,
        reward_scaling: RewardScaling | None = None,
        centre: PyTree = None,
    ) -> Episode:
        if is_too_wide:
            paths.fall_back(UnsupportedError(f"it observes over {WIDEST_IN_A_KERNEL:,} numbers"), strict)
        return batched(centre, params, scaling, keys, horizons, reward_scaling)

    return evaluate


def one_policy_evaluator(env: Environment, controller: Controller, *, action_repeat: int = 1) -> Evaluate:
    """For a batch whose parameters are all the same. XLA runs a large policy as one matrix product, and only
    the environment's own step can be a kernel."""

    @jax.default_matmul_precision("highest")
    def evaluate(params: PyTree, scaling: Scaling, keys: jax.Array, horizons: jax.Array) -> Episode:
        one = jax.tree.map(lambda x: x[0], params)
        return jax.vmap(functools.partial(run_episode, env, controller, action_repeat, one, scaling))(
            keys, horizons
        )

    return evaluate


def _limit_for(first: jax.Array, scaling: Scaling) -> jax.Array:
    """The size at which an observation has blown up: far past its first, and past those of training."""
    usual = jnp.abs(scaling.mean) + jnp.where(scaling.scale > 0, 1 / scaling.scale, 0)
    sizes = jnp.maximum(jnp.abs(first), usual)
    # A coordinate that has only been 0 may be in any units.
    largest = jnp.where(sizes > 0, sizes, jnp.inf).max()
    return jnp.clip(_BLOWN_UP * largest, ABSURD, LARGEST_OBSERVATION)


def _absurd(values: jax.Array, limit: float | jax.Array) -> jax.Array:
    return ~jnp.all(jnp.abs(values) < limit)


def _reward(world: PyTree) -> jax.Array:
    return jnp.reshape(world.reward, ()).astype(jnp.float32)


def _done(world: PyTree) -> jax.Array:
    return jnp.reshape(world.done, ()) != 0
