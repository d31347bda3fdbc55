"""Separable natural evolution strategies."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jars._base.declared import NOT_NEGATIVE, factory, setting
from jars._base.types import PyTree
from jars.strategies import base
from jars.strategies.base import Schedule, Strategy
from jars.strategies.fitness import usable_fitness


class SnesState(NamedTuple):
    """The solution and the deviations of SNES."""

    params: PyTree
    std: jax.Array  # [parameters]
    optimizer: optax.OptState
    key: jax.Array  # of the last `ask`; `tell` redraws the noise from it


class _Snes(base.SampleSettings):
    step_size: Schedule = base.step_size(1.0)
    std_step_size: float | jax.Array | None = setting(
        None,
        NOT_NEGATIVE,
        "how fast the deviations adapt (default: (3 + log n) / (5 sqrt n) for n parameters)",
    )
    optimizer: optax.GradientTransformation | None = base.optimizer("optax.sgd(step_size)")


@factory(_Snes)
def snes(settings: _Snes) -> Strategy:
    """Separable NES (Schaul, Glasmachers and Schmidhuber 2011).

    Each of P members is `params + std * z`. The k-th best gets a utility u in proportion to
    max(0, log(P / 2 + 1) - log(k)), scaled to sum to 1, less 1 / P. Then

        params += step_size * std * sum(u * z)
        std *= exp(std_step_size / 2 * sum(u * (z^2 - 1)))

    Departures from the paper: ties share their mean utility, and P counts no diverged member.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> found = jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), jars.strategies.snes())
        >>> bool(found.fitness > -1e-6)
        True
    """
    population_size = settings.population_size
    descent = settings.optimizer or optax.sgd(settings.step_size)  # type: ignore[arg-type]

    def init(params: PyTree) -> SnesState:
        params = base.as_floats(params, settings.noise_std)
        std = jnp.full_like(base.flatten(params)[0], settings.noise_std)
        return SnesState(params, std, descent.init(params), base.no_key())

    def tell(state: SnesState, fitness: jax.Array) -> SnesState:
        fitness, usable = usable_fitness(fitness, population_size)
        count = jnp.maximum(usable.sum(), 1)
        table = jnp.maximum(jnp.log((count / 2 + 1) / jnp.arange(1, population_size + 1)), 0)
        utility = base.by_rank(fitness, usable, table / table.sum() - 1 / count)
        samples = base.noise(state.key, jnp.arange(population_size), state.std)

        gradient = state.std * base.weighted_sum(utility, samples)
        params, optimizer = base.ascend(descent, state.optimizer, state.params, gradient)
        n = state.std.size
        rate = (
            (3 + math.log(n)) / (5 * math.sqrt(n))
            if settings.std_step_size is None
            else settings.std_step_size
        )
        std = state.std * jnp.exp(rate / 2 * base.weighted_sum(utility, samples**2 - 1))
        return base.if_informative(fitness, usable, SnesState(params, std, optimizer, state.key), state)

    return Strategy(
        init, base.asking(population_size, base.gaussian_population), tell, population_size, is_relative=True
    )
