"""Writes a schedule as an LLVM function that runs one world, with real branches and loops.

    void @world(ptr addrspace(1) %operands, ptr addrspace(1) %results, ptr addrspace(5) %frame, i32 %index)

`tiles` describes the two buffers. Nothing here is particular to a GPU: `ptx` adds the few lines that are,
and the tests run this same text on a CPU.
"""

import numpy as np

from jars.kernels import llvm
from jars.kernels.cuda import tiles
from jars.kernels.cuda.frame import Layout
from jars.kernels.cuda.tiles import TILE
from jars.kernels.ir import Node, Variable, entries, is_constant_table
from jars.kernels.llvm import scalar_type
from jars.kernels.schedule import Control, Schedule, Step, Store

# Pointers into the GPU's main memory and into a thread's stack. A CPU takes them for any other pointer.
GLOBAL, LOCAL = "ptr addrspace(1)", "ptr addrspace(5)"

# What was read from memory is used again without a new read, for this many steps after its last use.
_REMEMBERED = 64

# How NVIDIA's maths library, libdevice, starts the names of C's functions.
LIBDEVICE = "__nv_"


def emit(program: Schedule, layout: Layout) -> str:
    """The LLVM text of `@world` for a schedule, with its values where `layout` puts them."""
    return _ScalarWriter(program, layout).source


