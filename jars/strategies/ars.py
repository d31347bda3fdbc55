"""Augmented Random Search, and the basic random search that it augments."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jars._base.types import PyTree
from jars.errors import JarsError, check_count, check_positive
from jars.strategies import base, directions
from jars.strategies.base import Schedule, Strategy
from jars.strategies.fitness import safe_to_square, usable_fitness


class ArsState(NamedTuple):
    """The state of ARS and of basic random search."""

    params: PyTree
    optimizer: optax.OptState
    key: jax.Array  # of the last `ask`; `tell` redraws the noise from it
    generation: jax.Array  # [] int32


def ars(
    *,
    num_directions: int = 32,
    num_top: int | None = None,
    step_size: Schedule = 0.02,
    noise_std: Schedule = 0.03,
    optimizer: optax.GradientTransformation | None = None,
    rank: int | None = None,
) -> Strategy:
    """Augmented Random Search (Mania, Guy and Recht 2018, Algorithm 2).

    Each direction d is tried as `params + noise_std * d` and `params - noise_std * d`, with returns
    r+ and r-. Over the b directions with the largest max(r+, r-), whose 2b returns have deviation s:

        params += step_size / (b * s) * sum((r+ - r-) * d)

    With `num_top` this is the paper's "-t" variant. V2 and V1 are `policy_search` with and without
    `normalize`. Departures from the paper: a direction with a diverged return is left out, and equal
    returns give no step.

    Args:
        num_directions: half the population. Members 2k and 2k + 1 try direction k.
        num_top: b. Default: every direction.
        step_size: a number, or an optax schedule over generations.
        noise_std: likewise.
        optimizer: follows the estimated gradient in place of `optax.sgd(step_size)`.
        rank: perturbs each matrix by noise of this rank, which makes a large policy fast and small.

    Example:
        >>> import jax, jax.numpy as jnp, jars
        >>> strategy = jars.ars(num_directions=8)
        >>> population, state = strategy.ask(jax.random.key(0), strategy.init(jnp.zeros(1)))
        >>> bool(strategy.tell(state, population[:, 0]).params[0] > 0)
        True
    """
    return _random_search(num_directions, num_top, step_size, noise_std, optimizer, rank, standardize=True)


def basic_random_search(
    *,
    num_directions: int = 32,
    step_size: Schedule = 2e-4,
    noise_std: Schedule = 0.03,
    optimizer: optax.GradientTransformation | None = None,
) -> Strategy:
    """Algorithm 1 of the ARS paper, over N directions: `params += step_size / N * sum((r+ - r-) * d)`.

    The step grows with the scale of the returns, and the default suits returns in the thousands.
    """
    return _random_search(num_directions, None, step_size, noise_std, optimizer, None, standardize=False)


def _random_search(
    num_directions: int,
    num_top: int | None,
    step_size: Schedule,
    noise_std: Schedule,
    optimizer: optax.GradientTransformation | None,
    rank: int | None,
    standardize: bool,
) -> Strategy:
    top = num_directions if num_top is None else num_top
    check_count("num_directions", num_directions)
    check_count("num_top", top)
    check_positive("step_size", step_size, or_zero=True)
    check_positive("noise_std", noise_std, or_zero=True)
    if top > num_directions:
        raise JarsError(f"num_top ({top}) cannot exceed num_directions ({num_directions})")
    descent = optimizer or optax.sgd(step_size)  # type: ignore[arg-type]
    size = 2 * num_directions

    def init(params: PyTree) -> ArsState:
        params = base.as_floats(params, noise_std)
        return ArsState(params, descent.init(params), base.no_key(), jnp.int32(0))

    def tell(state: ArsState, fitness: jax.Array) -> ArsState:
        fitness, usable = usable_fitness(fitness, size)
        fitness = safe_to_square(fitness) if standardize else fitness
        pairs, usable = fitness.reshape(-1, 2), usable.reshape(-1, 2).all(1)
        _, best = jax.lax.top_k(jnp.where(usable, pairs.max(1), -jnp.inf), top)
        pairs, usable = pairs[best], usable[best]
        count = jnp.maximum(usable.sum(), 1).astype(pairs.dtype)
        weights = jnp.where(usable, pairs[:, 0] - pairs[:, 1], 0.0) / count
        if standardize:
            std = jnp.std(pairs - pairs[0, 0], where=usable[:, None])
            weights = jnp.where(std > 0, weights / std, 0.0)

        gradient = directions.weighted_sum(state, best, weights, rank)
        params, optimizer = base.ascend(descent, state.optimizer, state.params, gradient)
        return ArsState(params, optimizer, state.key, state.generation + 1)

    return Strategy(init, directions.antithetic_ask(size, noise_std, rank), tell, size, is_relative=True)
