"""Scores parameter vectors that come from outside, such as from another library's optimizer."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jars._base import keys, sums
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Actor, Controller
from jars.envs import fingerprint
from jars.envs.environment import Env, as_environment
from jars.errors import JarsError, check_count
from jars.policies import Policy
from jars.rollout.batch import rollout_of
from jars.rollout.population import Population, Scores
from jars.rollout.segment import Behaviour


class Scorer:
    """Plays a batch of policies, each given as one vector, as fast as a generation of a search does.

    Args:
        env: from `jars.make`.
        policy: a network such as `jars.linear()`, which sees raw observations. Or a trained policy from
            `jars.load`, whose network and frozen normalization every vector then has.
        horizon: the most steps in an episode. Default: the task's own.
        episodes: how many episodes each vector's scores are the mean of.
        raw_units: a new policy's outputs are its actions, and are not scaled to their ranges.

    Attributes:
        start: the vector of the trained policy, or of a new one.

    Example:
        >>> import jax, jars, numpy as np
        >>> score = jars.Scorer(jars.make("lqr"), jars.linear(), horizon=20)
        >>> score(np.zeros((5, score.start.size)), jax.random.key(0)).returns.shape
        (5,)
    """

    def __init__(
        self,
        env: Env,
        policy: Policy | Actor,
        *,
        horizon: int | None = None,
        episodes: int = 1,
        raw_units: bool = False,
    ) -> None:
        env = as_environment(env)
        limit = env.horizon if horizon is None else horizon
        check_count("horizon", limit)
        check_count("episodes", episodes)
        controller = Controller.for_env(env, policy, raw_units=raw_units)
        controller.check_size()
        if isinstance(policy, Actor):
            controller.adopt(policy)
            actor = policy
        else:
            unscaled = normalizer.scaling(normalizer.init(controller.num_features))
            actor = Actor(controller, controller.init(keys.threefry(jnp.zeros(2, jnp.uint32))), unscaled)
        repeat = policy.origin.action_repeat if isinstance(policy, Actor) else env.held_steps
        self._actor = dataclasses.replace(
            actor, origin=fingerprint.origin_of(env, horizon=limit, action_repeat=repeat)
        )
        flat, self._unflatten = ravel_pytree(actor.params)
        self.start, run = np.array(flat), rollout_of(env, actor.controller, repeat).episodes

        def draw(vectors: jax.Array, members: jax.Array) -> tuple[PyTree, None]:
            return jax.vmap(self._unflatten)(vectors[members]), None

        def play(vectors: jax.Array, key: jax.Array) -> Scores:
            population = Population(len(vectors), limit, episodes, starts="shared")
            return population.play(run, draw, Behaviour(vectors, actor.scaling), key)[1].scores()

        self._play = jax.jit(play)

    def __call__(self, vectors: ArrayLike, key: jax.Array) -> Scores:
        """The return and the outcomes of each row, or NaN if it diverged. `key` decides the start states,
        which all rows share. NumPy's vectors give NumPy's arrays, with returns in float64."""
        scores = self._play(self._checked(vectors, ("batch",)), key)
        is_on_host = not isinstance(vectors, jax.Array) and not isinstance(scores.returns, jax.core.Tracer)
        if not is_on_host:
            return scores
        returns: Any = sums.on_host(scores.returns, scores.remainders)
        return Scores(returns, jax.tree.map(np.array, scores.outcomes))

    def policy(self, vector: ArrayLike) -> Actor:
        """One vector as a policy to call, save or film."""
        return dataclasses.replace(self._actor, params=self._unflatten(self._checked(vector, ())))

    def _checked(self, given: ArrayLike, batch: tuple[str, ...]) -> jax.Array:
        array = jnp.asarray(given, self.start.dtype)
        if array.shape[len(batch) :] != self.start.shape or not array.size:
            wanted = ", ".join([*batch, str(self.start.size)])
            raise JarsError(f"this policy's parameters have shape [{wanted}], not {list(array.shape)}")
        return array
