"""The off-policy methods. Each is a critic and a loss; the policy is any `Policy`, and saves as usual.

The networks are `{"policy": ..., "critic": ...}`, and one gradient step on the loss moves both.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars._base.types import PyTree
from jars.acting.actor import Controller
from jars.errors import JarsError
from jars.goals.hindsight.explorer import Spread
from jars.spaces.maps import OutputMap

# In units of the rewards' range. At 1, entropy would outweigh any goal for thousands of updates.
FIRST_TEMPERATURE = 0.05
_SPREAD_HIDDEN, _LOG_SPREADS = (64,), (-5.0, 1.0)


class Batch(NamedTuple):
    """Transitions as the networks read them."""

    before: jax.Array  # [n, features], normalized
    action: jax.Array
    after: jax.Array  # [n, features], normalized
    next_observation: PyTree  # for its mask
    backup: Callable[[jax.Array], jax.Array]  # the values of what follows -> the targets for these


class Loss(NamedTuple):
    """An off-policy method: how to start its critic, and the loss that trains critic and policy."""

    init: Callable[[jax.Array], PyTree]  # key -> the critic's parameters
    value: Callable[[PyTree, PyTree, Batch, jax.Array], jax.Array]  # (networks, targets, batch, key)
    spread: Spread | None = None  # of a stochastic policy. Its parameters are the critic's "spread"
    metrics: Callable[[PyTree], dict[str, jax.Array]] = lambda networks: {}


class Perceptron(nn.Module):
    """A network from a vector to some outputs."""

    hidden: Sequence[int]
    outputs: int = 1

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        for width in self.hidden:
            inputs = nn.relu(nn.Dense(width)(inputs))
        return nn.Dense(self.outputs)(inputs)


def dqn(controller: Controller, hidden: Sequence[int]) -> Loss:
    """Double DQN in dueling form: Q = V + A - mean(A), where A is the policy's outputs and V the critic.

    The networks choose the next action, and their targets value it.
    """
    if not isinstance(controller.actions, spaces.Discrete):
        raise JarsError("dqn needs a discrete choice; for continuous actions the learner is ddpg or sac")
    if isinstance(controller.actions.choices, tuple):
        raise JarsError("hindsight takes one discrete choice a step, and this task has several")
    critic = Perceptron(hidden)

    def value(networks: PyTree, features: jax.Array, action: jax.Array) -> jax.Array:
        advantages = _outputs(controller, networks, features)
        chosen = jnp.sum(advantages * jax.nn.one_hot(action, advantages.shape[1]), 1)
        return jnp.asarray(critic.apply(networks["critic"], features))[:, 0] + chosen - advantages.mean(1)

    def loss(networks: PyTree, targets: PyTree, batch: Batch, key: jax.Array) -> jax.Array:
        before, action, after, _, backup = batch
        best = _actions(controller, _outputs(controller, networks, after), batch.next_observation)
        return jnp.mean((value(networks, before, action) - backup(value(targets, after, best))) ** 2)

    return Loss(lambda key: critic.init(key, jnp.zeros(controller.num_features, jnp.float32)), loss)


def ddpg(controller: Controller, hidden: Sequence[int], action_penalty: float) -> Loss:
    """DDPG with twin critics, which both learn towards the smaller of their targets' values.

    The policy climbs the first critic, less `action_penalty` times the mean square of its outputs, measured
    so that the bounds are -1 and 1. The penalty also brings back an output that clipping has cut off.
    """
    twins = _Twins(controller, hidden)

    def loss(networks: PyTree, targets: PyTree, batch: Batch, key: jax.Array) -> jax.Array:
        before, action, after, _, backup = batch
        following = _outputs(controller, targets, after)
        target = backup(twins.least(targets["critic"], after, following))
        errors = twins.squared_errors(networks["critic"], before, action, target)

        proposed = _outputs(controller, networks, before)
        worth = twins.value(jax.lax.stop_gradient(networks["critic"][0]), before, proposed)
        return jnp.mean(errors - worth) + action_penalty * jnp.mean(twins.unit(proposed) ** 2)

    return Loss(twins.init, loss)


def sac(controller: Controller, hidden: Sequence[int]) -> Loss:
    """Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905).

    An action is a = tanh(outputs + deviation * noise), stretched to the bounds. The loss is the sum of

        (Q(s, a) - backup(min Q'(s', a') - T log p(a' | s')))^2 / 2     for each of two critics
        T log p(a | s) - min Q(s, a)                                   for the policy
        -T (log p(a | s) - the number of actions)                      for the temperature T

    Departure: the deviation has a small network of its own, so that the policy is any `Policy`.
    """
    twins, size = _Twins(controller, hidden), controller.actions.outputs
    if not controller.output_map.squashes:
        raise JarsError("sac can only start from a policy of its own, whose actions pass through tanh")
    spreader, (least, most) = Perceptron(_SPREAD_HIDDEN, size), _LOG_SPREADS

    def spread(params: PyTree, features: jax.Array) -> jax.Array:
        outputs = jnp.asarray(spreader.apply(params, features))
        return jnp.exp(least + (most - least) * nn.sigmoid(outputs + 1))

    def init(key: jax.Array) -> PyTree:
        twins_key, spread_key = jax.random.split(key)
        return {
            "twins": twins.init(twins_key),
            "spread": spreader.init(spread_key, jnp.zeros(controller.num_features, jnp.float32)),
            "log_temperature": jnp.log(jnp.float32(FIRST_TEMPERATURE)),
        }

    def sample(networks: PyTree, features: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Actions, and their log densities as measured between bounds of -1 and 1."""
        deviation = spread(networks["critic"]["spread"], features)
        outputs = _raw_outputs(controller, networks, features) + deviation * noise
        # This is log(1 - tanh^2), in a form that keeps its digits where tanh saturates.
        slope = 2 * (np.log(2) - outputs - nn.softplus(-2 * outputs))
        densities = -(noise**2 + np.log(2 * np.pi)) / 2 - jnp.log(deviation) - slope
        return controller.output_map.stretch(outputs), densities.sum(1).astype(jnp.float32)

    def loss(networks: PyTree, targets: PyTree, batch: Batch, key: jax.Array) -> jax.Array:
        (before, action, after, _, backup), fixed = batch, jax.lax.stop_gradient(networks)
        noise = jax.random.normal(key, (2, len(before), size), jnp.float32)
        following, density = sample(fixed, after, noise[0])
        soft = twins.least(targets["critic"]["twins"], after, following) - _temperature(fixed) * density
        errors = twins.squared_errors(networks["critic"]["twins"], before, action, backup(soft)) / 2

        proposed, density = sample(networks, before, noise[1])
        regret = _temperature(fixed) * density - twins.least(fixed["critic"]["twins"], before, proposed)
        surplus = size - jax.lax.stop_gradient(density)
        return jnp.mean(errors + regret + _temperature(networks) * surplus)

    return Loss(init, loss, spread, lambda networks: {"temperature": _temperature(networks)})


def squashing(controller: Controller) -> Controller:
    """The controller whose outputs pass through tanh to reach the bounds, as `sac` needs."""
    low, high = _bounds(controller)
    centre, scale = (tuple(x.tolist()) for x in ((high + low) / 2, (high - low) / 2))
    squashed = OutputMap(centre, scale, controller.output_map.rounds, squashes=True)
    return dataclasses.replace(controller, output_map=squashed)


class _Twins:
    """Two critics of continuous actions. Their parameters are a list."""

    def __init__(self, controller: Controller, hidden: Sequence[int]) -> None:
        self._low, self._high = _bounds(controller)
        self._network, self._inputs = Perceptron(hidden), controller.num_features + self._low.size

    def init(self, key: jax.Array) -> PyTree:
        return [
            self._network.init(key, jnp.zeros(self._inputs, jnp.float32)) for key in jax.random.split(key)
        ]

    def unit(self, action: jax.Array) -> jax.Array:
        return (2 * action - (self._low + self._high)) / (self._high - self._low)

    def value(self, twin: PyTree, features: jax.Array, action: jax.Array) -> jax.Array:
        inputs = jnp.concatenate([features, jnp.clip(self.unit(action), -1, 1)], 1)
        return jnp.asarray(self._network.apply(twin, inputs))[:, 0]

    def least(self, both: PyTree, features: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.minimum(*(self.value(twin, features, action) for twin in both))

    def squared_errors(self, both: PyTree, features: jax.Array, action: jax.Array, target: jax.Array) -> Any:
        return sum((self.value(twin, features, action) - target) ** 2 for twin in both)


def _bounds(controller: Controller) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(controller.actions, spaces.Box):
        raise JarsError("ddpg and sac need continuous actions; for a discrete choice the learner is dqn")
    low, high = (np.array(bound, np.float32) for bound in (controller.actions.low, controller.actions.high))
    if not (np.isfinite(high - low).all() and (low < high).all() and controller.policy.clip):
        raise JarsError("hindsight needs actions with finite bounds, and a policy that clips to them")
    return low, high


def _temperature(networks: PyTree) -> jax.Array:
    return jnp.exp(networks["critic"]["log_temperature"])


def _raw_outputs(controller: Controller, networks: PyTree, features: jax.Array) -> jax.Array:
    policy = controller.policy
    return jax.vmap(policy.apply, (None, None, 0))(networks["policy"], policy.initial_state(), features)[1]


def _outputs(controller: Controller, networks: PyTree, features: jax.Array) -> jax.Array:
    return controller.output_map.stretch(_raw_outputs(controller, networks, features))


def _actions(controller: Controller, outputs: jax.Array, observations: PyTree) -> jax.Array:
    return jax.vmap(functools.partial(controller.actions.action, clip=True))(outputs, observations)
