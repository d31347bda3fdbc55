"""The score of an evaluation, and the one rule for episodes that diverged.

Nobody knows what a diverged episode would have earned, and any finite guess could flatter a policy whose bad
episodes blow up. So its return is minus infinity, and so is the mean of its evaluation. JSON has null for it.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jars._base.sums import finite_mean

# What a diverged episode counts as. Of any other outcome jars cannot tell which end is the bad one.
_FAILED = {
    **dict.fromkeys(("success_rate", "win_rate", "draw_rate", "forfeit_rate", "opponent_forfeit_rate"), 0.0),
    **dict.fromkeys(("loss_rate", "fell"), 1.0),
}


class Evaluation(NamedTuple):
    """What some episodes of one policy came to."""

    finite_return: float | None  # the mean of those that did not diverge
    diverged: int

    @classmethod
    def of(cls, returns: ArrayLike) -> "Evaluation":
        """From each episode's return, which is NaN where it diverged."""
        return cls(finite_mean(returns), int((~np.isfinite(returns)).sum()))

    @property
    def score(self) -> float:
        """The mean return."""
        return -math.inf if self.diverged or self.finite_return is None else self.finite_return

    @property
    def rank(self) -> tuple[int, float]:
        """Orders evaluations as their scores do, and also those whose scores are minus infinity."""
        return -self.diverged, -math.inf if self.finite_return is None else self.finite_return

    def as_logged(self) -> dict[str, Any]:
        """Its entries in a line of `metrics.jsonl`."""
        if not self.diverged:
            return {"eval_return": self.score, "eval_diverged": 0}
        return {"eval_return": None, "eval_diverged": self.diverged, "eval_finite_return": self.finite_return}


def with_failures(returns: ArrayLike, outcomes: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Each episode's outcomes, less those for which an episode that diverged has no value."""
    diverged = ~np.isfinite(returns)
    return {
        name: np.where(diverged, _FAILED.get(name, np.nan), values)
        for name, values in outcomes.items()
        if name in _FAILED or not diverged.any()
    }


def outcome_means(returns: ArrayLike, outcomes: Mapping[str, ArrayLike]) -> dict[str, float | None]:
    """The mean of each outcome. It is None where it would leave out episodes that diverged."""
    known = with_failures(returns, outcomes)
    return {name: finite_mean(known.get(name, ())) for name in outcomes}
