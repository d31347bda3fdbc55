"""gymnax's environments, with their default parameters."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars.envs import checker
from jars.envs.plain_state import PlainState
from jars.envs.robot import models
from jars.errors import JarsError, among, missing_extra


class GymnaxEnv:
    """A gymnax environment with jars' interface."""

    def __init__(self, name: str, *, lanes: bool = True) -> None:
        with models.quiet():
            try:
                import gymnax
            except ImportError:
                raise missing_extra(f"gymnax:{name}", "gymnax") from None

            name = among("gymnax environment", name, gymnax.registered_envs)
            if name == "MNISTBandit-bsuite":
                raise JarsError(f"gymnax:{name} downloads its data, and jars starts no download")
            self._env, self._params = gymnax.make(name)

        self.use_lanes = lanes
        self.horizon = int(self._params.max_steps_in_episode)
        actions = self._env.action_space(self._params)
        self._action_shape = tuple(actions.shape)
        self.action_space: spaces.ActionSpace
        if hasattr(actions, "n"):
            self.action_space = spaces.Discrete(int(actions.n))
        else:
            bounds = (np.broadcast_to(bound, actions.shape) for bound in (actions.low, actions.high))
            self.action_space = spaces.Box(*(tuple(map(float, bound.ravel())) for bound in bounds))
        self.action_size = math.prod(self._action_shape)
        try:
            jax.eval_shape(self.reset, jax.random.PRNGKey(0))
        except Exception as error:
            raise JarsError(f"gymnax's own code for {name} raised {checker.describe(error)}") from error

    def reset(self, key: jax.Array) -> PlainState:
        """The first state of an episode."""
        key, start_key = jax.random.split(key)
        # Several of them warn about their own types as they are traced.
        with models.quiet():
            observation, world = self._env.reset_env(start_key, self._params)
        state = PlainState(observation, jnp.float32(0), jnp.float32(0), key, world)
        # A loop needs the types that a step gives, and gymnax's first state may have others.
        kind = jnp.int32 if isinstance(self.action_space, spaces.Discrete) else jnp.float32
        later = jax.eval_shape(self.step, state, jnp.zeros(self.action_size, kind))
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype).reshape(like.shape), state, later)

    def step(self, state: PlainState, action: jax.Array) -> PlainState:
        """The state after one action."""
        key, step_key = jax.random.split(state.key)
        # `step_env` and not `step`, which also computes a fresh start every time.
        with models.quiet():
            observation, world, reward, done, _ = self._env.step_env(
                step_key, state.world, jnp.reshape(action, self._action_shape), self._params
            )
        reward, done = (jnp.asarray(x, jnp.float32).reshape(()) for x in (reward, done))
        return PlainState(observation, reward, done, key, world)
