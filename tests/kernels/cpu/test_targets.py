"""The CPU back end on other processors, and on systems where it cannot work."""

import shutil
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import chaotic, uses_kernel

from jars.kernels import UnsupportedError, jaxprs, lanes, llvm
from jars.kernels.cpu import backend, codegen, emit, runtime, target

X = np.linspace(-2, 2, 40, dtype=np.float32).reshape(10, 4)


@pytest.mark.parametrize(
    "processor",
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
        ("arm64-apple-darwin24.0.0", "apple-m1", ""),
        ("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma"),
        ("x86_64-pc-windows-msvc-elf", "haswell", "+avx2,+fma"),
    ],
)
def test_compiles_for_other_processors(processor):
    processor, program = target.Target(*processor), jaxprs.read(jax.make_jaxpr(chaotic)(0.5, 3))
    try:
        llvm.binding().Target.from_triple(processor.triple)
    except RuntimeError:
        pytest.skip("this build of LLVM has no such back end")
    (code,) = codegen.compile_objects(backend.llvm_sources(program, processor), *processor)
    # The machine's number in Mach-O's header, or in ELF's.
    place, wanted = (4, 12) if "apple" in processor.triple else (18, 62 if processor.is_x86 else 183)
    assert int.from_bytes(code[place : place + 2], "little") == wanted


@pytest.mark.skipif(not target.host().is_x86, reason="this build of LLVM may lack x86")
def test_avx2_code_has_no_masked_stores():
    """AMD runs them in microcode."""

    def kept_where_idle(x):
        return jax.lax.while_loop(lambda c: c[0] < 9, lambda c: (c[0] + 1, x * c[0]), (x, x))

    processor = target.Target("x86_64-unknown-linux-gnu", "znver3", "+avx2,+fma")
    (source,) = backend.llvm_sources(jaxprs.read(jax.make_jaxpr(kept_where_idle)(0.5)), processor)

    def assembly(source):
        machine = llvm.binding().Target.from_triple(processor.triple).create_target_machine(*processor[1:])
        return machine.emit_assembly(llvm.binding().parse_assembly(source))

    assert "maskmov" in assembly(source.replace("load volatile", "load"))
    assert "maskmov" not in assembly(source)


@pytest.mark.parametrize(
    ("python", "compiled_here"), [(sys.executable, 1), (shutil.which("false") or "absent", 3), ("missing", 3)]
)
def test_a_kernel_in_several_modules_gives_the_same_bits(python, compiled_here, monkeypatch, tmp_path):
    def long(x):
        for power in range(1, 9):
            x = jax.lax.cond(x[0] > 0, lambda x: jnp.sin(x) + x[::-1], lambda x, n=power: n * jnp.cos(x), x)
        return x

    def run(threads):
        monkeypatch.setenv("JARS_THREADS", str(threads))
        monkeypatch.setenv("JARS_CACHE_DIR", str(tmp_path / str(threads)))
        monkeypatch.setattr(backend, "_registered", set())
        # XLA keeps the first function that is registered under a name.
        monkeypatch.setattr(backend, "ffi_version", lambda: (python, threads))
        jax.clear_caches()
        return lanes(long, strict=True)(X)

    whole, here, real = run(1), [], codegen.compile_object
    monkeypatch.setattr(emit, "_WORTH_A_MODULE", 1)
    monkeypatch.setattr(sys, "executable", python)
    (tmp_path / "sitecustomize.py").write_text("print('Welcome')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(codegen, "compile_object", lambda *x: here.append(x) or real(*x))
    np.testing.assert_array_equal(run(3), whole)
    assert len(here) == compiled_here


def test_an_unknown_call_interface_falls_back(monkeypatch, tmp_path):
    header = tmp_path / "xla" / "ffi" / "api" / "c_api.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define XLA_FFI_API_MAJOR 1\n#define XLA_FFI_API_MINOR 9\n")
    monkeypatch.setattr(jax.ffi, "include_dir", lambda: str(tmp_path))
    monkeypatch.setattr(backend, "ffi_version", runtime.ffi_version.__wrapped__)
    assert not uses_kernel(lanes(jnp.cos), X)


@pytest.mark.parametrize(
    ("stage", "action"), [("codegen.compile_object", "compile"), ("target.load", "link")]
)
def test_a_failure_of_llvm_falls_back(stage, action, monkeypatch, caplog, tmp_path):
    def fail(*arguments):
        raise RuntimeError("Symbols not found:\n[ pthread_create ]")

    monkeypatch.setenv("JARS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(backend, "_registered", set())
    monkeypatch.setattr(f"jars.kernels.cpu.{stage}", fail)
    np.testing.assert_array_equal(lanes(lambda row: lanes(jnp.negative)(row) * 2)(X), -2 * X)
    (line,) = caplog.messages
    assert line.endswith(f"failed to {action}: Symbols not found: [ pthread_create ]")
    with pytest.raises(UnsupportedError, match=f"failed to {action}"):
        lanes(jnp.negative, strict=True)(X)


def test_a_system_with_no_back_end_falls_back(monkeypatch):
    monkeypatch.setattr(target, "host", lambda: target.Target("riscv64-unknown-linux-gnu", "generic", ""))
    assert not uses_kernel(lanes(jnp.cos), X)
