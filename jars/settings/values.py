"""From what people type to typed values. Files and flags both hand over text, so they share these readers."""

import math
import re
from collections.abc import Mapping
from typing import Any

from jars._base.declared import Kind
from jars.errors import JarsError

_NUMBER = re.compile(r"[-+]?(\d[\d_]*(\.[\d_]*)?|\.\d[\d_]*)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
# In much of the world, this is a thousand or more.
_GROUPED_BY_A_POINT = re.compile(r"\+?[1-9]\d{0,2}\.000")
_WITH_COMMAS = re.compile(r"[-+]?[\d.]*\d(,\d[\d.]*)+(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_NOTHING = ("", "~", "null", "none")
_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_SWITCHES = _TRUTHS | {"1": True, "0": False, "meanstdfilter": True, "nofilter": False}

_MOST_SEEDS = 1000


class Unreadable(Exception):
    """Holds a description of what was wanted, such as "a list of names"."""


def key(typed: str) -> str:
    """A name without regard to letter case, or to dashes for underscores."""
    return re.sub(r"[\s-]+", "_", typed.strip().lower())


def is_number(typed: Any) -> bool:
    """Whether text spells a number, such as 8, 2e-2 or 1_000."""
    return isinstance(typed, str) and _NUMBER.fullmatch(typed.strip()) is not None


def has_commas(typed: Any) -> bool:
    """Whether text could be one number with commas in it, such as 1,024 or 0,5."""
    return isinstance(typed, str) and _WITH_COMMAS.fullmatch(typed.strip()) is not None


def is_nothing(typed: Any) -> bool:
    """Whether text means "no value", as "none", "null" and "~" do."""
    return isinstance(typed, str) and typed.strip().lower() in _NOTHING


def read(name: str, kind: Kind, typed: Any) -> Any:
    """The checked value of a setting or a flag. Text that spells no value is left for the check to refuse."""
    value, word = typed, str(typed).strip()
    try:
        if kind.read in (int, float) and has_commas(typed):
            raise Unreadable("a number with no comma, such as 1024 or 0.5")
        if kind.read is int and _GROUPED_BY_A_POINT.fullmatch(word):
            raise Unreadable(f"written without a point, as {float(word):.0f} or {1000 * float(word):.0f}")
        if kind.read in (int, float) and is_number(typed):
            value = float(word.replace("_", ""))
            value = int(value) if kind.read is int and value.is_integer() else value
        elif kind.read is bool:
            value = _SWITCHES.get(word.lower(), typed)
        elif kind.choices:
            value = {key(choice): choice for choice in kind.choices}.get(key(text(typed)), typed)
        elif kind.read not in (None, int, float):
            value = kind.read(typed)  # type: ignore[misc]
    except Unreadable as wanted:
        raise JarsError(f"{name} must be {wanted}, not {typed!r}", name) from None
    kind.check(name, value)
    return value


def text(typed: Any) -> str:
    """Reads a name."""
    if not isinstance(typed, str) or is_nothing(typed):
        raise Unreadable("a name")
    return typed.strip()


def names(typed: Any) -> tuple[str, ...]:
    """Reads names from a list, or with commas or spaces between them."""
    if is_nothing(typed):
        return ()
    items = typed if isinstance(typed, tuple) else [typed]
    if not all(isinstance(item, str) for item in items):
        raise Unreadable("a list of names")
    return tuple(dict.fromkeys(map(key, re.findall(r"[^\s,\[\]]+", " ".join(items)))))


def seeds(typed: Any) -> tuple[int, ...]:
    """Reads seeds and ranges of them, such as "0-4" or "0,3,7", or a list of those."""
    if is_nothing(typed):
        return ()
    text = ",".join(map(str, typed)) if isinstance(typed, tuple) else str(typed).strip().strip("[]")
    if re.search(r"(?<![0-9])[1-9][0-9]{0,2}[, ]0[0-9]{2}(?![0-9])", text):
        raise Unreadable("numbers with no separator of thousands, such as 1000-1004")
    found: list[int] = []
    for part in re.findall(r"[^\s,]+", re.sub(r"\s*(-|\N{EN DASH}|\.\.)\s*", "-", text)) or [""]:
        ends = re.fullmatch(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", part)
        if not ends or not int(ends[1]) <= int(ends[2] or ends[1]) < 2**32:
            raise Unreadable(f"seeds from 0 to {2**32 - 1:,}, such as 0-4 or 0,3,7")
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1)
        if len(found) + len(span) > _MOST_SEEDS:
            raise Unreadable(f"at most {_MOST_SEEDS:,} seeds")
        found += span
    if len(set(found)) < len(found):
        raise Unreadable("seeds that all differ")
    return tuple(found)


def arguments(typed: Any) -> dict[str, Any]:
    """Reads a mapping for code that is not ours: keys keep their spelling, and quoted text stays text."""
    if not (is_nothing(typed) or isinstance(typed, dict)):
        raise Unreadable("a mapping such as {name: value}")
    return {} if is_nothing(typed) else typed


def options(typed: Any) -> dict[str, Any]:
    """Reads a mapping for our own code, which forgives case and quotes."""
    return _forgiven(arguments(typed))


def ranges(typed: Any) -> dict[str, Any]:
    """Reads a mapping from names to [low, high]."""
    found = options(typed)
    for bounds in found.values():
        pair = isinstance(bounds, tuple) and len(bounds) == 2
        if not pair or not all(type(bound) in (int, float) for bound in bounds) or bounds[0] > bounds[1]:
            raise Unreadable("a mapping of names to [low, high]")
    return {name: (float(low), float(high)) for name, (low, high) in found.items()}


def guess(typed: str) -> Any:
    """One word as the number, the truth or the None that it looks like, or else as text."""
    if is_nothing(typed):
        return None
    if not is_number(typed) or math.isinf(value := float(typed.replace("_", ""))):
        return _TRUTHS.get(typed.strip().lower(), typed.strip())
    # A float would change its last digits.
    if re.fullmatch(r"[-+]?[0-9]+", typed.strip()) and abs(value) >= 2**53:
        return int(typed)
    return int(value) if "." not in typed and value.is_integer() and abs(value) < 2**31 else value


def _forgiven(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key(name): _forgiven(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(_forgiven, value))
    return guess(value) if isinstance(value, str) else value
