"""Writes lines for people."""

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Iterator

from jars._base import processes
from jars._base.text import plain

_LONGEST_MESSAGE = 2000
_PATIENCE_SECONDS = 15


def say(text: str, end: str = "\n") -> None:
    """Prints one line at once, and goes on if nobody is reading."""
    try:
        print(plain(text), end=end, flush=True)
    except processes.CLOSED_PIPE:
        # The reader has gone, as `head` does. That is no reason to lose a run.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(kind: str, message: object) -> None:
    """Prints an "error" or a "warning" as one line on standard error."""
    text, half = " ".join(str(message).splitlines()), _LONGEST_MESSAGE // 2
    text = text if len(text) <= _LONGEST_MESSAGE else f"{text[:half]} ... {text[-half:]}"
    print(plain(f"{kind}: {text}", sys.stderr), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    """Prints a warning."""
    complain("warning", message)


@contextlib.contextmanager
def waiting(doing: str, *, within_a_line: bool = False) -> Iterator[None]:
    """Gives a sign of life on standard error now and then. On a terminal, it can be part of an open line."""
    is_over, is_inline = threading.Event(), within_a_line and sys.stdout.isatty() and sys.stderr.isatty()

    def remind() -> None:
        for count in itertools.count(1):
            if is_over.wait(_PATIENCE_SECONDS):
                return
            seconds = f"{count * _PATIENCE_SECONDS:g} s"
            sign = f", {seconds}" if is_inline else f"Still {doing} after {seconds}\n"
            # In a log of both streams, the open line has to end first.
            sign = "\n" * (within_a_line and count == 1 and not is_inline) + sign
            with contextlib.suppress(processes.CLOSED_PIPE):
                print(sign, end="", file=sys.stderr, flush=True)

    (thread := threading.Thread(target=remind, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
