"""Reads the environment variables that limit how many cores jars uses."""

import os

from jars.errors import JarsError


def cores(variable: str | None = None) -> int:
    """The number in an environment variable, or if it is not set, how many cores this process may use."""
    asked = os.environ.get(variable or "", "").strip()
    if not asked:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not asked.isdecimal() or int(asked) < 1:
        raise JarsError(f"{variable} must be a whole number of at least 1, not {asked!r}")
    return int(asked)
