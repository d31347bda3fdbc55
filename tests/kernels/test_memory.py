"""Buffers and large constants stay in memory, dead work is never unrolled, and both still equal `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jars._base import buffers
from jars.kernels import UnsupportedError, lanes, show

VALUES = np.float32(np.random.default_rng(0).normal(size=(37, 12)))


def positives(values, capacity=5):
    """Lists the positive values, squares the list in a second buffer, and sums that in a third loop."""

    def keep(found, value):
        count, rows = found
        row = {"value": jnp.stack([value, 2.0]), "is_large": value > 1}
        wanted = (value > 0) & (count < capacity)
        return (
            count + wanted,
            jax.lax.cond(wanted, lambda: buffers.write(rows, count, row), lambda: rows),
        ), None

    blank = buffers.blank(capacity, {"value": values[:2], "is_large": jnp.bool_(False)})
    (count, rows), _ = jax.lax.scan(keep, (0, blank), values)

    def square(index, squares):
        row = buffers.read(rows, index)
        return buffers.write(squares, index, row["value"] ** 2 + row["is_large"])

    squares = jax.lax.fori_loop(0, count, square, buffers.blank(capacity, values[:2]))
    return jax.lax.fori_loop(
        0, count, lambda i, total: total + (i + 1) * buffers.read(squares, i), jnp.zeros(2)
    )


def in_numpy(values):
    kept = values[values > 0][:5]
    return np.arange(1, len(kept) + 1) @ (np.stack([kept**2, 4 + 0 * kept], 1) + (kept > 1)[:, None])


def test_each_world_fills_and_reads_a_list_of_its_own_length(either_back_end):
    assert len({np.count_nonzero(row[:7] > 0) for row in VALUES}) > 3
    for values in (VALUES, VALUES[:, :7]):
        np.testing.assert_allclose(
            lanes(positives, strict=True)(values), list(map(in_numpy, values)), rtol=1e-5
        )


def test_a_buffer_within_an_episode_whose_lanes_are_refilled(either_back_end):
    def episode(values, steps):
        def step(now):
            return now[0] + 1, now[1] + positives(values + now[0] / 4)

        return jax.lax.while_loop(lambda now: now[0] < steps, step, (0, jnp.zeros(2)))[1]

    steps = np.arange(len(VALUES)) * 7 % 5
    np.testing.assert_allclose(
        lanes(episode, strict=True)(VALUES, steps), jax.vmap(episode)(VALUES, steps), rtol=1e-5
    )


def test_the_code_does_not_grow_with_a_buffer():
    assert (
        len({len(show(lambda x, n=n: positives(x, n), VALUES[0]).splitlines()) for n in (5, 5_000_000)}) == 1
    )


def test_a_long_buffer_of_two_words_a_number_beside_one_that_nothing_reads(either_back_end):
    def total(values, count):
        def fill(index, rows):
            return buffers.write(rows, index, (values[:2] / (1 + index), index % 3, values))

        row = values[:2], jnp.int32(0), values
        wide, narrow, _ = jax.lax.fori_loop(jnp.int32(0), count, fill, buffers.blank(40_000, row))
        return jax.lax.fori_loop(
            jnp.int32(0), count, lambda i, x: x + buffers.read(wide, i) * buffers.read(narrow, i), values[:2]
        )

    values, counts = np.float64(VALUES), np.arange(len(VALUES), dtype=np.int32) * 1000
    weights = [1 + np.sum(np.arange(n) % 3 / (1 + np.arange(n))) for n in counts]
    with jax.enable_x64():
        found = lanes(total, strict=True)(values, counts)
    np.testing.assert_allclose(found, values[:, :2] * np.array(weights)[:, None], rtol=1e-12)


def test_a_write_after_a_read_is_refused():
    def rewrite(x):
        rows = buffers.write(buffers.blank(3, x), 0, x)
        return buffers.read(buffers.write(rows, 0, 2 * buffers.read(rows, 0)), 0)

    with pytest.raises(UnsupportedError, match="has read"):
        lanes(rewrite, strict=True)(VALUES[:, 0])


def test_a_constant_larger_than_a_kernel_can_be_indexed(either_back_end):
    table = np.float32(np.random.default_rng(1).normal(size=(200_000, 3)))

    def look(index):
        rows = jax.lax.cond(index > 5, lambda: jnp.asarray(table)[index], lambda: jnp.asarray(table)[7])
        return rows + jnp.asarray(table)[index, index % 3]

    indices = np.array([0, 6, 199_999, 31_415, -1])
    np.testing.assert_array_equal(lanes(look, strict=True)(indices), jax.vmap(look)(indices))


def test_work_that_no_result_needs_does_not_count(either_back_end):
    def both(x):
        def step(now):
            count, wanted, unwanted = now
            return count + 1, jnp.sin(wanted), jnp.sort(unwanted + wanted)

        return jax.jit(lambda x: jax.lax.while_loop(lambda now: now[0] < 3, step, (0, x, x)))(x)

    np.testing.assert_allclose(
        lanes(lambda x: both(x)[1], strict=True)(VALUES), np.sin(np.sin(np.sin(VALUES))), atol=1e-6
    )
    with pytest.raises(UnsupportedError, match="sort"):
        lanes(lambda x: both(x)[2], strict=True)(VALUES)


def test_worlds_that_want_different_rows_take_them_in_order_together(either_back_end):
    def weighted(values):
        def take(now):
            total, left = now
            below = buffers.first_of_all((left - 1) & ~left)
            bit, row = left & (below + 1), jax.lax.population_count(below).astype(np.int32)
            return jnp.where(bit != 0, 2 * total + buffers.read(values, row), total), left ^ bit

        wanted = jnp.where(values > 1, 1 << np.arange(12, dtype=np.uint32), 0).sum(dtype=np.uint32)
        return jax.lax.while_loop(lambda now: now[1] != 0, take, (0.0, wanted))[0]

    expected = [np.polyval(row[row > 1], 2) for row in VALUES]
    np.testing.assert_allclose(lanes(weighted, strict=True)(VALUES), expected, rtol=1e-6)
    assert "least" in show(weighted, VALUES[0])


def test_a_hint_lasts_from_one_use_to_the_next(either_back_end):
    def swapped(values):
        def once(_, value):
            def swap(rows, row):
                old = buffers.read(rows, row)
                return buffers.write(rows, row, jnp.where(old == 1e30, 0, value + row)), old

            return None, jax.lax.scan(swap, buffers.hints(3, value), np.arange(3))[1]

        return jax.lax.scan(once, None, values)[1]

    found = lanes(swapped, strict=True)(VALUES)
    np.testing.assert_allclose(found[:, 1:], VALUES[:, :-1, None] + np.arange(3), rtol=1e-6, atol=1e-6)


def test_the_later_of_two_writes_to_one_row_wins(either_back_end):
    def written(values):
        first, second = (values[:2] > 0).astype(np.int32)
        a = buffers.write(buffers.blank(2, values[0]), first, values[2])
        b = buffers.write(buffers.write(buffers.blank(2, values[0]), second, values[3]), first, values[4])
        return buffers.read(b, first) + buffers.read(a, first)

    np.testing.assert_allclose(lanes(written, strict=True)(VALUES), VALUES[:, 2] + VALUES[:, 4])
