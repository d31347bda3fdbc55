"""A strategy on a plain function, with no environment."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base import keys
from jars._base.types import PyTree
from jars.envs import checker
from jars.errors import JarsError, check_count, warn
from jars.strategies.base import Strategy, check_strategy
from jars.strategies.fitness import is_informative, usable_fitness


class Maximum(NamedTuple):
    """Where a search ended."""

    params: PyTree  # the strategy's solution after the last generation
    fitness: jax.Array  # [], the function's value there
    history: jax.Array  # [generations], the best member's fitness; -inf where every member diverged


def maximize(
    f: Callable[[PyTree], jax.Array],
    params: PyTree,
    strategy: Strategy,
    *,
    generations: int = 300,
    key: jax.Array | None = None,
) -> Maximum:
    """Maximises `f` in one compiled loop. It is pure: `vmap` it over keys, starts or settings.

    Args:
        f: a JAX function from parameters to one number, or -inf where they are not allowed. It needs no
            gradient.
        params: where to start; any pytree of arrays.
        strategy: such as `jars.strategies.cma_es()`.
        generations: how many populations to try.
        key: the source of the noise. Default: `jax.random.key(0)`.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> found = jars.maximize(lambda x: -jnp.abs(x - 2.0), 0.0, jars.strategies.cma_es())
        >>> round(float(found.params), 3)
        2.0
    """
    check_count("generations", generations)
    check_strategy(strategy)
    if not callable(f):
        raise JarsError(f"the first argument of maximize is the function, not a {type(f).__name__}")
    # Not as an argument, so that the strategy sees the values and can check them.
    start = jax.eval_shape(lambda: strategy.init(params).params)
    value = checker.trace(f"the function {getattr(f, '__name__', 'f')}(params)", f, start)
    if getattr(value, "size", None) != 1 or jnp.issubdtype(value.dtype, jnp.complexfloating):
        found = f"shape {value.shape} of {value.dtype}" if hasattr(value, "shape") else type(value).__name__
        raise JarsError(f"the function must return one number, and returns {found}")

    def score(params: PyTree) -> jax.Array:
        return jnp.reshape(f(params), ())

    def generation(state: PyTree, key: jax.Array) -> tuple[PyTree, PyTree]:
        population, state = strategy.ask(keys.threefry(key), state)
        fitness = jax.vmap(score)(population)
        values, usable = usable_fitness(fitness, strategy.population_size)
        best = fitness.astype(values.dtype).max(where=usable, initial=-jnp.inf)
        return strategy.tell(state, fitness), (best, is_informative(values, usable))

    @jax.jit
    def search(params: PyTree, key: jax.Array) -> tuple[Maximum, jax.Array]:
        with jax.default_matmul_precision("highest"):
            state, (history, informative) = jax.lax.scan(
                generation, strategy.init(params), keys.split(key, generations)
            )
            return Maximum(state.params, score(state.params), history), informative.any()

    found, moved = search(params, keys.words(jax.random.key(0) if key is None else key))
    if not isinstance(moved, jax.core.Tracer) and not moved:
        warn(
            f"in every generation all members tied or diverged (the start scores {found.fitness.item():g}), "
            "so the search could not move: raise noise_std, start elsewhere, or rescale the function"
        )
    return found
