"""Translates between Gymnasium's spaces and jars's, whose integers start at 0 and whose actions are flat."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from jars import spaces
from jars.errors import JarsError
from jars.types import PyTree


class World:
    """A Gymnasium environment that gives and takes what a policy does."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self._observations, self._actions = env, env.observation_space, env.action_space

    def reset(self, seed: int) -> PyTree:
        """Starts an episode, and returns its first observation."""
        observation, _ = _results("reset", self.env.reset(seed=seed), "observation, info")
        return _observation(self._observations, observation)

    def step(self, action: Any) -> tuple[PyTree, float, bool]:
        """The observation, the reward, and whether the episode is over."""
        space = self._actions
        action = np.array(action, space.dtype).reshape(space.shape or ())
        if isinstance(space, Discrete | MultiDiscrete):
            action = action + space.start
        observation, reward, terminated, truncated, _ = _results(
            "step", self.env.step(action), "observation, reward, terminated, truncated, info"
        )
        reward = float(np.reshape(reward, ()))
        return _observation(self._observations, observation), reward, bool(terminated or truncated)


def actions_of(space: gymnasium.Space) -> spaces.ActionSpace:
    """The action space of jars that stands for one of Gymnasium's."""
    if isinstance(space, Box):
        return spaces.Box(*(tuple(map(float, bound.ravel())) for bound in (space.low, space.high)))
    if isinstance(space, Discrete):
        return spaces.Discrete(int(space.n))
    if isinstance(space, MultiDiscrete):
        return spaces.Discrete(tuple(map(int, space.nvec.ravel())))
    if isinstance(space, MultiBinary):
        return spaces.Discrete((2,) * int(np.prod(space.shape)))
    raise JarsError(f"jars acts in Box, Discrete, MultiDiscrete and MultiBinary, not {type(space).__name__}")


def classes_of(space: gymnasium.Space) -> PyTree:
    """For each array of an observation, how many values its integers take, or 0 for plain numbers."""
    if isinstance(space, Dict):
        return {key: classes_of(part) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(map(classes_of, space))
    if isinstance(space, Discrete | MultiDiscrete):
        return int(space.n if isinstance(space, Discrete) else space.nvec.max())
    if isinstance(space, Box | MultiBinary):
        return 0
    raise JarsError(f"a policy needs observations of a fixed size, and cannot read {type(space).__name__}")


def _observation(space: Any, value: Any) -> PyTree:
    if isinstance(space, Box | MultiBinary):
        return np.array(value, np.float32)
    if isinstance(space, Dict):
        return {key: _observation(part, value[key]) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(_observation(part, item) for part, item in zip(space, value, strict=True))
    return np.array(value - space.start, np.int32)


def _results(method: str, results: Any, fields: str) -> tuple[Any, ...]:
    if not isinstance(results, tuple) or len(results) != len(fields.split()):
        raise TypeError(f"{method} must return ({fields})")
    return results
