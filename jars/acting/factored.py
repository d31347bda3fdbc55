"""Runs any policy on low-rank offsets from shared parameters, without forming a member's own matrices.

Each product `(W + A B') x` in the policy becomes `W x + A (B' x)`, whose first term all members share. A
matrix that is put to any other use is formed after all.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jars._base import interpreter
from jars._base.types import PyTree
from jars.policies import Policy
from jars.strategies.directions import Factors, moved


class _Sum(NamedTuple):
    shared: jax.Array
    own: Factors


def on_offsets(policy: Policy) -> Policy:
    """The policy that takes as its parameters the pair of a shared centre and a member's offsets from it."""

    def apply(pair: PyTree, memory: PyTree, features: jax.Array) -> tuple[PyTree, jax.Array]:
        centre, offsets = pair
        closed, shapes = jax.make_jaxpr(policy.apply, return_shape=True)(centre, memory, features)
        own_leaves = jax.tree.leaves(offsets, is_leaf=lambda x: isinstance(x, Factors))
        pairs = zip(jax.tree.leaves(centre), own_leaves, strict=True)
        params = [_Sum(x, own) if isinstance(own, Factors) else moved(x, own) for x, own in pairs]
        results = interpreter.run(closed, [*params, *jax.tree.leaves((memory, features))], _apply)
        return jax.tree.unflatten(jax.tree.structure(shapes), map(_formed, results))

    return policy._replace(apply=apply)


def _apply(equation: Any, operands: list[Any]) -> Sequence[Any]:
    primitive, params = equation.primitive, equation.params
    sums = [place for place, x in enumerate(operands) if isinstance(x, _Sum)]
    if sums and primitive.name == "jit":
        return interpreter.run(params["jaxpr"], operands, _apply)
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
    return interpreter.bind(equation, list(map(_formed, operands)))


def _formed(value: Any) -> Any:
    return moved(*value) if isinstance(value, _Sum) else value