class _ScalarWriter(llvm.Writer):
    """A variable outside the frame is an `alloca`, which LLVM turns into a register."""

    def __init__(self, program: Schedule, layout: Layout) -> None:
        super().__init__(program.uses)
        self.inherits, self.offsets = program.inherits, layout.offsets
        self._values: dict[Node, str] = {}  # of nodes in registers, and the addresses of the variables there
        self._recent: dict[Node, tuple[str, int]] = {}  # of nodes in memory, with the time of the last use
        self._time = 0
        self._allocations: list[str] = []
        self._result_rows: dict[Variable, int] = {}
        rows = 0
        for variable in (variable for variables in program.results for variable in variables):
            self._result_rows[variable] = rows
            rows += tiles.words_of(variable.dtype)
        self._scratch_rows = {space: rows + row for space, row in layout.scratch.items()}

        wanted = self.assign(f"icmp ult i32 %index, {self._header(0)}")
        self.lines += [f"br i1 {wanted}, label %start, label %end", "start:"]
        index = self.assign("zext i32 %index to i64")
        self._tile, self._lane = (self.assign(f"{op} i64 {index}, {TILE}") for op in ("udiv", "urem"))
        self._operands = [self._operand(number) for number in range(len(program.operands))]
        self._results = self._first_word("%results", "0", str(rows + layout.scratch_rows))
        self._write(program.steps)
        parameters = f"{GLOBAL} %operands, {GLOBAL} %results, {LOCAL} %frame, i32 %index"
        self.source = "\n".join(
            [
                *self.globals.values(),
                f"define internal void @world({parameters}) #0 {{",
                *self._allocations,
                *self.lines,
                *("br label %end", "end:", "ret void", "}"),
                "attributes #0 = { alwaysinline nounwind }",
            ]
        )

    def type_of(self, dtype: np.dtype) -> str:
        return scalar_type(dtype)

    def literal(self, text: str, dtype: np.dtype) -> str:
        return text

    def value(self, node: Node) -> str:
        if node.op == "const":
            return llvm.number(node)
        node = node.args[0] if node.op == "final" else node
        if node.op != "input" and node not in self.offsets:
            return (
                self._load(node.dtype, self._address(node)) if node.op == "variable" else self._values[node]
            )
        value, used = self._recent.get(node, ("", 0))
        if not value or self._time - used > _REMEMBERED:
            value = (
                self._read_input(node) if node.op == "input" else self._load(node.dtype, self._address(node))
            )
        self._recent[node] = value, self._time
        return value

    def _write(self, steps: list[Step]) -> None:
        self._recent = {}
        for step in steps:
            self._time += 1
            if isinstance(step, Control):
                self._control(step)
            elif isinstance(step, Store):
                self._store(*step)
            elif step in self.offsets and not entries(step):
                self._keep(step, self.compute(step))
            else:
                self._values[step] = self.compute(step)
        self._recent = {}

    def _control(self, control: Control) -> None:
        # In the frame a variable already stands where the value that it inherits does.
        for variable in (variable for variable in control.variables if variable not in self.offsets):
            if variable in self.inherits:
                self._store(variable, self.inherits[variable])
            elif variable.initial is None:
                # Or the assembler would keep its last value alive around every enclosing loop.
                self._keep(variable, "zeroinitializer")
        test, body, end = self.name(), self.name(), self.name()
        self._recent = {}
        self.lines += [f"br label %{test}", f"{test}:"]
        self.lines += [f"br {self.typed(control.region.condition)}, label %{body}, label %{end}", f"{body}:"]
        self._write(control.body)
        self.lines += [f"br label %{test if control.region.body.is_loop else end}", f"{end}:"]

    def _store(self, variable: Variable, value: Node) -> None:
        if variable in self._result_rows:
            self._write_result(value, self._result_rows[variable])
        elif variable.length:
            assert variable.region.counter is not None
            address = self._entry(variable, self.value(variable.region.counter))
            self.lines.append(f"store {self.typed(value)}, {address}")
        else:
            self._keep(variable, self.value(value))

    def _keep(self, node: Node, value: str) -> None:
        self.lines.append(f"store {scalar_type(node.dtype)} {value}, {self._address(node)}")
        self._recent[node] = value, self._time

    def _load(self, dtype: np.dtype, address: str) -> str:
        return self.assign(f"load {scalar_type(dtype)}, {address}")

    def _address(self, node: Node) -> str:
        """Where a node, a variable or a table stands, as a type and a value."""
        if node in self.offsets:
            return f"{LOCAL} " + self.assign(f"getelementptr i8, {LOCAL} %frame, i32 {self.offsets[node]}")
        if node not in self._values:
            self._values[node] = f"ptr %{(name := self.name())}"
            self._allocations.append(f"%{name} = alloca {scalar_type(node.dtype)}")
        return self._values[node]

    def _entry(self, table: Node, index: str) -> str:
        if table in self._scratch_rows:
            return self._in_scratch(table, index)
        start = self._address(table.args[0] if table.op == "final" else table)
        address = self.assign(f"getelementptr {scalar_type(table.dtype)}, {start}, i32 {index}")
        return f"{GLOBAL if is_constant_table(table) else LOCAL} {address}"

    def _in_scratch(self, space: Node, index: str) -> str:
        """A number of two words lies whole, so that the numbers of a tile fill two rows."""
        count = tiles.words_of(space.dtype)
        word = self.assign(f"mul i64 {self.assign(f'zext i32 {index} to i64')}, {count * TILE}")
        word = self.assign(f"add i64 {word}, {TILE * self._scratch_rows[space]}")
        return self._word(self._results, self.assign(f"add i64 {word}, {self._lane}") if count > 1 else word)

    def _table(self, node: Node) -> str:
        if is_constant_table(node):
            name = "@" + self.name()
            self.globals[name] = f"{name} = private addrspace(1) constant {llvm.constant_array(node)}"
            return f"{GLOBAL} {name}"
        for index, entry in enumerate(node.args):
            self.lines.append(f"store {self.typed(entry)}, {self._entry(node, str(index))}")
        return ""

    def _take(self, node: Node) -> str:
        if node.args[0].op == "operand":
            row = self.assign(f"zext {self.typed(node.args[1])} to i64")
            word = self.assign(f"add i64 {self.assign(f'mul i64 {row}, {TILE}')}, {TILE * node.detail}")
            return self._load(node.dtype, self._word(self._operands[node.args[0].detail[0]], word))
        return self._load(node.dtype, self._entry(node.args[0], self.value(node.args[1])))

    def _put(self, node: Node) -> str:
        value, space, index, token = node.args
        self.lines.append(f"store {self.typed(value)}, {self._entry(space, self.value(index))}")
        return self.value(token)

    def _ordinary(self, node: Node) -> str:
        # LLVM's own remainder for a GPU goes through a rounded quotient, and is not exact.
        if node.op == "rem" and node.dtype.kind == "f":
            return self._library("fmod", node)
        return super()._ordinary(node)

    def _libm(self, node: Node) -> str:
        return self._library(node.detail, node)

    def _library(self, function: str, node: Node) -> str:
        name = LIBDEVICE + llvm.c_name(function, node.dtype)
        return self.call(name, scalar_type(node.dtype), *map(self._argument, node.args))

    def _word(self, start: str, offset: int | str) -> str:
        return f"{GLOBAL} " + self.assign(f"getelementptr inbounds i32, {GLOBAL} {start}, i64 {offset}")

    def _header(self, word: int) -> str:
        return self.assign(f"load i32, {self._word('%operands', word)}")

    def _operand(self, number: int) -> str:
        first, step = (self.assign(f"zext i32 {self._header(x)} to i64") for x in tiles.header_words(number))
        return self._first_word("%operands", first, step)

    def _first_word(self, buffer: str, first_row: str, step: str) -> str:
        """The address of this world's word in the first row of its tile."""
        row = self.assign(f"add i64 {self.assign(f'mul i64 {self._tile}, {step}')}, {first_row}")
        word = self.assign(f"add i64 {self.assign(f'mul i64 {row}, {TILE}')}, {self._lane}")
        return self.assign(f"getelementptr inbounds i32, {GLOBAL} {buffer}, i64 {word}")

    def _read_input(self, node: Node) -> str:
        """Reads it anew at each use: a member's weights are too many to hold in registers."""
        (operand, element), count = node.detail, tiles.words_of(node.dtype)
        low, *high = (
            self.assign(f"load i32, {self._word(self._operands[operand], TILE * row)}")
            for row in range(element * count, (element + 1) * count)
        )
        kind = scalar_type(node.dtype)
        if not high:
            return self.assign(f"{'trunc' if node.dtype.itemsize < 4 else 'bitcast'} i32 {low} to {kind}")
        pair = self.assign(f"insertelement <2 x i32> poison, i32 {low}, i32 0")
        pair = self.assign(f"insertelement <2 x i32> {pair}, i32 {high[0]}, i32 1")
        return self.assign(f"bitcast <2 x i32> {pair} to {kind}")

    def _write_result(self, node: Node, row: int) -> None:
        if tiles.words_of(node.dtype) == 2:
            pair = self.assign(f"bitcast {self.typed(node)} to <2 x i32>")
            words = [self.assign(f"extractelement <2 x i32> {pair}, i32 {half}") for half in (0, 1)]
        else:
            words = [
                self.assign(f"{'zext' if node.dtype.itemsize < 4 else 'bitcast'} {self.typed(node)} to i32")
            ]
        for offset, word in enumerate(words):
            self.lines.append(f"store i32 {word}, {self._word(self._results, TILE * (row + offset))}")
