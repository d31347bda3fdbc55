"""Gymnasium's environments, which `jars.host` steps in worker processes."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from jars.envs import checker
from jars.envs.adapters import gym_spaces
from jars.envs.plain_state import PlainState
from jars.envs.robot import models
from jars.envs.spec import DEFAULT_HORIZON, HostEnv
from jars.errors import JarsError, among, missing_extra
from jars.types import Env


def gym_env(name: str) -> Env:
    """The Gymnasium environment with this ID."""
    # "module:ID" makes Gymnasium import the module, which then registers the ID.
    if ":" not in name:
        unversioned = {spec.name for spec in gymnasium.registry.values()}
        name = among("Gymnasium environment", name, [*gymnasium.registry, *sorted(unversioned)])
    try:
        with models.quiet():
            example = gymnasium.make(name, disable_env_checker=True)
    except Exception as error:
        if isinstance(error, gymnasium.error.DependencyNotInstalled) and "Box2D" in str(error):
            raise missing_extra(f"gym:{name}", "box2d") from None
        raise JarsError(f"making gym:{name} raised {checker.describe(error)}") from error
    # The spec travels to the workers, so that an ID registered in the user's script works there too.
    return GymEnv(f"gym:{name}", functools.partial(gymnasium.make, example.spec or name), example)


class GymEnv(HostEnv):
    """What `policy_search` needs of an environment that JAX cannot trace.

    Attributes:
        build: makes a new copy of the Gymnasium environment.
        pools: the workers of each search on it.
    """

    def __init__(self, name: str, build: Callable[..., gymnasium.Env], example: gymnasium.Env) -> None:
        self.name, self.build = name, build
        self.pools: weakref.WeakSet[Any] = weakref.WeakSet()
        with example:
            for space in ("observation_space", "action_space"):
                if not isinstance(getattr(example, space, None), gymnasium.Space):
                    raise JarsError(f"{name} has no {space}: set it to one of gymnasium.spaces")
            self.horizon = getattr(example.spec, "max_episode_steps", None) or DEFAULT_HORIZON
            self.action_space = gym_spaces.actions_of(example.action_space)
            self.action_size = int(np.prod(example.action_space.shape or ()))
            self.observation_classes = gym_spaces.classes_of(example.observation_space)
            try:
                world = gym_spaces.World(example)
                self._observation = world.reset(0)
                world.step(self.action_space.example())
            except Exception as error:
                raise JarsError(f"{name} raised {checker.describe(error)}") from error

    def reset(self, key: jax.Array) -> PlainState:
        """An example of a state, for its shapes."""
        observation = jax.tree.map(jnp.asarray, self._observation)
        return PlainState(observation, jnp.float32(0), jnp.float32(0), key)

    def step(self, state: PlainState, action: jax.Array) -> PlainState:
        """Raises, because only worker processes step this environment."""
        raise JarsError(
            f"{self.name} is not a JAX function: train it by policy_search, or step Gymnasium's own"
        )

    def close(self) -> None:
        """Ends the worker processes now. A later generation would start new ones."""
        for pool in self.pools:
            pool.close()
