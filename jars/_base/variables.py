"""Reads the `JARS_*` environment variables."""

import os

from jars.errors import JarsError

_SWITCH = dict.fromkeys(("", "1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


def check() -> None:
    """Refuses a bad value now, and not in the middle of whatever first reads it."""
    cores("JARS_THREADS"), cores("JARS_WORKERS"), uses_lanes()


def cores(variable: str | None = None) -> int:
    """The number in an environment variable, or if it is not set, how many cores this process may use."""
    asked = os.environ.get(variable or "", "").strip()
    if not asked:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not asked.isdecimal() or len(asked) > 9 or int(asked) < 1:
        raise JarsError(f"{variable} must be a whole number of at least 1, not {asked!r}")
    return int(asked)


def uses_lanes() -> bool:
    """False where JARS_LANES turns the lane compiler off."""
    asked = os.environ.get("JARS_LANES", "")
    if (switch := _SWITCH.get(asked.strip().lower())) is None:
        raise JarsError(f"JARS_LANES must be 0 or 1, not {asked!r}")
    return switch
