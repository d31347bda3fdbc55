"""A budget in steps or seconds gets the whole of a decay."""

import itertools
import signal
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import yaml

import jars
from jars.cli import flags
from jars.runs.train import build, trainer
from jars.settings import factories
from jars.settings.decay import Countdown

# The policy stays at 0, and a member's return is its one weight, so the returns' deviation is the noise.
TASK = """
import jax.numpy as jnp
from toys import Script

class Env(Script):
    horizon = 9

    def __init__(self):
        super().__init__(reward=lambda t, draw, a: a * (t == 1), done=lambda t, draw, a: t > 40 * abs(a))
"""
DECAY = """
task: task.py:Env
num_directions: 2000
normalize: false
step_size: 0
noise_std: 0.2
final_noise_std: 0.02
decay_iterations: 100
iterations: none
report: false
"""


@pytest.fixture
def run(jars_command, metrics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("task.py").write_text(TASK)
    Path("decay.yaml").write_text(DECAY)

    def train(*arguments, out="run", status=0):
        jars_command("train", "decay.yaml", *arguments, "--out", out, status=status)
        return metrics(Path(out))

    return train


def test_the_noise_follows_the_steps_across_a_resume_while_episodes_shorten(run, outcome, monkeypatch):
    lines = run("--max-steps", 300_000)
    steps = np.array([0, *(line["env_steps"] for line in lines)])
    assert np.diff(steps)[0] > 2 * np.diff(steps)[-1]
    noise = np.array([line["std_return"] for line in lines])
    np.testing.assert_allclose(noise[[0, -1]], [0.2, 0.02], rtol=0.05)
    np.testing.assert_allclose(noise, 0.2 - 0.18 * steps[:-1] / 300_000, atol=0.02)

    advance = trainer.Trainer.advance

    def interrupted(self, progress):
        if progress.iteration == 5:
            signal.raise_signal(signal.SIGINT)
        return advance(self, progress)

    monkeypatch.setattr(trainer.Trainer, "advance", interrupted)
    assert len(run("--max-steps", 300_000, out="parts", status=130)) == 6
    run("--resume", out="parts")
    assert outcome(Path("parts")) == outcome(Path("run"))


def test_a_race_and_its_decay_fit_into_the_seconds(run, monkeypatch):
    monkeypatch.setattr(trainer, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    lines = run("--max-seconds", 40, "--iterations", 400, "--entrants", 2, "--turn-iterations", 100)
    entrants = [line["entrant"] for line in lines]
    assert len(lines) == 40 and entrants[:22] == [0] * 11 + [1] * 10 + entrants[-1:]
    noise = [lines[place]["std_return"] for place in (0, 11, -1)]
    np.testing.assert_allclose(noise, [0.2, 0.2, 0.02], rtol=0.05)


def test_a_budget_that_is_not_reached_changes_nothing(run, outcome):
    run("--iterations", 4, "--max-seconds", 1e6, "--max-steps", 1e9, out="capped")
    assert run("--iterations", 4)[-1]["std_return"] == pytest.approx(0.2 - 0.18 * 3 / 100, rel=0.05)
    assert outcome(Path("capped")) == outcome(Path("run"))


@pytest.mark.parametrize(("left", "step_size"), [(np.inf, 0.025), (0, 0.006), (1, 0.0155)])
def test_the_step_size_follows_too(left, step_size):
    countdown = Countdown()
    config = flags.read(["halfcheetah", "--max-steps", "1e7"]).config
    step = countdown.counting(factories._arguments(config, countdown)["step_size"])
    assert jax.jit(step)(1, np.float32(left)) == pytest.approx(step_size, rel=2e-3)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("halfcheetah", None),
        ("halfcheetah --max-seconds 60", True),
        ("hopper-best --max-steps 1e7", True),
        ("lqr --final-step-size 0.01 --max-steps 1e7", True),
        ("halfcheetah --max-steps 1e7 --decay-iterations 50", False),
        (f"{Path(__file__).parents[1]}/promises/8200770/plain --resume --max-steps 1e7", False),
        (f"{Path(__file__).parents[1]}/promises/8200770/plain/config.yaml --max-steps 1e7", True),
        ("halfcheetah --max-steps 1e7 --fit-to-budget false", False),
    ],
)
def test_only_the_users_budget_counts_and_a_stored_config_repeats(arguments, expected, tmp_path):
    config = flags.read(arguments.split()).config
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"format": 2} | config.as_dict()))
    assert config.fit_to_budget is expected is flags.read([tmp_path / "config.yaml"]).config.fit_to_budget


def test_a_run_holds_its_actions_as_long_as_its_starting_policy_did(tmp_path):
    search = jars.policy_search(jars.make("lqr"), jars.linear(), jars.ars(), action_repeat=4)
    jars.save(path := tmp_path / "start.npz", search.policy(search.init(jax.random.key(0))))
    assert flags.read(["lqr", "--init-from", path]).config.action_repeat == 4


def test_a_presets_raw_units_give_way_to_another_model():
    assert flags.read(["hopper"]).config.raw_units
    assert not flags.read(["hopper", "--task-options", "{xml_file: mine.xml}"]).config.raw_units


def test_what_a_run_filled_in_gives_way_to_a_new_task_option(tmp_path):
    stored = build.job(flags.read(["hopper", "--physics", "mujoco"]).config).config.as_dict()
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"format": 2} | stored))
    options = "{healthy_reward: 0.25, max_episode_steps: 70}"
    config = build.job(flags.read([tmp_path / "config.yaml", "--task-options", options]).config).config
    assert (stored["reward_shift"], stored["horizon"], config.reward_shift, config.horizon) == (
        1,
        1000,
        0.25,
        70,
    )
