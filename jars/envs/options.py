"""A built-in task's options are the fields of a frozen record. Each field declares how its value is read."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from jars.errors import JarsError, among, unknown, warn

Record = TypeVar("Record")

# `gymnasium.make` takes these too. They change no observation or reward.
_FOR_SHOW = (
    *("render_mode", "width", "height", "camera_id", "camera_name", "default_camera_config"),
    *("max_geom", "visual_options"),
)


def read(task: str, record: type[Record], typed: Mapping[str, Any], only: Iterable[str] = ()) -> Record:
    """The record with a user's values, or an error that names the wrong one. `only` limits the choice."""
    fields = {field.name: field for field in dataclasses.fields(record)}  # type: ignore[arg-type]
    known, values = list(only or fields), {}
    for name, value in typed.items():
        if name not in known:
            raise JarsError(f"{task}: {unknown('task option', name, known)}")
        if value is None and fields[name].default is None:
            continue
        wanted, reader = fields[name].metadata["reading"]
        values[name] = reader(value.tolist() if hasattr(value, "tolist") else value)
        if values[name] is None:
            raise JarsError(f"{name} must be {wanted}, not {value!r}")
    return record(**values)


def of_gymnasium(typed: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the arguments of `gymnasium.make` that mean nothing to jars."""
    if shown := [name for name in _FOR_SHOW if typed.get(name) is not None]:
        warn(f"jars draws its own videos, and has no use for {', '.join(shown)}")
    return {name: x for name, x in typed.items() if name not in (*_FOR_SHOW, "disable_env_checker")}


def option(default: Any, wanted: str, reader: Callable[[Any], Any]) -> Any:
    """A field. Its `reader` gives the value to keep, or None for one that is not what is `wanted`."""
    return dataclasses.field(default=default, metadata={"reading": (wanted, reader)})


def number(default: float | None, wanted: str = "", holds: Callable[[float], bool] = math.isfinite) -> Any:
    """A number that float32 can hold."""
    return option(
        default,
        f"a finite number {wanted}".strip(),
        lambda x: float(x) if _is_number(x) and abs(x) < 3e38 and holds(x) else None,
    )


def positive(default: float | None) -> Any:
    """A number above 0."""
    return number(default, "above 0", lambda x: x > 0)


def not_negative(default: float | None) -> Any:
    """A number of at least 0."""
    return number(default, "of at least 0", lambda x: x >= 0)


def count(default: int | None) -> Any:
    """A whole number of at least 1."""
    return option(default, "a whole number of at least 1", lambda x: x if type(x) is int and x > 0 else None)


def switch(default: bool) -> Any:
    """True or false."""
    return option(default, "true or false", lambda x: bool(x) if isinstance(x, int) and x in (0, 1) else None)


def choice(default: str | None, kind: str, known: tuple[str, ...]) -> Any:
    """One of a few names."""
    return option(default, "a name", lambda x: among(kind, str(x), known))


def path(default: str) -> Any:
    """The path of a model."""
    return option(
        default, "the path of a model", lambda x: os.fspath(x) if isinstance(x, str | os.PathLike) else None
    )


def vector(default: tuple | None, wanted: str, holds: Callable[[Any], bool]) -> Any:
    """A list of numbers."""

    def reader(value: Any) -> tuple[float, ...] | None:
        is_right = isinstance(value, tuple | list) and all(map(_is_number, value)) and holds(value)
        return tuple(map(float, value)) if is_right else None

    return option(default, wanted, reader)


def bounds(low: float, high: float) -> Any:
    """A range, whose ends may be infinite."""
    return vector((low, high), "two numbers, [low, high]", lambda x: len(x) == 2 and x[0] <= x[1])


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
