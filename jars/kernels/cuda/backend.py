"""Lowers a batch of worlds for CUDA: build the kernel, check it on the devices, and launch it."""

from typing import Any

import jax
from jax.interpreters import mlir

from jars.kernels.cuda import build, checks, launch, ptx
from jars.kernels.jaxprs import Program

NAME = "CUDA kernel"


def lower(context: Any, operands: Any, program: Program, batched: tuple[bool, ...], size: int) -> Any:
    """The launch that runs `size` worlds of a program. Raises `UnsupportedError` if it cannot be trusted."""
    client = _client(context)
    # With no GPU in sight, the kernel is one that any of them runs.
    architecture = ptx.architecture(
        min(map(_capability, client.devices() if client else ()), default=ptx.OLDEST)
    )
    kernel = build.kernel_for(program, architecture)
    # A client that can only compile has no local device.
    for device in {x.device_kind: x for x in reversed(client.local_devices() if client else ())}.values():
        checks.require(device, architecture, kernel)

    axes = int(any(batched))
    worlds = [jax.ShapeDtypeStruct(aval.shape[axes:], aval.dtype) for aval in context.avals_out]

    def run(*arrays: Any) -> list[Any]:
        results = launch.run(kernel, arrays, batched, worlds, size)
        return results if axes else [result[0] for result in results]

    return mlir.lower_fun(run, multiple_results=True)(context, *operands)


def _client(context: Any) -> Any:
    """The client of the GPUs that the program is for, or None if it is lowered on a machine without them."""
    client = context.module_context.backend
    return client if client is not None and client.platform in ("gpu", "cuda") else None


def _capability(device: Any) -> tuple[int, ...]:
    return tuple(map(int, device.compute_capability.split(".")))
