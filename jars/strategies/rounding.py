"""Warns when `jax.jit` has rounded a float64 fitness to a tie, which a traced `tell` cannot see itself.

It is a primitive, and not a plain callback, so that `jax.export` and `vmap` can leave it out.
"""

from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from jars.errors import warn

# From here on float32 has steps of a thousandth or more.
_COARSE = 2.0**13

_checked_p = core.Primitive("checked_fitness")


def checked(fitness: jax.Array) -> jax.Array:
    """The same fitness, once the host has looked at it."""
    return _checked_p.bind(fitness)


def _look(fitness: Any) -> Any:
    values = np.unique(fitness)
    if len(values) == 1 and _COARSE <= abs(values[0]) < np.inf:
        warn(
            "every member has the same large fitness in float32, so the search cannot move. jax.jit rounds "
            "a float64 argument: call tell without it, or take a constant off the fitness"
        )
    return fitness


def _lower(context: Any, fitness: Any) -> Any:
    if context.module_context.lowering_parameters.for_export:
        return [fitness]
    return mlir.lower_fun(lambda x: jax.pure_callback(_look, x, x), multiple_results=False)(context, fitness)


_checked_p.def_impl(_look)
_checked_p.def_abstract_eval(lambda fitness: fitness)
batching.primitive_batchers[_checked_p] = lambda operands, axes: (operands[0], axes[0])
ad.primitive_jvps[_checked_p] = lambda primals, tangents: (primals[0], tangents[0])
mlir.register_lowering(_checked_p, _lower, cacheable=False)
