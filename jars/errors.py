"""The error and the warning that users are meant to read, and the checks that raise the error."""

import difflib
import math
import numbers
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax


class JarsError(ValueError):
    """Bad input. The message is one line that names the cause.

    Attributes:
        setting: the name of the setting that is at fault, if one is.
    """

    setting: str | None = None

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


class NotSimulated(JarsError):
    """The native physics lacks a feature of a model."""

    def __init__(self, cause: str, way_out: str) -> None:
        super().__init__(f"{cause}; use {way_out}")
        self.cause = cause


class JarsWarning(UserWarning):
    """Something runs, but probably not as its user meant."""


def warn(message: str) -> None:
    """Gives a `JarsWarning` of one line."""
    warnings.warn(message, JarsWarning, stacklevel=2)


def unknown(kind: str, name: object, known: Iterable[str]) -> JarsError:
    """The error for a name that is not among `known`, with the near matches or else the whole list."""
    known = list(known)
    near = difflib.get_close_matches(str(name).lower(), known, n=3, cutoff=0.6)
    hint = f"did you mean {' or '.join(near)}?" if near else f"choose from {', '.join(known)}"
    return JarsError(f"unknown {kind} {name!r}; {hint}")


def among(kind: str, typed: str, known: Iterable[str]) -> str:
    """The one of `known` that `typed` means, whatever its case, dashes and underscores."""
    known = list(known)
    for name in [typed] if typed in known else known:
        if letters(name) == letters(typed):
            return name
    raise unknown(kind, typed, known)


def letters(name: str) -> str:
    """A name without what people spell differently."""
    return re.sub(r"[\s_-]", "", name.lower())


def missing_extra(feature: str, extra: str) -> JarsError:
    """The error for a feature whose optional dependency is not installed."""
    return JarsError(f'{feature} needs the {extra} extra: run pip install ".[{extra}]" in the jars checkout')


def check_count(name: str, value: Any, *, least: int = 1, most: float = math.inf) -> None:
    """Refuses anything but a whole number in this range."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        bounds = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise JarsError(f"{name} must be a whole number {bounds}, not {value!r}", name)


def check_number(name: str, value: Any) -> None:
    """Refuses anything but a number that float32 can hold."""
    _check_real(name, value, "a finite number", lambda x: True)


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    """Refuses anything but a number above 0, or from 0 on."""
    wanted = f"a finite number {'of at least' if or_zero else 'above'} 0"
    _check_real(name, value, wanted, lambda x: x > 0 or (or_zero and x == 0))


def check_fraction(name: str, value: Any) -> None:
    """Refuses anything but a number from 0 to 1."""
    _check_real(name, value, "a number from 0 to 1", lambda x: 0 <= x <= 1)


def _check_real(name: str, value: Any, wanted: str, is_right: Callable[[float], bool]) -> None:
    # An array may be traced, and then has no value yet.
    if isinstance(value, jax.Array):
        return
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and abs(float(value)) < 3e38 and is_right(float(value))):
        raise JarsError(f"{name} must be {wanted}, not {value!r}", name)
