"""PPO's clipped update of the policy, with a learning rate that follows a limit on the KL divergence."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars._base import declared, keys
from jars._base.rows import where_rows
from jars._base.types import PyTree
from jars.acting.actor import Controller
from jars.acting.normalizer import Scaling
from jars.envs.environment import LARGEST_OBSERVATION
from jars.kernels.steady import steady
from jars.policies import BuiltIn
from jars.search.base import Collected, SearchInfo
from jars.search.segments import soap, value
from jars.search.segments.collector import Experience
from jars.search.segments.noise import Choice, Noise
from jars.search.segments.settings import PpoSettings
from jars.strategies import base

_RATIO_CLIP = 0.2
_FIRST_RATE, _RATES = 1e-3, (1e-6, 1e-2)
# The noise has few parameters, and each has far to go.
_NOISE_HASTE = 3.0
_NEW_BASES_EVERY = 10


class Learning(NamedTuple):
    """What a generation's update changes."""

    params: PyTree
    noise: PyTree  # its parameters
    value: value.Value
    optimizers: tuple[soap.State, soap.State]  # of the policy with its noise, and of the value
    rate: jax.Array  # [], the policy's learning rate
    heat: jax.Array  # [], a factor on the limit, for a race to set


class _Decision(NamedTuple):
    """What the policy learns from."""

    features: jax.Array
    outputs: jax.Array  # as they were then
    legal: jax.Array | None
    taken: jax.Array
    advantage: jax.Array


@dataclasses.dataclass(frozen=True)
class Clipped:
    """A `Learner` for the collector `Ongoing`."""

    controller: Controller
    noise: Noise
    privileged: spaces.Layout
    settings: PpoSettings

    def init(self, key: jax.Array, params: PyTree) -> Learning:
        """See `Learner`."""
        inputs = self.controller.num_features + sum(field.size for field in self.privileged)
        first = value.init(keys.threefry(key), inputs, declared.widths(self.settings.value_hidden))
        noise = self.noise.init()
        optimizers = self._soap.init((params, noise)), soap.Soap(0).init(first.layers)
        return Learning(params, noise, first, optimizers, jnp.float32(_FIRST_RATE), jnp.float32(1))

    @jax.default_matmul_precision("highest")
    def learn(self, key: jax.Array, collected: Collected, scaling: Scaling) -> tuple[Learning, SearchInfo]:
        """See `Learner`."""
        old, generation, settings = collected.state.learner, collected.state.generation, self.settings
        played, info = collected.experience, collected.info
        limit = old.heat * jnp.float32(base.value_at(settings.step_size, generation))
        # The value's learning rate and the weight of the entropy fall as the limit does.
        cooling = jnp.minimum(
            limit / (jnp.float32(base.value_at(settings.step_size, jnp.int32(0))) + 1e-30), 1
        )

        with jax.named_scope("advantages"):
            seen = _each(self._seen_by_the_value)(played.observations, played.privileged)
            discounts = jnp.array([settings.discount, settings.far_discount], jnp.float32)
            critic, estimates = value.estimate(
                old.value, seen, played, generation, discounts, settings.gae_lambda
            )
            decisions = self._decisions(old.params, scaling, played, estimates)
        with jax.named_scope("policy"):
            (params, noise), first, kl = self._improved(old, decisions, estimates.counted, limit, cooling)
        with jax.named_scope("value"):
            layers, second, loss = self._fitted(critic.layers, old.optimizers[1], estimates, cooling)

        optimizers = jax.lax.cond(
            generation % _NEW_BASES_EVERY == 1,
            lambda: (soap.with_new_bases(first), soap.with_new_bases(second)),
            lambda: (first, second),
        )
        rate = jnp.clip(old.rate * jnp.clip((limit / jnp.maximum(kl, 1e-12)) ** 0.1, 0.8, 1.1), *_RATES)
        new = Learning(params, noise, critic._replace(layers=layers), optimizers, rate, old.heat)
        # A discrete policy of NaNs would go on choosing, so a learner that diverges takes everyone with it.
        is_sound = jnp.isfinite(base.flatten((params, noise, layers, rate))[0]).all()
        new = jax.tree.map(functools.partial(jnp.where, is_sound & played.happened.any()), new, old)
        return new, info._replace(
            returns=jnp.where(is_sound, info.returns, jnp.nan),
            diverged=jnp.where(is_sound, info.diverged, settings.population_size),
            is_hopeless=jnp.where(is_sound, info.diverged == settings.population_size, True),
            metrics={**info.metrics, "loss": loss, "kl": kl, **self.noise.figures(new.noise)},
        )

    def _seen_by_the_value(self, observation: PyTree, privileged: PyTree) -> jax.Array:
        more = (
            spaces.features_of(self.privileged, privileged) if self.privileged else jnp.zeros(0, jnp.float32)
        )
        # These do not decide whether an episode has diverged, so they may hold anything.
        more = jnp.where(jnp.abs(more) < LARGEST_OBSERVATION, more, 0)
        return jnp.concatenate([self.controller.features(observation), more])

    def _decisions(
        self, params: PyTree, scaling: Scaling, played: Experience, estimates: value.Estimates
    ) -> _Decision:
        """The statistics have moved since the policy acted. That counts as part of its change."""
        controller, space = self.controller, self.controller.actions

        def one(observation: PyTree, noise: jax.Array, action: jax.Array, advantage: jax.Array) -> _Decision:
            outputs = self._outputs(params, controller.normalized(played.scaling, observation))
            mask = spaces.mask_in(observation)
            legal = space.legal(mask) if mask is not None and isinstance(space, spaces.Discrete) else None
            taken = self.noise.taken(outputs, noise, action)
            return _Decision(controller.normalized(scaling, observation), outputs, legal, taken, advantage)

        observations = jax.tree.map(lambda x: x[:, :-1], played.observations)
        decisions = steady(_each(one))(observations, played.noise, played.actions, estimates.advantages)
        # One that overflows would spoil the gradient even though it does not count.
        return where_rows(estimates.counted, decisions, jax.tree.map(jnp.zeros_like, decisions))

    def _improved(
        self, old: Learning, decisions: _Decision, counted: jax.Array, limit: jax.Array, cooling: jax.Array
    ) -> tuple[PyTree, soap.State, jax.Array]:
        def loss(trained: PyTree, one: _Decision) -> tuple[jax.Array, jax.Array]:
            then = Choice(one.outputs, old.noise, one.legal)
            now = Choice(self._outputs(trained[0], one.features), trained[1], one.legal)
            change = self.noise.log_likelihood(now, one.taken) - self.noise.log_likelihood(then, one.taken)
            ratio = jnp.exp(jnp.minimum(change, 3))
            clipped = jnp.clip(ratio, 1 - _RATIO_CLIP, 1 + _RATIO_CLIP)
            gain = jnp.minimum(ratio * one.advantage, clipped * one.advantage)
            bonus = self.noise.bonus(now, self.settings.entropy_weight * cooling)
            return -gain - bonus, self.noise.divergence(then, now)

        def moved(trained: PyTree, direction: PyTree, kl: jax.Array, number: jax.Array) -> PyTree:
            # Far past the limit the policy waits. A first step is always taken, or it might wait for good.
            rate = jnp.where((kl < 2 * limit) | ((number == 0) & (limit > 0)), old.rate, 0)
            noise = _less(trained[1], direction[1], _NOISE_HASTE * rate)
            return _less(trained[0], direction[0], rate), self.noise.limited(noise)

        start = (old.params, old.noise), old.optimizers[0]
        trained, optimizer, kls = self._descend(self._soap, loss, moved, start, decisions, counted)
        return trained, optimizer, kls[-1]

    def _fitted(
        self, layers: value.Layers, optimizer: soap.State, estimates: value.Estimates, cooling: jax.Array
    ) -> tuple[value.Layers, soap.State, jax.Array]:
        def loss(layers: value.Layers, one: value.Estimates) -> tuple[jax.Array, jax.Array]:
            return (error := ((value.network(layers, one.inputs) - one.targets) ** 2).mean()), error

        def moved(layers: value.Layers, direction: PyTree, *_: jax.Array) -> value.Layers:
            return _less(layers, direction, self.settings.value_step_size * cooling)

        layers, optimizer, errors = self._descend(
            soap.Soap(0), loss, moved, (layers, optimizer), estimates, estimates.counted
        )
        return layers, optimizer, errors.mean()

    def _descend(
        self,
        optimizer: soap.Soap,
        loss: Callable[..., tuple[jax.Array, jax.Array]],
        moved: Callable[..., PyTree],
        start: tuple[PyTree, soap.State],
        rows: PyTree,
        counted: jax.Array,
    ) -> tuple[PyTree, soap.State, jax.Array]:
        """A generation's gradient steps. `loss` gives a row's loss, and a figure whose means are returned."""
        count = self.settings.minibatches
        batches = _minibatches((rows, counted), count)

        @steady
        def step(now: tuple[PyTree, soap.State], number: jax.Array) -> tuple[PyTree, jax.Array]:
            gradient, figure = _mean_gradient(
                loss, now[0], *jax.tree.map(lambda x: x[number % count], batches)
            )
            direction, state = optimizer.direction(gradient, now[1])
            return (moved(now[0], direction, figure, number), state), figure

        (trained, state), figures = jax.lax.scan(step, start, jnp.arange(count * self.settings.epochs))
        return trained, state, figures

    def _outputs(self, params: PyTree, features: jax.Array) -> jax.Array:
        policy = self.controller.policy
        return policy.apply(params, policy.initial_state(), features)[1]

    @property
    def _soap(self) -> soap.Soap:
        """jars' own layers have their inputs last, and Flax's have them first."""
        return soap.Soap(int(isinstance(self.controller.policy, BuiltIn)))


