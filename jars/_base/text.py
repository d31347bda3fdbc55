"""What users have named stays text, whatever characters it holds."""

import sys
import unicodedata
from typing import TextIO


def printable(text: str) -> str:
    """Text with its control characters written as escapes."""
    return "".join(
        letter if letter.isprintable() or unicodedata.category(letter) == "Zs" else ascii(letter)[1:-1]
        for letter in text
    )


def plain(text: str, stream: TextIO | None = None) -> str:
    """The same, and also for the characters that the stream cannot encode."""
    encoding = getattr(stream or sys.stdout, "encoding", None) or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)
