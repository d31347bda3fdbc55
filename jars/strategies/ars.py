"""Augmented Random Search, and the basic random search that it augments."""

import jax
import jax.numpy as jnp
import optax

from jars._base.declared import COUNT, NOT_NEGATIVE, factory, scheduled, setting
from jars.errors import JarsError
from jars.strategies import base, directions
from jars.strategies.base import Schedule, Strategy
from jars.strategies.directions import State
from jars.strategies.fitness import safe_to_square, usable_fitness


class _Basic(base.TwinSettings):
    step_size: Schedule = base.step_size(2e-4)
    noise_std: Schedule = setting(
        0.03, scheduled(NOT_NEGATIVE), "the deviation of the perturbations, or a schedule of it"
    )
    optimizer: optax.GradientTransformation | None = base.optimizer("optax.sgd(step_size)")


class _Ars(_Basic):
    step_size: Schedule = base.step_size(0.02)
    num_top: int | None = setting(None, COUNT, "b, how many directions make the update (default: all)")
    rank: int | None = base.rank()


@factory(_Ars)
def ars(settings: _Ars) -> Strategy:
    """Augmented Random Search (Mania, Guy and Recht 2018, Algorithm 2).

    Each direction d is tried as `params + noise_std * d` and `params - noise_std * d`, with returns
    r+ and r-. Over the b directions with the largest max(r+, r-), whose 2b returns have deviation s:

        params += step_size / (b * s) * sum((r+ - r-) * d)

    With `num_top` this is the paper's "-t" variant. V2 and V1 are `policy_search` with and without
    `normalize`. Departures from the paper: a direction with a diverged return is left out, and equal
    returns give no step.

    Example:
        >>> import jax, jax.numpy as jnp, jars
        >>> strategy = jars.ars(num_directions=8)
        >>> population, state = strategy.ask(jax.random.key(0), strategy.init(jnp.zeros(1)))
        >>> bool(strategy.tell(state, population[:, 0]).params[0] > 0)
        True
    """
    return _random_search(settings, settings.num_top, settings.rank, standardize=True)


@factory(_Basic)
def basic_random_search(settings: _Basic) -> Strategy:
    """Algorithm 1 of the ARS paper, over N directions: `params += step_size / N * sum((r+ - r-) * d)`.

    The step grows with the scale of the returns, and the default suits returns in the thousands.
    """
    return _random_search(settings, None, None, standardize=False)


def _random_search(settings: _Basic, num_top: int | None, rank: int | None, standardize: bool) -> Strategy:
    count, noise_std = settings.num_directions, settings.noise_std
    top, size = num_top or count, 2 * count
    if top > count:
        raise JarsError(f"num_top ({top}) cannot exceed num_directions ({count})", "num_top")
    descent = settings.optimizer or optax.sgd(settings.step_size)  # type: ignore[arg-type]

    def tell(state: State, fitness: jax.Array) -> State:
        fitness, usable = usable_fitness(fitness, size)
        fitness = safe_to_square(fitness) if standardize else fitness
        pairs, usable = fitness.reshape(-1, 2), usable.reshape(-1, 2).all(1)
        _, best = jax.lax.top_k(jnp.where(usable, pairs.max(1), -jnp.inf), top)
        pairs, usable = pairs[best], usable[best]
        used = jnp.maximum(usable.sum(), 1).astype(pairs.dtype)
        weights = jnp.where(usable, pairs[:, 0] - pairs[:, 1], 0.0) / used
        if standardize:
            std = jnp.std(pairs - pairs[0, 0], where=usable[:, None])
            weights = jnp.where(std > 0, weights / std, 0.0)

        gradient = directions.weighted_sum(state, best, weights, rank)
        params, optimizer = base.ascend(descent, state.optimizer, state.params, gradient)
        return State(params, optimizer, state.key, state.generation + 1)

    init, ask = (
        directions.starting(descent, settings.noise_std),
        directions.antithetic_ask(size, noise_std, rank),
    )
    return Strategy(init, ask, tell, size, is_relative=True)
