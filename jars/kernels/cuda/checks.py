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
import jax.numpy as jnp
import numpy as np
from jax import lax

from jars.kernels import cache, compiler, jaxprs, llvm
from jars.kernels.cuda import build, launch, ptx, tiles
from jars.kernels.ir import UnsupportedError

_PASSED = b"passed"
# Several blocks, of which the last is not full.
_WORLDS = 3 * tiles.TILE + 5
_TOLERANCE = 1e-4
_DIFFERS = "differs from that of vmap"
# Failures that are kept: a wrong result, and crashes, which take `vmap` down with them. Others may pass.
_LASTING = _DIFFERS, "CUDA_ERROR_ILLEGAL", "CUDA_ERROR_MISALIGNED", "CUDA_ERROR_LAUNCH_FAILED"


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

    return _failure_of(attempt)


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
    with compiler.failing_to("load or launch"):
        rng = np.random.default_rng(0)
        operands = [
            rng.uniform(-2, 2, (_WORLDS, 300)).astype(np.float32),
            rng.uniform(1, 2, 3).astype(np.float32),
            rng.integers(0, 9, _WORLDS, np.int8),
            rng.integers(0, 2**32, (_WORLDS, 2), np.uint32),
        ]
        batched = (True, False, True, True)
        jaxpr = jax.make_jaxpr(_sample)(*(x[0] if b else x for x, b in zip(operands, batched, strict=True)))
        kernel = build.kernel_for(jaxprs.read(jaxpr), architecture)
        operands = jax.device_put(operands, device)
        ours = jax.device_get(
            jax.jit(lambda *x: launch.run(kernel, x, batched, jaxpr.out_avals, _WORLDS))(*operands)
        )
        theirs = jax.device_get(jax.jit(jax.vmap(_sample, [0 if b else None for b in batched]))(*operands))
    for number, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        tolerance = _TOLERANCE if wanted.dtype.kind == "f" else 0
        if not np.allclose(got, wanted, rtol=tolerance, atol=tolerance):
            raise UnsupportedError(f"its kernel's result {number} {_DIFFERS}")


def _sample(values: jax.Array, shared: jax.Array, trips: jax.Array, seed: jax.Array) -> list[jax.Array]:
    """Something of everything that a kernel can hold, and more live values than a thread has registers."""

    def trip(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        count, x = carry
        x = lax.cond(count % 2 == 0, lambda: jnp.roll(x, 1) * 0.5, lambda: x - shared[0] * x[0] / 4)
        return count - 1, x

    values = lax.while_loop(lambda carry: carry[0] > 0, trip, (trips, values))[1]
    x, y = values[:2]
    smooth = [
        jnp.sin(20 * x),
        jnp.cos(y),
        jnp.exp(-x * x),
        jnp.sqrt(abs(y) + 1) / shared[1],
        jnp.maximum(x, y),
    ]
    if ptx.libdevice():
        smooth += [shared[2] ** x, lax.erf(y)]
    looked_up = values[trips] + jnp.asarray(np.arange(9, dtype=np.float32) ** 2)[trips]
    bits = jax.random.bits(jax.random.wrap_key_data(seed, impl="threefry2x32"), (2,), np.uint32)
    return [values, jnp.stack([*smooth, looked_up]), bits, trips > 3, -trips]
