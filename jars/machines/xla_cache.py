"""Keeps XLA's executables beside the lane kernels. That halves the start of a command that has run before."""

import contextlib
import hashlib
import warnings
from pathlib import Path

import jax

from jars._base import jax_private
from jars.kernels import cache
from jars.kernels.cpu import target

# Each new step size or population adds entries, of about 100 kB.
_MOST_ENTRIES = 500


def enable() -> None:
    """Changes JAX's settings, so it is only for a process that jars owns. A user's own cache wins."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    # Machines that share a home folder may differ in their instructions.
    folder = cache.folder().with_name("xla") / hashlib.sha256(repr(target.host()).encode()).hexdigest()[:16]
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.stat().st_mtime)[:-_MOST_ENTRIES]:
            entry.unlink()
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        # JAX's own store has no checksums, and never replaces a damaged entry.
        jax_private.store_compiled_code_in(_Store(folder))
        # What XLA cannot store or load again only costs time.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


class _Store:
    def __init__(self, folder: Path) -> None:
        self._path = folder

    def get(self, key: str) -> bytes | None:
        return cache.read(key, self._path)

    def put(self, key: str, content: bytes) -> None:
        cache.write(key, content, self._path)
