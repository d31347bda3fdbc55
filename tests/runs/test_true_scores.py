"""Episodes that diverge, and a task that changes while its run is stopped."""

import json
import math
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from commands import TINY
from toys import Script

import jars
import jars.games
from jars.files import scores
from jars.runs.evaluate import evaluation, match
from jars.settings.opponents import RANDOM

TASK = """
from pathlib import Path
import jax.numpy as jnp
from toys import Script

class Env(Script):
    horizon = 4

    def __init__(self):
        bonus, aim, fragile = map(float, Path(__file__).with_name("data.txt").read_text().split())
        paid = lambda t, draw, a: jnp.where(draw < fragile, jnp.nan, bonus - (a - aim * (draw - 0.5)) ** 2)
        super().__init__(lambda t, draw, a: draw[None] - 0.5, paid)

    def outcomes(self, state):
        return {"success_rate": True, "fell": False, "error": 0.0}
"""
RUN = ("task.py:Env", "--out", "run", "--num-directions", 8, "--step-size", 0.03, "--eval-every", 5)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("task.py").write_text(TASK)
    return Path("data.txt")


def test_a_diverged_episode_counts_against_every_figure(jars_command, data, metrics):
    data.write_text("1 0 0.5")
    out = jars_command("train", *RUN, "-n", 10, "--target-return", -1e9).out
    assert "Finished after 10 gen" in out and "return -inf (" in out
    assert "<b>-inf</b>return in fresh" in Path("run/report.html").read_text()
    line = metrics(Path("run"))[-1]
    assert 0 < line["eval_diverged"] < 32 and line["eval_finite_return"] > 3.9
    assert (line["eval_return"], line["error"]) == (None, None)
    assert line["fell"] == line["eval_diverged"] / 32 == 1 - line["success_rate"]

    result = json.loads(jars_command("eval", "run", "--json").out)
    assert (result["mean_return"], result["std_return"], result["error"]) == (None, None, None)
    assert 0 < result["returns"].count(None) == result["diverged"] == 32 * (1 - result["success_rate"])


def test_fit_reaches_no_target_by_the_episodes_that_are_left():
    env = Script(reward=lambda t, draw, action: jnp.where(draw < 0.3, jnp.nan, -1 - action**2))
    search = jars.policy_search(env, jars.linear(), jars.ars(num_directions=8), horizon=2)
    result = jars.fit(search, 0, iterations=3, eval_every=1, target_return=-100, progress=False)
    assert (result.reason, result.score) == ("Finished", -math.inf)


def test_fewer_diverged_episodes_beat_any_return():
    worst_first = [[np.nan, np.nan], [1e9, np.nan], [2e9, np.nan], [-1e9, -1e9], [0, 1]]
    ranks = [scores.Evaluation.of(np.array(returns)).rank for returns in worst_first]
    assert ranks == sorted(set(ranks))


def test_a_game_that_diverges_is_lost(monkeypatch):
    env, play = jars.games.versus("pgx:tic_tac_toe"), match.scores_of
    scorer = jars.Scorer(env, jars.linear())
    trial = evaluation.Trial(scorer.policy(scorer.start), env, "game", None, 9, 1)

    def all_but_one(*arguments):
        return jax.tree.map(lambda x: x.at[1:].set(jnp.nan), play(*arguments))

    monkeypatch.setattr(match, "scores_of", all_but_one)
    result = match.play(trial, Path(), RANDOM, 10, 0)
    assert result["wins"] + result["draws"] + result["losses"] == 10 and result["diverged"] == 8
    assert result["losses"] >= 8 and result["loss_rate"] == result["losses"] / 10


def test_a_resume_scores_the_best_policy_on_the_task_as_it_is_now(jars_command, data):
    data.write_text("1 0.5 0")
    jars_command("train", *RUN, "--no-report", "-n", 30)
    before = Path("run/policy.npz").read_bytes()
    assert jars.load("run")(np.ones(1)) == pytest.approx(0.5, abs=0.15)

    data.write_text("0 -0.5 0")
    result = jars_command("train", "run", "--resume", "-n", 80, "--target-return", 3, "--report")
    assert float(re.search(r"<b>([^<]+)</b>best evaluation", Path("run/report.html").read_text())[1]) < 0
    assert "Finished after 80 gen" in result.out and "now scores -0." in result.err
    assert jars.load("run")(np.ones(1)) == pytest.approx(-0.5, abs=0.15)
    assert [path.read_bytes() for path in Path("run").glob("policy-before-*.npz")] == [before]


def test_a_large_policy_is_not_counted_once_for_each_episode(jars_command, tmp_path, monkeypatch):
    monkeypatch.setattr("jars.machines.memory.available", lambda: 2**28)
    scorer = jars.Scorer(jars.make("lqr"), jars.mlp((128, 128)), horizon=1)
    jars.save(tmp_path / "policy.npz", scorer.policy(scorer.start))
    assert "over 10000 episodes" in jars_command("eval", tmp_path, "--episodes", 10_000).out


def test_another_task_gets_the_options_of_training_or_is_refused(jars_command, tmp_path):
    scorer = jars.Scorer(jars.make(f"{TINY}:Paid", Wage=3), jars.linear())
    jars.save(tmp_path / "policy.npz", scorer.policy(scorer.start))
    assert "return 36 " in jars_command("eval", tmp_path, "--task", "tiny:Paid").out
    other = ("eval", tmp_path, "--task", "tiny:Deaf")
    assert "trained with the task_options Wage" in jars_command(*other, status=2).err
    assert "return 12 " in jars_command(*other, "--task-options", "{}").out
