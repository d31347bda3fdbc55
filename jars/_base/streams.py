"""Keeps other libraries' prints and warnings from the user, in the calling thread alone.

`contextlib.redirect_stdout` and `warnings.catch_warnings` act on the whole process. Two threads that
overlap in them restore each other's settings, and the process is left mute.
"""

import contextlib
import io
import logging
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TextIO


class _Own(threading.local):
    stdout: TextIO | None = None
    is_quiet = False


_own = _Own()


def shared(change: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """Like `contextmanager`, for a change to the process: the first in makes it, and the last undoes it."""
    lock, undo, users = threading.Lock(), contextlib.ExitStack(), 0

    @contextlib.contextmanager
    def use() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(contextlib.contextmanager(change)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return use


@contextlib.contextmanager
def printing_to(stream: TextIO) -> Iterator[None]:
    """Sends what this thread prints to `stream`."""
    before, _own.stdout = _own.stdout, stream
    try:
        with _routed():
            yield
    finally:
        _own.stdout = before


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drops what this thread prints and warns of, and any filter or log handler that an import adds."""
    before, _own.is_quiet = _own.is_quiet, True
    try:
        with printing_to(io.StringIO()), _filtered():
            yield
    finally:
        _own.is_quiet = before


class _Router:
    def __init__(self, real: TextIO) -> None:
        self.real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(_own.stdout or self.real, name)


@shared
def _routed() -> Iterator[None]:
    sys.stdout = router = _Router(sys.stdout)  # type: ignore[assignment]
    yield
    if sys.stdout is router:
        sys.stdout = router.real


class _InQuietThread(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _own.is_quiet


class _Unwanted(Warning, metaclass=_InQuietThread):
    """As a filter's category it matches every warning of a quiet thread, and no other."""


@shared
def _filtered() -> Iterator[None]:
    filters, before, modules = warnings.filters, list(warnings.filters), len(sys.modules)
    handlers = list(logging.root.handlers)
    warnings.simplefilter("ignore", _Unwanted)
    yield
    if len(sys.modules) > modules:
        logging.root.handlers[:] = handlers
    # Another thread's `catch_warnings` may have put a copy in the list's place.
    for entries in (filters, warnings.filters):
        kept = before if len(sys.modules) > modules and entries is filters else entries
        entries[:] = [entry for entry in kept if entry[2] is not _Unwanted]  # type: ignore[index]
