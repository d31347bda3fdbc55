"""The function on which a back end proves itself, on a machine where it has not run before."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jars.kernels.ir import UnsupportedError

DIFFERS = "differs from that of vmap"
BATCHED = True, False, True, True
# Several of a GPU's blocks or a CPU's vectors, of which the last is not full.
WORLDS = 101
_TOLERANCE = 1e-4


def compare(kernel_of: Callable[..., Callable[..., Any]], has_libm: bool, device: Any = None) -> None:
    """Raises `UnsupportedError` unless `kernel_of(function, one world's operands)` equals `vmap`."""

    def function(*operands: jax.Array) -> list[jax.Array]:
        return _sample(has_libm, *operands)

    rng = np.random.default_rng(0)
    operands: Sequence[Any] = [
        rng.uniform(-2, 2, (WORLDS, 300)).astype(np.float32),
        rng.uniform(1, 2, 3).astype(np.float32),
        rng.integers(0, 9, WORLDS, np.int8),
        rng.integers(0, 2**32, (WORLDS, 2), np.uint32),
    ]
    kernel = kernel_of(function, [x[0] if mapped else x for x, mapped in zip(operands, BATCHED, strict=True)])
    operands = jax.device_put(operands, device)
    by_vmap = jax.vmap(function, [0 if mapped else None for mapped in BATCHED])
    ours, theirs = (jax.device_get(jax.jit(run)(*operands)) for run in (kernel, by_vmap))
    for number, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        tolerance = _TOLERANCE if wanted.dtype.kind == "f" else 0
        if not np.allclose(got, wanted, rtol=tolerance, atol=tolerance):
            raise UnsupportedError(f"its kernel's result {number} {DIFFERS}")


def _sample(
    has_libm: bool, values: jax.Array, shared: jax.Array, trips: jax.Array, seed: jax.Array
) -> list[jax.Array]:
    """Something of everything that a kernel can hold, and more live values than a thread has registers."""

    def trip(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        count, x = carry
        x = lax.cond(count % 2 == 0, lambda: jnp.roll(x, 1) * 0.5, lambda: x - shared[0] * x[0] / 4)
        return count - 1, x

    values = lax.while_loop(lambda carry: carry[0] > 0, trip, (trips, values))[1]
    x, y = values[:2]
    smooth = [
        jnp.sin(20 * x),
        jnp.cos(y),
        jnp.exp(-x * x),
        jnp.sqrt(abs(y) + 1) / shared[1],
        jnp.maximum(x, y),
    ]
    if has_libm:
        smooth += [shared[2] ** x, lax.erf(y)]
    looked_up = values[trips] + jnp.asarray(np.arange(9, dtype=np.float32) ** 2)[trips]
    bits = jax.random.bits(jax.random.wrap_key_data(seed, impl="threefry2x32"), (2,), np.uint32)
    return [values, jnp.stack([*smooth, looked_up]), bits, trips > 3, -trips]
