"""The critic's targets, on one scale whatever a task's convention for rewards.

Give each step a worth: its reward, or if it ends the episode, that reward spread over all the time to come.
Every value is then a mean of worths, divided by (1 - discount). The critic learns values measured from the
highest possible one, in units of the range of worths. So 0 a step and 1 at the goal, or 100 times that,
are the same problem as the paper's -1 and 0, and a new critic starts as an optimist.
"""

import jax
import jax.numpy as jnp

from jars.goals.hindsight.replay import Transitions


def no_range() -> jax.Array:
    """The least and the most worth, before any step."""
    return jnp.array([1, -1], jnp.float32) * jnp.finfo(jnp.float32).max


def widened(known: jax.Array, discount: float, *batches: Transitions) -> jax.Array:
    """The range of worths with those of some batches."""
    worths = jnp.stack([_worth(batch.reward, batch.done, discount) for batch in batches])
    finite = jnp.isfinite(worths)
    least = jnp.minimum(known[0], worths.min(where=finite, initial=jnp.inf))
    most = jnp.maximum(known[1], worths.max(where=finite, initial=-jnp.inf))
    return jnp.stack([least, most]).astype(jnp.float32)


def backup(known: jax.Array, batch: Transitions, discount: float, following: jax.Array) -> jax.Array:
    """The targets for a batch, given the critic's values of what follows each step."""
    least, most = known
    span = jnp.where(most > least, most - least, 1)
    reward = (batch.reward - jnp.where(batch.done, most / (1 - discount), most)) / span
    target = reward + jnp.where(batch.done, 0.0, discount * following)
    return jnp.clip(target, (least - most) / span / (1 - discount), 0)


def _worth(reward: jax.Array, ends: jax.Array, discount: float) -> jax.Array:
    return jnp.where(ends, reward * (1 - discount), reward)
