import os
import subprocess
import sys

PROGRAM = """
import pathlib, sys, zlib
import jax, numpy as np
from jars.machines import xla_cache

xla_cache.enable()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

def compilations():
    jax.clear_caches()
    events.clear()
    for size in (2, 3):
        assert jax.jit(lambda x: x + 1)(np.ones(size)).sum().item() == 2 * size
    return sum(event.endswith("cache_misses") for event in events)

compilations()
entry = min(pathlib.Path(jax.config.jax_compilation_cache_dir).glob("jit__lambda*"))
for damaged in (entry.read_bytes()[:40], b"", zlib.compress(b"no executable")):
    entry.write_bytes(damaged)
    print(compilations(), compilations())
"""


def test_a_damaged_entry_is_compiled_once_and_is_then_sound(tmp_path):
    environment = os.environ | {"JARS_CACHE_DIR": str(tmp_path / "cache")}
    result = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert (result.stdout.splitlines(), result.stderr) == (["1 0"] * 3, "")
