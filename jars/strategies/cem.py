"""The cross-entropy method."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base.declared import COUNT, NOT_NEGATIVE, POSITIVE, factory, scheduled, setting
from jars._base.types import PyTree
from jars.errors import JarsError
from jars.strategies import base
from jars.strategies.base import Schedule, Strategy
from jars.strategies.fitness import usable_fitness


class CemState(NamedTuple):
    """The mean and the deviations of the cross-entropy method."""

    params: PyTree
    std: jax.Array  # [parameters]
    key: jax.Array  # of the last `ask`; `tell` redraws the noise from it
    generation: jax.Array  # [] int32


class _Cem(base.SampleSettings):
    noise_std: float | jax.Array = setting(0.1, POSITIVE, "every deviation at the start")
    num_top: int | None = setting(None, COUNT, "how many members are kept (default: a quarter)")
    extra_std: Schedule = setting(
        0.02, scheduled(NOT_NEGATIVE), "keeps the search from collapsing early: a number, or a schedule"
    )


@factory(_Cem)
def cem(settings: _Cem) -> Strategy:
    """The noisy cross-entropy method (Szita and Lorincz 2006), with a deviation for each parameter.

    Members are `params + std * z`. The best `num_top` of them set the next distribution:

        params = mean(best)
        std^2 = variance(best) + extra_std^2

    Departures from the paper: members tied for the last places share them, and none that diverged is chosen.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> found = jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), jars.strategies.cem())
        >>> bool(found.fitness > -0.01)
        True
    """
    population_size = settings.population_size
    top = settings.num_top or max(population_size // 4, 1)
    if top >= population_size:
        raise JarsError(f"num_top ({top}) must be below population_size ({population_size})", "num_top")

    def init(params: PyTree) -> CemState:
        params = base.as_floats(params, settings.noise_std)
        return CemState(
            params, jnp.full_like(base.flatten(params)[0], settings.noise_std), base.no_key(), jnp.int32(0)
        )

    def tell(state: CemState, fitness: jax.Array) -> CemState:
        fitness, usable = usable_fitness(fitness, population_size)
        chosen = base.by_rank(fitness, usable, (jnp.arange(population_size) < top).astype(fitness.dtype))
        weights = chosen / jnp.maximum(chosen.sum(), 1)
        centre, unflatten = base.flatten(state.params)
        offsets = state.std * base.noise(state.key, jnp.arange(population_size), centre)

        offset = base.weighted_sum(weights, offsets)
        variance = base.weighted_sum(weights, (offsets - offset) ** 2)
        std = jnp.sqrt(variance + base.value_at(settings.extra_std, state.generation) ** 2)
        moved = state._replace(params=unflatten(centre + offset), std=std)
        return base.if_informative(fitness, usable, moved, state)._replace(generation=state.generation + 1)

    return Strategy(
        init, base.asking(population_size, base.gaussian_population), tell, population_size, is_relative=True
    )
