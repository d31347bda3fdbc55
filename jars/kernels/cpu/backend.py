"""The stages on a CPU: schedule, frame, LLVM vector code, object code, and an XLA custom call."""

import ctypes
import marshal
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from jars._base import variables
from jars.kernels import compiler, jaxprs
from jars.kernels.cpu import checks, codegen, target
from jars.kernels.cpu.emit import emit
from jars.kernels.cpu.frame import lay_out
from jars.kernels.cpu.runtime import ffi_version, runtime
from jars.kernels.ir import UnsupportedError
from jars.kernels.scalar import products

NAME = "CPU lanes"
_MOST_THREADS, _MOST_MODULES = 4096, 8

_registered: set[str] = set()


def lower(context: Any, operands: Any, program: jaxprs.Program, batched: tuple[bool, ...], size: int) -> Any:
    """The custom call that runs `size` worlds of a program. Raises `UnsupportedError` if there is none."""
    # Only a large matrix is read otherwise when it is shared.
    large = (number for number, operand in enumerate(program.types) if products.is_large(operand))
    shared, processor = tuple(number for number in large if not batched[number]), supported_host()
    name = register(
        compiler.kernel_name(program, processor, ffi_version(), shared),
        lambda: llvm_sources(program, processor, shared, min(variables.cores("JARS_THREADS"), _MOST_MODULES)),
    )
    header = header_for(size, batched)
    context = context.replace(
        avals_in=[jax.core.ShapedArray(header.shape, header.dtype), *map(_physical, context.avals_in)],
        avals_out=[_physical(aval) for aval in context.avals_out],
    )
    return jax.ffi.ffi_lowering(name)(context, mlir.ir_constant(header), *operands)


def llvm_sources(
    program: jaxprs.Program, processor: target.Target, shared: tuple[int, ...] = (), most_modules: int = 1
) -> list[str]:
    """The LLVM modules of a program's kernel: XLA's handler, the threads and the vector code."""
    steps = compiler.scheduled(program, "cpu")
    layout = lay_out(steps, processor, shared)
    first, *others = emit(steps, layout, processor, most_modules)
    return [runtime(steps, layout, processor) + "\n" + first, *others]


def header_for(size: int, batched: Sequence[bool]) -> np.ndarray:
    """A kernel's first operand, which `runtime.ll` describes."""
    return np.array([size, min(variables.cores("JARS_THREADS"), _MOST_THREADS), *batched], np.int32)


def supported_host() -> target.Target:
    """This processor, or an `UnsupportedError`."""
    if not (processor := target.host()).is_supported:
        raise UnsupportedError(f"it has no back end for {processor.triple}")
    checks.require(processor)
    return processor


def register(name: str, sources: Callable[[], list[str]]) -> str:
    """Compiles or fetches the kernel of this name, and makes it known to XLA. Returns the name."""

    def build() -> bytes:
        return marshal.dumps(codegen.compile_objects(sources(), *target.host()))

    with compiler.lock:
        if name not in _registered:
            with compiler.failing_to("compile"):
                objects = marshal.loads(compiler.cached(name, build))
            with compiler.failing_to("link"):
                handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(target.load(objects, "handler"))
                jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            _registered.add(name)
    return name


def _physical(aval: Any) -> Any:
    return jax.core.ShapedArray((*aval.shape, 2), np.uint32) if jaxprs.is_key(aval) else aval
