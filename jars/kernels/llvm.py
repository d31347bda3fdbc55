"""What both back ends need of LLVM: the library, and the instruction for each scalar operation."""

import abc
import functools
import struct
from collections import Counter
from typing import Any

import numpy as np

from jars.kernels.ir import BOOL, F32, SPACES, Node

# For floats, signed integers, and unsigned integers or booleans. A name with "@" is an intrinsic.
_OPERATIONS = {
    "add": ("fadd contract", "add", "add"),
    "sub": ("fsub contract", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "max": ("@maximum", "@smax", "@umax"),
    "min": ("@minimum", "@smin", "@umin"),
    "abs": ("@fabs", "@abs", ""),
    "fma": ("@fma", "", ""),
    "sqrt": ("@sqrt", "", ""),
    "floor": ("@floor", "", ""),
    "ceil": ("@ceil", "", ""),
    "rint": ("@roundeven", "", ""),
    "popcount": ("", "@ctpop", "@ctpop"),
    "clz": ("", "@ctlz", "@ctlz"),
}
_KINDS = {"f": 0, "i": 1, "u": 2, "b": 2}


@functools.cache
def binding() -> Any:
    """llvmlite, imported on first use and ready to compile for any processor."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def version() -> str:
    """LLVM's version, which is part of every cache key."""
    return str(binding().llvm_version_info)


def scalar_type(dtype: np.dtype) -> str:
    """LLVM's name for a NumPy type."""
    if dtype.kind == "f":
        return "float" if dtype == F32 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def number(constant: Node) -> str:
    """A constant's value as LLVM spells it, which for any float is the bits of a double."""
    if constant.dtype.kind == "f":
        return f"0x{struct.pack('>d', constant.number).hex()}"
    return str(int(constant.number))


def constant_array(table: Node) -> str:
    """The type and value of a table whose entries are all constants."""
    escaped = table.detail.hex("\\")
    return f'[{len(table.detail)} x i8] c"\\{escaped}", align 8'


def c_name(function: str, dtype: np.dtype) -> str:
    """The name of a function of C's maths library for this type, such as `powf`."""
    return function + ("f" if dtype == F32 else "")


class Writer(abc.ABC):
    """Appends the instructions for nodes to `lines`.

    A back end says how a value is typed (as a vector or a scalar) and where it is found, and writes
    the operations that touch memory or call a library.
    """

    def __init__(self, uses: Counter[Node]) -> None:
        self.uses = uses
        self.lines: list[str] = []
        self.globals: dict[str, str] = {}  # declarations and constant tables, by name
        self._count = 0
        self._special = {
            "copy": lambda node: self.value(node.args[0]),
            "select": self._select,
            "not": self._not,
            "bitcast": lambda node: self._cast("bitcast", node),
            "neg": self._negate,
            "convert": self._convert,
            "libm": self._libm,
            "table": self._table,
            "take": self._take,
            **dict.fromkeys(SPACES, lambda node: ""),
            "put": self._put,
        }

    @abc.abstractmethod
    def type_of(self, dtype: np.dtype) -> str:
        """The LLVM type of a node of this type."""

    @abc.abstractmethod
    def literal(self, text: str, dtype: np.dtype) -> str:
        """The constant of `type_of(dtype)` that has this scalar value in every world."""

    @abc.abstractmethod
    def value(self, node: Node) -> str:
        """The LLVM value that holds a node, after any load that this takes."""

    @abc.abstractmethod
    def _libm(self, node: Node) -> str: ...

    @abc.abstractmethod
    def _table(self, node: Node) -> str: ...

    @abc.abstractmethod
    def _take(self, node: Node) -> str: ...

    @abc.abstractmethod
    def _put(self, node: Node) -> str: ...

    def compute(self, node: Node) -> str:
        """Writes one node's operation, and returns the name of its result."""
        return self._special.get(node.op, self._ordinary)(node)

    def name(self) -> str:
        """A name that no value or label has had yet."""
        self._count += 1
        return f"v{self._count}"

    def assign(self, instruction: str) -> str:
        """Writes an instruction, and returns the name of its result."""
        name = "%" + self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def typed(self, node: Node) -> str:
        """A node as an instruction's operand: its type, then its value."""
        return f"{self.type_of(node.dtype)} {self.value(node)}"

    def call(self, function: str, result: str, *args: tuple[str, str]) -> str:
        """Declares and calls a function. Each argument is a type and a value."""
        self.globals[function] = f"declare {result} @{function}({', '.join(kind for kind, _ in args)})"
        return self.assign(f"call {result} @{function}({', '.join(map(' '.join, args))})")

    def _argument(self, node: Node) -> tuple[str, str]:
        return self.type_of(node.dtype), self.value(node)

    def _suffix(self, dtype: np.dtype) -> str:
        """How an intrinsic's name says which type it is for."""
        return f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"

    def _ordinary(self, node: Node) -> str:
        dtype = node.args[0].dtype
        operation = _OPERATIONS[node.op][_KINDS[dtype.kind]]
        if operation.startswith("@"):
            flag = [("i1", "false")] if operation in ("@abs", "@ctlz") else []
            name = f"llvm.{operation[1:]}.{self._suffix(dtype)}"
            return self.call(name, self.type_of(dtype), *map(self._argument, node.args), *flag)
        # A product with several uses must round once for all of them, or `p - p` might not be 0.
        if operation == "fmul" and self.uses[node] == 1:
            operation += " contract"
        return self.assign(f"{operation} {self.typed(node.args[0])}, {self.value(node.args[1])}")

    def _select(self, node: Node) -> str:
        return self.assign(f"select {', '.join(map(self.typed, node.args))}")

    def _not(self, node: Node) -> str:
        return self.assign(f"xor {self.typed(node.args[0])}, {self.literal('-1', node.dtype)}")

    def _negate(self, node: Node) -> str:
        if node.dtype.kind == "f":
            return self.assign(f"fneg {self.typed(node.args[0])}")
        return self.assign(f"sub {self.type_of(node.dtype)} zeroinitializer, {self.value(node.args[0])}")

    def _cast(self, instruction: str, node: Node) -> str:
        return self.assign(f"{instruction} {self.typed(node.args[0])} to {self.type_of(node.dtype)}")

    def _convert(self, node: Node) -> str:
        source, result = node.args[0].dtype, node.dtype
        if source.kind == "f" and result.kind != "f":
            sign = "s" if result.kind == "i" else "u"
            name = f"llvm.fpto{sign}i.sat.{self._suffix(result)}.{self._suffix(source)}"
            return self.call(name, self.type_of(result), self._argument(node.args[0]))
        if source.kind == "f":
            return self._cast("fptrunc" if result == F32 else "fpext", node)
        if result.kind == "f":
            return self._cast("sitofp" if source.kind == "i" else "uitofp", node)
        if source == BOOL or source.itemsize < result.itemsize:
            return self._cast("sext" if source.kind == "i" else "zext", node)
        return self._cast("trunc" if source.itemsize > result.itemsize else "bitcast", node)
