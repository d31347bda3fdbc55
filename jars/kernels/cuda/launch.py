"""Hands PTX to XLA, which loads it and launches it on its own stream. Only this file needs a real GPU."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jars.kernels.cuda import tiles

# XLA's custom call for a kernel in PTX. It is not a public interface, which is one reason for `checks`.
CALL = "__gpu$xla.gpu.ptx"


class Kernel(NamedTuple):
    """A compiled kernel, as XLA takes it."""

    name: str  # of its entry in the PTX
    ptx: str
    scratch_rows: int


def run(
    kernel: Kernel, operands: Sequence[jax.Array], batched: Sequence[bool], results: Sequence[Any], size: int
) -> list[jax.Array]:
    """Runs `size` worlds. `results` are the shapes and types of one world's."""
    rows = sum(map(tiles.row_count, results)) + kernel.scratch_rows
    buffer = launch(kernel, tiles.pack(operands, batched, size), tiles.tile_count(size), rows)
    return tiles.unpack(buffer, results, size)


def launch(kernel: Kernel, operands: jax.Array, blocks: int, rows: int) -> jax.Array:
    """Starts a block of threads for each tile, and returns the results' buffer. [blocks, rows, TILE]"""
    sizes = {"grid_x": blocks, "grid_y": 1, "grid_z": 1, "block_x": tiles.TILE, "block_y": 1, "block_z": 1}
    return jax.ffi.ffi_call(CALL, jax.ShapeDtypeStruct((blocks, rows, tiles.TILE), np.uint32))(
        operands,
        name=kernel.name,
        kernel_type="ptx",
        kernel_data=kernel.ptx,
        shared_mem_bytes=np.int32(0),
        **{name: np.int32(size) for name, size in sizes.items()},
    )
