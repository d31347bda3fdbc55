"""Writes lines for people. What users have named stays text, whatever characters it holds."""

import os
import sys
import unicodedata
from typing import TextIO

_LONGEST_MESSAGE = 2000


def plain(text: str, stream: TextIO | None = None) -> str:
    """Text with control characters, and those that the stream cannot encode, written as escapes."""
    shown = "".join(
        letter if letter.isprintable() or unicodedata.category(letter) == "Zs" else ascii(letter)[1:-1]
        for letter in text
    )
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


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
