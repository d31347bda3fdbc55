"""The memory that a run expects to need, against what XLA allocates."""

import jax
import pytest

from jars.acting.actor import Controller
from jars.cli import flags
from jars.machines import memory
from jars.runs.train import build, sizing
from jars.settings import factories


@pytest.mark.parametrize("arguments", ["--episodes 3", "--rank 1", "--strategy snes"])
def test_the_estimate_of_memory_is_near_what_xla_allocates(arguments):
    wide = ["lqr", "--policy", "mlp", "--policy-options", "{hidden: [128, 128]}", "--num-directions", "500"]
    job = build.job(flags.read([*wide, *arguments.split()]).config)
    controller = Controller.for_env(job.env, factories.policy(job.config))
    estimate = 1000 * job.config.episodes * sizing.training_bytes(job.config, job.env, controller)
    step = jax.jit(job.search.step).lower(jax.eval_shape(job.search.init, job.key)).compile()
    assert estimate == pytest.approx(memory.peak_bytes(step), rel=0.15)


HEAVY = """import jax, toys
class Env(toys.Point):
    use_lanes = False
    def reset(self, key):
        return toys.fresh(jax.numpy.ones(1), jax.numpy.ones(100_000))
    def step(self, state, action):
        return state._replace(reward=state.hidden.sum(), hidden=state.hidden * action)
"""


def test_an_environment_whose_own_state_cannot_fit_is_refused(jars_command, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2**24)
    (tmp_path / "heavy.py").write_text(HEAVY)
    result = jars_command("train", f"{tmp_path}/heavy.py:Env", "-nd", 32, "--out", tmp_path / "run", status=2)
    assert "a generation needs about" in result.err and not (tmp_path / "run").exists()
