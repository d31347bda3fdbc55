"""Runs a jaxpr on values of one's own, by a rule for its equations."""

from collections.abc import Callable, Sequence
from typing import Any

from jax.extend import core


def run(closed: Any, arguments: Sequence[Any], rule: Callable[[Any, list[Any]], Sequence[Any]]) -> list[Any]:
    """The jaxpr's results, where `rule(equation, operands)` gives those of each equation."""
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, core.Literal) else values[variable]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, rule(equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def bind(equation: Any, operands: Sequence[Any]) -> Sequence[Any]:
    """JAX's own rule."""
    primitive = equation.primitive
    results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]
