"""How a batch lies in a GPU's memory: one buffer of 32-bit words for the operands, and one for the results.

A buffer is a list of rows. A row holds the same word of 32 neighbouring worlds, a tile, which is what the
32 threads of a warp read together in one access. The rows of a tile follow each other, so a thread finds
all of an operand at constant distances from one address. After a tile's results come its rows of scratch.

The operands' buffer opens with a header: the number of worlds, and for each operand its first row and the
rows from one tile to the next. An operand that all worlds share is one tile, with a step of 0. So neither
the size of a batch nor which operands it shares changes the kernel.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jars.kernels.jaxprs import is_key

TILE = 32


def words_of(dtype: Any) -> int:
    """How many rows one number takes. A narrow type is widened, and of two words the low one is first."""
    return 2 if dtype.itemsize == 8 else 1


def header_words(operand: int) -> tuple[int, int]:
    """Where the header holds an operand's first row, and its step. Word 0 is the number of worlds."""
    return 1 + 2 * operand, 2 + 2 * operand


def header(size: int, rows: Sequence[int], batched: Sequence[bool]) -> np.ndarray:
    """The header of `size` worlds, whose operands take this many rows a tile. [rows, TILE]"""
    words = np.zeros((tile_count(header_words(len(rows))[0]), TILE), np.uint32)
    words.flat[0], first = size, len(words)
    for operand, (count, mapped) in enumerate(zip(rows, batched, strict=True)):
        words.flat[list(header_words(operand))] = first, count * mapped
        first += count * (tile_count(size) if mapped else 1)
    return words


def tile_count(size: int) -> int:
    """How many tiles hold this many worlds."""
    return -(-size // TILE)


def row_count(world: Any) -> int:
    """The rows that an array of one world takes."""
    return math.prod(world.shape) * words_of(world.dtype)


def pack(operands: Sequence[jax.Array], batched: Sequence[bool], size: int) -> jax.Array:
    """The operands' buffer. [rows, TILE]"""
    parts, rows = [], []
    for operand, mapped in zip(operands, batched, strict=True):
        words = _to_words(operand if mapped else operand[None])
        rows.append(count := words.shape[1])
        if mapped:
            words = jnp.pad(words, ((0, -size % TILE), (0, 0))).reshape(tile_count(size), TILE, count)
            parts.append(words.mT.reshape(-1, TILE))
        else:
            parts.append(jnp.broadcast_to(words.T, (count, TILE)))
    return jnp.concatenate([header(size, rows, batched), *parts])


def unpack(buffer: jax.Array, results: Sequence[Any], size: int) -> list[jax.Array]:
    """Arrays [size, ...] from the results' buffer [tiles, rows, TILE]. `results` are one world's types."""
    ends = np.cumsum([row_count(result) for result in results])
    words = buffer[:, : ends[-1]].mT.reshape(len(buffer) * TILE, ends[-1])[:size]
    return [
        _from_words(words[:, end - row_count(result) : end], (size, *result.shape), result.dtype)
        for result, end in zip(results, ends, strict=True)
    ]


def _to_words(array: jax.Array) -> jax.Array:
    """[worlds, ...] to [worlds, rows]"""
    array = jax.random.key_data(array) if is_key(array) else array
    words = (
        array.astype(np.uint32) if array.dtype.itemsize < 4 else lax.bitcast_convert_type(array, np.uint32)
    )
    return words.reshape(len(words), math.prod(words.shape[1:]))


def _from_words(words: jax.Array, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    if words_of(dtype) == 1:
        words = words.reshape(shape)
        return words.astype(dtype) if dtype.itemsize < 4 else lax.bitcast_convert_type(words, dtype)
    pairs = words.reshape(*shape, 2)
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(pairs, impl="threefry2x32")
    return lax.bitcast_convert_type(pairs, dtype)
