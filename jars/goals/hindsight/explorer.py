"""A member of the exploring population: a perturbed policy that sometimes acts at random.

Perturbation alone would leave a member repeating one short cycle of actions.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars._base.types import PyTree
from jars.acting.actor import Controller

# (a learner's own parameters, features) -> the deviation of the noise on each of the policy's outputs.
Spread = Callable[[PyTree, jax.Array], jax.Array]


class Plan(NamedTuple):
    """The parameters of an `erratic` controller: all that decides a member's actions in one episode."""

    params: PyTree
    at_random: jax.Array  # [horizon] bool
    random_outputs: jax.Array  # [horizon, outputs]
    spread: PyTree  # this and the next are None unless the learner's policy is stochastic
    noise: jax.Array | None  # [horizon, outputs]


def plan(
    controller: Controller,
    horizon: int,
    random_rate: float | jax.Array,
    params: PyTree,
    spread: PyTree,
    key: jax.Array,
) -> tuple[Plan, jax.Array]:
    """A member's plan, and the key of its start state."""
    actions, (start_key, when_key, what_key) = controller.actions, jax.random.split(key, 3)
    at_random, shape = jax.random.uniform(when_key, (horizon,)) < random_rate, (horizon, actions.outputs)
    # For a discrete choice the largest legal output wins, so uniform outputs give a uniform legal choice.
    bounds = [actions.low, actions.high] if isinstance(actions, spaces.Box) else [0, 1]
    low, high = controller.output_map.outputs_for(np.array(bounds, np.float32))
    outputs = jax.random.uniform(what_key, shape, jnp.float32, low, high)
    if controller.output_map.squashes:
        outputs = jnp.arctanh(jnp.clip(outputs, -0.9999, 0.9999))
    noise = None if spread is None else jax.random.normal(jax.random.fold_in(what_key, 1), shape, jnp.float32)
    return Plan(params, at_random, outputs, spread, noise), start_key


def erratic(controller: Controller, spread: Spread | None) -> Controller:
    """The controller that follows a `Plan`. Its memory counts the steps."""
    policy = controller.policy

    def apply(plan: Plan, step: jax.Array, features: jax.Array) -> tuple[PyTree, jax.Array]:
        outputs = policy.apply(plan.params, policy.initial_state(), features)[1]
        if spread is not None and plan.noise is not None:
            outputs += spread(plan.spread, features) * plan.noise[step]
        return step + 1, jnp.where(plan.at_random[step], plan.random_outputs[step], outputs)

    return dataclasses.replace(
        controller, policy=policy._replace(initial_state=lambda: jnp.int32(0), apply=apply)
    )
