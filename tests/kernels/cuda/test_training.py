"""The main job, with every episode run by the CUDA back end's code."""

import json

import emulator
import pytest

from jars import eval as evaluate
from jars import train

OPTIMIZE = True


@pytest.mark.slow
def test_halfcheetah_learns_a_gait_that_works_in_mujoco(tmp_path, capsys):
    with emulator.on_back_end("cuda"):
        flags = ["--target-return", "3500", "--no-report", "--out", str(tmp_path)]
        assert train.main(["halfcheetah", *flags]) == 0
    assert capsys.readouterr().out.splitlines()[0].endswith("CUDA kernel")
    assert evaluate.main([str(tmp_path), "--physics", "mujoco", "--episodes", "4", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] > 3000
