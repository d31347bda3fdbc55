"""The off-policy learners. Each is a critic and a loss; the policy is any `Policy`, and saves as usual.

The networks are `{"policy": ..., "critic": ...}`, and one gradient step on the loss moves both.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars.actor import Controller
from jars.errors import JarsError
from jars.goals.replay import Transitions
from jars.normalizer import Scaling
from jars.types import PyTree

# The values of the transitions' successors -> the targets for their own.
Backup = Callable[[jax.Array], jax.Array]


class Learner(NamedTuple):
    """An off-policy method: how to start its critic, and the loss that trains critic and policy."""

    init: Callable[[jax.Array], PyTree]  # key -> the critic's parameters
    loss: Callable[[PyTree, PyTree, Scaling, Transitions, Backup], jax.Array]  # networks, targets, ...


class Value(nn.Module):
    """A perceptron from a vector to one number."""

    hidden: Sequence[int]

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        for width in self.hidden:
            inputs = nn.relu(nn.Dense(width)(inputs))
        return nn.Dense(1)(inputs)[..., 0]


def dqn(controller: Controller, hidden: Sequence[int]) -> Learner:
    """Double DQN in dueling form: Q = V + A - mean(A), where A is the policy's outputs and V the critic.

    The networks choose the next action, and their targets value it.
    """
    if isinstance(controller.actions, spaces.Discrete) and isinstance(controller.actions.choices, tuple):
        raise JarsError("hindsight takes one discrete choice a step, and this task has several")
    critic = Value(hidden)

    def value(networks: PyTree, features: jax.Array, action: jax.Array) -> jax.Array:
        advantages = _outputs(controller, networks, features)
        chosen = jnp.sum(advantages * jax.nn.one_hot(action, advantages.shape[1]), 1)
        return jnp.asarray(critic.apply(networks["critic"], features)) + chosen - advantages.mean(1)

    def loss(
        networks: PyTree, targets: PyTree, scaling: Scaling, batch: Transitions, backup: Backup
    ) -> jax.Array:
        before, after = _features(controller, scaling, batch)
        best = _actions(controller, _outputs(controller, networks, after), batch.after)
        return jnp.mean((value(networks, before, batch.action) - backup(value(targets, after, best))) ** 2)

    return Learner(lambda key: critic.init(key, jnp.zeros(controller.num_features, jnp.float32)), loss)


def ddpg(controller: Controller, hidden: Sequence[int], action_penalty: float) -> Learner:
    """DDPG with twin critics, which both learn towards the smaller of their targets' values.

    The policy climbs the first critic, less `action_penalty` times the mean square of its outputs, measured
    so that the bounds are -1 and 1. The penalty also brings back an output that clipping has cut off.
    """
    assert isinstance(controller.actions, spaces.Box)
    low, high = (np.array(bound, np.float32) for bound in (controller.actions.low, controller.actions.high))
    if not (np.isfinite(high - low).all() and (low < high).all() and controller.policy.clip):
        raise JarsError("hindsight needs actions with finite bounds, and a policy that clips to them")
    critic = Value(hidden)

    def unit(action: jax.Array) -> jax.Array:
        return (2 * action - (low + high)) / (high - low)

    def value(params: PyTree, features: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.asarray(
            critic.apply(params, jnp.concatenate([features, jnp.clip(unit(action), -1, 1)], 1))
        )

    def init(key: jax.Array) -> PyTree:
        inputs = jnp.zeros(controller.num_features + low.size, jnp.float32)
        return [critic.init(key, inputs) for key in jax.random.split(key)]

    def loss(
        networks: PyTree, targets: PyTree, scaling: Scaling, batch: Transitions, backup: Backup
    ) -> jax.Array:
        before, after = _features(controller, scaling, batch)
        following = _outputs(controller, targets, after)
        target = backup(jnp.minimum(*(value(twin, after, following) for twin in targets["critic"])))
        errors = sum((value(twin, before, batch.action) - target) ** 2 for twin in networks["critic"])

        proposed = _outputs(controller, networks, before)
        worth = value(jax.lax.stop_gradient(networks["critic"][0]), before, proposed)
        return jnp.mean(errors - worth) + action_penalty * jnp.mean(unit(proposed) ** 2)

    return Learner(init, loss)


def _features(controller: Controller, scaling: Scaling, batch: Transitions) -> tuple[jax.Array, jax.Array]:
    normalized = jax.vmap(controller.normalized, (None, 0))
    return normalized(scaling, batch.before), normalized(scaling, batch.after)


def _outputs(controller: Controller, networks: PyTree, features: jax.Array) -> jax.Array:
    policy = controller.policy
    outputs = jax.vmap(policy.apply, (None, None, 0))(networks["policy"], policy.initial_state(), features)[1]
    return controller.output_map.stretch(outputs)


def _actions(controller: Controller, outputs: jax.Array, observations: PyTree) -> jax.Array:
    return jax.vmap(functools.partial(controller.actions.action, clip=True))(outputs, observations)
