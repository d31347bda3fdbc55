"""What the lane compiler promises beyond its values: folding, threads, fallbacks and the cache."""

import logging
import os
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from programs import chaotic, uses_kernel

import jars
from jars.kernels import UnsupportedError, cache, graph, jaxprs, lanes, llvm, one_lane, real_numbers, show
from jars.kernels.cpu import backend, target

X = np.linspace(-2, 2, 40, dtype=np.float32).reshape(10, 4)


def test_results_do_not_depend_on_neighbours_or_threads(monkeypatch, either_back_end):
    rng = np.random.default_rng(0)
    x, steps, order = rng.random(3001, np.float32), rng.integers(0, 300, 3001), rng.permutation(3001)
    results = []
    for threads in "1", "2", "7":
        monkeypatch.setenv("JARS_THREADS", threads)
        results.append(jax.jit(lanes(chaotic, strict=True))(x, steps))
    results.append([np.asarray(y)[np.argsort(order)] for y in lanes(chaotic)(x[order], steps[order])])
    for counts, values in results:
        np.testing.assert_array_equal(counts, steps)
        np.testing.assert_array_equal(values, results[0][1])
    assert one_lane(chaotic)(x[5], steps[5])[1] == results[0][1][5]


def test_calls_from_several_threads_at_once():
    run, x = jax.jit(lanes(chaotic, (0, None))), np.linspace(0, 1, 2000, dtype=np.float32)
    expected = run(x, 20)[1]
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: np.asarray(run(x, 20)[1]), range(200)):
            np.testing.assert_array_equal(result, expected)


def test_a_loop_that_would_never_end_is_harmless_in_a_branch_not_taken(either_back_end):
    def count_down(n):
        return lax.cond(n >= 0, lambda: lax.while_loop(lambda x: x != 0, lambda x: x - 1, n), lambda: n)

    np.testing.assert_array_equal(lanes(count_down, strict=True)(np.float32([3, -1, 0])), [0, -1, 0])


def test_code_after_a_refilled_loop_sees_only_finished_worlds(either_back_end):
    def function(x):
        stride = lax.while_loop(lambda s: s <= 0, lambda s: s + 1 + 0.1 * jnp.sin(s), x)
        return lax.while_loop(lambda total: total < 10, lambda total: total + stride, 0.0)

    x = np.float32([1, -50])
    np.testing.assert_allclose(lanes(function, strict=True)(x), jax.vmap(function)(x), rtol=1e-4)


@pytest.mark.parametrize("mode", [jax.disable_jit, lambda: jax.debug_nans(True)])
def test_debugging_modes(mode):
    with mode():
        np.testing.assert_allclose(lanes(jnp.sin)(X), np.sin(X), atol=1e-6)
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        lanes(jnp.sqrt)(X)


def test_a_linear_function_transposes():
    (back,) = jax.linear_transpose(lanes(lambda row: row[::-1] * 2), X)(X)
    np.testing.assert_array_equal(back, 2 * X[:, ::-1])


def test_denormals_flush_as_in_xla(either_back_end):
    tiny = np.full(5000, 1e-30, np.float32)
    assert not np.any(lanes(lambda a, b: a * b, strict=True)(tiny, tiny * 1e20))


def test_among_real_numbers_captured_zeros_fold_even_through_loops():
    turn = np.float32([[0, -1, 0], [1, 0, 0], [0, 0, 2]])

    @real_numbers()
    def spin(x):
        return lax.fori_loop(0, 9, lambda _, point: turn @ point, jnp.append(x, 0.0))

    text = show(spin, np.ones(2, np.float32))
    assert "while" in text
    assert "mul" not in text


def test_work_that_only_a_branch_needs_moves_into_it():
    def guarded(x):
        root = jnp.sqrt(x)
        return lax.cond(x > 0, lambda: root + 1, lambda: x)

    text = show(guarded, np.ones((), np.float32))
    assert text.index("if") < text.index("sqrt")


def test_traced_and_unbatched_values_are_operands_of_one_kernel(caplog):
    def scaled(scale, shift, x):
        return lanes(lambda row, shift: row * scale + shift + 0.125, (0, None), strict=True)(x, shift)

    with caplog.at_level(logging.INFO, "jars.kernels"):
        for scale, rows in (2.0, 10), (3.0, 7):
            result = jax.jit(scaled)(scale, X[0] * scale, X[:rows])
            np.testing.assert_allclose(result, (X[:rows] + X[0]) * scale + 0.125, atol=1e-6)
    assert caplog.text.count("compiling") == 1


def test_axes_and_python_arguments_mean_what_they_do_for_vmap(either_back_end):
    def function(row, count, options):
        return {"head": row[:count] * options["scale"], "constant": 1.0}

    axes, args = ((1, None, None), {"head": 1, "constant": 0}), (X, 2, {"scale": 3.0})
    jax.tree.map(np.testing.assert_allclose, lanes(function, *axes)(*args), jax.vmap(function, *axes)(*args))
    assert lanes(jnp.sum)(X[:0]).shape == (0,)


