"""On a GPU that cannot be trusted with a kernel, `lanes` gives `vmap` and one line, or raises if strict."""

from types import SimpleNamespace

import emulator
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jars.kernels import UnsupportedError, cache, lanes
from jars.kernels.cuda import backend, checks, launch, ptx, tiles

X = np.linspace(0.5, 2, 40, dtype=np.float32).reshape(10, 4)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JARS_CACHE_DIR", str(tmp_path))


@pytest.fixture
def gpu():
    with emulator.emulated_cuda(assemble=False) as launched:
        yield launched


@pytest.fixture
def refusal(caplog):
    """The one line with which a kernel that holds another falls back."""

    def run():
        def function(row):
            return lanes(lambda x: x**x)(row).sum()

        caplog.clear()
        np.testing.assert_allclose(jax.jit(lanes(function))(X), (X**X).sum(1), rtol=1e-5)
        (line,) = caplog.messages
        assert "running by vmap" in line and "\n" not in line
        with pytest.raises(UnsupportedError) as raised:
            lanes(function, strict=True)(X)
        assert str(raised.value).partition(": ")[2] in line
        return line

    return run


def failing(message):
    def fail(*arguments):
        raise jax.errors.JaxRuntimeError(message)

    return fail


def test_a_wrong_layout_is_caught_and_remembered(gpu, refusal, monkeypatch):
    unpack = tiles.unpack
    with monkeypatch.context() as patch:
        patch.setattr(tiles, "unpack", lambda buffer, *rest: unpack(buffer[::-1], *rest))
        assert "differs from that of vmap" in refusal()
    emulator.forget()
    (verdict,) = cache.folder().glob("self_check_*")
    assert f"delete {verdict}" in refusal() and not gpu

    verdict.unlink()
    emulator.forget()
    np.testing.assert_array_equal(lanes(jnp.negative, strict=True)(X), -X)
    assert gpu


def test_the_self_check_runs_once_for_a_device_and_driver(gpu, monkeypatch):
    compare, runs = checks._compare_with_vmap, []
    monkeypatch.setattr(checks, "_compare_with_vmap", lambda *x: runs.append(compare(*x)))
    for driver, expected in ("580.1", 1), ("580.1", 1), ("590.2", 2):
        monkeypatch.setattr(checks, "_driver", lambda driver=driver: driver)
        emulator.forget()
        lanes(jnp.negative, strict=True)(X)
        assert len(runs) == expected


def test_an_xla_without_the_call_is_caught(gpu, refusal, monkeypatch):
    # The real call, which this CPU's XLA does not have.
    monkeypatch.setattr(jax.ffi, "ffi_call", jax._src.ffi.ffi_call)
    line = refusal()
    assert "failed to load or launch" in line and launch.CALL in line


@pytest.mark.parametrize("error", ["RESOURCE_EXHAUSTED: Out of memory", "CUDA_ERROR_DEVICE_UNAVAILABLE"])
def test_a_failure_that_may_pass_is_not_remembered(gpu, refusal, monkeypatch, error):
    with monkeypatch.context() as patch:
        patch.setattr(launch, "launch", failing(error))
        assert error in refusal()
    emulator.forget()
    np.testing.assert_array_equal(lanes(jnp.negative, strict=True)(X), -X)


def test_a_crash_is_not_repeated(gpu, refusal, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(launch, "launch", failing("CUDA_ERROR_ILLEGAL_ADDRESS"))
        refusal()
    emulator.forget()
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in refusal() and not gpu


@pytest.mark.parametrize(("platform", "is_checked"), [("gpu", True), ("cuda", True), ("cpu", False)])
def test_a_gpu_is_checked_under_either_name_of_its_platform(platform, is_checked):
    client = SimpleNamespace(platform=platform)
    found = backend._client(SimpleNamespace(module_context=SimpleNamespace(backend=client)))
    assert found is (client if is_checked else None)


def test_a_kernel_that_the_driver_refuses_is_caught_before_the_program_runs(gpu, refusal, monkeypatch):
    lanes(jnp.negative, strict=True)(X)
    monkeypatch.setattr(launch, "launch", failing("CUDA_ERROR_INVALID_PTX:\na PTX JIT compilation failed"))
    assert refusal().endswith("CUDA_ERROR_INVALID_PTX: a PTX JIT compilation failed")


def test_a_failure_of_llvm_is_caught(gpu, refusal, monkeypatch):
    monkeypatch.setattr(ptx, "translate", failing("Cannot select"))
    assert "failed to compile: Cannot select" in refusal()


def test_an_old_gpu_is_refused(refusal):
    with emulator.emulated_cuda("7.0"):
        assert "compute capability 7.0, and the CUDA back end needs 7.5" in refusal()


def test_only_functions_that_call_libdevice_need_it(gpu, refusal, monkeypatch):
    monkeypatch.setattr(ptx, "libdevice", lambda: None)
    assert "pip install nvidia-nvvm" in refusal()
    np.testing.assert_allclose(lanes(jnp.sin, strict=True)(X), np.sin(X), rtol=1e-6)


def test_a_stack_past_the_limit_is_refused(gpu, monkeypatch):
    monkeypatch.setattr(ptx, "_MOST_STACK_BYTES", 3000)
    with pytest.raises(UnsupportedError, match="more than a GPU thread's stack"):
        lanes(lambda x: (x[0] * jnp.arange(1000.0))[x[1].astype(int)], strict=True)(X)
