"""NVIDIA's assembler takes the kernel of a whole episode, for each kind of robot and of GPU."""

import re
import subprocess

import pytest

from benchmarks.speed import assembly

pytestmark = pytest.mark.skipif(not assembly.ptxas(), reason="needs ptxas: pip install nvidia-cuda-nvcc")

MOST_STACK_BYTES = {"halfcheetah": 1000, "ant": 6000}
# A planar robot, an arm with an object, a free robot, and one in a fluid. The benchmark has Humanoid.
TASKS = ["halfcheetah", "pusher", "ant", "swimmer"]
TARGETS = ("sm_80", "sm_90")


@pytest.mark.parametrize(
    "task",
    [pytest.param(task, marks=[] if task == "halfcheetah" else pytest.mark.slow) for task in TASKS],
)
def test_an_episode_assembles_without_float64(task):
    for target in TARGETS if task == "halfcheetah" else [TARGETS[TASKS.index(task) % 2]]:
        text = assembly.episode_ptx(task, target)
        assert ".f32" in text and ".f64" not in text
        assert assembly.assemble(text, target).stack_bytes < MOST_STACK_BYTES.get(task, 32_000)


@pytest.mark.slow
def test_the_oldest_and_the_newest_gpu():
    usage = subprocess.run([assembly.ptxas(), "--help"], capture_output=True, text=True, check=True).stdout
    newest = max(map(int, re.findall(r"sm_(\d+)", usage)))
    assert newest >= 120
    for target in "sm_75", f"sm_{newest}":
        assert assembly.assemble(assembly.episode_ptx("halfcheetah", target), target).registers > 100


def test_the_assembler_can_refuse():
    with pytest.raises(RuntimeError, match="ptxas refused"):
        assembly.assemble(assembly.episode_ptx("halfcheetah", "sm_90"), "sm_75")
