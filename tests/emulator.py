"""Runs the CUDA back end on a CPU.

All of it runs as it would for a GPU: the emitter, LLVM's translation to PTX, the packing of operands, the
self-check and the launch's sizes. Only XLA's call is replaced. In its place the kernel's own LLVM text is
compiled for this processor, with the block and the thread as arguments, and called once for each thread.
"""

import base64
import contextlib
import ctypes
import functools
import re
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

from benchmarks.speed import assembly
from jars.kernels import cache, llvm, primitive
from jars.kernels.cpu import runtime, target
from jars.kernels.cuda import backend, checks, launch, ptx
from jars.kernels.cuda.emit import GLOBAL, LIBDEVICE

BACK_ENDS = ["cpu", pytest.param("cuda", marks=pytest.mark.slow)]

# The object code rides in a comment of the PTX, and so goes through the cache with it.
_MARK = "\n// for a CPU: "
_POISON, _GUARD = 0xDEADBEEF, 1024

_BLOCKS = f"""
define void @blocks({GLOBAL} %operands, {GLOBAL} %results, i32 %first, i32 %end, i32 %threads) {{
entry:
  %mode = call i64 @flush_denormals()
  %start = mul i32 %first, %threads
  %stop = mul i32 %end, %threads
  br label %run
run:
  %index = phi i32 [%start, %entry], [%next, %run]
  %ctaid = udiv i32 %index, %threads
  %tid = urem i32 %index, %threads
  call void @NAME(i32 %ctaid, i32 %tid, {GLOBAL} %operands, {GLOBAL} %results)
  %next = add i32 %index, 1
  %more = icmp ult i32 %next, %stop
  br i1 %more, label %run, label %done
done:
  call void @restore_mode(i64 %mode)
  ret void
}}
"""


@contextlib.contextmanager
def emulated_cuda(capability="9.0", assemble=True):
    """Within it, `lanes` takes the CUDA back end. It yields a list of the launches that are lowered.

    With `assemble`, ptxas must accept every kernel too, where it is installed.
    """
    translate, key, real_call = ptx.translate, cache.key, jax.ffi.ffi_call
    launched, caller = [], threading.current_thread()

    def translate_for_both(source, architecture):
        text = translate(source, architecture)
        if "double" not in source:
            assert not re.search(r"\.f64\b", text), "a float32 kernel holds float64"
        if assemble and assembly.ptxas():
            assembly.assemble(text, "sm_" + capability.replace(".", ""))
        return text + _MARK + base64.b64encode(_object_code(source)).decode()

    def ffi_call(name, result, **options):
        if name != launch.CALL:
            return real_call(name, result, **options)

        def call(operands, **attributes):
            # The checks of a device run in a thread of their own.
            if threading.current_thread() is caller:
                launched.append(attributes["name"])
            return jax.pure_callback(functools.partial(_launch, result, attributes), result, operands)

        return call

    gpu = types.SimpleNamespace(compute_capability=capability)
    client = types.SimpleNamespace(devices=lambda: [gpu], local_devices=jax.local_devices)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(primitive.cpu, "lower", backend.lower)
        patch.setattr(primitive.cpu, "NAME", backend.NAME)
        patch.setattr(backend, "_client", lambda context: client)
        patch.setattr(ptx, "translate", translate_for_both)
        patch.setattr(cache, "key", lambda *parts: key("emulated", *parts))
        patch.setattr(jax.ffi, "ffi_call", ffi_call)
        forget()
        try:
            yield launched
        finally:
            forget()


@contextlib.contextmanager
def on_back_end(name, **options):
    """For a fixture that runs the same tests on each of `BACK_ENDS`."""
    if name == "cpu":
        yield
        return
    with emulated_cuda(**options) as launched:
        yield
    assert launched, "no kernel ran"


def forget():
    """As in a new process, nothing has been lowered or checked."""
    jax.clear_caches()
    checks._self_check.cache_clear()
    checks._trial_launch.cache_clear()


def _object_code(source):
    (name,) = re.findall(r"define ptx_kernel void @(\w+)\(", source)
    source = source.replace(f"ptx_kernel void @{name}(", f"void @{name}(i32 %ctaid, i32 %tid, ")
    source = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(ctaid|tid)\.x\(\)", r"add i32 %\1, 0", source)
    processor = target.host()
    modes = runtime._X86_MODE if processor.is_x86 else runtime._ARM_MODE
    module = llvm.binding().parse_assembly(
        source.replace("@" + LIBDEVICE, "@") + modes + _BLOCKS.replace("NAME", name)
    )
    module.triple = processor.triple
    kind = llvm.binding().Target.from_triple(processor.triple)
    machine = kind.create_target_machine(processor.cpu, processor.features, reloc="pic", codemodel="small")
    return machine.emit_object(module)


@functools.cache
def _loaded(text):
    address = target.load([base64.b64decode(text.rpartition(_MARK)[2])], "blocks")
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 2, *[ctypes.c_int32] * 3)(address)


def _launch(result, attributes, operands):
    text, blocks, threads = attributes["kernel_data"], int(attributes["grid_x"]), int(attributes["block_x"])
    assert f".entry {attributes['name']}(" in text and f".maxntid {threads}" in text
    operands = np.ascontiguousarray(operands)
    # A word that no thread writes, or one written past either end, shows.
    memory = np.full(result.size + 2 * _GUARD, _POISON, np.uint32)
    results, run = memory[_GUARD:-_GUARD], _loaded(text)
    with ThreadPoolExecutor(2) as pool:
        list(
            pool.map(
                lambda i: run(operands.ctypes.data, results.ctypes.data, i, i + 1, threads), range(blocks)
            )
        )
    assert np.all(memory[:_GUARD] == _POISON) and np.all(memory[-_GUARD:] == _POISON)
    return results.reshape(result.shape)
