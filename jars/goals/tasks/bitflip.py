"""The bit-flipping task of Andrychowicz et al. (2017), section 3.1."""

import dataclasses

import jax
import jax.numpy as jnp

from jars import spaces
from jars.envs.plain_state import PlainState
from jars.goals import protocol
from jars.goals.protocol import ACHIEVED, DESIRED


@dataclasses.dataclass(frozen=True)
class BitFlip:
    """Action i flips bit i. Each step costs 1 until the bits match the goal, which they never do at first."""

    bits: int = 20

    action_size = 1
    ends_on_success = True

    @property
    def action_space(self) -> spaces.Discrete:
        """One choice, of the bit to flip."""
        return spaces.Discrete(self.bits)

    @property
    def horizon(self) -> int:
        """As many steps as there are bits, which is always enough."""
        return self.bits

    def reset(self, key: jax.Array) -> PlainState:
        """Draws the bits, and a goal that differs from them."""
        bits_key, spare_key = jax.random.split(key)
        now, goal = jax.random.bernoulli(bits_key, shape=(2, self.bits))
        spare = jnp.arange(self.bits) == jax.random.randint(spare_key, (), 0, self.bits)
        goal = goal ^ (spare & self.is_success(now, goal))
        return PlainState(_observation(now, goal), jnp.float32(0), jnp.float32(0), key)

    def step(self, state: PlainState, action: jax.Array) -> PlainState:
        """Flips one bit."""
        now, goal = state.obs[ACHIEVED] ^ (jnp.arange(self.bits) == action), state.obs[DESIRED]
        done = self.is_success(now, goal).astype(jnp.float32)
        return PlainState(_observation(now, goal), self.compute_reward(now, goal), done, state.key)

    def is_success(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """Whether every bit matches."""
        return jnp.all(achieved == desired)

    def compute_reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """0 at the goal, and -1 anywhere else."""
        return protocol.sparse_reward(self.is_success(achieved, desired))


def _observation(now: jax.Array, goal: jax.Array) -> dict[str, jax.Array]:
    return {"observation": now, ACHIEVED: now, DESIRED: goal}
