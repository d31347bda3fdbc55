"""What the end of a run has to say beyond its score: that it has not learned, and what won its race."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jars._base import sums
from jars._base.processes import quoted
from jars.files.scores import Evaluation, outcome_means
from jars.rollout.population import Scores
from jars.runs.status import figure
from jars.search.base import Stage

GUIDE = 'See "When it does not learn" in the manual, docs/guides/not-learning.md.'
DIVERGES = "Most of the policy's episodes diverge."
# Outcomes whose meaning jars knows: the value that each has in a failure, and what happened then.
_FAILURES = {"success_rate": (0, "miss the goal"), "fell": (1, "end in a fall"), "loss_rate": (1, "are lost")}
# From this correlation between an episode's length and its return, an early end counts as a failure.
_LENGTH_DECIDES = 0.8


def trouble(trained: Scores, idle: Scores) -> str | None:
    """Why a policy is no good. `idle` has the same starts, and a policy that outputs 0."""
    returns, nothing = (sums.on_host(x.returns, x.remainders) for x in (trained, idle))
    if Evaluation.of(returns).diverged > len(returns) / 2:
        return DIVERGES
    known = np.isfinite(gains := returns - nothing)
    outcomes = outcome_means(returns, trained.outcomes)
    has_succeeded = (outcomes.get("success_rate") or 0) >= 0.5
    if (
        known.any()
        and not has_succeeded
        and gains[known].mean() <= 2 * gains[known].std() / known.sum() ** 0.5
    ):
        means = [figure(x[known].mean()) for x in (returns, nothing)]
        return f"The policy does no better than one that outputs 0: {means[0]} against {means[1]}."
    for name, (failed, what) in _FAILURES.items():
        if (mean := outcomes.get(name)) is not None and (share := 1 - abs(mean - failed)) > 0.5:
            return f"{share:.0%} of the policy's episodes {what}."
    # An episode may also end because it has succeeded, but then a longer one does not earn more.
    lengths, earned = np.append(trained.lengths, idle.lengths), np.append(returns, nothing)  # type: ignore[arg-type]
    lengths, earned = lengths[np.isfinite(earned)], earned[np.isfinite(earned)]
    # An environment may have a time limit of its own, so the longest episode stands for a whole one.
    share = float(np.mean(np.asarray(trained.lengths) < lengths.max(initial=0)))
    if share > 0.5 and not has_succeeded and np.ptp(lengths) and np.ptp(earned):
        is_costly = np.corrcoef(lengths, earned)[0, 1] > _LENGTH_DECIDES
        return f"{share:.0%} of the policy's episodes end early, and earn less for it." if is_costly else None
    return None


def winner(stages: Sequence[Stage]) -> str:
    """In words."""
    return ", then ".join(stage.name for stage in stages)


def flags(settings: Mapping[str, Any]) -> str:
    """Settings as a shell takes them."""

    def flag(name: str, value: Any) -> str:
        if isinstance(value, bool):
            return f"--{'' if value else 'no-'}{name}"
        text = json.dumps(value).replace('"', "").replace("null", "none")
        return f"--{name} {quoted(text)}"

    return " ".join(flag(name.replace("_", "-"), value) for name, value in settings.items())
