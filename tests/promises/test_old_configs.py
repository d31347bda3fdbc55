"""A config that a release stored means what it meant then."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

import jars
from jars.cli import flags

STORED = Path(__file__).with_name("formats")
PHYSICS = [
    ("playground:CheetahRun", "native", "mjx"),
    ("playground:CheetahRun", "jars", "native"),
    ("brax:ant", "native", "generalized"),
    ("gym:CartPole-v1", "native", None),
    ("hopper", "native", "native"),
    ("hopper", "mujoco", "mujoco"),
]


@pytest.mark.parametrize(("task", "stored", "meant"), PHYSICS)
def test_a_stored_config_and_policy_keep_their_physics_and_units(task, stored, meant, tmp_path):
    settings = yaml.safe_load((STORED / "checkpoint-1.yaml").read_text()) | {"task": task, "physics": stored}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    for arguments in ([str(tmp_path), "--resume"], [str(tmp_path / "config.yaml")]):
        config = flags.read(arguments).config
        assert (config.physics, config.raw_units) == (meant, True)

    arrays = dict(np.load(STORED / "policy-2-offset.npz"))
    header = json.loads(str(arrays["header"])) | {"task": task, "physics": stored}
    np.savez(tmp_path / "policy.npz", **arrays | {"header": json.dumps(header)})
    assert jars.load(tmp_path).origin.physics == meant


def test_a_typed_config_has_todays_meaning(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("task: playground:CheetahRun\nphysics: native\n")
    config = flags.read([str(path)]).config
    assert (config.physics, config.raw_units) == ("native", False)


def test_a_newer_config_is_refused(tmp_path, refused):
    (path := tmp_path / "config.yaml").write_text("format: 3\ntask: lqr\n")
    assert "upgrade jars" in refused("train", path)


@pytest.mark.parametrize("task", ["brax:ant", "gym:Hopper-v5"])
def test_native_never_stands_for_another_physics(task, refused):
    assert "on native" in refused("train", task, "--physics", "native")
    with pytest.raises(jars.JarsError, match="on native"):
        jars.make(task, physics="native")
