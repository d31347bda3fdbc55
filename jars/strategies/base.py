"""What a strategy is, and the pieces that strategies share."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from jars._base import keys
from jars._base.declared import ANY, COUNT, NOT_NEGATIVE, POSITIVE, Settings, count, scheduled, setting
from jars._base.types import PyTree
from jars.errors import JarsError, warn
from jars.strategies.fitness import is_informative

# A number, or a function of the generation's number.
Schedule = float | jax.Array | Callable[[jax.Array], float | jax.Array]


class TwinSettings(Settings):
    """Those of a strategy that tries each of its directions both ways."""

    num_directions: int = setting(32, COUNT, "half the population; members 2k and 2k + 1 try direction k")


class SampleSettings(Settings):
    """Those of a strategy that draws each member from a distribution which it adapts."""

    population_size: int = setting(64, count(2), "how many members a generation has")
    noise_std: float | jax.Array = setting(0.05, POSITIVE, "the deviation of the members at the start")


def step_size(default: float | None, help: str = "the learning rate") -> Any:
    """Declares a strategy's `step_size`."""
    return setting(
        default, scheduled(NOT_NEGATIVE), f"{help}: a number, or an optax schedule over generations"
    )


def optimizer(otherwise: str) -> Any:
    """Declares a strategy's `optimizer`."""
    return setting(None, ANY, f"an optax optimizer that follows the gradient in place of {otherwise}")


def rank() -> Any:
    """Declares a strategy's `rank`."""
    return setting(None, COUNT, "perturbs each matrix by noise of this rank, which makes a large policy fast")


class Ask(Protocol):
    """The type of `Strategy.ask`."""

    def __call__(
        self, key: jax.Array, state: PyTree, members: jax.Array | None = None
    ) -> tuple[PyTree, PyTree]:
        """The population, stacked along a leading axis, and the state to pass to `tell`.

        With `members`, only those rows of the same population. The state does not depend on them.
        """


class Strategy(NamedTuple):
    """A maximiser as pure functions. Its state has `params`, the current solution."""

    init: Callable[[PyTree], PyTree]  # params -> state
    ask: Ask
    tell: Callable[[PyTree, jax.Array], PyTree]  # (state, fitness [population]) -> state
    population_size: int
    is_relative: bool = False  # only differences within a generation count, so a constant may be taken off


def check_strategy(strategy: object) -> None:
    """Refuses anything but a strategy, such as its name or a factory that was not called."""
    if not all(hasattr(strategy, name) for name in Strategy._fields if name not in Strategy._field_defaults):
        found = (
            f"{strategy.__name__} without ()" if hasattr(strategy, "__name__") else type(strategy).__name__
        )
        raise JarsError(f"a strategy is what a factory returns, such as jars.ars(), and not {found}")


def value_at(schedule: Schedule, generation: jax.Array) -> float | jax.Array:
    """A setting's value in a generation, whether it is a number or a schedule."""
    return schedule(generation) if callable(schedule) else schedule


def as_floats(params: PyTree, noise_std: Schedule) -> PyTree:
    """The first parameters, checked, as arrays whose types no update will change."""

    def convert(leaf: PyTree) -> jax.Array:
        leaf = jnp.asarray(leaf)
        return leaf.astype(leaf.dtype if jnp.issubdtype(leaf.dtype, jnp.floating) else float)

    for path, leaf in jax.tree.leaves_with_path(params):
        is_number = isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float)
        dtype = getattr(leaf, "dtype", float)
        if not is_number or not any(
            jnp.issubdtype(dtype, kind) for kind in (jnp.floating, jnp.integer, bool)
        ):
            kind = getattr(leaf, "dtype", type(leaf).__name__)
            raise JarsError(
                f"params{jax.tree_util.keystr(path)} is a {kind}, and only real numbers are searched"
            )
        if not isinstance(leaf, jax.core.Tracer) and not np.isfinite(leaf).all():
            raise JarsError(f"params{jax.tree_util.keystr(path)} holds NaN or infinity")
    if not sum(map(np.size, jax.tree.leaves(params))):
        raise JarsError("there are no parameters to search over")
    if fault := precision_fault(params, noise_std):
        warn(fault)
    return jax.tree.map(convert, params)


def precision_fault(params: PyTree, noise_std: Schedule) -> str | None:
    """A warning if rounding would swallow the noise of some parameter. Traced values cannot be checked."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(params)):
        return None
    std = value_at(noise_std, np.int32(0))  # type: ignore[arg-type]
    for leaf in [] if isinstance(std, jax.core.Tracer) or np.ndim(std) else jax.tree.leaves(params):
        dtype = jnp.result_type(leaf, float)
        largest = np.abs(np.asarray(leaf, float)).max(initial=0)
        if 0 < float(std) < float(jnp.finfo(dtype).eps) * largest:
            return (
                f"noise_std of {float(std):g} is below the precision of a {dtype} parameter of {largest:g}, "
                "so the search cannot move it: raise noise_std, or rescale the parameters"
            )
    return None


def no_key() -> jax.Array:
    """Holds a key's place in a state until the first `ask`."""
    return jnp.zeros(2, jnp.uint32)


