"""Each primitive against XLA, edge cases included, and the elementary functions against float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from programs import assert_same

from jars.kernels import lanes

pytestmark = pytest.mark.usefixtures("either_back_end")


def check(function, *args):
    actual = jax.jit(lanes(function, strict=True))(*args)
    assert_same(actual, jax.jit(jax.vmap(function))(*args), tolerance=3e-6)


def pairs(values, dtype):
    return np.array(list(itertools.product(values, values)), dtype).T


def check_also_folded(function, a, b):
    """Constants take another path through the compiler than run-time values."""
    check(function, a, b)
    folded = jax.jit(lanes(lambda _: jax.vmap(function)(a, b), strict=True))(np.zeros(1))
    assert_same(jax.tree.map(lambda x: x[0], folded), jax.jit(jax.vmap(function))(a, b), tolerance=3e-6)


def comparisons(a, b):
    return [op(a, b) for op in (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min)]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.uint32])
def test_integers(dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, 0, 1, 7, limits.bits, 100] + ([-1, -7] if limits.min else [])

    def function(a, b):
        binary = [
            lax.add,
            lax.sub,
            lax.mul,
            lax.div,
            lax.rem,
            lax.bitwise_and,
            lax.bitwise_or,
            lax.bitwise_xor,
        ]
        binary += [
            lax.shift_left,
            lax.shift_right_logical,
            lax.shift_right_arithmetic,
            jnp.floor_divide,
            jnp.mod,
        ]
        unary = [lax.neg, jnp.abs, lax.sign, lax.bitwise_not, lax.population_count, lax.clz, lambda x: x**3]
        casts = [a.astype(other) for other in (bool, np.int8, np.uint16, np.int32, np.uint32, np.float32)]
        return [op(a, b) for op in binary], [op(a) for op in unary], casts, comparisons(a, b)

    check_also_folded(function, *pairs(values, dtype))


def test_booleans():
    def function(a, b):
        return a & b, a | b, a ^ b, ~a, jnp.where(a, b, ~b), a.astype(float), a.astype(int), comparisons(a, b)

    check_also_folded(function, *pairs([False, True], bool))


def test_floats_with_infinities_and_nan():
    def function(a, b):
        binary = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.atan2, lax.pow, lax.nextafter]
        unary = [lax.neg, lax.abs, lax.sign, lax.floor, lax.ceil, lax.round, jnp.round, lax.sqrt, lax.rsqrt]
        unary += [
            lax.exp,
            lax.expm1,
            lax.log,
            lax.log1p,
            lax.tanh,
            lax.logistic,
            lax.asin,
            lax.acos,
            lax.atan,
        ]
        unary += [lax.is_finite, lax.erf, lax.erfc, lax.erf_inv, lax.cbrt, lax.exp2, lax.asinh, lax.square]
        powers = [a**-2, a**2.0, jnp.clip(a, -1, 2), jnp.maximum(a, 0.0)]
        casts = [a.astype(other) for other in (bool, np.int8, np.int32, np.uint32)]
        return [op(a, b) for op in binary], [op(a) for op in unary], powers, casts, comparisons(a, b)

    check(function, *pairs([0, 1, -1, 0.5, -2.5, 0.49999997, 3e9, -3e9, np.inf, -np.inf, np.nan], np.float32))


def test_float64():
    with jax.enable_x64():
        a, b = pairs([0.3, -1.7, 2.0], np.float64)

        def function(a, b):
            return a / b, jnp.sin(a), jnp.arctan2(a, b), jnp.exp(a), a.astype(np.int64) << 40, jnp.float32(a)

        assert_same(jax.jit(lanes(function, strict=True))(a, b), jax.vmap(function)(a, b), tolerance=1e-14)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_in_float64_are_within_two_units_in_the_last_place(name):
    x = np.random.default_rng(0).uniform(-1, 1, (3, 7000)) * [[1e-9], [4], [1e7]]
    x = np.concatenate([x.ravel(), np.arange(-20, 20) * np.pi / 2])
    with jax.enable_x64():
        function = lanes(getattr(jnp, name), strict=True)
        found, exact = np.asarray(function(x)), getattr(np, name)(x)
        assert np.isnan(function(np.array([np.nan, np.inf, -np.inf]))).all()
        assert np.signbit(function(np.array([-0.0]))) == (name == "sin")
    assert np.all(np.abs(found - exact) <= 2 * np.spacing(np.abs(exact)))


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        *[(name, -size, size) for name in ("sin", "cos") for size in (4, 1e7)],
        *[("tan", -1.5, 1.5), ("exp", -87, 88), ("expm1", -2, 2), ("expm1", -1e-4, 1e-4), ("tanh", -12, 12)],
        *[
            ("log", 0.5, 2),
            ("log", 1e-30, 1e-20),
            ("log", 1, 1e30),
            ("log1p", -1e-3, 1e-3),
            ("log1p", -0.9, 9),
        ],
        *[("tanh", -1e-3, 1e-3), ("arctan", -20, 20), ("arcsin", -1, 1), ("arccos", -1, 1)],
    ],
)
def test_elementary_functions_are_within_four_units_in_the_last_place(name, low, high):
    x = np.random.default_rng(0).uniform(low, high, 20_000).astype(np.float32)
    exact = getattr(np, name)(x.astype(np.float64))
    error = np.abs(np.asarray(lanes(getattr(jnp, name), strict=True)(x)) - exact)
    # Near a far-out zero of the sine, the reduction's 1e-9 is what is left.
    assert np.all(
        error <= 4 * np.spacing(np.abs(exact).astype(np.float32)) + 2e-16 * np.abs(x) * (high == 1e7)
    )


ARRAY_FUNCTIONS = {
    "structure": lambda x, i: [
        *(x.T, x[::-1, 1::2], x.reshape(2, 6), jnp.tile(x, (2, 1)), jnp.stack([x, -x], 1), jnp.unstack(x)),
        *(jnp.split(x, [1, 3], 1), jnp.concatenate([x, x[:0], x]), jnp.tril(x), jnp.roll(x, 1), x[:0].sum()),
        *(
            lax.pad(x, 9.0, [(1, -1, 1), (-2, 2, 0)]),
            lax.reshape(x, (12,), (1, 0)),
            jnp.eye(3),
            x[None, :, None],
        ),
    ],
    "reductions": lambda x, i: [
        *(x.sum(0), x.prod(1), x.max(), x.min(1), (x > 0).all(0), (x > 0).any(), x.argmax(1), x.argmin(0)),
        *(x.at[1, 2].set(jnp.nan).argmax(), (x > 0).argmax(), jnp.cumsum(x, 1), jnp.cumprod(x[0])),
        *(lax.cummax(x, 0, reverse=True), lax.cummin(x, 1), jax.nn.softmax(x), jnp.linalg.norm(x), x.var()),
    ],
    "products": lambda x, i: [
        *(x @ x.T, jnp.einsum("ij,ij->i", x, x), jnp.einsum("ij,kj->jki", x, x), jnp.outer(i, i) @ i),
        *(jnp.cross(x[:, 0], x[:, 1]), (x > 0) @ (x < 0).T),
    ],
    "reads": lambda x, i: [
        *(x[i], x[i[0], i[1]], x[:, i], x.at[i].get(mode="fill", fill_value=7.0), jnp.take(x, i, axis=1)),
        *(lax.dynamic_slice(x, i, (2, 2)), jnp.take_along_axis(x[:2], i[:, None], 1), (x > 0)[i[0]]),
        *(jnp.arange(5.0)[i], x[np.array([2, 0]), 1:], jax.vmap(lambda row, j: row[j])(x[:2], i)),
        lax.select_n(i[0] % 3, *x),
    ],
    "writes": lambda x, i: [
        *(x.at[i].add(1.5), x.at[i[0], i[1]].set(0.0), x.at[:, i].mul(2.0), x.at[i].max(0.0, mode="clip")),
        *(x.at[i].min(0.0), x.at[1:, 2].subtract(1.0), x.at[i[0]].apply(jnp.sin), jax.nn.one_hot(i, 3)),
        *(lax.dynamic_update_slice(x, -x[:2, :2], i), jax.ops.segment_sum(x, np.array([1, 1, 0]), 2)),
        jax.vmap(lambda row, j: row.at[j].set(3.0))(x[:2], i),
    ],
    "loops over rows": lambda x, i: jax.vmap(lambda row, n: lax.fori_loop(0, n, lambda k, r: r / 2 + k, row))(
        x[:2], i
    ),
    "searches": lambda x, i: [
        jnp.searchsorted(jnp.arange(-2.0, 3), x),
        jnp.interp(x, np.float32([-1, 1]), x[0, :2]),
    ],
    "fills": lambda x, i: [
        jnp.take(jax.random.split(jax.random.key(0), 3), i),
        jnp.arange(3, dtype=np.uint32).at[i].get(mode="fill", fill_value=-1),
    ],
    "calls": lambda x, i: [
        *(
            jax.nn.relu(x),
            jax.checkpoint(jnp.sin)(x),
            lax.stop_gradient(x),
            jax.grad(lambda x: (x**3).sum())(x),
        ),
        *(lanes(lambda row: row @ row)(x), lax.platform_dependent(x, tpu=jnp.sin, default=jnp.cos)),
        *(lax.map(jnp.sum, x), lax.fori_loop(0, 3, lambda k, total: total + x[k], x[0])),
    ],
}


@pytest.mark.parametrize("name", ARRAY_FUNCTIONS)
def test_arrays(name):
    indices = pairs([-9, -1, 0, 2, 3, 9], np.int32).T
    check(
        ARRAY_FUNCTIONS[name], np.random.default_rng(0).normal(size=(len(indices), 3, 4)).astype("f"), indices
    )


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
def test_random_numbers(make_key):
    captured = make_key(5)

    def function(key, number):
        a, b = jax.random.split(key)
        key = lax.fori_loop(0, 2, lambda i, key: jax.random.fold_in(key, i), key)
        return [
            *(
                key,
                jax.random.uniform(a, (2, 3)),
                jax.random.normal(b, (40,)),
                jax.random.randint(a, (2,), 0, 10),
            ),
            *(jax.random.bernoulli(b), jax.random.fold_in(captured, number), make_key(number)),
        ]

    check(function, jax.random.split(make_key(0), 50), np.arange(50))


def test_insert_whose_one_index_jax_sorts():
    check(lambda x, at: jnp.insert(x, at, 9.0), np.arange(12.0).reshape(4, 3), np.arange(4))
