"""The noise that is added to a policy's outputs, and the distribution of actions that it makes."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars._base.types import PyTree
from jars.acting.actor import Controller

# The weight of the squared distance by which outputs pass the bounds of their actions.
_OUT_OF_BOUNDS = 0.01
# The noise may shrink to this share of its first deviation, and grow to this multiple.
_LEAST, _MOST = 0.04, 2.0


class Choice(NamedTuple):
    """What a policy would do in one state."""

    outputs: jax.Array  # [outputs]
    noise: PyTree  # the noise's own parameters
    legal: jax.Array | None  # [outputs] bool, where there is a mask


class Gaussian:
    """For continuous actions. Its parameters are the logarithm of each output's deviation."""

    def __init__(self, controller: Controller, box: spaces.Box, first_std: float) -> None:
        self._size, self._first_std = box.outputs, first_std
        # Past its bounds an action is clipped, and the reward gives no gradient to bring it back.
        bounds = controller.output_map.outputs_for(np.array([box.low, box.high], np.float32))
        self._bounds = (-np.inf, np.inf) if controller.output_map.squashes else bounds

    def init(self) -> jax.Array:
        """The first parameters."""
        return jnp.full(self._size, jnp.log(self._first_std), jnp.float32)

    def limited(self, log_std: jax.Array) -> jax.Array:
        """The nearest parameters that are allowed."""
        return jnp.clip(log_std, jnp.log(_LEAST * self._first_std), jnp.log(_MOST * self._first_std))

    def draw(self, key: jax.Array, log_std: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Noise for so many choices."""
        return jnp.exp(log_std) * jax.random.normal(key, (*shape, self._size), jnp.float32)

    def taken(self, outputs: jax.Array, noise: jax.Array, action: jax.Array) -> jax.Array:
        """What was drawn, in the form that `log_likelihood` takes."""
        return outputs + noise

    def log_likelihood(self, choice: Choice, taken: jax.Array) -> jax.Array:
        """Up to a constant."""
        return -(0.5 * ((taken - choice.outputs) * jnp.exp(-choice.noise)) ** 2 + choice.noise).sum()

    def divergence(self, old: Choice, new: Choice) -> jax.Array:
        """KL(old, new)."""
        spread = jnp.exp(2 * old.noise) + (new.outputs - old.outputs) ** 2
        return (new.noise - old.noise + 0.5 * spread * jnp.exp(-2 * new.noise) - 0.5).sum()

    def bonus(self, choice: Choice, entropy_weight: jax.Array) -> jax.Array:
        """Each of n actions has a share of about 1 / sqrt(n) in an advantage, and so in the entropy.

        The weight grows as the noise shrinks. No fixed weight keeps it from both vanishing and swamping.
        """
        beyond = choice.outputs - jnp.clip(choice.outputs, *self._bounds)
        weight = entropy_weight * jax.lax.stop_gradient(self._first_std * jnp.exp(-choice.noise.mean())) ** 2
        return weight * choice.noise.sum() / self._size**0.5 - _OUT_OF_BOUNDS * (beyond**2).sum()

    def figures(self, log_std: jax.Array) -> dict[str, jax.Array]:
        """For the log."""
        return {"noise_std": jnp.exp(log_std.mean())}


@dataclasses.dataclass(frozen=True)
class Gumbel:
    """For discrete actions, with the methods of `Gaussian`. The largest noisy output follows the softmax."""

    space: spaces.Discrete

    def init(self) -> None:
        """It has no parameters: the outputs' own size decides how random the choice is."""

    def limited(self, params: None) -> None:
        """See `init`."""

    def draw(self, key: jax.Array, params: None, shape: tuple[int, ...]) -> jax.Array:
        """See `Gaussian`."""
        return jax.random.gumbel(key, (*shape, self.space.outputs), jnp.float32)

    def taken(self, outputs: jax.Array, noise: jax.Array, action: jax.Array) -> jax.Array:
        """A flag for each output."""
        places = np.cumsum(self.space.choices) - self.space.choices + action
        return (places[:, None] == jnp.arange(self.space.outputs)).any(0)

    def log_likelihood(self, choice: Choice, taken: jax.Array) -> jax.Array:
        """See `Gaussian`."""
        return jnp.where(taken, self._logs(choice), 0).sum()

    def divergence(self, old: Choice, new: Choice) -> jax.Array:
        """See `Gaussian`."""
        before = self._logs(old)
        return (jnp.exp(before) * (before - self._logs(new))).sum()

    def bonus(self, choice: Choice, entropy_weight: jax.Array) -> jax.Array:
        """See `Gaussian`."""
        logs = self._logs(choice)
        return -entropy_weight * (jnp.exp(logs) * logs).sum() / np.size(self.space.choices) ** 0.5

    def figures(self, params: None) -> dict[str, jax.Array]:
        """See `Gaussian`."""
        return {}

    def _logs(self, choice: Choice) -> jax.Array:
        """The logarithm of each probability. That of an illegal choice is finite, so that 0 times it is 0."""
        outputs = choice.outputs if choice.legal is None else jnp.where(choice.legal, choice.outputs, -1e9)
        parts = jnp.split(outputs, np.cumsum(self.space.choices)[:-1])
        return jnp.concatenate([jax.nn.log_softmax(part) for part in parts])


Noise = Gaussian | Gumbel


def noise_for(controller: Controller, first_std: float) -> Noise:
    """The kind that suits a policy's actions."""
    actions = controller.actions
    return Gaussian(controller, actions, first_std) if isinstance(actions, spaces.Box) else Gumbel(actions)
