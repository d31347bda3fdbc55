"""Writes a schedule as an LLVM function that runs one vector of worlds.

    i32 @program(ptr %frame, i32 %live, i32 %fresh)

Masks are integers with one bit a lane. `live` lanes hold a world, and `fresh` ones have just been given
theirs. The result marks the worlds that are not finished: the runtime refills the other lanes and calls
again, and the program then runs its set-up for all lanes, but restarts its main loop in fresh ones only.
"""

import math

from jars.kernels.cpu.frame import Layout, Nest, Run
from jars.kernels.cpu.instructions import VectorWriter
from jars.kernels.cpu.target import Target
from jars.kernels.ir import BOOL, Node
from jars.kernels.schedule import Schedule

# A shorter run stays in the main function, where it saves a call.
_OWN_FUNCTION = 64
# This many characters take LLVM about a second.
_WORTH_A_MODULE = 2_000_000


def emit(program: Schedule, layout: Layout, target: Target, most_modules: int = 1) -> list[str]:
    """Writes a schedule as LLVM functions over vectors of worlds, one function for each run of steps.

    The first module has `@program`. A long schedule's runs are shared out among several, to compile at once.
    """
    emitter = _Emitter(program, layout, target)
    *runs, (_, main) = emitter.functions.items()
    count = min(most_modules, sum(len(body) for _, body in runs) // _WORTH_A_MODULE) or 1
    modules, linkage = (
        [[f"define internal {main}"], *([] for _ in range(count - 1))],
        "internal " * (count == 1),
    )
    # The main function has branches, and takes longer for its length.
    sizes = [2 * len(main)] + [0] * (count - 1)
    for signature, body in runs:
        if number := sizes.index(min(sizes)):
            modules[0].append(f"declare {signature}")
        modules[number].append(f"define {linkage}{body}")
        sizes[number] += len(body)
    # Left to itself, LLVM splits 512-bit vectors on processors that once slowed down for them.
    bits = 32 * target.width
    attributes = f'nounwind noinline "min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}"'
    shared = [*emitter.writer.globals.values(), f"attributes #0 = {{ {attributes} }}"]
    return ["\n".join([*shared, *functions]) for functions in modules]


class _Emitter:
    def __init__(self, program: Schedule, layout: Layout, target: Target) -> None:
        self.refill, self.width = program.refill, target.width
        self.writer = writer = VectorWriter(target, layout, program.uses)
        self.functions: dict[str, str] = {}  # by signature
        self.unfinished = "0"

        writer.lines.append("%waste = alloca i32")
        if self.refill is not None:
            bits = writer.assign(f"trunc i32 %fresh to i{self.width}")
            fresh = writer.assign(f"bitcast i{self.width} {bits} to {writer.type_of(BOOL)}")
            writer.store(fresh, BOOL, writer.address(self.refill.fresh))
        self._blocks(layout.blocks, "%live")
        self._define("i32 @program(ptr noalias %frame, i32 %live, i32 %fresh)", f"ret i32 {self.unfinished}")

    def _define(self, signature: str, last: str) -> None:
        self.functions[signature] = "\n".join([f"{signature} #0 {{", *self.writer.lines, last, "}"])

    def _blocks(self, blocks: list[Run | Nest], active: str) -> None:
        writer = self.writer
        for block in blocks:
            if isinstance(block, Nest):
                self._nest(block, active)
                if self.refill is not None and block.region is self.refill.region:
                    # On a world that is not finished, a later loop might never end.
                    active = writer.assign(f"xor i32 {active}, {self.unfinished}")
            elif len(block.steps) < _OWN_FUNCTION:
                writer.write(block)
            else:
                outer, writer.lines, name = writer.lines, [], writer.name()
                writer.write(block)
                self._define(f"void @{name}(ptr noalias %frame)", "ret void")
                writer.lines = [*outer, f"call void @{name}(ptr %frame)"]

    def _nest(self, nest: Nest, active: str) -> None:
        writer, region = self.writer, nest.region
        test, body, end = writer.name(), writer.name(), writer.name()
        refilled = self.refill is not None and region is self.refill.region
        if refilled:
            writer.lines.append("store i32 0, ptr %waste")
        writer.lines += [f"br label %{test}", f"{test}:"]
        inner = writer.assign(f"and i32 {active}, {self._mask(region.condition)}")
        go = writer.assign(f"icmp ne i32 {inner}, 0")
        if refilled:
            self.unfinished = inner
            go = writer.assign(f"and i1 {go}, {self._patient(active, inner)}")
        writer.lines += [f"br i1 {go}, label %{body}, label %{end}", f"{body}:"]
        self._blocks(nest.body, inner)
        writer.lines += [f"br label %{test if region.body.is_loop else end}", f"{end}:"]

    def _mask(self, condition: Node) -> str:
        writer = self.writer
        bits = writer.assign(f"bitcast {writer.type_of(BOOL)} {writer.load(condition)} to i{self.width}")
        return writer.assign(f"zext i{self.width} {bits} to i32")

    def _patient(self, live: str, running: str) -> str:
        """Whether finished lanes have so far wasted less work than refilling them would cost."""
        assert self.refill is not None
        writer = self.writer
        finished = writer.assign(f"xor i32 {live}, {running}")
        idle = writer.assign(f"call i32 @llvm.ctpop.i32(i32 {finished})")
        waste = writer.assign(f"add i32 {writer.assign('load i32, ptr %waste')}, {idle}")
        writer.lines.append(f"store i32 {waste}, ptr %waste")
        return writer.assign(
            f"icmp ule i32 {waste}, {min(math.floor(self.width * self.refill.patience), 2**30)}"
        )
