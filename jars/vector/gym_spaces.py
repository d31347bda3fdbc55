"""An environment's observations and actions as Gymnasium's spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium import spaces as gym

from jars import spaces
from jars._base.types import PyTree
from jars.envs.environment import Environment


def of_actions(env: Environment) -> Space[Any]:
    """For one world."""
    space = env.action_space
    if isinstance(space, spaces.Box):
        return gym.Box(np.array(space.low, np.float32), np.array(space.high, np.float32))
    return (
        gym.MultiDiscrete([*space.choices])
        if isinstance(space.choices, tuple)
        else gym.Discrete(space.choices)
    )


def of_observations(env: Environment) -> Space[Any]:
    """For one world."""
    example = env.example_observation()
    classes = {field.path: field.classes for field in spaces.layout_of(example, env.observation_classes)}

    def space(part: PyTree, path: spaces.Path) -> Space[Any]:
        if isinstance(part, Mapping):
            return gym.Dict({key: space(part[key], (*path, key)) for key in sorted(part)})
        if isinstance(part, tuple | list):
            return gym.Tuple(space(x, (*path, index)) for index, x in enumerate(part))
        shape, dtype = part.shape, part.dtype
        if (count := classes.get(path)) and dtype.kind in "iu":
            return (
                gym.MultiDiscrete(np.full(shape, count), dtype) if shape else gym.Discrete(count, dtype=dtype)
            )
        if dtype.kind in "iu":
            return gym.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
        return gym.Box(0, 1, shape, dtype) if dtype.kind == "b" else gym.Box(-np.inf, np.inf, shape, dtype)

    return space(example, ())
