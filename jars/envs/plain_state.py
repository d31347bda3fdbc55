"""The state of an environment that has no pipeline of Brax's."""

from typing import NamedTuple

import jax

from jars._base.types import PyTree


class PlainState(NamedTuple):
    """One world's observation, reward and end, with whatever else its next step needs."""

    obs: PyTree
    reward: jax.Array  # [] float32
    done: jax.Array  # [] float32, 0.0 or 1.0
    key: jax.Array  # the source of the next step's noise
    world: PyTree = ()  # whatever else the environment carries
