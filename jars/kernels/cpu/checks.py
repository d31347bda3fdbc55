"""Tries a kernel once on any system but x86-64 Linux. It does so in another process, which may crash."""

import functools
import os
import subprocess
import sys

import jax

from jars._base import processes
from jars.kernels import cache, llvm
from jars.kernels.cpu.target import Target
from jars.kernels.ir import UnsupportedError

_PASSED, _MOST_SECONDS = b"passed", 300
# Only a wrong result or a crash gives a status other than 0 and 1.
_PROGRAM = """
import sys
sys.path[:] = sys.argv[1:]
from jars.kernels import UnsupportedError, lanes, sample
from jars.kernels.cpu import checks
checks.require = lambda processor: None
axes = tuple(0 if mapped else None for mapped in sample.BATCHED)
try:
    sample.compare(lambda function, world: lanes(function, axes, strict=True), has_libm=True)
except UnsupportedError as error:
    print(error, file=sys.stderr)
    sys.exit(2)
"""


def require(processor: Target) -> None:
    """Raises `UnsupportedError` unless kernels are known to work on this processor and system."""
    if not is_proven(processor) and (failure := _failure(processor)):
        raise UnsupportedError(failure)


def is_proven(processor: Target) -> bool:
    """Whether jars' own tests run on such a machine."""
    return processor.is_x86 and "linux" in processor.triple


@functools.cache
def _failure(processor: Target) -> str | None:
    name = f"self_check_{cache.key(processor, jax.__version__, llvm.version(), sys.executable)[:32]}"
    if (verdict := cache.read(name)) is None:
        try:
            done = subprocess.run(
                [sys.executable, "-c", _PROGRAM, *map(str, sys.path)],
                env=os.environ | {"JAX_PLATFORMS": "cpu", "JARS_LANES": "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_MOST_SECONDS,
                **processes.OUT_OF_REACH_OF_CTRL_C,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"the self-check on this processor could not run: {type(error).__name__}"
        said = (done.stderr.decode(errors="replace").strip().splitlines() or [""])[-1]
        if done.returncode == 1:
            return f"the self-check on this processor could not run: {said}"
        failure = said if done.returncode == 2 else f"it crashed with status {done.returncode}"
        cache.write(name, verdict := failure.encode() if done.returncode else _PASSED)
    if verdict == _PASSED:
        return None
    return (
        f"the self-check on this processor did not pass: {verdict.decode()} "
        f"(to check again, delete {cache.folder() / name})"
    )