def _minibatches(tree: PyTree, count: int) -> PyTree:
    """From [worlds, decisions] to [count, rows], padded with zeros.

    Each takes a diagonal, and so has all the worlds and all parts of a segment, as shuffling would give it.
    """
    worlds, decisions = jax.tree.leaves(tree)[0].shape[:2]
    diagonals = np.add.outer(np.arange(worlds), np.arange(decisions)).ravel() % count
    places = np.full((count, -(-len(diagonals) // count)), len(diagonals), np.int32)
    for batch, rows in zip(places, np.array_split(np.argsort(diagonals, stable=True), count), strict=True):
        batch[: len(rows)] = rows
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]).at[places].get(mode="fill", fill_value=0), tree)


def _mean_gradient(
    loss: Callable[..., tuple[jax.Array, jax.Array]], trained: PyTree, rows: PyTree, counts: jax.Array
) -> tuple[PyTree, jax.Array]:
    """The gradient and the figure of a loss, as means over the rows that count."""

    def means(trained: PyTree) -> tuple[jax.Array, ...]:
        count = jnp.maximum(counts.sum(dtype=jnp.float32), 1)
        return tuple(jnp.where(counts, x, 0).sum() / count for x in jax.vmap(loss, (None, 0))(trained, rows))

    return jax.grad(means, has_aux=True)(trained)


def _less(tree: PyTree, direction: PyTree, rate: jax.Array) -> PyTree:
    return jax.tree.map(lambda x, step: x - rate * step, tree, direction)


def _each(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """For every decision of every world."""
    return jax.vmap(jax.vmap(function))
