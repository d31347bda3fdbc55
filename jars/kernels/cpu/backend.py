"""The stages on a CPU: schedule, frame, LLVM vector code, object code, and an XLA custom call."""

import ctypes
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir

from jars import variables
from jars.kernels import compiler, jaxprs, products
from jars.kernels.cpu import target
from jars.kernels.cpu.emit import emit
from jars.kernels.cpu.frame import lay_out
from jars.kernels.cpu.runtime import ffi_version, runtime
from jars.kernels.ir import UnsupportedError

NAME = "CPU lanes"
_MOST_THREADS = 4096

_registered: set[str] = set()


def lower(context: Any, operands: Any, program: jaxprs.Program, batched: tuple[bool, ...], size: int) -> Any:
    """The custom call that runs `size` worlds of a program. Raises `UnsupportedError` if there is none."""
    # Only a large matrix is read otherwise when it is shared.
    large = (number for number, operand in enumerate(program.types) if products.is_large(operand))
    name = _register(program, tuple(number for number in large if not batched[number]))
    header = np.array([size, min(variables.cores("JARS_THREADS"), _MOST_THREADS), *batched], np.int32)
    context = context.replace(
        avals_in=[jax.core.ShapedArray(header.shape, header.dtype), *map(_physical, context.avals_in)],
        avals_out=[_physical(aval) for aval in context.avals_out],
    )
    return jax.ffi.ffi_lowering(name)(context, mlir.ir_constant(header), *operands)


def llvm_source(program: jaxprs.Program, processor: target.Target, shared: tuple[int, ...] = ()) -> str:
    """The whole LLVM module of a program's kernel: XLA's handler, the threads and the vector code."""
    steps = compiler.scheduled(program, "cpu")
    layout = lay_out(steps, processor, shared)
    return runtime(steps, layout, processor) + "\n" + emit(steps, layout, processor)


def _register(program: jaxprs.Program, shared: tuple[int, ...]) -> str:
    """Compiles or fetches a program's kernel, and returns the name of its custom call."""
    processor = target.host()
    if not processor.is_supported:
        raise UnsupportedError(f"it has no back end for {processor.triple}")
    name = compiler.kernel_name(program, processor, ffi_version(), shared)
    with compiler.lock:
        if name not in _registered:
            with compiler.failing_to("compile"):
                code = compiler.cached(
                    name, lambda: target.compile_object(llvm_source(program, processor, shared), processor)
                )
            with compiler.failing_to("link"):
                handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(target.load(code, "handler"))
                jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            _registered.add(name)
    return name


def _physical(aval: Any) -> Any:
    return jax.core.ShapedArray((*aval.shape, 2), np.uint32) if jaxprs.is_key(aval) else aval
