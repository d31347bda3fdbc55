"""The policies that come with jars."""

import json

import numpy as np
import onnxruntime
import pytest

import jars
from benchmarks.harness import in_gymnasium
from benchmarks.learning.results import RECORDS
from benchmarks.learning.results_report import THRESHOLDS, read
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


@pytest.mark.parametrize("task", [task for task in pretrained.tasks() if task in names.TASKS])
def test_each_scores_in_gymnasium(task):
    actor = jars.load(f"pretrained:{task}")
    assert actor.origin.task == task
    assert np.median(in_gymnasium.returns(task, actor, 15 if task == "reacher" else 7)) >= LEAST[task]


@pytest.mark.parametrize(
    ("task", "least"),
    [("fetch_reach", 0.99), ("fetch_push", 0.9), ("fetch_pick_and_place", 0.8), ("fetch_slide", 0.3)],
)
def test_each_fetch_policy_succeeds_in_gymnasium_robotics(task, least):
    actor = jars.load(f"pretrained:{task}")
    assert in_gymnasium.success_rate(in_gymnasium.fetch(task), actor, 30, first_seed=0) >= least


@pytest.mark.slow
@pytest.mark.parametrize("record", read(RECORDS / "best.jsonl"), ids=lambda record: record["task"])
def test_each_long_preset_gave_a_policy_that_scores_as_recorded(record):
    actor, config = (
        jars.load(f"pretrained:{record['task']}-best"),
        flags.read([f"{record['task']}-best"]).config,
    )
    assert (actor.origin.task, actor.controller.policy.recipe["name"]) == (config.task, config.policy)
    # Some episodes end in a fall, and which ones depends on the processor.
    assert 0.97 < in_gymnasium.returns(config.task, actor, 5).max() / record["gymnasium"] < 1.25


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