def noise(key: jax.Array, rows: jax.Array, like: jax.Array) -> jax.Array:
    """Standard normal vectors shaped like `like`. Row i depends on `fold_in(key, i)` alone."""
    key = keys.threefry(key)
    return jax.vmap(lambda i: jax.random.normal(jax.random.fold_in(key, i), like.shape, like.dtype))(rows)


def gaussian_population(key: jax.Array, params: PyTree, std: float | jax.Array, members: jax.Array) -> PyTree:
    """Member i is `params` plus `std` times row i of the noise."""
    centre, unflatten = flatten(params)
    return jax.vmap(unflatten)(centre + std * noise(key, members, centre))


def antithetic_population(
    key: jax.Array, params: PyTree, std: float | jax.Array, members: jax.Array
) -> PyTree:
    """Members 2k and 2k + 1 are `params` plus and minus `std` times direction k."""
    centre, unflatten = flatten(params)
    sign = jnp.where(members % 2 == 0, 1, -1).astype(centre.dtype)[:, None]
    return jax.vmap(unflatten)(centre + sign * std * noise(key, members // 2, centre))


def asking(size: int, draw: Callable[[jax.Array, PyTree, jax.Array, jax.Array], PyTree]) -> Ask:
    """The `ask` for a state with `params`, `std` and `key`, from one of the two functions above."""

    def ask(key: jax.Array, state: PyTree, members: jax.Array | None = None) -> tuple[PyTree, PyTree]:
        state = state._replace(key=keys.words(key))
        return draw(
            state.key, state.params, state.std, jnp.arange(size) if members is None else members
        ), state

    return ask


def by_rank(fitness: jax.Array, usable: jax.Array, table: jax.Array) -> jax.Array:
    """`table[rank]` for each member, where the best has rank 0.

    Tied members share the mean of their entries. Unusable ones take no rank, and get 0.
    """
    cost = jnp.where(usable, -fitness, jnp.inf)
    ordered = jnp.sort(cost)
    first = jnp.searchsorted(ordered, cost, method="sort")
    # Each run of ties is summed at its first rank.
    starts = jnp.sort(first)
    totals = jnp.zeros_like(table).at[starts].add(table)
    ties = jnp.zeros_like(table).at[starts].add(1)
    return jnp.where(usable, totals[first] / ties[first], 0)


def centred_ranks(fitness: jax.Array, usable: jax.Array) -> jax.Array:
    """From 0.5 for the best usable member to -0.5 for the worst."""
    ranks = by_rank(fitness, usable, jnp.arange(fitness.size, dtype=fitness.dtype))
    last = jnp.maximum(usable.sum() - 1, 1).astype(fitness.dtype)
    return jnp.where(usable, 0.5 - ranks / last, 0)


def usable_twins(usable: jax.Array) -> jax.Array:
    """In an antithetic population, a member that is not usable takes its twin with it."""
    return jnp.repeat(usable.reshape(-1, 2).all(1), 2)


def weighted_sum(weights: jax.Array, rows: jax.Array) -> jax.Array:
    """The sum of the rows, each times its weight, at full precision."""
    return jnp.matmul(weights.astype(rows.dtype), rows, precision="highest")


def ascend(
    optimizer: optax.GradientTransformation, state: optax.OptState, params: PyTree, gradient: jax.Array
) -> tuple[PyTree, optax.OptState]:
    """One step up a flat gradient: the new parameters, and the optimizer's new state."""
    updates, state = optimizer.update(flatten(params)[1](-gradient), state, params)
    return optax.apply_updates(params, updates), state


def if_informative(fitness: jax.Array, usable: jax.Array, new: PyTree, old: PyTree) -> PyTree:
    """`new` in the types of `old`, or `old` itself where no two usable members differ in fitness."""
    differ = is_informative(fitness, usable)
    return jax.tree.map(lambda a, b: jnp.where(differ, jnp.asarray(a, b.dtype), b), new, old)


def flatten(params: PyTree) -> tuple[jax.Array, Callable[[jax.Array], PyTree]]:
    """The parameters as one vector of at least float32, and the way back to their own shapes and types."""
    flat, unravel = ravel_pytree(params)
    wide = jnp.result_type(flat.dtype, jnp.float32)
    return flat.astype(wide), lambda vector: unravel(vector.astype(flat.dtype))
