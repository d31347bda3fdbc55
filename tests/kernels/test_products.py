"""Products with large matrices run as loops, and equal NumPy's."""

import emulator
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jars.kernels import lanes, show


def normal(*shape):
    return np.float32(np.random.default_rng(shape).normal(size=shape))


# Neither side is a whole number of blocks, and one is shorter than a block.
PRODUCTS = {
    "W x": ((53, 41), (41,), lambda w, x: w @ x),
    "x W": ((131, 17), (131,), lambda w, x: x @ w),
    "W' x, twice": ((48, 48), (48,), lambda w, x: w.T @ (w.T @ x)),
    "few columns": ((700, 3), (3,), lambda w, x: w @ x),
    "one block": ((9, 250), (250,), lambda w, x: w @ x),
    "W X": ((53, 41), (41, 2), lambda w, x: w @ x),
    "X W": ((53, 41), (2, 3, 53), lambda w, x: x @ w),
    "also read by entry": ((53, 41), (41,), lambda w, x: w @ x + w[:, 3]),
}


@pytest.mark.parametrize("is_shared", [True, False])
@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("back_end", emulator.BACK_ENDS)
def test_a_product_equals_numpys(name, is_shared, back_end):
    shape, other, product = PRODUCTS[name]
    matrices, vectors = normal(37, *shape), normal(37, *other)
    matrices[:] = matrices[0] if is_shared else matrices
    batched = lanes(product, (None if is_shared else 0, 0), strict=True)
    with emulator.on_back_end(back_end, assemble=False):
        found = batched(matrices[0] if is_shared else matrices, vectors)
    expected = np.array(list(map(product, np.float64(matrices), np.float64(vectors))))
    np.testing.assert_allclose(found, expected, atol=3e-6 * np.abs(expected).max())


def test_products_in_branches_of_a_loop_that_worlds_leave_one_by_one(either_back_end):
    def settle(own, shared, x, trips):
        def step(carry):
            x, count = carry
            return jax.lax.cond(x[0] > 0, lambda: own @ x, lambda: x @ shared) / 7, count + 1

        return jax.lax.while_loop(lambda carry: carry[1] < trips, step, (x, 0))[0]

    arguments = normal(70, 50, 50), normal(50, 50), normal(70, 50), np.arange(70) % 5
    found, expected = (
        batch(settle, (0, None, 0, 0))(*arguments) for batch in (lambda *x: lanes(*x, strict=True), jax.vmap)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_code_grows_with_a_matrixs_sides_and_not_with_its_size():
    assert len(show(jnp.matmul, np.ones((960, 960), np.float32), normal(960)).splitlines()) < 4 * 960
