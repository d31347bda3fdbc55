"""The unstable linear system of Mania, Guy and Recht (2018), whose best policy is known exactly."""

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars.envs.plain_state import PlainState

_DYNAMICS = np.array([[1.01, 0.01, 0.0], [0.01, 1.01, 0.01], [0.0, 0.01, 1.01]], np.float32)
_STATE_COST = 1e-3


class Regulator:
    """x' = A x + u + w, with the reward -(0.001 x.x + u.u). Each w, and the first x, is a unit Gaussian."""

    action_size = 3
    action_space = spaces.Box((-np.inf,) * 3, (np.inf,) * 3)
    horizon = 300

    def reset(self, key: jax.Array) -> PlainState:
        """Draws the first x."""
        key, noise = _draw(key)
        return PlainState(noise, jnp.float32(0), jnp.float32(0), key)

    def step(self, state: PlainState, action: jax.Array) -> PlainState:
        """Applies the action u, and charges for it and for the x that it met."""
        key, noise = _draw(state.key)
        cost = _STATE_COST * jnp.sum(state.obs**2) + jnp.sum(action**2)
        drift = jnp.matmul(_DYNAMICS, state.obs, precision="highest")
        return PlainState(drift + action + noise, -cost, state.done, key)


def _draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    key, noise_key = jax.random.split(key)
    return key, jax.random.normal(noise_key, (3,), jnp.float32)
