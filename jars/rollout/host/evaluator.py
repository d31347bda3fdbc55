"""A batch of episodes as one callback from the compiled step to a pool of worker processes."""

import dataclasses
import functools
import logging
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import jax_private
from jars._base.keys import words
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Controller
from jars.acting.normalizer import RewardScaling, Scaling
from jars.errors import JarsError
from jars.rollout.episodes import Episode, Evaluate
from jars.rollout.host.pool import Pool
from jars.rollout.host.worker import Job, Player, Recorder


def evaluator(
    env: Any,
    controller: Controller,
    *,
    action_repeat: int = 1,
    strict: bool = False,
    recorder: Recorder | None = None,
) -> Evaluate:
    """The twin of `jars.rollout.episodes.evaluator` for a `GymEnv`, whose `close` ends the workers."""
    if strict:
        raise JarsError(f"{env.label} runs on the host, so strict has no lane kernel to insist on")
    logging.getLogger(jax_private.CALLBACK_LOGGER).addFilter(_is_news)
    # A fresh copy of the controller holds no compiled function, and so can be pickled.
    player = Player(
        env.host.build, dataclasses.replace(controller), action_repeat, env.host.reports_success, recorder
    )
    pool = Pool(env.label, player)
    env.host.pools.add(pool)

    def evaluate(
        params: PyTree,
        scaling: Scaling,
        keys: jax.Array,
        horizons: jax.Array,
        reward_scaling: RewardScaling | None = None,
    ) -> Episode:
        moments = normalizer.no_moments(controller.num_features)
        scaled = None if reward_scaling is None else normalizer.no_rewards()
        outcomes = {"success_rate": jnp.float32(0)} if env.host.reports_success else None
        like = recorder.like if recorder else None
        one = Episode(
            jnp.float32(0), jnp.int32(0), jnp.bool_(False), moments, scaled, outcomes, like, jnp.float32(0)
        )
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((len(horizons), *x.shape), x.dtype), one)
        arguments = (params, scaling, words(keys), horizons, reward_scaling)
        play = functools.partial(_play, pool, shapes)
        return jax.pure_callback(play, shapes, *arguments, vmap_method="sequential")

    return evaluate


def _play(pool: Pool, shapes: Episode, *arguments: PyTree) -> Episode:
    params, scaling, keys, horizons, reward_scaling = jax.tree.map(np.asarray, arguments)
    jobs = [
        Job(jax.tree.map(operator.itemgetter(row), params), scaling, seed_of(key), horizon, reward_scaling)
        for row, (key, horizon) in enumerate(zip(keys, horizons.tolist(), strict=True))
    ]
    return jax.tree.map(lambda like, *rows: np.array(rows, like.dtype), shapes, *pool.play(jobs))


def seed_of(key: Any) -> int:
    """The seed of the episode with this key. It has 31 bits, which NumPy and simulators in C all take."""
    return int(np.asarray(key)[1]) % 2**31


def _is_news(record: logging.LogRecord) -> bool:
    """JAX logs a traceback for an error in a callback, and then raises it too. Ours need no traceback."""
    return not (record.exc_info and isinstance(record.exc_info[1], JarsError))
