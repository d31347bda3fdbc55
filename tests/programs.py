"""Random programs with nested loops and branches, for holding `lanes` against `vmap`.

A state is integers and floats. Decisions hang on the integers alone, so that rounding cannot send the
two sides down different paths, and float operations contract, so that it cannot grow.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SIZE = 4


def inputs(rng, batch):
    return rng.integers(-50, 50, (*batch, SIZE), np.int32), rng.normal(size=(*batch, SIZE)).astype(np.float32)


def generate(rng, depth=3, differentiable=False):
    """A function from a state (integers, floats) to another."""
    kinds = [_arithmetic, _shuffle, _constant, _indexed]
    if depth:
        kinds += [_cond, _one_armed, _guarded_twice, _switch, _scan] + [_while, _while] * (not differentiable)

    def inner():
        return generate(rng, depth - 1, differentiable)

    stages = [kinds[rng.integers(len(kinds))](rng, inner) for _ in range(rng.integers(2, 4))]

    def program(state):
        for stage in stages:
            state = stage(state)
        return state

    return program


def assert_same(actual, expected, tolerance=2e-5):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if jnp.issubdtype(want.dtype, jax.dtypes.prng_key):
            got, want = jax.random.key_data(got), jax.random.key_data(want)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def _arithmetic(rng, inner):
    factors = rng.integers(-2, 4, SIZE, np.int32)
    matrix = rng.choice([0, 0, 0.25, -0.25], (SIZE, SIZE)).astype(np.float32)
    squash = [jnp.sin, jnp.cos, jnp.tanh, lambda x: jnp.maximum(x, -0.3)][rng.integers(4)]
    return lambda s: (s[0] * factors + jnp.roll(s[0], 1) // 3 + 1, squash(matrix @ s[1] + (s[0] % 5) / 7))


def _shuffle(rng, inner):
    first, second = rng.permutation(SIZE), rng.integers(SIZE, size=SIZE)
    return lambda s: (s[0][first], s[1][second])


def _constant(rng, inner):
    index, value = int(rng.integers(SIZE)), float(rng.choice([0, 0, 1, -0.5]))
    return lambda s: (s[0], s[1].at[index].set(value))


def _indexed(rng, inner):
    a, b = map(int, rng.integers(SIZE, size=2))
    return lambda s: (s[0].at[s[0][a] % SIZE].add(7), s[1].at[b].set(s[1][s[0][b] % SIZE]))


def _test(rng):
    # A large modulus gives branches that whole vectors skip.
    index, modulus = int(rng.integers(SIZE)), int(rng.choice([2, 3, 29]))
    return lambda s: s[0][index] % modulus == 0


def _cond(rng, inner):
    test, yes, no = _test(rng), inner(), inner()
    return lambda s: lax.cond(test(s), yes, no, s)


def _one_armed(rng, inner):
    test, yes, no = _test(rng), inner(), _shuffle(rng, inner) if rng.integers(2) else lambda s: s
    return lambda s: lax.cond(test(s), yes, no, s)


def _guarded_twice(rng, inner):
    """One branch makes a value that only a later branch on the same test uses."""
    test, first, second = _test(rng), inner(), inner()

    def stage(s):
        taken = test(s)
        prepared = lax.cond(taken, first, lambda s: jax.tree.map(lambda x: x * 0, s), s)
        return lax.cond(taken, lambda: second(prepared), lambda: s)

    return stage


def _switch(rng, inner):
    branches = [inner(), lambda s: s, inner()]
    return lambda s: lax.switch(s[0][0] % 5 - 1, branches, s)


def _scan(rng, inner):
    body, reverse, unroll = inner(), bool(rng.integers(2)), bool(rng.integers(4) == 0)
    table = rng.integers(0, 9, SIZE, np.int32)

    def step(s, x):
        s = body((s[0] + x[0], s[1] / 2 + x[1] / 4))
        return s, (s[1][0], s[0][1] % 2 == 0)

    def stage(s):
        s, (floats, flags) = lax.scan(step, s, (table, s[1]), reverse=reverse, unroll=unroll)
        return s[0] + flags, (s[1] + floats) / 2

    return stage


def _while(rng, inner):
    body, index, most = inner(), int(rng.integers(SIZE)), int(rng.choice([2, 4, 9]))

    def stage(s):
        def step(carry):
            ints, floats = body(carry[1])
            return carry[0] - 1, (ints + s[0][0], floats)

        return lax.while_loop(lambda carry: carry[0] > 0, step, (s[0][index] % most, s))[1]

    return stage


def uses_kernel(function, *args):
    return "jars_lanes" in jax.jit(function).lower(*args).as_text()


def chaotic(x, steps):
    """Any difference in rounding grows until it shows."""

    def step(carry):
        x = lax.cond(carry[1] > 0.5, lambda x: jnp.sin(7 * x) ** 2, lambda x: 3.9 * x * (1 - x), carry[1])
        return carry[0] + 1, x

    return lax.while_loop(lambda carry: carry[0] < steps, step, (0, x))
