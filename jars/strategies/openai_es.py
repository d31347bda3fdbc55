"""OpenAI's evolution strategy."""

import jax
import jax.numpy as jnp
import optax

from jars._base.declared import NOT_NEGATIVE, POSITIVE, factory, scheduled, setting
from jars.strategies import base, directions
from jars.strategies.base import Schedule, Strategy
from jars.strategies.directions import State
from jars.strategies.fitness import usable_fitness


class _OpenAi(base.TwinSettings):
    step_size: Schedule = base.step_size(0.01)
    noise_std: Schedule = setting(
        0.03, scheduled(POSITIVE), "the deviation of the perturbations, or a schedule of it"
    )
    weight_decay: float = setting(0.005, NOT_NEGATIVE, "pulls the parameters towards zero")
    optimizer: optax.GradientTransformation | None = base.optimizer("optax.adam(step_size)")
    rank: int | None = base.rank()


@factory(_OpenAi)
def openai_es(settings: _OpenAi) -> Strategy:
    """The evolution strategy of Salimans, Ho, Chen, Sidor and Sutskever (2017).

    Each of N directions d is tried as `params + noise_std * d` and `params - noise_std * d`. Fitness
    is replaced by ranks u+ and u- from -0.5 to 0.5, and the optimizer climbs

        sum((u+ - u-) * d) / (2 * N * noise_std) - weight_decay * params

    Departures from the paper: ties share their mean rank, and a direction with a diverged member is left out.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> found = jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), jars.strategies.openai_es())
        >>> bool(found.fitness > -0.01)
        True
    """
    descent = settings.optimizer or optax.adam(settings.step_size)  # type: ignore[arg-type]
    size = 2 * settings.num_directions

    def tell(state: State, fitness: jax.Array) -> State:
        fitness, usable = usable_fitness(fitness, size)
        usable = base.usable_twins(usable)
        ranks = base.centred_ranks(fitness, usable).reshape(-1, 2)
        weights = (ranks[:, 0] - ranks[:, 1]) / jnp.maximum(usable.sum(), 1)

        centre, _ = base.flatten(state.params)
        gradient = directions.weighted_sum(state, jnp.arange(settings.num_directions), weights, settings.rank)
        gradient /= base.value_at(settings.noise_std, state.generation)
        moved = base.ascend(descent, state.optimizer, state.params, gradient - settings.weight_decay * centre)
        told = base.if_informative(fitness, usable, State(*moved, state.key, state.generation), state)
        return told._replace(generation=state.generation + 1)

    init, ask = (
        directions.starting(descent, settings.noise_std),
        directions.antithetic_ask(size, settings.noise_std, settings.rank),
    )
    return Strategy(init, ask, tell, size, is_relative=True)
