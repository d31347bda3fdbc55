"""Remembers from one solve to the next which edges of each constraint pushed.

That changes far less often than the acceleration does, so it is the better guess: with it a vector of
Humanoids needs 1.6 iterations, and without it 2.7. A memory is a few words. Each row has a bit that says
whether it is known, and one for each of its `sides`. A list remembers its first rows by their places,
which seldom change.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import varying
from jars.physics.constraint.constraints import Group

_WORDS, _BITS = 16, 32


class Placed(NamedTuple):
    """A row, and where its bits are. In a `Group`, each field has a leading axis."""

    row: Any
    word: Any = None  # [words], 1 for its own; all 0 if there was no room
    bits: Any = None  # [1 + sides], each a power of 2, or 0 if its list's word is full

    def sides(self, qacc: jax.Array, memory: jax.Array) -> jax.Array:
        """As remembered, or else as at `qacc`."""
        if self.word is None:
            return self.row.sides(qacc)
        recalled = (memory * self.word).sum(dtype=memory.dtype) & self.bits != 0
        known, sides = recalled[0], self.row.sides_for(recalled[1:])
        if len(self.row.jacobian) == 1:
            return jnp.where(known, sides, self.row.sides(qacc))
        sides = varying.like(sides, self.row, qacc)
        return jax.lax.cond(known, lambda: sides, lambda: varying.like(self.row.sides(qacc), sides))

    def noted(self, qacc: jax.Array) -> jax.Array:
        """Its part of the memory of `qacc`."""
        if self.word is None:
            return blank()
        return self.word * jnp.where(self.row.marks(qacc), self.bits, 0).sum(dtype=np.uint32)


def blank() -> jax.Array:
    """A memory of nothing."""
    return jnp.zeros(_WORDS, np.uint32)


def placed(groups: list[Group], *, remembers: bool) -> list[Group]:
    """The same groups, with rows that are `Placed`."""
    result, word, used = [], 0, 0
    for group in groups:
        if not remembers:
            result.append(group._replace(rows=Placed(group.rows)))
            continue
        size, is_list, words, bits = 1 + group.rows.count_sides(), not group.active.ndim, [], []
        for row in range(len(group.rows.jacobian)):
            # All of a list's rows share one word, so that its loop need not choose.
            if (row == 0 and used > 0) if is_list else (used + size > _BITS):
                word, used = word + 1, 0
            words.append(np.arange(_WORDS) == word)
            bits.append([2**bit if used + size <= _BITS else 0 for bit in range(used, used + size)])
            used += size
        rows = Placed(group.rows, np.array(words, np.uint32), np.array(bits, np.uint32))
        result.append(group._replace(rows=rows))
    return result
