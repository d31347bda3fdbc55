"""Folding keeps NaN, infinity, the sign of a zero and the rounding error of a sum, as JAX does."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jars.kernels import lanes, real_numbers, show

pytestmark = pytest.mark.usefixtures("either_back_end")

VALUES = [0.0, -0.0, 1, -1, 0.5, -2.5, np.inf, -np.inf, np.nan]
A, B = np.float32(list(itertools.product(VALUES, VALUES))).T
BINARY = ["add", "subtract", "multiply", "divide", "arctan2", "copysign", "maximum", "minimum"]
UNARY = ["signbit", "reciprocal", "sign", "sqrt", "sin", "tan", "tanh", "expm1", "log1p", "arcsin", "arctan"]


def operations(a, b):
    found = {name: getattr(jnp, name)(a) for name in UNARY}
    operands = {"a": a, "-a": -a, "b": b, "-b": -b, "0": np.float32(0), "-0": np.float32(-0.0)}
    pairs = [("b", "a"), ("-a", "b"), ("0", "a"), ("-0", "a"), *(("a", other) for other in operands)]
    for name, (x, y) in itertools.product(BINARY, pairs):
        found[f"{name}({x}, {y})"] = getattr(jnp, name)(operands[x], operands[y])
    both = jnp.stack([a, b], -1)
    return found | {
        "a reward with a weight of zero": 1 + 0.0 * jnp.log(a),
        "a test for a finite number": a - a == 0,
        "a product with a zero in it": 1 + both @ np.float32([2, 0]),
        "a sum": both.sum(-1),
        "a table of zeros": jnp.asarray(np.float32([0.0, -0.0]))[(a > 0).astype(int)],
        "a root": a**0.5,
    }


def test_results_have_the_nans_and_the_signs_of_jax_op_by_op():
    found = jax.jit(lanes(operations, strict=True))(A, B)
    for name, expected in operations(jnp.asarray(A), jnp.asarray(B)).items():
        np.testing.assert_allclose(np.float32(found[name]), np.float32(expected), 1e-6, err_msg=name)
        assert ((np.signbit(found[name]) == np.signbit(expected)) | np.isnan(expected)).all(), name


def test_real_numbers_hold_only_within_their_scope():
    nothing = jax.jit(lambda x: 0 * x)

    def both(x):
        return nothing(x), real_numbers()(nothing)(x), nothing(-x)

    found = lanes(both, strict=True)(np.float32([np.inf]))
    np.testing.assert_array_equal(np.ravel(found), [np.nan, 0, np.nan])
    assert "mul" not in show(real_numbers()(nothing), A[0])


@pytest.mark.parametrize("scope", [lambda f: f, real_numbers()], ids=["plain", "real"])
def test_a_compensated_sum_keeps_what_rounding_lost(scope):
    def lost(a, b):
        total = a + b
        part = total - a
        return total, (a - (total - part)) + (b - part), b - (total - a)

    @scope
    def cases(a, b):
        return lost(a, b), lost(-a, -b), lost(a, b * np.float32(0.3)), lost(np.float32(1e4), b)

    a, b = np.float32(np.random.default_rng(0).normal(size=(2, 64)) * [[1e4], [1e-2]])
    expected = cases(a, b)
    assert all(np.count_nonzero(error) > 50 for _, error, _ in expected)
    np.testing.assert_array_equal(jax.jit(lanes(cases, strict=True))(a, b), expected)
