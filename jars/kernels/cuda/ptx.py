"""From LLVM text to PTX, the assembly language that NVIDIA's driver compiles for the GPU at hand."""

import functools
import importlib.util
import os
from pathlib import Path
from typing import Any

from jars.kernels import llvm
from jars.kernels.cuda.emit import GLOBAL, LIBDEVICE, LOCAL
from jars.kernels.cuda.tiles import TILE
from jars.kernels.ir import UnsupportedError

_TRIPLE = "nvptx64-nvidia-cuda"

# A driver compiles PTX for any later GPU. From 8.0, `max` and `min` that pass NaN on are one instruction.
_ARCHITECTURES = {(8, 0): "sm_80", (7, 5): "sm_75"}
OLDEST = min(_ARCHITECTURES)

# CUDA's limit on the stack of a thread.
_MOST_STACK_BYTES = 512 * 1024

# A block is one warp, so a small batch spreads over the whole GPU, and a finished warp makes room at once.
# Asking for only one block a multiprocessor leaves the assembler all 255 registers.
_ENTRY = f"""
define ptx_kernel void @{{name}}({GLOBAL} noalias %operands, {GLOBAL} noalias %results) #1 {{{{
  %stack = alloca [{{frame_bytes}} x i8], align 8
  %frame = addrspacecast ptr %stack to {LOCAL}
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %first = mul i32 %block, {TILE}
  %index = add i32 %first, %thread
  call void @world({GLOBAL} %operands, {GLOBAL} %results, {LOCAL} %frame, i32 %index)
  ret void
}}}}
attributes #1 = {{{{
  nounwind "nvvm.maxntid"="{TILE}" "nvvm.minctasm"="1" "denormal-fp-math-f32"="preserve-sign,preserve-sign"
}}}}
!llvm.module.flags = !{{{{!0}}}}
!0 = !{{{{i32 4, !"nvvm-reflect-ftz", i32 1}}}}
"""


def architecture(capability: tuple[int, ...]) -> str:
    """The kind of PTX for a GPU of this compute capability."""
    for least, name in _ARCHITECTURES.items():
        if capability >= least:
            return name
    found, needed = (".".join(map(str, version)) for version in (capability, OLDEST))
    raise UnsupportedError(f"the GPU has compute capability {found}, and the CUDA back end needs {needed}")


def entry(name: str, frame_bytes: int) -> str:
    """The LLVM text of the kernel `name`, which calls `@world` once in each thread."""
    if frame_bytes > _MOST_STACK_BYTES:
        raise UnsupportedError(f"it holds {frame_bytes:,} bytes at once, more than a GPU thread's stack")
    return _ENTRY.format(name=name, frame_bytes=frame_bytes)


def translate(source: str, architecture: str) -> str:
    """LLVM's optimizer is skipped: it would undo the frame, and the driver's compiler does the rest."""
    binding = llvm.binding()
    machine = binding.Target.from_triple(_TRIPLE).create_target_machine(cpu=architecture, opt=0)
    module = binding.parse_assembly(source)
    module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
    if wanted := [function.name for function in module.functions if function.name.startswith(LIBDEVICE)]:
        _link_libdevice(module, wanted[0].removeprefix(LIBDEVICE))
    module.verify()
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    # Before the inliner, or it would take the frame apart as well as the variables.
    passes.add_sroa_pass()
    passes.add_always_inliner_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(0)))
    return machine.emit_assembly(module)


@functools.cache
def libdevice() -> Path | None:
    """NVIDIA's maths library as LLVM bitcode. XLA uses the same file, from pip's packages or a toolkit."""
    packages = importlib.util.find_spec("nvidia")
    roots = [
        root
        for folder in (packages and packages.submodule_search_locations) or ()
        for root in Path(folder).iterdir()
    ]
    roots.append(Path(os.environ.get("CUDA_ROOT", "/usr/local/cuda")))
    return next((path for root in roots if (path := root / "nvvm/libdevice/libdevice.10.bc").is_file()), None)


def _link_libdevice(module: Any, needed_for: str) -> None:
    if (path := libdevice()) is None:
        raise UnsupportedError(
            f"it calls {needed_for}, which needs NVIDIA's libdevice: pip install nvidia-nvvm"
        )
    library = llvm.binding().parse_bitcode(path.read_bytes())
    library.triple, library.data_layout = module.triple, module.data_layout
    # The linker takes a function of this kind only if it is called.
    for function in library.functions:
        if not function.is_declaration:
            function.linkage = "linkonce_odr"
    module.link_in(library)
