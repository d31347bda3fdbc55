"""`lanes(f)` equals `vmap(f)` on generated programs, alone and under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec
from programs import assert_same, generate, inputs

from jars.kernels import lanes
from jars.kernels.cpu import frame, target
from jars.kernels.cuda import frame as cuda_frame


def both(use):
    """The results of `use(batcher)` with the kernel and with `vmap`."""
    return use(lambda f, *axes: lanes(f, *axes, strict=True)), use(jax.vmap)


@pytest.mark.parametrize(
    ("seed", "depth"),
    [
        *((seed, 2) for seed in range(15)),
        *(pytest.param(seed, 3, marks=pytest.mark.slow) for seed in (3, 15, 21)),
    ],
)
def test_generated_programs(seed, depth, monkeypatch, either_back_end):
    # Short runs put the cuts between functions in awkward places, and few registers put values on the stack.
    monkeypatch.setattr(cuda_frame, "_REGISTERS", [0, 6, 220][seed % 3])
    monkeypatch.setattr(frame, "_RUN_LENGTH", [3, 30, 600][seed % 3])
    rng = np.random.default_rng(seed)
    program, state = generate(rng, depth), inputs(rng, [[1, 3, 16, 17, 517][seed % 5]])
    assert_same(*both(lambda batch: jax.jit(batch(program))(state)))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("dropped", ["avx512", "avx"])
def test_narrower_vectors(seed, dropped, monkeypatch):
    host = target.host()
    if not host.is_x86:
        pytest.skip("only x86 has several vector widths")
    kept = ["+sse4.2"] + (["+avx2", "+fma"] if dropped == "avx512" and host.has("avx2") else [])
    monkeypatch.setattr(target, "host", lambda: host._replace(cpu="x86-64", features=",".join(kept)))
    rng = np.random.default_rng(100 + seed)
    program, state = generate(rng, depth=2), inputs(rng, [37])
    assert_same(*both(lambda batch: jax.jit(batch(program))(state)))


@pytest.mark.parametrize("outer_axes", [(0, 0), (0, None), (None, 1)])
@pytest.mark.parametrize("inner_axes", [(0, 0), (None, 0)])
def test_under_vmap(outer_axes, inner_axes, either_back_end):
    rng = np.random.default_rng(200)
    program, state = generate(rng, depth=1), list(inputs(rng, [3, 7]))
    for i, (outer, inner) in enumerate(zip(outer_axes, inner_axes, strict=True)):
        state[i] = state[i] if inner == 0 else state[i][:, 0]
        state[i] = state[i][0] if outer is None else np.moveaxis(state[i], 0, outer)

    def use(batch):
        return jax.jit(jax.vmap(batch(lambda *s: program(s), inner_axes), outer_axes))(*state)

    assert_same(*both(use))


@pytest.mark.parametrize("seed", range(2))
def test_under_scan(seed, either_back_end):
    rng = np.random.default_rng(300 + seed)
    program, state = generate(rng, depth=2), inputs(rng, [21])
    assert_same(*both(lambda batch: jax.lax.scan(lambda s, _: (batch(program)(s),) * 2, state, length=3)))


@pytest.mark.parametrize("seed", range(2))
def test_under_shard_map(seed, either_back_end):
    rng = np.random.default_rng(400 + seed)
    program, state = generate(rng, depth=2), inputs(rng, [4 * 9])
    mesh, spec = Mesh(np.array(jax.devices()[:4]), "worlds"), PartitionSpec("worlds")

    # The scan checks that results keep the type that says they vary between devices.
    def twice(batched):
        return lambda state: jax.lax.scan(lambda s, _: (batched(s), None), state, length=2)[0]

    sharded = jax.shard_map(twice(lanes(program, strict=True)), mesh=mesh, in_specs=spec, out_specs=spec)
    assert_same(jax.jit(sharded)(state), jax.jit(twice(jax.vmap(program)))(state))


def test_under_pmap(either_back_end):
    rng = np.random.default_rng(450)
    program, state = generate(rng, depth=2), inputs(rng, [4, 9])
    assert_same(*both(lambda batch: jax.pmap(batch(program))(state)))


@pytest.mark.parametrize("seed", range(2))
def test_under_grad(seed):
    rng = np.random.default_rng(500 + seed)
    program, (ints, floats) = generate(rng, depth=1, differentiable=True), inputs(rng, [5])

    def use(batch):
        def loss(floats, scale):
            return batch(lambda s: program((s[0], s[1] * scale))[1] + s[1] * scale)((ints, floats)).sum()

        return jax.jit(jax.value_and_grad(loss, (0, 1)))(floats, jnp.float32(0.7))

    actual, expected = both(use)
    assert_same(actual, expected)
    assert np.any(np.asarray(actual[1][0]))
