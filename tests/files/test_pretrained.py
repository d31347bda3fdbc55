"""The policies that come with jars."""

import json

import numpy as np
import onnxruntime
import pytest

import jars
from benchmarks.harness import in_gymnasium, records
from benchmarks.learning.results_report import THRESHOLDS
from jars import names
from jars.cli import flags
from jars.files import pretrained

# The paper's thresholds, and then Gymnasium's. The last two bars are our own.
LEAST = {task: levels[-1] for task, levels in THRESHOLDS.items()} | {
    "inverted_pendulum": 950,
    "inverted_double_pendulum": 9100,
    "reacher": -10,
    "humanoidstandup": 100_000,
}

# Each policy's mean return in Gymnasium when it was shipped.
RECORDED = {
    record["task"] + ending: record["gymnasium"]
    for file, ending in (("shipped.jsonl", ""), ("best.jsonl", "-best"))
    for record in records.read(records.FOLDER / file)
}
# The interquartile range of `in_gymnasium.returns(task, actor, 60, first_seed=30_000)`.
SPREAD = {
    "ant": 223,
    "halfcheetah": 73,
    "hopper": 6.8,
    "humanoid": 45,
    "humanoidstandup": 3225,
    "inverted_double_pendulum": 0.24,
    "inverted_pendulum": 0,
    "reacher": 6.2,
    "swimmer": 1.7,
    "walker2d": 43,
    "ant-best": 122,
    "halfcheetah-best": 143,
    "hopper-best": 9.5,
    "humanoid-best": 31,
    "walker2d-best": 53,
}


def check_score(name, actor):
    """Holds the median of fresh episodes to the record, less twice the spread.

    Up to 15% of episodes fall short, and which ones depends on the processor, so a mean would need a
    wide margin. Among draws from the 60 measured episodes, no policy fails more than 3 times in 1,000.
    """
    task, recorded = name.removesuffix("-best"), RECORDED[name]
    assert actor.origin.task == task
    # Reacher's episodes are short, and their returns depend on where the target lies.
    # Humanoid falls in up to a quarter of them.
    episodes = {"reacher": 101, "humanoid": 31}.get(name, 11)
    median = np.median(in_gymnasium.returns(task, actor, episodes, first_seed=20_000))
    assert median >= max(recorded - 2 * SPREAD[name], LEAST[task])
    # A record counts the falls, so it may lie well below the median.
    assert median <= recorded + abs(recorded) / 4


@pytest.mark.parametrize("task", [task for task in pretrained.tasks() if task in names.TASKS])
def test_each_scores_in_gymnasium_as_recorded(task):
    check_score(task, jars.load(f"pretrained:{task}"))


@pytest.mark.parametrize(
    ("task", "least"),
    [("fetch_reach", 0.99), ("fetch_push", 0.9), ("fetch_pick_and_place", 0.8), ("fetch_slide", 0.3)],
)
def test_each_fetch_policy_succeeds_in_gymnasium_robotics(task, least):
    actor = jars.load(f"pretrained:{task}")
    assert in_gymnasium.success_rate(in_gymnasium.fetch(task), actor, 30, first_seed=0) >= least


@pytest.mark.slow
@pytest.mark.parametrize("name", [f"{task}-best" for task in pretrained.BEST])
def test_each_long_preset_gave_a_policy_that_scores_as_recorded(name):
    actor = jars.load(f"pretrained:{name}")
    assert actor.controller.policy.recipe["name"] == flags.read([name]).config.as_dict()["policy"]
    check_score(name, actor)


def test_the_name_serves_wherever_a_file_does(jars_command, tmp_path):
    name = "Pretrained:InvertedPendulum-v5"
    assert json.loads(jars_command("eval", name, "--json").out)["mean_return"] >= 950
    jars_command("export", name, tmp_path / "policy.onnx")
    seen = np.full((1, 4), 1e-3, np.float32)
    exported = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], {"observation": seen})[
        0
    ]
    np.testing.assert_allclose(exported, jars.load(name)(seen), 1e-4)
    assert flags.read(["inverted_pendulum", "--init-from", name]).config.init_from == name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hoper", "did you mean hopper"),
        ("lqr", "no pretrained policy for lqr; choose from"),
        ("swimmer-best", "choose from hopper-best"),
    ],
)
def test_one_that_does_not_exist(refused, name, expected):
    assert expected in refused("eval", f"pretrained:{name}")
