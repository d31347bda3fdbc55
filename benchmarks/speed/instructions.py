"""Counts the instructions that a step takes with NEON and with AVX2, on any Linux machine.

    apt install qemu-user-static llvm-22 lld-22
    python -m benchmarks.speed.instructions [TASK ...] [--processors neoverse-n1 znver3]

Each task's pretrained policy plays short episodes in a program that holds only the kernel, and qemu lists
every instruction that it runs. `llvm-mca` then plays samples of that list through its model of the processor.
The model knows latencies and ports, but neither caches nor mispredicted branches, so cycles are estimates.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import jars
from benchmarks.harness import parser_for
from jars.kernels import jaxprs, lanes
from jars.kernels.cpu import backend, codegen
from jars.kernels.cpu.target import Target
from jars.kernels.scalar import products
from jars.rollout.segment import Behaviour, Player

WORLDS, STEPS = 16, 10
SAMPLES, SAMPLE_LENGTH = 60, 3000
LLVM = 22
PROCESSORS = {
    name: Target(triple, name, features)
    for triple, features, names in [
        ("aarch64-unknown-linux-gnu", "+neon,-sve,-sve2", ["neoverse-n1", "neoverse-v2"]),
        ("x86_64-unknown-linux-gnu", "+avx2,+fma,+fast-gather", ["znver3"]),
    ]
    for name in names
}
# A call would be charged for its whole function, and some models lack Arm's atomic addition.
_NOT_MODELLED = "bl\t", "call", "ret", "ldadd"

# XLA's call frame has the operands at byte 72 and the results at byte 112. One thread needs no more of it.
_START = """
@call = global [15 x ptr] [{frame}]
@memory = global [{memory} x i8] zeroinitializer
declare ptr @handler(ptr)
define ptr @malloc(i64 %bytes) {{ ret ptr @memory }}
define void @free(ptr %memory) {{ ret void }}
define i32 @sched_yield() {{ ret i32 0 }}
define i32 @usleep(i32 %time) {{ ret i32 0 }}
define void @_start() "stackrealign" {{
  call ptr @handler(ptr @call)
  call void asm sideeffect "{exit}", ""()
  unreachable
}}
"""


class TwoVectors(Target):
    """An Arm processor that keeps two vectors in flight, so that each value takes two registers."""

    width, registers = 8, 14


class Episodes(NamedTuple):
    program: jaxprs.Program
    operands: list[np.ndarray]
    batched: list[bool]
    results: list[np.ndarray]
    steps: int


def episodes_of(task: str) -> Episodes:
    actor = jars.load(f"pretrained:{task}")
    play, behaviour = (
        Player(jars.make(task), actor.controller).episode,
        Behaviour(actor.params, actor.scaling),
    )
    keys, horizon = jax.random.split(jax.random.PRNGKey(0), WORLDS), np.int32(STEPS)
    found = jax.jit(lanes(play, (None, 0, None), strict=True))(behaviour, keys, horizon)
    operands = jax.tree.leaves((behaviour, keys, horizon))
    return Episodes(
        jaxprs.read(jax.make_jaxpr(play)(behaviour, keys[0], horizon)),
        [np.asarray(x) for x in operands],
        [x is keys for x in operands],
        [np.zeros_like(x) for x in jax.tree.leaves(found)],
        int(found.steps.sum()),
    )


def build(episodes: Episodes, processor: Target, path: Path) -> None:
    """Links the kernel with its operands, as a program that needs no library."""
    header = np.int32([WORLDS, 1, *episodes.batched])
    lines = []
    for name, arrays in ("operands", [header, *episodes.operands]), ("results", episodes.results):
        for number, array in enumerate(arrays):
            data = "".join(f"\\{byte:02x}" for byte in array.tobytes())
            lines += [
                f'@{name}.data.{number} = global [{array.nbytes} x i8] c"{data}", align 64',
                f"@{name}.{number} = global [4 x ptr] [{'ptr null, ' * 3}ptr @{name}.data.{number}]",
            ]
        pointers = ", ".join(f"ptr @{name}.{number}" for number in range(len(arrays)))
        lines.append(f"@{name} = global [{len(arrays)} x ptr] [{pointers}]")
    frame = ", ".join({9: "ptr @operands", 14: "ptr @results"}.get(i, "ptr null") for i in range(15))
    leave = "mov $$60, %eax; xor %edi, %edi; syscall" if processor.is_x86 else "mov x8, 93; mov x0, 0; svc 0"
    lines.append(_START.format(frame=frame, memory=2**26, exit=leave))

    large = (number for number, operand in enumerate(episodes.program.types) if products.is_large(operand))
    (kernel,) = backend.llvm_sources(episodes.program, processor, tuple(large))
    ours, start = f"{path}.kernel.o", f"{path}.start.o"
    Path(ours).write_bytes(codegen.compile_object(kernel, *processor))
    # llvmlite cannot assemble the system call for another processor.
    _output([f"llc-{LLVM}", f"-mtriple={processor.triple}", "-filetype=obj", "-o", start], "\n".join(lines))
    _output([f"ld.lld-{LLVM}", "-static", "-o", str(path), ours, start])


def executed(path: Path, processor: Target) -> list[str]:
    """Every instruction that the program runs, in order."""
    listing = _output([f"llvm-objdump-{LLVM}", "-d", "--no-show-raw-insn", str(path)])
    # Comments go, and a label takes the place of each address, which the model cannot read.
    listing = re.sub(r"0x\w+ <.*>", "somewhere", re.sub(r" +(# |// ).*", "", listing))
    found = re.findall(r"^ *([0-9a-f]+): +\t(.*)", listing, re.M)
    at = {int(address, 16): instruction for address, instruction in found}
    qemu = [f"qemu-{processor.triple.partition('-')[0]}-static", "-cpu", "max", "-singlestep"]
    with subprocess.Popen(
        [*qemu, "-d", "exec,nochain", "-D", "/dev/stdout", path], stdout=subprocess.PIPE
    ) as run:
        assert run.stdout is not None
        trace = [at[int(line.split(b"/")[1], 16)] for line in run.stdout]
    if run.returncode:
        raise RuntimeError(f"the kernel ended with status {run.returncode}")
    return trace


def cycles_for_each(trace: list[str], processor: Target) -> float:
    """The cycles that an instruction takes on average, by LLVM's model."""
    lines = []
    for start in np.linspace(0, max(len(trace) - SAMPLE_LENGTH, 0), SAMPLES, dtype=int):
        sample = (x for x in trace[start : start + SAMPLE_LENGTH] if not x.startswith(_NOT_MODELLED))
        lines += ["# LLVM-MCA-BEGIN", *sample, "# LLVM-MCA-END\n"]
    model = [f"llvm-mca-{LLVM}", f"-mtriple={processor.triple}", f"-mcpu={processor.cpu}", "-iterations=1"]
    report = _output([*model, "-all-views=false", "-summary-view"], "\n".join(lines))
    cycles, count = (
        sum(map(int, re.findall(rf"{x}: +(\d+)", report))) for x in ("Total Cycles", "Instructions")
    )
    return cycles / count


def _output(command: list[str], text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    parser = parser_for("speed.instructions", __doc__)
    parser.add_argument("tasks", nargs="*", default=["halfcheetah", "ant", "go1"])
    parser.add_argument("--processors", nargs="+", choices=PROCESSORS, default=list(PROCESSORS))
    parser.add_argument(
        "--two-vectors", action="store_true", help="give NEON eight lanes, in pairs of vectors"
    )
    options = parser.parse_args()
    processors = [PROCESSORS[name] for name in options.processors]
    processors = [TwoVectors(*x) if options.two_vectors and not x.is_x86 else x for x in processors]
    print("| Task | Processor | Lanes | Instructions for a world's step | Estimated cycles |")
    print("|---|---|--:|--:|--:|")
    for task in options.tasks:
        episodes = episodes_of(task)
        for processor in processors:
            with tempfile.TemporaryDirectory() as folder:
                build(episodes, processor, path := Path(folder, "episodes"))
                trace = executed(path, processor)
            count = len(trace) / episodes.steps
            cycles = count * cycles_for_each(trace, processor)
            print(
                f"| {task} | {processor.cpu} | {processor.width} | {count:,.0f} | {cycles:,.0f} |", flush=True
            )


if __name__ == "__main__":
    main()