def printing(x):
    jax.debug.callback(lambda x: None, x)
    return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (jnp.sort, "primitive sort"),
        (lambda x: x.astype(jnp.bfloat16) * 2, "bfloat16"),
        (lambda x: jax.random.uniform(jax.random.key(0, impl="rbg"), (4,)) * x, "not threefry"),
        (printing, "side effects"),
        (lambda x: (jnp.ones((1000, 1000)) * x[0]).max(), "too large"),
        (lambda x: jnp.sin(jnp.arange(500.0) * x[0]).max(), "more than 5,000 operations"),
    ],
)
def test_falls_back_with_a_reason_unless_strict(function, reason, caplog, monkeypatch):
    monkeypatch.setattr(graph, "MAX_OPERATIONS", 5000)
    np.testing.assert_array_equal(lanes(function)(X), jax.jit(jax.vmap(function))(X))
    assert [reason in message and "\n" not in message for message in caplog.messages] == [True]
    with pytest.raises(UnsupportedError, match=reason):
        lanes(function, strict=True)(X)


def test_the_switch_forces_vmap(monkeypatch):
    assert uses_kernel(lanes(jnp.cos), X)
    monkeypatch.setenv("JARS_LANES", "0")
    assert not uses_kernel(lanes(jnp.cos), X)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_an_export_for_an_accelerator_gets_vmap_and_compiles_no_kernel(platform, monkeypatch):
    monkeypatch.setattr(jaxprs, "read", None)
    text = jax.export.export(jax.jit(lanes(jnp.cos, strict=True)), platforms=[platform])(X).mlir_module()
    assert "cosine" in text
    assert "custom_call" not in text


class TestCache:
    @pytest.fixture
    def run(self, tmp_path, monkeypatch, caplog):
        """Runs a kernel as a new process would, and says whether it had to be compiled."""
        # On some systems the first use caches a verdict too.
        backend.supported_host()
        monkeypatch.setenv("JARS_CACHE_DIR", str(tmp_path / "cache"))
        caplog.set_level(logging.INFO, "jars.kernels")
        registered, register = set(), jax.ffi.register_ffi_target
        name = tmp_path.name

        def register_once(target_name, *args, **kwargs):
            if target_name not in registered:
                register(target_name, *args, **kwargs)
                registered.add(target_name)

        monkeypatch.setattr(jax.ffi, "register_ffi_target", register_once)
        monkeypatch.setattr(llvm, "version", lambda: name)

        def run(weights=X[0]):
            caplog.clear()
            monkeypatch.setattr(backend, "_registered", set())
            result = lanes(lambda x: x[0] * weights, strict=True)(X)
            np.testing.assert_allclose(result, X[:, :1] * weights, rtol=1e-6)
            return "compiling" in caplog.text

        return run

    def test_a_second_run_loads_the_first(self, run):
        assert [run(), run()] == [True, False]

    def test_every_byte_of_a_constant_counts(self, run):
        weights = np.ones(2000, np.float32)
        assert run(weights)
        assert run(np.where(np.arange(2000) == 1000, 2, weights))

    def test_another_processor_gets_its_own_entry(self, run, monkeypatch):
        run()
        other = target.host()._replace(cpu="generic", features="")
        monkeypatch.setattr(target, "host", lambda: other)
        assert run()

    @pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:300] + b"?!" + b[302:]])
    def test_a_damaged_entry_is_replaced(self, run, damage):
        run()
        (entry,) = cache.folder().iterdir()
        entry.write_bytes(damage(entry.read_bytes()))
        assert [run(), run()] == [True, False]

    def test_an_entry_under_the_wrong_name_is_not_believed(self, run):
        run(X[1])
        run(X[2])
        first, second = cache.folder().iterdir()
        contents = first.read_bytes(), second.read_bytes()
        first.write_bytes(contents[1])
        second.write_bytes(contents[0])
        assert run(X[1])

    def test_a_folder_that_cannot_be_made_only_costs_time(self, run, tmp_path):
        (tmp_path / "cache").write_text("a file is in the way")
        assert [run(), run()] == [True, True]

    def test_a_failed_write_leaves_nothing_behind(self, run, monkeypatch):
        def refuse(*paths):
            raise PermissionError

        monkeypatch.setattr(os, "replace", refuse)
        assert run()
        assert list(cache.folder().iterdir()) == []


@pytest.mark.parametrize("file", ["graph.py", "cpu/runtime.ll", "cuda/emit.py"])
def test_every_file_of_the_compiler_counts_in_the_cache_key(file, tmp_path):
    def key():
        return runpy.run_path(tmp_path / "cache.py")["key"]("the same program")

    shutil.copytree(Path(cache.__file__).parent, tmp_path, dirs_exist_ok=True)
    before = key()
    (tmp_path / file).write_text((tmp_path / file).read_text() + "\n")
    assert key() != before == cache.key("the same program")


def test_no_address_reaches_the_cache_key(monkeypatch):
    """One would differ in every process, and the cache would never hit."""
    spell, texts = jaxprs._spell, set()
    monkeypatch.setattr(jaxprs, "_spell", lambda value: texts.add(text := spell(value)) or text)
    for env in jars.make("hopper"), jars.make("reacher", physics="spring"):
        action = np.zeros(env.action_size, np.float32)
        jaxprs.read(jax.make_jaxpr(lambda key: env.step(env.reset(key), action))(jax.random.PRNGKey(0)))  # noqa: B023
    assert texts
    assert [text for text in texts if " at 0x" in text] == []
