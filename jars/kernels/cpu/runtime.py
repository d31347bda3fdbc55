"""Completes `runtime.ll` for one program: its sizes, and the code that copies its operands and results."""

import functools
import re
import string
from collections.abc import Sequence
from pathlib import Path

import jax

from jars.kernels.cpu.frame import Layout
from jars.kernels.cpu.target import Target
from jars.kernels.ir import Node, UnsupportedError, entries
from jars.kernels.schedule import Schedule

# Waking another thread pays from about this many vector operations.
_WORTH_A_THREAD = 50_000

_X86_MODE = """
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define internal i64 @flush_denormals() {
  %at = alloca i64
  store i64 0, ptr %at
  call void @llvm.x86.sse.stmxcsr(ptr %at)
  %old = load i64, ptr %at
  %new = or i64 %old, 32832
  call void @restore_mode(i64 %new)
  ret i64 %old
}
define internal void @restore_mode(i64 %mode) {
  %at = alloca i64
  store i64 %mode, ptr %at
  call void @llvm.x86.sse.ldmxcsr(ptr %at)
  ret void
}
"""

_ARM_MODE = """
declare i64 @llvm.aarch64.get.fpcr()
declare void @llvm.aarch64.set.fpcr(i64)
define internal i64 @flush_denormals() {
  %old = call i64 @llvm.aarch64.get.fpcr()
  %new = or i64 %old, 16777216
  call void @llvm.aarch64.set.fpcr(i64 %new)
  ret i64 %old
}
define internal void @restore_mode(i64 %mode) {
  call void @llvm.aarch64.set.fpcr(i64 %mode)
  ret void
}
"""

# Copies one world's elements between a buffer and a lane. A shared operand is copied once to each lane.
_COPY = """
define internal void @{name}(ptr %job, i64 %slot, ptr %slots, i64 %count, i64 %lane, i64 %world, i1 %first) {{
entry:
  %data.at = getelementptr %Job, ptr %job, i32 0, i32 5, i64 %slot, i32 0
  %batched.at = getelementptr %Job, ptr %job, i32 0, i32 5, i64 %slot, i32 1
  %data = load ptr, ptr %data.at
  %batched = load i64, ptr %batched.at
  %row = mul i64 %world, %batched
  %skipped = mul i64 %row, %count
  %elements = getelementptr {type}, ptr %data, i64 %skipped
  %differs = icmp ne i64 %batched, 0
  %needed = or i1 %differs, %first
  br i1 %needed, label %copy, label %return
copy:
  %i = phi i64 [0, %entry], [%next, %copy]
  %buffer = getelementptr {type}, ptr %elements, i64 %i
  %frame = getelementptr [{width} x {type}], ptr %slots, i64 %i, i64 %lane
  %value = load {type}, ptr {source}, align 1
  store {type} %value, ptr {destination}, align 1
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %copy, label %return
return:
  ret void
}}
"""


@functools.cache
def ffi_version() -> tuple[int, int]:
    """The version of XLA's C interface. Within a major version its structs only grow at the end."""
    try:
        header = Path(jax.ffi.include_dir(), "xla", "ffi", "api", "c_api.h").read_text("latin-1")
    except OSError:
        header = ""
    found = re.search(r"#define XLA_FFI_API_MAJOR (\d+).*#define XLA_FFI_API_MINOR (\d+)", header, re.DOTALL)
    if found is None or int(found[1]) != 0 or int(found[2]) < 3:
        raise UnsupportedError("this JAX has a version of XLA's call interface that it does not know")
    return int(found[1]), int(found[2])


def runtime(program: Schedule, layout: Layout, target: Target) -> str:
    """The LLVM text that takes XLA's call, shares out worlds to threads, and moves them into lanes."""
    operands, results = len(program.operands), len(program.results)
    parts = [
        handler(target, operands, results, width=target.width, frame_bytes=layout.size, cost=program.cost),
        _move("in", program.operands, 0, layout, target),
        _move("out", program.results, operands, layout, target),
    ]
    return "\n".join(parts)


def handler(target: Target, operands: int, results: int, *, width: int, frame_bytes: int, cost: int) -> str:
    """All but `@program`, `@move_in` and `@move_out`. `cost` counts a call's vector operations."""
    buffers = operands + results
    major, minor = ffi_version()
    sizes = {
        "MAJOR": major,
        "MINOR": minor,
        "WIDTH": width,
        "ALL_LANES": 2**width - 1,
        "BUFFERS": buffers,
        "JOB_BYTES": (48 + 16 * buffers) // 64 * 64 + 128,
        "FRAME_BYTES": frame_bytes + 64,
        "YIELD": "SwitchToThread" if target.is_windows else "sched_yield",
        # The shortest sleep on Windows is longer than most calls.
        "SLEEP": "@SwitchToThread()" if target.is_windows else "@usleep(i32 40)",
        "WORLDS_PER_THREAD": width * -(-_WORTH_A_THREAD // max(cost, 1)),
    }
    parts = [
        string.Template(Path(__file__).with_suffix(".ll").read_text()).substitute(sizes),
        _X86_MODE if target.is_x86 else _ARM_MODE,
        _list_buffers(operands, results),
    ]
    return "\n".join(parts)


def _list_buffers(operands: int, results: int) -> str:
    lines = ["define internal void @list_buffers(ptr %job, ptr %header, ptr %operands, ptr %results) {"]
    for i in range(operands):
        lines += [
            f"%at.{i} = getelementptr i32, ptr %header, i64 {i + 2}",
            f"%batched.{i} = load i32, ptr %at.{i}",
            f"call void @note_buffer(ptr %job, i64 {i}, ptr %operands, i64 {i + 1}, i32 %batched.{i})",
        ]
    lines += [
        f"call void @note_buffer(ptr %job, i64 {operands + i}, ptr %results, i64 {i}, i32 1)"
        for i in range(results)
    ]
    return "\n".join([*lines, "ret void", "}"])


def _move(
    way: str, buffers: Sequence[Sequence[Node]], first_slot: int, layout: Layout, target: Target
) -> str:
    source, destination = ("%buffer", "%frame") if way == "in" else ("%frame", "%buffer")
    copiers = {}
    lines = [f"define internal void @move_{way}(ptr %job, ptr %frame, i64 %lane, i64 %world, i1 %first) {{"]
    for slot, nodes in enumerate(buffers, first_slot):
        if not nodes:
            continue
        lines.append(f"%slots.{slot} = getelementptr i8, ptr %frame, i64 {layout.offsets[nodes[0]]}")
        if nodes[0] in layout.shared:
            lines += [
                f"%data.at.{slot} = getelementptr %Job, ptr %job, i32 0, i32 5, i64 {slot}, i32 0",
                f"%data.{slot} = load ptr, ptr %data.at.{slot}",
                f"store ptr %data.{slot}, ptr %slots.{slot}",
            ]
            continue
        element, count = f"i{8 * nodes[0].dtype.itemsize}", entries(nodes[0]) or len(nodes)
        name = f"copy_{way}_{element}"
        copiers[name] = _COPY.format(
            name=name, type=element, width=target.width, source=source, destination=destination
        )
        lines.append(
            f"call void @{name}(ptr %job, i64 {slot}, ptr %slots.{slot}, i64 {count}, "
            "i64 %lane, i64 %world, i1 %first)"
        )
    return "\n".join([*copiers.values(), *lines, "ret void", "}"])
