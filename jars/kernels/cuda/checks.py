"""Finds out, before a program depends on a kernel, whether this machine can run it.

XLA loads a kernel only when the program around it first runs, and by then it is too late to use `vmap`.
"""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

from jars.kernels import cache, compiler, jaxprs, llvm, sample
from jars.kernels.cuda import build, launch, ptx, tiles
from jars.kernels.ir import UnsupportedError

_PASSED = b"passed"
# Failures that are kept: a wrong result, and crashes, which take `vmap` down with them. Others may pass.
_LASTING = sample.DIFFERS, "CUDA_ERROR_ILLEGAL", "CUDA_ERROR_MISALIGNED", "CUDA_ERROR_LAUNCH_FAILED"


def require(device: Any, architecture: str, kernel: launch.Kernel) -> None:
    """Raises `UnsupportedError` unless the device passes the self-check and can launch this kernel."""
    for check, subject in (_self_check, architecture), (_trial_launch, kernel):
        # JAX's traces, meshes and scoped settings belong to a thread, and the caller's must not reach here.
        with ThreadPoolExecutor(1) as apart:
            failure = apart.submit(check, device, subject).result()
        if failure:
            raise UnsupportedError(failure)


@functools.cache
def _self_check(device: Any, architecture: str) -> str | None:
    """Why a kernel did not equal `vmap` on this kind of device, in this run or an earlier one, if so."""
    versions = jax.__version__, device.client.platform_version, _driver(), llvm.version(), ptx.libdevice()
    name = f"self_check_{cache.key(device.device_kind, architecture, versions)[:32]}"
    verdict = cache.read(name)
    if verdict is None:
        failure = _failure_of(functools.partial(_compare_with_vmap, device, architecture))
        if failure and not any(sign in failure for sign in _LASTING):
            return f"the self-check on {device.device_kind} could not run: {failure}"
        cache.write(name, verdict := failure.encode() if failure else _PASSED)
    if verdict == _PASSED:
        return None
    return (
        f"the self-check on {device.device_kind} did not pass: {verdict.decode()} "
        f"(to check again, delete {cache.folder() / name})"
    )


@functools.cache
def _trial_launch(device: Any, kernel: launch.Kernel) -> str | None:
    """Launches a kernel on no worlds, which has the driver compile it and reserve its threads' stacks."""

    def attempt() -> None:
        with compiler.failing_to(f"load or launch on {device.device_kind}"):
            nothing = jax.device_put(tiles.header(0, [], []), device)
            jax.jit(lambda header: launch.launch(kernel, header, 1, 1))(nothing).block_until_ready()

    failure = _failure_of(attempt)
    is_full = failure and any(sign in failure for sign in ("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY"))
    return f"{failure} (set XLA_PYTHON_CLIENT_PREALLOCATE=false to leave it room)" if is_full else failure


def _failure_of(attempt: Callable[[], None]) -> str | None:
    try:
        attempt()
    except UnsupportedError as error:
        return str(error)
    return None


def _driver() -> str:
    """The driver's version, where the system tells it. It matters, for the driver compiles the PTX."""
    with contextlib.suppress(OSError):
        return Path("/sys/module/nvidia/version").read_text()
    return ""


def _compare_with_vmap(device: Any, architecture: str) -> None:
    def kernel_of(function: Callable[..., Any], world: list[Any]) -> Callable[..., Any]:
        jaxpr = jax.make_jaxpr(function)(*world)
        kernel = build.kernel_for(jaxprs.read(jaxpr), architecture)
        return lambda *x: launch.run(kernel, x, sample.BATCHED, jaxpr.out_avals, sample.WORLDS)

    with compiler.failing_to("load or launch"):
        sample.compare(kernel_of, bool(ptx.libdevice()), device)
