"""A member of the exploring population: a perturbed policy that sometimes acts at random."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jars import rollout, spaces
from jars.actor import Controller
from jars.normalizer import Scaling
from jars.types import Env, PyTree


def explore(
    env: Env,
    controller: Controller,
    horizon: int,
    random_rate: float | jax.Array,
    params: PyTree,
    scaling: Scaling,
    key: jax.Array,
) -> rollout.Episode:
    """One recorded episode. Perturbation alone would leave a member repeating one short cycle of actions."""
    policy, actions = controller.policy, controller.actions
    start_key, when_key, what_key = jax.random.split(key, 3)
    at_random = jax.random.uniform(when_key, (horizon,)) < random_rate
    # For a discrete choice the largest legal output wins, so uniform outputs give a uniform legal choice.
    bounds = [actions.low, actions.high] if isinstance(actions, spaces.Box) else [0, 1]
    low, high = controller.output_map.outputs_for(np.array(bounds, np.float32))
    random_outputs = jax.random.uniform(what_key, (horizon, actions.outputs), jnp.float32, low, high)

    def apply(params: PyTree, step: jax.Array, features: jax.Array) -> tuple[PyTree, jax.Array]:
        outputs = policy.apply(params, policy.initial_state(), features)[1]
        return step + 1, jnp.where(at_random[step], random_outputs[step], outputs)

    erratic = policy._replace(initial_state=lambda: jnp.int32(0), apply=apply)
    member = dataclasses.replace(controller, policy=erratic)
    return rollout.record_episode(env, member, horizon, params, scaling, start_key)
