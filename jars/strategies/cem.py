"""The cross-entropy method."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base import keys
from jars._base.types import PyTree
from jars.errors import JarsError, check_count, check_positive
from jars.strategies import base
from jars.strategies.base import Schedule, Strategy
from jars.strategies.fitness import usable_fitness


class CemState(NamedTuple):
    """The mean and the deviations of the cross-entropy method."""

    params: PyTree
    std: jax.Array  # [parameters]
    key: jax.Array  # of the last `ask`; `tell` redraws the noise from it
    generation: jax.Array  # [] int32


def cem(
    *,
    population_size: int = 64,
    num_top: int | None = None,
    noise_std: float | jax.Array = 0.1,
    extra_std: Schedule = 0.02,
) -> Strategy:
    """The noisy cross-entropy method (Szita and Lorincz 2006), with a deviation for each parameter.

    Members are `params + std * z`. The best `num_top` of them set the next distribution:

        params = mean(best)
        std^2 = variance(best) + extra_std^2

    Departures from the paper: members tied for the last places share them, and none that diverged is chosen.

    Args:
        population_size: how many members a generation has.
        num_top: how many are kept. Default: a quarter.
        noise_std: every deviation at the start.
        extra_std: keeps the search from collapsing early. A number, or an optax schedule over generations.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> found = jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), jars.strategies.cem())
        >>> bool(found.fitness > -0.01)
        True
    """
    check_count("population_size", population_size, least=2)
    top = max(population_size // 4, 1) if num_top is None else num_top
    check_count("num_top", top)
    base.check_number("noise_std", noise_std)
    check_positive("extra_std", extra_std, or_zero=True)
    if top >= population_size:
        raise JarsError(f"num_top ({top}) must be below population_size ({population_size})")

    def init(params: PyTree) -> CemState:
        params = base.as_floats(params, noise_std)
        return CemState(
            params, jnp.full_like(base.flatten(params)[0], noise_std), base.no_key(), jnp.int32(0)
        )

    def ask(key: jax.Array, state: CemState, members: jax.Array | None = None) -> tuple[PyTree, CemState]:
        key = keys.words(key)
        members = jnp.arange(population_size) if members is None else members
        return base.gaussian_population(key, state.params, state.std, members), state._replace(key=key)

    def tell(state: CemState, fitness: jax.Array) -> CemState:
        fitness, usable = usable_fitness(fitness, population_size)
        chosen = base.by_rank(fitness, usable, (jnp.arange(population_size) < top).astype(fitness.dtype))
        weights = chosen / jnp.maximum(chosen.sum(), 1)
        centre, unflatten = base.flatten(state.params)
        offsets = state.std * base.noise(state.key, jnp.arange(population_size), centre)

        offset = base.weighted_sum(weights, offsets)
        variance = base.weighted_sum(weights, (offsets - offset) ** 2)
        std = jnp.sqrt(variance + base.value_at(extra_std, state.generation) ** 2)
        moved = state._replace(params=unflatten(centre + offset), std=std)
        return base.if_informative(fitness, usable, moved, state)._replace(generation=state.generation + 1)

    return Strategy(init, ask, tell, population_size, is_relative=True)
