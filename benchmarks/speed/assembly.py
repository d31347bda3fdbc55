"""What NVIDIA's assembler makes of each task's episode kernel. It needs no GPU, and runs nothing.

    pip install nvidia-cuda-nvcc
    python -m benchmarks.speed.assembly [TASK ...] [--targets sm_80 sm_90]

The driver does the same work when a kernel is first used, and keeps the result.
"""

import functools
import importlib.metadata
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jars
from benchmarks.harness import parser_for
from jars import names
from jars.acting import normalizer
from jars.acting.actor import Controller
from jars.kernels import jaxprs
from jars.kernels.cuda import build, ptx
from jars.rollout.segment import Behaviour, Player


class Report(NamedTuple):
    registers: int
    stack_bytes: int
    seconds: float


@functools.cache
def ptxas() -> Path | None:
    """The assembler from pip's package, if that is installed."""
    packages = importlib.metadata.distributions(name="nvidia-cuda-nvcc")
    return next(
        (Path(file.locate()) for x in packages for file in x.files or () if file.name == "ptxas"), None
    )


def assemble(text: str, target: str) -> Report:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(text)
        start = time.perf_counter()
        done = subprocess.run(
            [str(ptxas()), f"-arch={target}", "-v", "kernel.ptx"], cwd=folder, capture_output=True, text=True
        )
    if done.returncode:
        raise RuntimeError(f"ptxas refused the kernel for {target}: {done.stderr}")
    registers, stack = (
        max(map(int, re.findall(rf"(\d+) {x}", done.stderr))) for x in ("registers", "bytes stack")
    )
    return Report(registers, stack, time.perf_counter() - start)


@functools.cache
def _episode(task: str) -> jaxprs.Program:
    env = jars.make(task)
    controller, key = Controller.for_env(env, jars.linear()), np.zeros(2, np.uint32)
    scaling = normalizer.scaling(normalizer.init(controller.num_features))
    behaviour = Behaviour(controller.init(key), scaling)
    return jaxprs.read(jax.make_jaxpr(Player(env, controller).episode)(behaviour, key, np.int32(0)))


def episode_ptx(task: str, target: str) -> str:
    """A whole episode of a linear policy, as a GPU such as "sm_90" would be given it."""
    capability = divmod(int(target.removeprefix("sm_")), 10)
    return build.kernel_for(_episode(task), ptx.architecture(capability)).ptx


def main() -> None:
    parser = parser_for("speed.assembly", __doc__)
    parser.add_argument("tasks", nargs="*", default=names.GYMNASIUM_TASKS, type=names.task_name)
    parser.add_argument("--targets", nargs="+", default=["sm_90"])
    options = parser.parse_args()
    if ptxas() is None:
        parser.error("ptxas is missing: pip install nvidia-cuda-nvcc")
    print("| Task | Target | PTX statements | Registers | Stack, bytes | `ptxas`, s |")
    print("|---|---|--:|--:|--:|--:|")
    for task in options.tasks:
        for target in options.targets:
            registers, stack, seconds = assemble(text := episode_ptx(task, target), target)
            print(
                f"| {task} | {target} | {text.count(';'):,} | {registers} | {stack:,} | {seconds:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
