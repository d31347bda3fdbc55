"""A batch of episodes as one callback from the compiled step to a pool of worker processes."""

import dataclasses
import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import sums
from jars._base.keys import words
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Controller
from jars.envs.environment import Environment
from jars.rollout.host.pool import Pool
from jars.rollout.host.worker import Job, Recorder, Setup
from jars.rollout.segment import Behaviour, Segment


def episodes_on_host(
    env: Environment, controller: Controller, action_repeat: int = 1, recorder: Recorder | None = None
) -> Callable[[Behaviour, jax.Array, jax.Array], Segment]:
    """`Rollout.episodes` for a Gymnasium environment, whose `close` ends the workers."""
    host = env.host
    assert host
    # A fresh copy of the controller holds no compiled function, and so can be pickled.
    setup = Setup(host.build, dataclasses.replace(controller), action_repeat, host.reports_success, recorder)
    host.pools.add(pool := Pool(env.label, setup))

    def episodes(behaviour: Behaviour, keys: jax.Array, horizons: jax.Array) -> Segment:
        count, flag = jnp.int32(0), jnp.bool_(False)
        one = Segment(
            *(sums.zero(), count, flag, flag, flag),
            outcomes={"success_rate": jnp.float32(0)} if host.reports_success else {},
            steps=count,
            moments=normalizer.no_moments(controller.num_features),
            shortfalls={},
            scaled=behaviour.reward_scaling and normalizer.no_rewards(),
            recording=recorder and recorder.like,
        )
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((len(horizons), *x.shape), x.dtype), one)
        play = functools.partial(_play, pool, shapes)
        return jax.pure_callback(play, shapes, behaviour, words(keys), horizons, vmap_method="sequential")

    return episodes


def _play(pool: Pool, shapes: Segment, *arguments: PyTree) -> Segment:
    behaviour, keys, horizons = jax.tree.map(np.asarray, arguments)
    jobs = [
        Job(behaviour._replace(params=jax.tree.map(itemgetter(row), behaviour.params)), seed_of(key), horizon)
        for row, (key, horizon) in enumerate(zip(keys, horizons.tolist(), strict=True))
    ]
    return jax.tree.map(lambda like, *rows: np.array(rows, like.dtype), shapes, *pool.play(jobs))


def seed_of(key: Any) -> int:
    """The seed of the episode with this key. It has 31 bits, which NumPy and simulators in C all take."""
    return int(np.asarray(key)[1]) % 2**31
