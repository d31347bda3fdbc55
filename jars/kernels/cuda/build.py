"""The stages from a program to its PTX: schedule, frame, LLVM text, and LLVM's back end for NVIDIA."""

import marshal

from jars.kernels import compiler
from jars.kernels.cuda import ptx
from jars.kernels.cuda.emit import emit
from jars.kernels.cuda.frame import lay_out
from jars.kernels.cuda.launch import Kernel
from jars.kernels.jaxprs import Program


def kernel_for(program: Program, architecture: str) -> Kernel:
    """Compiles or fetches a program's kernel, for an architecture such as "sm_80". It needs no GPU."""
    name = compiler.kernel_name(program, architecture, ptx.libdevice())

    def build() -> bytes:
        steps = compiler.scheduled(program, "cuda")
        layout = lay_out(steps)
        text = ptx.translate(emit(steps, layout) + ptx.entry(name, layout.size), architecture)
        return marshal.dumps((text, layout.scratch_rows))

    with compiler.lock, compiler.failing_to("compile"):
        return Kernel(name, *marshal.loads(compiler.cached(name, build)))
