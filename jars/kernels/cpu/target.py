"""The processor that kernels are compiled for, and the loading of their object code."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jars.kernels.ir import BOOL
from jars.kernels.llvm import binding

# Loaded code must outlive every XLA executable that calls it.
_libraries: list[Any] = []


class Target(NamedTuple):
    """A processor, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        """Whether the processor has a feature, such as "avx2"."""
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        """Whether it is an x86-64 processor."""
        return self.triple.startswith("x86_64")

    @property
    def is_supported(self) -> bool:
        """Whether the runtime has been written for this kind of processor."""
        return self.triple.startswith(("x86_64", "aarch64", "arm64"))

    @property
    def is_windows(self) -> bool:
        """Whether the code is for Windows."""
        return "windows" in self.triple

    @property
    def width(self) -> int:
        """How many worlds run at once: the float32 lanes of a vector register."""
        return 16 if self.has("avx512dq") else 8 if self.has("avx2") else 4

    @property
    def packs_booleans(self) -> bool:
        """Whether booleans have registers of their own, at one bit a lane."""
        return self.width == 16

    @property
    def registers(self) -> int:
        """How many vector registers hold values between steps. The others hold constants and operands."""
        return 13 if self.is_x86 and self.width < 16 else 29

    def registers_for(self, dtype: np.dtype) -> int:
        """How many of them a value of this type takes."""
        return 2 if dtype.itemsize == 8 else int(dtype != BOOL or not self.packs_booleans)

    def slot_size(self, dtype: np.dtype) -> int:
        """The bytes that a value of this type takes in the frame, for all lanes together."""
        if dtype == BOOL:
            return 2 if self.packs_booleans else 4 * self.width
        return dtype.itemsize * self.width


@functools.cache
def host() -> Target:
    """The processor that this process runs on."""
    llvm = binding()
    triple = llvm.get_process_triple()
    # LLVM's loader takes only ELF objects reliably, also on Windows.
    triple += "-elf" * ("windows" in triple)
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # some systems cannot say, and the processor's name implies them
        features = ""
    # Or LLVM would take a gather apart on AMD's processors, which is slower still.
    features += ",+fast-gather" * ("+avx2" in features)
    return Target(triple, llvm.get_host_cpu_name(), features)


def load(objects: Sequence[bytes], symbol: str) -> int:
    """Links objects into this process for good, and returns a symbol's address."""
    builder = binding().JITLibraryBuilder().add_current_process().export_symbol(symbol)
    for code in objects:
        builder.add_object_img(code)
    _libraries.append(builder.link(_linker(), f"kernel{len(_libraries)}"))
    return _libraries[-1][symbol]


@functools.cache
def _linker() -> Any:
    # JITLink keeps code and constants within reach of each other, which the older loader does not promise.
    # llvmlite has only the older one on Windows.
    return binding().create_lljit_compiler(use_jit_link=not host().is_windows)
