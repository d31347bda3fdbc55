"""Writes lines for people."""

import os
import sys

from jars._base.text import plain

_LONGEST_MESSAGE = 2000


def say(text: str, end: str = "\n") -> None:
    """Prints one line at once, and goes on if nobody is reading."""
    try:
        print(plain(text), end=end, flush=True)
    except BrokenPipeError:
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
