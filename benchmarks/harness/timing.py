"""How the benchmarks time things: blocking, repeated, with compilation apart, a process for each case."""

import contextlib
import importlib.metadata
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT

Result = dict[str, Any]

REPEATS = 5
# A repeat goes on until it has lasted this long.
_LEAST_SECONDS = 0.4


def cores() -> list[int]:
    return (
        sorted(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else list(range(os.cpu_count() or 1))
    )


def peak_bytes() -> int:
    """The most memory that this process has held."""
    import resource  # Windows has none

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 2**10)


def rate(work: Callable[[], int]) -> float:
    """Steps a second. `work` returns how many steps it ran, and so has to wait for them."""
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < _LEAST_SECONDS:
        steps += work()
    return steps / (time.perf_counter() - start)


def summary(values: Sequence[float]) -> Result:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def measure(work: Callable[[], int], repeats: int = REPEATS) -> Result:
    work()
    return summary([rate(work) for _ in range(repeats)])


def compare(ours: Callable[[], int], theirs: Callable[[], int], repeats: int = REPEATS) -> Result:
    """Takes turns, so that a noisy moment hits both sides."""
    ours(), theirs()
    pairs = [(rate(ours), rate(theirs)) for _ in range(repeats)]
    first, second = zip(*pairs, strict=True)
    return {"ours": summary(first), "theirs": summary(second), "ratio": summary([a / b for a, b in pairs])}


def compiled(function: Callable[..., Any], *args: Any) -> tuple[Callable[..., Any], float]:
    """The function ready to run, and the seconds that tracing and compiling took."""
    import jax

    start = time.perf_counter()
    return jax.jit(function).lower(*args).compile(), time.perf_counter() - start


def launch(case: str, *args: Any, devices: int = 1) -> "subprocess.Popen[str]":
    """Starts `benchmarks.CASE(*args)` in a new process, with that many CPU devices."""
    module, name = f"benchmarks.{case}".rsplit(".", 1)
    code = f"import json, sys, {module} as m; print('\\n' + json.dumps(m.{name}(*json.loads(sys.argv[1]))))"
    return subprocess.Popen(
        [sys.executable, "-c", code, json.dumps(args)],
        cwd=ROOT,
        env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def collect(process: "subprocess.Popen[str]") -> Result:
    """A case's result. A failure is a result too, so that one peer cannot cost the rest."""
    output, errors = process.communicate()
    if process.returncode:
        causes = [line for line in errors.splitlines() if "Error" in line.split(":")[0]]
        return {"failed": (causes or [f"exit status {process.returncode}"])[-1][:200]}
    return json.loads(output.splitlines()[-1])


def isolated(case: str, *args: Any, **options: Any) -> Result:
    return collect(launch(case, *args, **options))


@contextlib.contextmanager
def served(command: list[str], **variables: str) -> Iterator[tuple[str, Callable[[], int]]]:
    """The first line of a process, and a function that has it do its work once more and count the steps."""
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, env=os.environ | variables, **pipes) as process,
    ):

        def work() -> int:
            print(file=process.stdin, flush=True)
            return int(process.stdout.readline())

        yield process.stdout.readline(), work


def machine() -> Result:
    import jax

    from jars.kernels.cpu import target

    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    names = [line.split(":")[1].strip() for line in info.splitlines() if line.startswith("model name")]
    packages = ("jars-es", "jax", "mujoco", "brax", "gymnasium", "llvmlite", "envpool", "evosax")
    installed = {package.name.lower(): package.version for package in importlib.metadata.distributions()}
    return {
        "processor": f"{(names or [platform.machine()])[0]} ({target.host().cpu})",
        "lanes": target.host().width,
        "cores": len(cores()),
        "backend": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "versions": {"python": platform.python_version()}
        | {p: installed[p] for p in packages if p in installed},
    }
