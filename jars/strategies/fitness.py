"""From the fitness that a strategy is told to numbers that its update can use."""

import jax
import jax.numpy as jnp
import numpy as np

from jars.errors import JarsError

# Between this and its inverse, sums of squares fit in float32.
_HUGE = 1e15
# A huge value that is this many times its population's geometric mean is a blow-up or a sentinel.
_OUT_OF_LINE = 1e9


def usable_fitness(
    fitness: jax.Array, population_size: int, *, relative: bool = True
) -> tuple[jax.Array, jax.Array]:
    """Finite values in the same order as the fitness, and which members are usable. The others get 0.

    NaN and +inf mark a member that diverged. A member at -inf gets a value below every other. A huge value
    that is far out of line with the rest counts as the infinity of its sign.

    Args:
        fitness: one for each member.
        population_size: how many that must be.
        relative: only differences within this generation matter, so a constant may be taken off.
    """
    if np.shape(fitness) != (population_size,):
        raise JarsError(
            f"fitness has shape {np.shape(fitness)}, and the population needs ({population_size},)"
        )
    if relative and not any(isinstance(x, jax.Array) for x in jax.tree.leaves(fitness)):
        fitness = _narrowed(np.asarray(fitness))  # type: ignore[assignment]
    fitness = jnp.asarray(fitness).astype(jnp.result_type(float))

    size = jnp.log(jnp.maximum(jnp.abs(fitness), 1))
    limit = jnp.maximum(size.mean(where=jnp.isfinite(size)) + np.log(_OUT_OF_LINE), np.log(_HUGE))
    ordinary = size < limit
    worst = ~ordinary & (fitness < 0)
    least, most = fitness.min(where=ordinary, initial=jnp.inf), fitness.max(where=ordinary, initial=-jnp.inf)
    gap = jnp.where(most > least, jnp.maximum(most - least, 1e-6 * jnp.abs(least)), jnp.abs(least) + 1)
    below = jnp.where(ordinary.any(), jnp.maximum(least - gap, jnp.finfo(fitness.dtype).min), 0)
    return jnp.where(ordinary, fitness, jnp.where(worst, below, 0)), ordinary | worst


def is_informative(fitness: jax.Array, usable: jax.Array) -> jax.Array:
    """Whether any two usable members differ."""
    return fitness.max(where=usable, initial=-jnp.inf) > fitness.min(where=usable, initial=jnp.inf)


def safe_to_square(fitness: jax.Array) -> jax.Array:
    """The fitness, scaled to about 1 if its squares would overflow or vanish."""
    largest = jnp.abs(fitness).max()
    is_extreme = (largest > _HUGE) | (largest < 1 / _HUGE)
    # In two steps, since the inverse of the largest float is denormal.
    root = jnp.where(is_extreme & (largest > 0), jax.lax.rsqrt(largest), 1)
    return jnp.where(is_extreme, jax.lax.optimization_barrier(fitness * root) * root, fitness)


def _narrowed(fitness: np.ndarray) -> np.ndarray:
    """64-bit values as JAX's own type, measured from wherever their differences survive best."""
    if fitness.dtype.kind not in "biuf":
        raise JarsError(f"fitness must be numbers, with NaN for a member that failed, not {fitness.dtype}")
    if fitness.dtype.itemsize <= jnp.result_type(float).itemsize or not np.isfinite(fitness).any():
        return fitness
    fitness = fitness.astype(np.float64)
    levels = np.unique(fitness[np.isfinite(fitness)])
    top = levels[-max(len(levels) // 4, 2) :]

    def narrow(values: np.ndarray, origin: float) -> np.ndarray:
        size = np.median(np.abs(top - origin))
        with np.errstate(over="ignore"):
            return ((values - origin) / (1 if 1 / _HUGE < size < _HUGE or not size else size)).astype(
                np.float32
            )

    def merit(origin: float) -> tuple[float, ...]:
        # Penalties may be most of a population, and it is the order of the best that matters most.
        distinct = (len(np.unique(narrow(values, origin))) for values in (top, levels))
        return *distinct, -np.median(np.abs(top - origin))

    return narrow(fitness, max([0.0, top[0], levels[-1]], key=merit))
