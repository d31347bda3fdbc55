"""Writes straight code as LLVM vector instructions, with one world on each lane."""

from collections import Counter, defaultdict

import numpy as np

from jars.kernels import llvm
from jars.kernels.cpu.frame import Layout, Run
from jars.kernels.cpu.target import Target
from jars.kernels.ir import BOOL, I32, SPACES, Node, entries, is_constant_table
from jars.kernels.llvm import scalar_type
from jars.kernels.schedule import Store, inputs_of

# Within 8 kB of a pointer an AVX-512 instruction has 7 bytes and not 10, which speeds Ant up by 7%.
_WINDOW, _MOST_BASES = 16_384, 8


class VectorWriter(llvm.Writer):
    """Appends instructions to `lines`, in a function whose frame is `%frame`."""

    def __init__(self, target: Target, layout: Layout, uses: Counter[Node]) -> None:
        super().__init__(uses)
        self.target, self.offsets, self.width = target, layout.offsets, target.width
        self._shared = layout.shared
        self._tables: dict[Node, str] = {}
        self._held: dict[Node, str] = {}
        self._corners: dict[tuple[Node, Node], str] = {}
        self._bases: dict[int, str] = {}
        self._writes: dict[tuple[str, int], list[tuple[Node, str]]] = defaultdict(list)  # by their index

    def write(self, run: Run) -> None:
        """Writes the instructions of one run."""
        self._held, self._corners = {}, {}
        self._bases = self._near_bases(run) if self.width == 16 else {}
        for step, released in zip(*run, strict=True):
            if isinstance(step, Store):
                address = self.address(step.variable)
                if step.variable.length:
                    address = self._entry(address, step.variable.dtype, step.variable.region.counter)
                self.store(self.value(step.value), step.value.dtype, address)
            else:
                self._held[step] = self.compute(step)
                if step in self.offsets and not entries(step):
                    self.store(self._held[step], step.dtype, self.address(step))
            for node in released:
                self._held.pop(node, None)
        self._finish_writes()
        self._held, self._bases = {}, {}

    def type_of(self, dtype: np.dtype) -> str:
        """A vector with one element for each lane."""
        return f"<{self.width} x {scalar_type(dtype)}>"

    def literal(self, text: str, dtype: np.dtype) -> str:
        """The vector that has this constant in every lane."""
        return f"splat ({scalar_type(dtype)} {text})"

    def address(self, node: Node) -> str:
        """The address of a node's slot in the frame."""
        start, offset = "%frame", self.offsets[node]
        if base := self._bases.get(offset // _WINDOW):
            start, offset = base, offset % _WINDOW - _WINDOW // 2
        return self.assign(f"getelementptr i8, ptr {start}, i64 {offset}")

    def _near_bases(self, run: Run) -> dict[int, str]:
        """Pointers into the parts of the frame that a run uses most."""
        nodes = [x for step in run.steps for x in (*inputs_of(step), getattr(step, "variable", step))]
        counts = Counter(self.offsets[x] // _WINDOW for x in set(nodes) if x in self.offsets)
        bases = {}
        for window, count in counts.most_common(_MOST_BASES):
            if count >= 3:
                middle = self.assign(f"getelementptr i8, ptr %frame, i64 {window * _WINDOW + _WINDOW // 2}")
                bases[window] = self._opaque(middle)
        return bases

    def value(self, node: Node) -> str:
        """The vector that holds a node, loaded from the frame if an earlier run computed it."""
        if node.op == "const":
            return self.literal(llvm.number(node), node.dtype)
        if node not in self._held:
            self._held[node] = self.load(node)
        return self._held[node]

    def load(self, node: Node) -> str:
        """Reads a vector from the frame."""
        address = self.address(node)
        if node.dtype == BOOL and not self.target.packs_booleans:
            words = self._load(I32, address)
            return self.assign(f"icmp slt {self.type_of(I32)} {words}, zeroinitializer")
        return self._load(node.dtype, address)

    def store(self, value: str, dtype: np.dtype, address: str) -> None:
        """Writes a vector to the frame."""
        if dtype == BOOL and not self.target.packs_booleans:
            value, dtype = self.assign(f"sext {self.type_of(BOOL)} {value} to {self.type_of(I32)}"), I32
        self.lines.append(f"store {self.type_of(dtype)} {value}, ptr {address}, align {self._align(dtype)}")

    def _load(self, dtype: np.dtype, address: str) -> str:
        # Volatile, or LLVM would keep the earlier load of a value that `registers` has let go. It would
        # also turn a stored `select` into a masked store, which before AVX-512 is microcode on AMD.
        return self.assign(f"load volatile {self.type_of(dtype)}, ptr {address}, align {self._align(dtype)}")

    def _align(self, dtype: np.dtype) -> int:
        return min(self.target.slot_size(dtype), 64)

    def _suffix(self, dtype: np.dtype) -> str:
        return f"v{self.width}{super()._suffix(dtype)}"

    def _ordinary(self, node: Node) -> str:
        if node.op in ("max", "min") and node.dtype.kind == "f" and self.target.is_x86:
            return self._extreme(node)
        if node.op == "least":
            name = f"llvm.vector.reduce.umin.{self._suffix(node.dtype)}"
            return self._spread(
                self.call(name, scalar_type(node.dtype), self._argument(*node.args)), node.dtype
            )
        return super()._ordinary(node)

    def _extreme(self, node: Node) -> str:
        """x86's own instruction passes on a NaN in one argument only."""
        (a, b), mask, vector = node.args, self.type_of(BOOL), self.type_of(node.dtype)
        wins = self.assign(f"fcmp {'ogt' if node.op == 'max' else 'olt'} {self.typed(b)}, {self.value(a)}")
        result = self.assign(f"select {mask} {wins}, {self.typed(b)}, {self.typed(a)}")
        if b.number is not None and b.number == b.number:
            return result
        is_nan = self.assign(f"fcmp uno {self.typed(b)}, {self.value(b)}")
        return self.assign(f"select {mask} {is_nan}, {self.typed(b)}, {vector} {result}")

    def _libm(self, node: Node) -> str:
        scalar, result = scalar_type(node.dtype), "poison"
        for lane in range(self.width):
            args = [(scalar, self.assign(f"extractelement {self.typed(x)}, i32 {lane}")) for x in node.args]
            value = self.call(llvm.c_name(node.detail, node.dtype), scalar, *args)
            result = self.assign(
                f"insertelement {self.type_of(node.dtype)} {result}, {scalar} {value}, i32 {lane}"
            )
        return result

    def _table(self, node: Node) -> str:
        if is_constant_table(node):
            name = self._tables[node] = "@" + self.name()
            self.globals[name] = f"{name} = private constant {llvm.constant_array(node)}"
            return name
        start = self.address(node)
        for index, entry in enumerate(node.args):
            address = self.assign(f"getelementptr {self.type_of(node.dtype)}, ptr {start}, i64 {index}")
            self.store(self.value(entry), node.dtype, address)
        return start

    def _entry(self, start: str, dtype: np.dtype, index: Node | None) -> str:
        """The address of a table's entry, at an index that all worlds share."""
        assert index is not None
        position = self.assign(f"extractelement {self.typed(index)}, i32 0")
        return self.assign(f"getelementptr {self.type_of(dtype)}, ptr {start}, i32 {position}")

    def _take(self, node: Node) -> str:
        (table, index), scalar, vector = node.args[:2], scalar_type(node.dtype), self.type_of(node.dtype)
        if table.op in SPACES:
            self._finish_writes()
        is_scalar = table in self._tables or table in self._shared
        if table.op == "operand":
            element = scalar if is_scalar else vector
            address = self.assign(
                f"getelementptr {element}, ptr {self._corner(table, index)}, i64 {node.detail}"
            )
        elif index.uniform and is_scalar:
            position = self.assign(f"extractelement {self.typed(index)}, i32 0")
            address = self.assign(f"getelementptr {scalar}, ptr {self._tables[table]}, i32 {position}")
        elif index.uniform:
            address = self._entry(self.address(table), node.dtype, index)
        else:
            return self._gather(node)
        if not is_scalar:
            return self._load(node.dtype, address)
        # A matrix's entries are read in the order that was chosen.
        value = self.assign(f"load {'volatile ' * (table in self._shared)}{scalar}, ptr {address}")
        return self._spread(value, node.dtype)

    def _gather(self, node: Node) -> str:
        (table, index), scalar, numbers = node.args[:2], scalar_type(node.dtype), self.type_of(I32)
        places, vector = self.value(index), self.type_of(node.dtype)
        if table not in self._tables:
            lanes = ", ".join(f"i32 {lane}" for lane in range(self.width))
            rows = self.assign(f"mul {numbers} {places}, {self.literal(str(self.width), I32)}")
            places = self.assign(f"add {numbers} {rows}, <{lanes}>")
        start = self._tables.get(table) or self.address(table)
        return self.call(
            f"llvm.masked.gather.{self._suffix(node.dtype)}.v{self.width}p0",
            vector,
            (
                f"<{self.width} x ptr>",
                self.assign(f"getelementptr {scalar}, ptr {start}, {numbers} {places}"),
            ),
            ("i32", str(node.dtype.itemsize)),
            (self.type_of(BOOL), self.literal("true", BOOL)),
            (vector, "zeroinitializer"),
        )

    def _corner(self, operand: Node, index: Node) -> str:
        """The address of an operand's entry, from which many others are reached."""
        if (operand, index) not in self._corners:
            if operand in self._shared:
                start = self.assign(f"load ptr, ptr {self.address(operand)}")
                position = self.assign(f"extractelement {self.typed(index)}, i32 0")
                address = self.assign(
                    f"getelementptr {scalar_type(operand.dtype)}, ptr {start}, i32 {position}"
                )
            else:
                address = self._entry(self.address(operand), operand.dtype, index)
            self._corners[operand, index] = self._opaque(address)
        return self._corners[operand, index]

    def _opaque(self, pointer: str) -> str:
        """The same pointer in a register of its own, which LLVM cannot fold into longer addresses."""
        return self.assign(f'call ptr asm "", "=r,0"(ptr {pointer}) memory(none)')

    def _put(self, node: Node) -> str:
        value, space, index, token = node.args
        if index.uniform:
            self._finish_writes()
            self.store(self.value(value), value.dtype, self._entry(self.address(space), value.dtype, index))
        else:
            key = self.value(index), node.detail
            if any(space is x for other, row in self._writes.items() if other != key for x, _ in row):
                self._finish_writes()
            self._writes[key].append((space, self.value(value)))
        return self.value(token)

    def _finish_writes(self) -> None:
        """Lanes write to few different rows, so each of those gets whole vectors under a mask."""
        numbers, flags, bits = self.type_of(I32), self.type_of(BOOL), f"i{self.width}"
        for (index, unused), columns in self._writes.items():
            before, test, body, end, rest = (self.name() for _ in range(5))
            wanted = self.assign(f"icmp ne {numbers} {index}, {self.literal(str(unused), I32)}")
            first = self.assign(f"bitcast {flags} {wanted} to {bits}")
            self.lines += [f"br label %{before}", f"{before}:", f"br label %{test}", f"{test}:"]
            left = self.assign(f"phi {bits} [{first}, %{before}], [%{rest}, %{body}]")
            self.lines += [f"br i1 {self.assign(f'icmp ne {bits} {left}, 0')}, label %{body}, label %{end}"]
            self.lines.append(f"{body}:")
            lane = self.call(f"llvm.cttz.{bits}", bits, (bits, left), ("i1", "true"))
            row = self.assign(f"extractelement {numbers} {index}, {bits} {lane}")
            same = self.assign(f"icmp eq {numbers} {index}, {self._spread(row, I32)}")
            for space, value in columns:
                vector = self.type_of(space.dtype)
                address = self.assign(f"getelementptr {vector}, ptr {self.address(space)}, i32 {row}")
                old = self._load(space.dtype, address)
                new = self.assign(f"select {flags} {same}, {vector} {value}, {vector} {old}")
                self.store(new, space.dtype, address)
            done = self.assign(f"bitcast {flags} {same} to {bits}")
            self.lines += [f"%{rest} = xor {bits} {left}, {done}", f"br label %{test}", f"{end}:"]
        self._writes.clear()

    def _spread(self, value: str, dtype: np.dtype) -> str:
        """The vector that has one value in every lane."""
        vector = self.type_of(dtype)
        first = self.assign(f"insertelement {vector} poison, {scalar_type(dtype)} {value}, i32 0")
        return self.assign(
            f"shufflevector {vector} {first}, {vector} poison, {self.type_of(I32)} zeroinitializer"
        )
