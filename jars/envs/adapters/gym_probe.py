"""Tries a Gymnasium environment for a few steps, to learn what its spaces do not say."""

from typing import NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium import wrappers
from gymnasium.spaces import Dict

from jars import spaces
from jars._base.types import PyTree
from jars.envs.adapters.gym_spaces import World, layers
from jars.envs.environment import DEFAULT_HORIZON
from jars.errors import JarsError, warn

_STEPS = 4
# Where Gymnasium's normalizing wrappers and their copies keep their statistics, and what jars has instead.
_NORMALIZERS = {
    "obs_rms": "its statistics would be missing from the policy: remove it, for jars normalizes observations "
    "and saves the statistics itself",
    "return_rms": "scores would not be the environment's returns: remove it, and turn on scale_rewards",
}


class Trace(NamedTuple):
    """The start of one episode."""

    observations: list[PyTree]
    rewards: list[float]
    has_mask_apart: bool

    def matches(self, other: "Trace") -> bool:
        """Whether two episodes began alike."""
        ours, theirs = jax.tree.leaves(self), jax.tree.leaves(other)
        return len(ours) == len(theirs) and all(
            np.array_equal(a, b, equal_nan=True) for a, b in zip(ours, theirs, strict=True)
        )


def trace(env: gymnasium.Env) -> Trace:
    """Plays the first steps from seed 0, by the first legal action or the one nearest to 0."""
    world = World(env)
    found = Trace([world.reset(0)], [], world.mask is not None)
    for _ in range(_STEPS):
        observation, reward, done = _idle_step(world)
        found.observations.append(observation)
        found.rewards.append(reward)
        found = found._replace(has_mask_apart=found.has_mask_apart or world.mask is not None)
        if done:
            break
    return found


def reports_success(env: gymnasium.Env) -> bool:
    """Whether it is a goal task whose `info` tells of success. Some tell only at an episode's end."""
    if not (isinstance(env.observation_space, Dict) and "desired_goal" in env.observation_space.spaces):
        return False
    world = World(env)
    world.reset(0)
    for _ in range(horizon(env)):
        if _idle_step(world)[2] or world.last.is_success is not None:
            break
    return world.last.is_success is not None


def _idle_step(world: World) -> tuple[PyTree, float, bool]:
    mask = spaces.mask_in(world.last.observation)
    return world.step(world.actions.example(world.mask if mask is None else mask))


def check_wrappers(name: str, env: gymnasium.Env) -> None:
    """Refuses a wrapper that learns to normalize. With frozen statistics it is part of the environment."""
    for layer in layers(env):
        for statistics, fault in _NORMALIZERS.items():
            if statistics in vars(layer) and getattr(layer, "update_running_mean", True):
                raise JarsError(f"{name}: {type(layer).__name__} learns apart in each worker, so {fault}")


def check_repeats(name: str, env: gymnasium.Env, first: Trace) -> bool:
    """Whether a seed decides an episode. If not it warns, for each worker's copy would go its own way."""
    if not (repeats := first.matches(trace(env))):
        warn(
            f"{name} or a wrapper of it keeps state between episodes, or draws numbers that reset(seed=...) "
            "does not decide, so results will not repeat and depend on the number of workers"
        )
    return repeats


def horizon(env: gymnasium.Env) -> int:
    """The shortest time limit among an environment's wrappers, or else its registered one."""
    limits = [layer._max_episode_steps for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
    return int(min(limits, default=getattr(env.unwrapped.spec, "max_episode_steps", None) or DEFAULT_HORIZON))
