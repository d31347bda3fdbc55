"""A run that has not learned says so."""

import numpy as np
import pytest
from commands import TINY

from jars.rollout.population import Scores
from jars.runs.train import verdict

LUCK = np.random.default_rng(0).normal(size=(2, 32))
SOME = np.arange(32) % 4 == 0


def scores(returns, lengths=100, **outcomes):
    return Scores(np.zeros(32) + returns, outcomes, lengths=np.zeros(32) + lengths)


@pytest.mark.parametrize(
    ("trained", "idle", "expected"),
    [
        (scores(5), scores(5), "no better than one that outputs 0: 5 against 5"),
        (scores(LUCK[0]), scores(LUCK[1]), "no better"),
        # From the same starts, a small gain shows through much luck.
        (scores(100 * LUCK[0] + 1), scores(100 * LUCK[0]), None),
        (scores(np.where(SOME, 9, np.nan)), scores(0), "diverge"),
        (scores(1), scores(np.nan), None),
        (scores(9, success_rate=SOME), scores(0), "75% of the policy's episodes miss the goal"),
        (scores(9, success_rate=~SOME), scores(0), None),
        (scores(9, fell=~SOME), scores(0), "75% of the policy's episodes end in a fall"),
        (
            scores(50 + 9 * LUCK[0], 50 + 9 * LUCK[0]),
            scores(10, 10),
            "97% of the policy's episodes end early",
        ),
        # These all reach a time limit of the environment's own.
        (scores(50, 50), scores(10, 10), None),
        # Here an early end is the goal.
        (scores(-50 - 9 * LUCK[0], 50 + 9 * LUCK[0]), scores(-100), None),
    ],
)
def test_what_counts_as_trouble(trained, idle, expected):
    found = verdict.trouble(trained, idle)
    assert expected in found if expected else found is None


def test_the_command_points_to_the_guide_after_a_flat_run(jars_command, tmp_path):
    flat = jars_command("train", f"{TINY}:Deaf", "--strategy=ars", "-n", 2, "--no-report", "--out", tmp_path)
    assert "12 against 12" in flat.out and "When it does not learn" in flat.out
    assert (
        (TINY.parents[1] / verdict.GUIDE.split()[-1].rstrip(".")).read_text().startswith("# When it does not")
    )
