"""gymnax's environments, and users' own in its style."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars.envs import checker, foreign
from jars.envs.environment import ABSURD, DEFAULT_HORIZON, LARGEST_OBSERVATION, Environment, as_environment
from jars.envs.plain_state import PlainState
from jars.errors import JarsError, among
from jars.spaces.maps import EnvSpaces

_BASE, _LIMIT = "gymnax.environments.environment", "max_steps_in_episode"


def is_gymnax(found: Any) -> bool:
    """Whether an object has gymnax's interface, or is the pair that `gymnax.make` returns."""
    env = found[0] if isinstance(found, tuple) and len(found) == 2 else found
    return not isinstance(env, type) and all(hasattr(env, name) for name in ("step_env", "reset_env"))


def make(name: str, physics: str, options: Mapping[str, Any]) -> Environment:
    """gymnax's environment of this name, with its default parameters."""
    gymnax = foreign.imported("gymnax", f"gymnax:{name}", "gymnax")
    name = among("gymnax environment", name, gymnax.registered_envs)
    if name == "MNISTBandit-bsuite":
        raise JarsError(f"gymnax:{name} downloads its data, and jars starts no download")
    with foreign.hushed():
        return own_env(gymnax.make(name), f"gymnax's own code for {name}")


def own_env(found: Any, name: str | None = None) -> Environment:
    """From a gymnax environment, or a pair of one and its parameters."""
    env = _Gymnax(found, name)
    return as_environment(env, env_spaces=env.env_spaces, time_limit=env.horizon)


class _Gymnax:
    def __init__(self, found: Any, name: str | None) -> None:
        env, params = found if isinstance(found, tuple) else (found, None)
        self._name = name or type(env).__name__
        with checker.blaming(f"{self._name}.action_space(params)"):
            self._params = env.default_params if params is None else params
            actions = env.action_space(self._params)
        # gymnax's own `step` also computes a fresh start every time. A wrapper's must not be passed by.
        is_plain = all(getattr(method, "__module__", None) == _BASE for method in (env.reset, env.step))
        self._reset, self._step = (env.reset_env, env.step_env) if is_plain else (env.reset, env.step)
        self.horizon = _horizon(self._params)

        self.action_space: spaces.ActionSpace
        if hasattr(actions, "n"):
            self.action_space = spaces.Discrete(int(actions.n))
            self.env_spaces = EnvSpaces("Discrete", (), "int32")
        elif hasattr(actions, "low"):
            bounds = (np.broadcast_to(bound, actions.shape) for bound in (actions.low, actions.high))
            self.action_space = spaces.Box(*(tuple(map(float, bound.ravel())) for bound in bounds))
            self.env_spaces = EnvSpaces("Box", tuple(map(int, actions.shape)), np.dtype(actions.dtype).name)
        else:
            raise JarsError(f"jars acts in gymnax's Box and Discrete, not {type(actions).__name__}")
        self.action_size = math.prod(self.env_spaces.shape)
        self.observation_limit: float | None = None
        with contextlib.suppress(NotImplementedError), checker.blaming(self._name, NotImplementedError):
            seen = env.observation_space(self._params)
            # Policies for gymnax's own environments have always read integers as numbers.
            self.observation_classes = int(seen.n) if name is None and hasattr(seen, "n") else None
            declared = 2 * _largest_bound(seen)
            self.observation_limit = min(declared, LARGEST_OBSERVATION) if declared > ABSURD else None
        checker.trace(self._name, self.reset, jax.random.PRNGKey(0))

    def reset(self, key: jax.Array) -> PlainState:
        """The first state of an episode."""
        key, start_key = jax.random.split(key)
        # Most of them warn about their own types as they are traced.
        with foreign.hushed():
            observation, world = self._reset(start_key, self._params)
        state = PlainState(observation, jnp.float32(0), jnp.float32(0), key, world)
        # A loop needs the types that a step gives, and gymnax's first state may have others.
        later = jax.eval_shape(self.step, state, self.action_space.example())
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype).reshape(like.shape), state, later)

    def step(self, state: PlainState, action: jax.Array) -> PlainState:
        """The state after one action."""
        key, step_key = jax.random.split(state.key)
        action = jnp.asarray(action, jax.dtypes.canonicalize_dtype(self.env_spaces.dtype))
        with foreign.hushed():
            observation, world, reward, done, _ = self._step(
                step_key, state.world, action.reshape(self.env_spaces.shape), self._params
            )
        reward, done = (jnp.asarray(x, jnp.float32).reshape(()) for x in (reward, done))
        return PlainState(observation, reward, done, key, world)


def _horizon(params: Any) -> int:
    """The base class of all parameters has a limit of 1, which no one means by inheriting it."""
    limit = int(getattr(params, _LIMIT, DEFAULT_HORIZON))
    owner = next((kind for kind in type(params).__mro__ if _LIMIT in vars(kind)), None)
    return DEFAULT_HORIZON if limit == 1 and owner and owner.__module__ == _BASE else limit


def _largest_bound(space: Any) -> float:
    if hasattr(space, "spaces"):
        parts = space.spaces.values() if isinstance(space.spaces, dict) else space.spaces
        return max(map(_largest_bound, parts), default=0)
    return max(float(np.abs(getattr(space, bound, 0)).max()) for bound in ("low", "high"))
