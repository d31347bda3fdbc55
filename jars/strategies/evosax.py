"""The algorithms of the evosax library, as strategies."""

import dataclasses
import functools
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jars._base import keys
from jars._base.types import PyTree
from jars.errors import JarsError, check_count, check_positive, letters, missing_extra, unknown
from jars.strategies import base
from jars.strategies.base import Schedule, Strategy
from jars.strategies.fitness import usable_fitness


class EvosaxState(NamedTuple):
    """An evosax algorithm's own state, with what `tell` needs of the last `ask`."""

    params: PyTree
    inner: PyTree  # the algorithm's own state, over flat parameters
    population: jax.Array  # [population, parameters], of the last `ask`
    key: jax.Array  # for the next `tell`
    started: jax.Array  # [] bool, whether a population has been told


def evosax(
    algorithm: str | type,
    *,
    population_size: int = 64,
    step_size: Schedule | None = None,
    noise_std: float | jax.Array = 0.05,
    optimizer: optax.GradientTransformation | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Strategy:
    """An evosax algorithm, made to maximise. A diverged member is told as the worst of its generation.

    An algorithm that keeps a population starts from one scattered around the parameters, and its
    solution is its best member. Every device draws the whole population.

    Args:
        algorithm: a class from `evosax.algorithms`, or its name there.
        population_size: how many members a generation has.
        step_size: short for `optimizer=optax.adam(step_size)`.
        noise_std: its `std_init` or constant `std_schedule`, and the spread of a first population.
        optimizer: for algorithms that take one. Default: the algorithm's own.
        settings: further arguments of its constructor, and fields of its `Params`.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> strategy = jars.strategies.evosax("xNES")
        >>> bool(jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), strategy).fitness > -0.01)
        True
    """
    kind = algorithm_named(algorithm) if isinstance(algorithm, str) else algorithm
    check_count("population_size", population_size, least=2)
    base.check_number("noise_std", noise_std)
    if step_size is not None:
        check_positive("step_size", step_size, or_zero=True)
        optimizer = optimizer or optax.adam(step_size)  # type: ignore[arg-type]
    build = functools.cache(functools.partial(_build, kind, population_size, noise_std, optimizer, settings))
    keeps_population = hasattr(kind, "get_population")

    def init(params: PyTree) -> EvosaxState:
        params = base.as_floats(params, noise_std)
        centre, _ = base.flatten(params)
        solver, tuning = build(centre.size, centre.dtype)
        population = jnp.tile(centre, (population_size, 1))
        start = (population, jnp.zeros(population_size)) if keeps_population else (centre,)
        inner = solver.init(keys.threefry(base.no_key()), *start, tuning)
        # evosax starts some fields as Python numbers, whose weak types would cost a second compilation.
        inner = jax.tree.map(lambda x: jnp.asarray(x, x.dtype), inner)
        return EvosaxState(params, inner, population, base.no_key(), jnp.bool_(False))

    def ask(
        key: jax.Array, state: EvosaxState, members: jax.Array | None = None
    ) -> tuple[PyTree, EvosaxState]:
        ask_key, tell_key = keys.split(key)
        centre, unflatten = base.flatten(state.params)
        solver, tuning = build(centre.size, centre.dtype)
        with jax.default_matmul_precision("highest"):
            population, inner = solver.ask(keys.threefry(ask_key), state.inner, tuning)
        if keeps_population:
            first = base.gaussian_population(ask_key, centre, noise_std, jnp.arange(population_size))
            population = jnp.where(state.started, population, first)
        inner = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), inner, state.inner)
        state = state._replace(inner=inner, population=population.astype(centre.dtype), key=tell_key)
        return jax.vmap(unflatten)(population if members is None else population[members]), state

    def tell(state: EvosaxState, fitness: jax.Array) -> EvosaxState:
        # Some algorithms compare a member with those of earlier generations.
        fitness, usable = usable_fitness(fitness, population_size, relative=False)
        cost = -jnp.where(usable, fitness, fitness.min(where=usable, initial=jnp.inf))
        centre, unflatten = base.flatten(state.params)
        solver, tuning = build(centre.size, centre.dtype)
        with jax.default_matmul_precision("highest"):
            inner, _ = solver.tell(keys.threefry(state.key), state.population, cost, state.inner, tuning)
        if keeps_population:
            first = solver.init(keys.threefry(state.key), state.population, cost, tuning)
            inner = jax.tree.map(functools.partial(jnp.where, state.started), inner, first)
        params = unflatten(inner.best_solution if keeps_population else solver.get_mean(inner))
        moved = state._replace(params=params, inner=inner, started=jnp.bool_(True))
        return base.if_informative(fitness, usable, moved, state)

    return Strategy(init, ask, tell, population_size)


def algorithm_named(name: str) -> type:
    """The class of evosax's algorithm that a user means, whatever its case and dashes."""
    try:
        from evosax import algorithms
    except ImportError:
        raise missing_extra(f"evosax:{name}", "evosax") from None
    listed = algorithms.algorithms
    known = {**{kind.__name__: kind for kind in listed.values()}, **listed}
    for spelling, kind in known.items():
        if letters(spelling) == letters(name):
            return kind
    raise unknown("evosax algorithm", name, [spelling.lower() for spelling in listed])


def _build(
    kind: type,
    population_size: int,
    noise_std: float | jax.Array,
    optimizer: optax.GradientTransformation | None,
    settings: Mapping[str, Any] | None,
    size: int,
    dtype: Any,
) -> tuple[Any, Any]:
    """The algorithm for `size` parameters, and its `Params`."""
    takes = inspect.signature(kind).parameters
    settings = dict(settings or {})
    if "num_populations" in takes:
        raise JarsError(f"evosax's {kind.__name__} keeps several solutions, and a strategy has one")
    if optimizer is not None and "optimizer" not in takes:
        raise JarsError(f"evosax's {kind.__name__} takes neither step_size nor optimizer")
    arguments = {"std_schedule": lambda generation: noise_std, "optimizer": optimizer, **settings}
    arguments = {name: value for name, value in arguments.items() if name in takes and value is not None}
    # The result is cached, so it must hold no tracer of the `jit` that happens to ask first.
    with jax.ensure_compile_time_eval():
        try:
            solver = kind(population_size=population_size, solution=jnp.zeros(size, dtype), **arguments)
        except (AssertionError, TypeError, ValueError) as error:
            raise JarsError(f"evosax's {kind.__name__} refuses these settings: {error}") from None
        tuning = solver.default_params
    fields = [field.name for field in dataclasses.fields(tuning)]
    for name in settings:
        if name not in takes and name not in fields:
            raise unknown(f"{kind.__name__} setting", name, [*fields, *takes])
    changes = {name: value for name, value in {"std_init": noise_std, **settings}.items() if name in fields}
    return solver, tuning.replace(**changes)
