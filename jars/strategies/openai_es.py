"""OpenAI's evolution strategy."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jars._base.types import PyTree
from jars.errors import check_count, check_positive
from jars.strategies import base, directions
from jars.strategies.base import Schedule, Strategy
from jars.strategies.fitness import usable_fitness


class OpenAiState(NamedTuple):
    """The solution and the optimizer's state of OpenAI-ES."""

    params: PyTree
    optimizer: optax.OptState
    key: jax.Array  # of the last `ask`; `tell` redraws the noise from it
    generation: jax.Array  # [] int32


def openai_es(
    *,
    num_directions: int = 32,
    step_size: Schedule = 0.01,
    noise_std: Schedule = 0.03,
    weight_decay: float = 0.005,
    optimizer: optax.GradientTransformation | None = None,
    rank: int | None = None,
) -> Strategy:
    """The evolution strategy of Salimans, Ho, Chen, Sidor and Sutskever (2017).

    Each of N directions d is tried as `params + noise_std * d` and `params - noise_std * d`. Fitness
    is replaced by ranks u+ and u- from -0.5 to 0.5, and the optimizer climbs

        sum((u+ - u-) * d) / (2 * N * noise_std) - weight_decay * params

    Departures from the paper: ties share their mean rank, and a direction with a diverged member is left out.

    Args:
        num_directions: half the population. Members 2k and 2k + 1 try direction k.
        step_size: a number, or an optax schedule over generations.
        noise_std: likewise.
        weight_decay: pulls the parameters towards zero.
        optimizer: follows the estimated gradient in place of `optax.adam(step_size)`.
        rank: perturbs each matrix by noise of this rank, which makes a large policy fast and small.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> found = jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), jars.strategies.openai_es())
        >>> bool(found.fitness > -0.01)
        True
    """
    check_count("num_directions", num_directions)
    check_positive("step_size", step_size, or_zero=True)
    check_positive("noise_std", noise_std)
    base.check_number("weight_decay", weight_decay, or_zero=True)
    descent = optimizer or optax.adam(step_size)  # type: ignore[arg-type]
    size = 2 * num_directions

    def init(params: PyTree) -> OpenAiState:
        params = base.as_floats(params, noise_std)
        return OpenAiState(params, descent.init(params), base.no_key(), jnp.int32(0))

    def tell(state: OpenAiState, fitness: jax.Array) -> OpenAiState:
        fitness, usable = usable_fitness(fitness, size)
        usable = base.usable_twins(usable)
        ranks = base.centred_ranks(fitness, usable).reshape(-1, 2)
        weights = (ranks[:, 0] - ranks[:, 1]) / jnp.maximum(usable.sum(), 1)

        centre, _ = base.flatten(state.params)
        gradient = directions.weighted_sum(state, jnp.arange(num_directions), weights, rank)
        gradient /= base.value_at(noise_std, state.generation)
        moved = base.ascend(descent, state.optimizer, state.params, gradient - weight_decay * centre)
        told = base.if_informative(fitness, usable, OpenAiState(*moved, state.key, state.generation), state)
        return told._replace(generation=state.generation + 1)

    return Strategy(init, directions.antithetic_ask(size, noise_std, rank), tell, size, is_relative=True)
