"""Files that each format version wrote, and what they did then. Add to them; never write them anew."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from tiny import Offset

import jars
from jars.files import checkpoint, policy_file

FORMATS = Path(__file__).with_name("formats")


def test_every_version_has_a_file():
    for kind, newest in {"policy": policy_file.VERSION, "checkpoint": checkpoint.VERSION}.items():
        assert {int(path.stem.split("-")[1]) for path in FORMATS.glob(f"{kind}-*")} == {*range(1, newest + 1)}


@pytest.mark.parametrize(
    ("name", "action"), [("linear", [0.44378686, -0.85903084]), ("mlp", [0.10112281, -0.6575471])]
)
def test_a_version_1_policy_acts_as_it_did(name, action):
    actor = jars.load(FORMATS / f"policy-1-{name}.npz")
    assert actor.origin[:2] == ("lqr", "native")
    np.testing.assert_allclose(actor(np.array([0.3, -1.2, 2.0])), action, atol=1e-5)


def test_a_version_1_policy_with_memory_and_choices_acts_as_it_did():
    actor = jars.load(FORMATS / "policy-1-recurrent.npz")
    mask = np.array([True, False, True, True, True])
    observation = {"body": (np.ones((2, 2)), -0.5), "cue": np.array([2, 0]), "action_mask": mask}
    memory, action = actor.step(actor.initial_state(), observation)
    np.testing.assert_allclose(memory, [0.9909501, 0.01134981, -0.84221953], atol=1e-5)
    np.testing.assert_array_equal(action, [0, 0])


def test_a_version_1_checkpoint_goes_on_as_it_did(jars_command, metrics, tmp_path):
    shutil.copy(FORMATS / "checkpoint-1.npz", tmp_path / "checkpoint.npz")
    shutil.copy(FORMATS / "checkpoint-1.yaml", tmp_path / "config.yaml")
    jars_command("train", tmp_path, "--resume", "--iterations", 4)
    last = metrics(tmp_path)[-1]
    assert (last["iteration"], last["episodes"], last["env_steps"]) == (4, 24, 240)
    assert last["mean_return"] == pytest.approx(-0.473688, abs=1e-4)
    latest = np.load(tmp_path / "checkpoint.npz")["state/learner/params/weights"]
    np.testing.assert_allclose(latest[0], [0.05198796, 0.01576797, -0.05073854], atol=1e-5)
    # The best policy is still the file's own, from generation 2.
    best = jars.load(tmp_path).params["weights"]
    np.testing.assert_allclose(best[0], [0.03589713, -0.00935966, -0.0245189], atol=1e-7)


@pytest.mark.parametrize(
    ("version", "actions"), [(1, [0.25, 0.25]), (2, [1.7147256, 1.3820595]), (3, [1.1342838, 1.1997331])]
)
def test_a_policy_for_a_range_without_zero_acts_as_it_did_also_as_a_start(version, actions):
    actor, observations = (
        jars.load(FORMATS / f"policy-{version}-offset.npz"),
        np.array([[-0.3, 0.1], [0.2, -0.4]]),
    )
    search = jars.policy_search(Offset(), jars.linear(bias=True), jars.ars(step_size=0, noise_std=0))
    state, info = jax.jit(search.step)(search.init(jax.random.key(0), actor))
    for act in (actor, search.policy(state)):
        np.testing.assert_allclose(act(observations).ravel(), actions, atol=0.01)
    assert version == 3 or (info.lengths.mean() > 11) == (version == 2)


@pytest.mark.parametrize(
    ("version", "steps", "score"), [(1, 148, -1.821205), (2, 372, 10.437626), (3, 402, -1.784366)]
)
def test_a_run_on_a_range_without_zero_goes_on_as_it_did(
    jars_command, metrics, tmp_path, version, steps, score
):
    shutil.copy(FORMATS / f"checkpoint-{version}-offset.npz", tmp_path / "checkpoint.npz")
    shutil.copy(FORMATS / f"checkpoint-{version}-offset.yaml", tmp_path / "config.yaml")
    for iterations in (5, 6):
        jars_command("train", tmp_path, "--resume", "--iterations", iterations)
    last = metrics(tmp_path)[-1]
    assert (last["env_steps"], last["mean_return"]) == (steps, pytest.approx(score, abs=1e-3))
