"""The self-check that a kernel must pass on a system where jars' tests do not run."""

import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jars.kernels import lanes, paths
from jars.kernels.cpu import checks, target

X = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def new_process(tmp_path, monkeypatch):
    """Gives the reasons for falling back, and how many checks have run so far."""
    runs, run = [], subprocess.run
    monkeypatch.setenv("JARS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(checks, "is_proven", lambda processor: False)
    monkeypatch.setattr(subprocess, "run", lambda x, **k: runs.append(checks._PROGRAM in x) or run(x, **k))

    def use():
        checks._failure.cache_clear()
        with paths.recorded() as record:
            np.testing.assert_array_equal(jax.jit(lanes(lambda x: jnp.negative(x)))(X), -X)
        return "".join(record.reasons), sum(runs)

    yield use
    checks._failure.cache_clear()


@pytest.mark.slow
def test_it_passes_here_and_runs_once(new_process):
    assert new_process() == new_process() == ("", 1)


@pytest.mark.slow
def test_a_wrong_kernel_is_found(new_process, monkeypatch):
    broken = "from jars.kernels import llvm; llvm._OPERATIONS['max'] = llvm._OPERATIONS['min']\ntry:"
    monkeypatch.setattr(checks, "_PROGRAM", checks._PROGRAM.replace("try:", broken))
    assert "differs from that of vmap" in new_process()[0]


def test_a_crash_is_survived_and_remembered(new_process, monkeypatch):
    monkeypatch.setattr(checks, "_PROGRAM", "import os; os._exit(139)")
    first = new_process()
    assert "crashed with status 139" in first[0] and "delete" in first[0] and new_process() == first


def test_a_check_that_could_not_run_is_tried_again(new_process, monkeypatch):
    monkeypatch.setattr(checks, "_PROGRAM", "raise MemoryError")
    assert new_process()[0].endswith("could not run: MemoryError") and new_process()[1] == 2


def test_only_x86_linux_goes_unchecked():
    triples = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "x86_64-pc-windows-msvc-elf"
    assert [checks.is_proven(target.Target(x, "", "")) for x in triples] == [True, False, False]
