"""The runs that each release wrote load, score and go on as they did in that release."""

import json

import pytest
import releases

import jars
from jars.files import upgrade

RUNS = [
    pytest.param(path.parent, id=f"{path.parent.parent.name}-{path.parent.name}", marks=pytest.mark.slow)
    for path in sorted(releases.FOLDER.glob("*/*/checkpoint.npz"))
]


def test_every_kind_of_run_is_stored_and_loads():
    stored = {path.name: jars.load(path) for path in (run.values[0] for run in RUNS)}
    assert stored.keys() == releases.RUNS.keys()
    assert stored["recurrent"].initial_state().shape == (3,)


@pytest.mark.parametrize("run", RUNS)
def test_a_stored_run_scores_and_resumes_as_it_did(run):
    then, now = json.loads(run.with_suffix(".json").read_text()), releases.behaviour(run)
    assert then["iteration"] == [1, 2, 3, 4, 5, 6, 7]
    # Another processor rounds differently.
    for name, value in upgrade.state(then).items():
        assert now[name] == pytest.approx(value, rel=1e-3, abs=1e-4), name
