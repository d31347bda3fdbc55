"""Finds and imports other people's packages, and leaves the process as it was."""

import contextlib
import importlib
import importlib.util
import io
import logging
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from jars.errors import missing_extra

# Two threads that overlapped in `hushed` would restore each other's settings, and leave the process mute.
_lock = threading.RLock()


@contextlib.contextmanager
def hushed() -> Iterator[None]:
    """Drops all prints and warnings, and any warning filter or log handler that is added meanwhile.

    It acts on the whole process, so it is for imports, constructors and tracing, and not for running.
    """
    with _lock, warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        handlers = list(logging.root.handlers)
        try:
            yield
        finally:
            logging.root.handlers[:] = handlers


def imported(package: str, feature: str, extra: str) -> ModuleType:
    """An optional package, or the error that `feature` needs an extra."""
    try:
        with hushed():
            return importlib.import_module(package)
    except ImportError:
        raise missing_extra(feature, extra) from None


def folder(package: str, missing: Exception) -> Path:
    """Where a package's files are. Importing it could take seconds, and print notices."""
    found = importlib.util.find_spec(package)
    if found is None or found.origin is None:
        raise missing
    return Path(found.origin).parent
