"""Ends the process at a second Ctrl-C. Python runs its handlers only once a kernel has returned."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator

# A launcher may pass on a Ctrl-C that its child has had already.
_ECHO_SECONDS = 0.02


@contextlib.contextmanager
def watched() -> Iterator[None]:
    """It is for a process that jars owns. Every file is written atomically, so an abrupt end loses none."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = os.pipe()
    if os.name == "posix":  # Windows does not ask for this, and before Python 3.12 cannot do it
        os.set_blocking(writer, False)
    before = signal.set_wakeup_fd(writer)
    threading.Thread(target=_watch, args=[reader, sys.stdout.isatty()], daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        os.close(writer)


def _watch(reader: int, is_terminal: bool) -> None:
    first = None
    with open(reader, "rb", buffering=0) as signals:
        while received := signals.read(1):
            if received[0] == signal.SIGINT and first and time.monotonic() > first + _ECHO_SECONDS:
                with contextlib.suppress(OSError):
                    os.write(1, b"\n" if is_terminal else b"")
                    os.write(2, b"interrupted\n")
                os._exit(128 + signal.SIGINT)
            if received[0] in (signal.SIGINT, signal.SIGTERM):
                first = first or time.monotonic()
