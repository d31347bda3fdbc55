"""The directions that ARS and OpenAI-ES try both ways: full Gaussian noise, or noise of low rank.

With rank r, a matrix's part of a direction is `A @ B.T / sqrt(r)` for two thin Gaussian factors. Its entries
are uncorrelated and have a variance of 1, as those of full noise do, so the same gradient is estimated. Other
arrays, and matrices with a side of at most r, get full noise.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jars._base import keys
from jars._base.types import PyTree
from jars.strategies import base


class Factors(NamedTuple):
    """The matrix `left @ right.T`."""

    left: jax.Array  # [..., rows, rank]
    right: jax.Array  # [..., columns, rank]


class State(NamedTuple):
    """That of a strategy that tries directions."""

    params: PyTree
    optimizer: optax.OptState
    key: jax.Array  # of the last `ask`; `tell` redraws the noise from it
    generation: jax.Array  # [] int32


def starting(optimizer: optax.GradientTransformation, noise_std: base.Schedule) -> Callable[[PyTree], State]:
    """The `init` of such a strategy."""

    def init(params: PyTree) -> State:
        params = base.as_floats(params, noise_std)
        return State(params, optimizer.init(params), base.no_key(), jnp.int32(0))

    return init


@dataclasses.dataclass(frozen=True)
class LowRankAsk:
    """A `Strategy.ask` that can also give each member as its offset from `state.params`, in `Factors`."""

    offsets: Callable[..., tuple[PyTree, PyTree]]
    rank: int

    def __call__(
        self, key: jax.Array, state: PyTree, members: jax.Array | None = None
    ) -> tuple[PyTree, PyTree]:
        """The members in full."""
        offsets, state = self.offsets(key, state, members)
        return jax.tree.map(moved, state.params, offsets), state

    def no_offsets(self, params: PyTree) -> PyTree:
        """The offsets of a member that is `params` itself."""
        one = jnp.zeros(1, jnp.int32)
        return jax.tree.map(lambda x: x[0], _scaled(base.no_key(), params, one, one, self.rank))


def moved(centre: jax.Array, offset: jax.Array | Factors) -> jax.Array:
    """One array of parameters plus its offset."""
    if isinstance(offset, Factors):
        offset = jnp.matmul(offset.left, offset.right.mT, precision="highest")
    return (centre + offset).astype(centre.dtype)


def antithetic_ask(size: int, noise_std: base.Schedule, rank: int | None) -> base.Ask:
    """Members 2k and 2k + 1 go both ways along direction k."""

    def ask(key: jax.Array, state: PyTree, members: jax.Array | None = None) -> tuple[PyTree, PyTree]:
        key = keys.words(key)
        members = jnp.arange(size) if members is None else members
        std = base.value_at(noise_std, state.generation)
        if rank is None:
            return base.antithetic_population(key, state.params, std, members), state._replace(key=key)
        lengths = jnp.where(members % 2 == 0, std, -std)
        return _scaled(key, state.params, members // 2, lengths, rank), state._replace(key=key)

    return ask if rank is None else LowRankAsk(ask, rank)


def weighted_sum(state: PyTree, numbers: jax.Array, weights: jax.Array, rank: int | None) -> jax.Array:
    """The sum of these directions of the last `ask`, each times its weight, as one flat vector."""
    if rank is None:
        return base.weighted_sum(weights, base.noise(state.key, numbers, base.flatten(state.params)[0]))

    def total(_: jax.Array, part: jax.Array | Factors) -> jax.Array:
        return (
            jnp.einsum("dir,djr->ij", *part, precision="highest")
            if isinstance(part, Factors)
            else part.sum(0)
        )

    parts = _scaled(state.key, state.params, numbers, weights, rank)
    return base.flatten(jax.tree.map(total, state.params, parts))[0]


def count(params: PyTree, rank: int) -> int:
    """How many numbers make up one direction."""
    return sum(math.prod(shape) for leaf in jax.tree.leaves(params) for shape in _shapes(leaf, rank))


def _shapes(leaf: jax.Array, rank: int) -> list[tuple[int, ...]]:
    is_factored = leaf.ndim == 2 and min(leaf.shape) > rank
    return [(side, rank) for side in leaf.shape] if is_factored else [leaf.shape]


def _scaled(key: jax.Array, params: PyTree, numbers: jax.Array, lengths: jax.Array, rank: int) -> PyTree:
    """These directions, each times its length, stacked along a leading axis."""
    dtype = jnp.result_type(np.float32, *jax.tree.leaves(params))
    noise, lengths = base.noise(key, numbers, jnp.zeros(count(params, rank), dtype)), lengths.astype(dtype)
    used = 0

    def draw(shape: tuple[int, ...], scale: jax.Array | float) -> jax.Array:
        nonlocal used
        return (noise[:, used : (used := used + math.prod(shape))] * scale).reshape(len(numbers), *shape)

    def part(leaf: jax.Array) -> jax.Array | Factors:
        first, *others = _shapes(leaf, rank)
        drawn = draw(first, lengths[:, None])
        return Factors(drawn, draw(others[0], rank**-0.5)) if others else drawn

    return jax.tree.map(part, params)
