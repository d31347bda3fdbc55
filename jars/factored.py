"""Runs any policy on low-rank offsets from shared parameters, without forming a member's own matrices.

Each product `(W + A B') x` in the policy becomes `W x + A (B' x)`, whose first term all members share. A
matrix that is put to any other use is formed after all.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend import core

from jars.policies import Policy
from jars.strategies.directions import Factors, moved
from jars.types import PyTree


class _Sum(NamedTuple):
    shared: jax.Array
    own: Factors


def around(policy: Policy, centre: PyTree) -> Policy:
    """The policy that takes a member's offsets from `centre` as its parameters."""

    def apply(offsets: PyTree, memory: PyTree, features: jax.Array) -> tuple[PyTree, jax.Array]:
        closed, shapes = jax.make_jaxpr(policy.apply, return_shape=True)(centre, memory, features)
        own_leaves = jax.tree.leaves(offsets, is_leaf=lambda x: isinstance(x, Factors))
        pairs = zip(jax.tree.leaves(centre), own_leaves, strict=True)
        params = [_Sum(x, own) if isinstance(own, Factors) else moved(x, own) for x, own in pairs]
        results = _run(closed, [*params, *jax.tree.leaves((memory, features))])
        return jax.tree.unflatten(jax.tree.structure(shapes), map(_formed, results))

    return policy._replace(apply=apply)


def _run(closed: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(variable: Any) -> Any:
        return variable.val if isinstance(variable, core.Literal) else values[variable]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, _apply(equation, list(map(read, equation.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(equation: Any, operands: list[Any]) -> Sequence[Any]:
    primitive, params = equation.primitive, equation.params
    sums = [place for place, x in enumerate(operands) if isinstance(x, _Sum)]
    if sums and primitive.name == "jit":
        return _run(params["jaxpr"], operands)
    if sums and primitive.name == "transpose" and params["permutation"] == (1, 0):
        return [_Sum(operands[0].shared.T, Factors(*operands[0].own[::-1]))]
    if len(sums) == 1 and primitive.name == "dot_general":
        (contracted, batch), place = params["dimension_numbers"], sums[0]
        if len(contracted[place]) == 1 and not batch[place]:
            matrix, other = operands[place], operands[1 - place]
            shared = primitive.bind(*(matrix.shared if x is matrix else x for x in operands), **params)
            inner, outer = matrix.own[:: -1 if contracted[place][0] else 1]
            own = jnp.moveaxis(other, contracted[1 - place][0], -1) @ inner @ outer.T
            return [shared + (own if place else jnp.moveaxis(own, -1, 0)).astype(shared.dtype)]
    results = primitive.bind(*map(_formed, operands), **primitive.get_bind_params(params))
    return results if primitive.multiple_results else [results]


def _formed(value: Any) -> Any:
    return moved(*value) if isinstance(value, _Sum) else value
