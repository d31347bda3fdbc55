"""Linear decays, which may end where a budget in steps or seconds does."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jars._base.types import PyTree


class Countdown:
    """Tells schedules how many generations are left. A strategy gives them only the number that it has had.

    The count is an argument of the compiled step, so that one program serves every budget.
    """

    def __init__(self) -> None:
        self._left: jax.Array | None = None  # set while a step is traced

    def schedule(self, first: float, last: float, length: int | None) -> optax.Schedule:
        """From `first` to `last` by the end of the count, or if that is infinite, in `length` steps."""
        span = length or 1
        line = optax.linear_schedule(first, last, span)

        def value(generation: Any) -> Any:
            if self._left is None:
                return line(generation)
            fitted = span * (generation / jnp.maximum(generation + self._left, 1))
            return line(jnp.where(jnp.isinf(self._left) & bool(length), generation, fitted))

        return value

    def counting(self, search_step: Callable[[PyTree], PyTree]) -> Callable[[PyTree, jax.Array], PyTree]:
        """A search's step, which also takes how many generations come after it."""

        def step(state: PyTree, left: jax.Array) -> PyTree:
            self._left = left
            try:
                return search_step(state)
            finally:
                self._left = None

        return step
