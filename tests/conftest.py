import functools
import gc
import os
import tempfile

import pytest

# Several real devices for the sharding tests, and no search for a cluster.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
for name in list(os.environ):
    if name.startswith(("SLURM_", "OMPI_", "KUBERNETES_", "TPU_", "JAX_COORDINATOR")):
        del os.environ[name]

# Tests leave the user's own kernel cache alone. Workers and subprocesses inherit this one.
if "JARS_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jars-tests-")
    os.environ["JARS_CACHE_DIR"] = _cache.name

pytest_plugins = ["commands", "scenery"]


def pytest_configure():
    """Most of the tests' time goes into tracing and compiling."""
    import jax

    from jars.machines import xla_cache

    # Tracing makes many objects and few cycles, and under pytest each operation would record a deep stack.
    gc.set_threshold(100_000)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    # Many tests compile the same programs. The commands prune their own folder, so this is another.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JARS_CACHE_DIR", os.path.join(os.environ["JARS_CACHE_DIR"], "tests"))
        xla_cache.enable()


def pytest_collection_modifyitems(items):
    """By far the longest test goes first, or one worker would be left alone with it at the end."""
    items.sort(key=lambda item: item.name != "test_the_tutorial_works_as_written")


_LEAN_EMITTERS = {"xla_cpu_use_fusion_emitters": False}


@functools.cache
def _lean_compile_options():
    """JAX's maker of compile options, set to emitters that take half as long. None in a JAX without them."""
    import jax

    try:
        original = jax._src.compiler.get_compile_options
        jax.jit(lambda x: x + 1, compiler_options=_LEAN_EMITTERS)(0)
    except (AttributeError, jax.errors.JaxRuntimeError):
        return None

    def options(*arguments, env_options_overrides=None, **named):
        overrides = {**_LEAN_EMITTERS, **dict(env_options_overrides or {})}
        return original(*arguments, env_options_overrides=overrides, **named)

    return options


@pytest.fixture(autouse=True, scope="module")
def quick_compilation(request):
    """XLA's compiling is most of the tests' time. A module chooses for itself by setting `OPTIMIZE`."""
    import jax

    # Runs of `slide` are held to each other bit for bit, across modules and processes.
    tests = [item for item in request.session.items if item.path == request.path]
    shares_runs = any({"finished", "quick"} & set(test.fixturenames) for test in tests)
    optimize = getattr(request.module, "OPTIMIZE", shares_runs or request.path.parent.name == "physics")
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", not optimize)
    with pytest.MonkeyPatch.context() as patch:
        # The variables are for the processes that tests start.
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(int(not optimize)))
        if not optimize and (options := _lean_compile_options()):
            patch.setattr("jax._src.compiler.get_compile_options", options)
            patch.setenv("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false", prepend=" ")
        yield
    jax.config.update("jax_disable_most_optimizations", before)
