"""Keeps XLA's executables beside the lane kernels. That halves the start of a command that has run before."""

import contextlib
import hashlib
import re
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any

import jax

from jars.kernels import cache
from jars.kernels.cpu import target

# Each new step size or population adds entries, of about 100 kB.
_MOST_ENTRIES = 500
_UNREADABLE = "Error reading persistent compilation cache entry for '(.*?)'"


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
        # A full disk only costs time.
        warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
        _forget_damage_in(folder)


def _forget_damage_in(folder: Path) -> None:
    """JAX warns of a damaged entry and compiles, but stores the result only if the entry has gone by then."""
    usual = warnings.showwarning

    def show(message: Any, *rest: Any, **named: Any) -> None:
        if not (found := re.match(_UNREADABLE, str(message))):
            return usual(message, *rest, **named)
        # The warning names only the function. The entry's key is in the frames of the error that it reports.
        seen = [x for frame, _ in traceback.walk_tb(sys.exc_info()[2]) for x in frame.f_locals.values()]
        keys = tuple(x for x in seen if isinstance(x, str) and x.startswith(f"{found[1]}-"))
        with contextlib.suppress(OSError):
            for entry in folder.iterdir():
                if entry.name.startswith(keys):
                    entry.unlink()

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = show
