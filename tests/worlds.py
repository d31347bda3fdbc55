"""Environments that tests of several devices and processes name on the command line."""

import os
import time

import jax
import jax.numpy as jnp

import jars
from jars.envs.tasks.lqr import Regulator


def by_vmap():
    return jars.make("lqr", lanes=False)


class Sleepy:
    """The regulator, with each reset held up for $SLEEP seconds. The episodes stay the same."""

    use_lanes, action_size, action_space = False, Regulator.action_size, Regulator.action_space
    step = staticmethod(Regulator().step)

    def reset(self, key):
        def sleep(key):
            # The checker's single worlds do not wait, and so only training does.
            time.sleep(float(os.environ.get("SLEEP", 0)) if key.size > 2 else 0)
            return key

        key = jax.random.key_data(key) if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else key
        return Regulator().reset(jax.pure_callback(sleep, key, key, vmap_method="expand_dims"))
