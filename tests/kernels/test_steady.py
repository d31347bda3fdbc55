"""jars' own matrix product, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jars.kernels.cpu import codegen, matmul, target
from jars.kernels.steady import steady


def normal(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [
        ("mk,kn->mn", (301, 200), (200, 100)),
        ("km,kn->mn", (1000, 13), (1000, 48)),
        ("mk,nk->mn", (6, 1), (7, 1)),
        ("bkm,bkn->bmn", (3, 17, 17), (3, 17, 129)),
        ("akbl,lcbk->bac", (2, 3, 4, 5), (5, 3, 4, 3)),
        ("bmk,bnlk->bmnl", (2, 5, 8), (2, 3, 20, 8)),
        ("k,k->", (9,), (9,)),
        ("m,n->mn", (4,), (3,)),
    ],
)
def test_a_product_is_numpys_and_is_not_left_to_xla(formula, left, right):
    operands = normal(left, right)
    compiled = jax.jit(steady(lambda *x: jnp.einsum(formula, *x))).lower(*operands).compile()
    exact = np.einsum(formula, *operands, dtype=np.float64)
    np.testing.assert_allclose(compiled(*operands), exact, atol=2e-4)
    assert "jars_matmul" in compiled.as_text() and " dot(" not in compiled.as_text()


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1, 2), ()])
def test_a_sum_is_numpys(axes):
    (terms,) = normal((30, 4, 5))
    found = jax.jit(steady(lambda x: x.sum(axes)))(terms)
    np.testing.assert_allclose(found, terms.sum(axes, np.float64), atol=1e-4)


def test_a_gradient_is_unchanged_also_under_vmap():
    def gradient(weights, rows):
        return jax.grad(lambda w: (jax.nn.relu(rows @ w[0]) @ w[1]).var() + (rows > 0).sum())(weights)

    first, second, rows = normal((5, 9), (9, 2), (3, 40, 5))
    found, wanted = (
        jax.jit(jax.vmap(f, (None, 0)))((first, second), rows) for f in (steady(gradient), gradient)
    )
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-4), found, wanted)


@pytest.mark.parametrize(
    "processor", [("x86_64-linux-gnu", "haswell", "+avx2,+fma"), ("arm64-apple-darwin", "apple-m1", "+neon")]
)
def test_it_compiles_for_other_processors(processor):
    assert codegen.compile_object(matmul.source(target.Target(*processor), 13, 20, 45, True), *processor)
