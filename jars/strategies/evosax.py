"""The algorithms of the evosax library, as strategies."""

import dataclasses
import functools
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jars._base import keys
from jars._base.declared import ANY, documented, setting
from jars._base.types import PyTree
from jars.errors import JarsError, letters, missing_extra, unknown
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


class EvosaxSettings(base.SampleSettings):
    """What `evosax` takes."""

    step_size: Schedule | None = base.step_size(None, "short for optimizer=optax.adam(step_size)")
    optimizer: optax.GradientTransformation | None = base.optimizer("the algorithm's own, where it has one")
    settings: Mapping[str, Any] | None = setting(
        None, ANY, "arguments of its constructor, and fields of its Params"
    )


@documented(EvosaxSettings)
def evosax(algorithm: str | type, **settings: Any) -> Strategy:
    """An evosax algorithm, made to maximise. A diverged member is told as the worst of its generation.

    An algorithm that keeps a population starts from one scattered around the parameters, and its
    solution is its best member. Every device draws the whole population. `noise_std` is the algorithm's
    `std_init`, or its constant `std_schedule`.

    Args:
        algorithm: a class from `evosax.algorithms`, or its name there.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> strategy = jars.strategies.evosax("xNES")
        >>> bool(jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), strategy).fitness > -0.01)
        True
    """
    kind = algorithm_named(algorithm) if isinstance(algorithm, str) else algorithm
    own = EvosaxSettings(**settings)
    population_size, noise_std = own.population_size, own.noise_std
    build = functools.cache(functools.partial(_build, kind, own))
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


def _build(kind: type, own: EvosaxSettings, size: int, dtype: Any) -> tuple[Any, Any]:
    """The algorithm for `size` parameters, and its `Params`."""
    name, settings = f"evosax's {kind.__name__}", dict(own.settings or {})
    if kind.__name__.startswith("SV_"):
        raise JarsError(f"{name} keeps several solutions, and a strategy has one")
    modules = (vars(sys.modules[ancestor.__module__]) for ancestor in kind.__mro__)
    fields = [field.name for field in dataclasses.fields(next(x["Params"] for x in modules if "Params" in x))]
    arguments = {key: value for key, value in settings.items() if key not in fields}

    def made(**arguments: Any) -> Any:
        try:
            return kind(population_size=own.population_size, solution=jnp.zeros(size, dtype), **arguments)
        except (AssertionError, TypeError, ValueError) as error:
            raise JarsError(
                f"{name} refuses these settings: {error}. Its Params are {', '.join(fields)}"
            ) from None

    # The result is cached, so it must hold no tracer of the `jit` that happens to ask first.
    with jax.ensure_compile_time_eval():
        plain = made(**arguments)
        if own.optimizer or own.step_size is not None:
            if not hasattr(plain, "optimizer"):
                raise JarsError(f"{name} takes neither step_size nor optimizer")
            arguments.setdefault("optimizer", own.optimizer or optax.adam(own.step_size))  # type: ignore[arg-type]
        if hasattr(plain, "std_schedule"):
            arguments.setdefault("std_schedule", lambda generation: own.noise_std)
        solver = made(**arguments)
        tuning = solver.default_params
    changes = {key: value for key, value in {"std_init": own.noise_std, **settings}.items() if key in fields}
    return solver, tuning.replace(**changes)
