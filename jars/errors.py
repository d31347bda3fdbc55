"""The error and the warning that users are meant to read, and the checks that raise the error."""

import difflib
import math
import numbers
import re
import warnings
from collections.abc import Iterable
from typing import Any

import jax


class JarsError(ValueError):
    """Bad input. The message is one line that names the cause."""


class NotSimulated(JarsError):
    """The native physics lacks a feature of a model."""

    def __init__(self, cause: str, way_out: str) -> None:
        super().__init__(cause, way_out)
        self.cause, self.way_out = cause, way_out

    def __str__(self) -> str:
        return f"{self.cause}; use {self.way_out}"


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


def check_count(name: str, value: Any, *, least: int = 1) -> None:
    """Refuses anything but a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise JarsError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    """Checks a plain number. Schedules and traced values have none to check yet."""
    if callable(value) or isinstance(value, jax.Array):
        return
    is_number = isinstance(value, numbers.Real) and math.isfinite(value)
    if not is_number or value < 0 or (value == 0 and not or_zero):
        raise JarsError(f"{name} must be a finite number {'>=' if or_zero else 'above'} 0, not {value!r}")


def check_fraction(name: str, value: Any) -> None:
    """Refuses a plain number outside 0 to 1. A traced value has none to check yet."""
    if not isinstance(value, jax.Array) and not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise JarsError(f"{name} must be a number from 0 to 1, not {value!r}")
