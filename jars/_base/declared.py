"""Declared settings. A method's frozen record gives each of its settings a default, a check and its help.

Python's arguments, a config's keys, the flags and the manual's reference all come from these records.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, ParamSpec, TypeVar, dataclass_transform

from jars.errors import JarsError, check_count, check_fraction, check_number, check_positive, unknown

_Arguments = ParamSpec("_Arguments")
_Record = TypeVar("_Record")
_Made = TypeVar("_Made")


class Kind(NamedTuple):
    """The values that a setting takes."""

    check: Callable[[str, Any], Any] = lambda name, value: None  # raises a `JarsError` for any other
    read: Callable[[Any], Any] | None = None  # what text becomes: `int`, `float`, `bool`, or as this reads it
    choices: Collection[str] = ()
    takes_schedule: bool = False  # a function of the generation's number serves too


def count(least: int = 1, most: int = 2**31 - 1) -> Kind:
    """Whole numbers in a range. By default they fit an int32."""
    return Kind(functools.partial(check_count, least=least, most=most), int)


def one_of(what: str, choices: Collection[str]) -> Kind:
    """These names."""

    def check(name: str, value: Any) -> None:
        if not isinstance(value, str) or value not in choices:
            raise unknown(what, value, choices)

    return Kind(check, choices=choices)


def scheduled(kind: Kind) -> Kind:
    """These numbers, or an optax schedule of them."""
    return kind._replace(takes_schedule=True)


def _check_switch(name: str, value: Any) -> None:
    if value not in (True, False):
        raise JarsError(f"{name} must be true or false, not {value!r}")


def _check_widths(name: str, value: Any) -> None:
    if len(widths(value)) > 100:
        raise JarsError(f"{name} has {len(value):,} layers, and the limit is 100")
    for width in widths(value):
        check_count(f"a width in {name}", width)


def widths(value: Any) -> tuple[int, ...]:
    """A setting of the kind `WIDTHS`, where one number stands for one layer."""
    return tuple(value) if isinstance(value, list | tuple) else (value,)


ANY, COUNT, SWITCH, WIDTHS = Kind(), count(), Kind(_check_switch, bool), Kind(_check_widths)
SEED = count(0, 2**32 - 1)
NUMBER, POSITIVE, FRACTION = (Kind(check, float) for check in (check_number, check_positive, check_fraction))
NOT_NEGATIVE = Kind(functools.partial(check_positive, or_zero=True), float)


def setting(default: Any, kind: Kind, help: str, *, or_none: bool = False, kw_only: bool = True) -> Any:
    """A field of a record. It may be None where that is its default, or with `or_none`."""
    metadata = {"kind": kind, "help": help, "or_none": or_none or default is None}
    if default == {}:
        return dataclasses.field(default_factory=dict, metadata=metadata, kw_only=kw_only)
    return dataclasses.field(default=default, metadata=metadata, kw_only=kw_only)


def check(field: dataclasses.Field[Any], value: Any) -> None:
    """Refuses a value that a setting does not take. The error carries the setting's name."""
    kind = field.metadata["kind"]
    if (value is None and field.metadata["or_none"]) or (callable(value) and kind.takes_schedule):
        return
    try:
        if callable(value) and kind.read is float:
            raise JarsError(f"{field.name} must be a number here, not a schedule")
        kind.check(field.name, value)
    except JarsError as error:
        error.setting = field.name
        raise


@dataclass_transform(frozen_default=True)
class Settings:
    """Each subclass is a frozen dataclass, which checks its settings as it is made."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        for name, field in fields(type(self)).items():
            check(field, getattr(self, name))


def fields(record: Any) -> dict[str, dataclasses.Field[Any]]:
    """The settings of a record, by name."""
    return {field.name: field for field in dataclasses.fields(record) if field.metadata}


def factory(
    record: Callable[_Arguments, _Record],
) -> Callable[[Callable[[_Record], _Made]], Callable[_Arguments, _Made]]:
    """Lets a function of a record take that record's arguments. It keeps the record as its `settings`."""

    def decorate(function: Callable[[_Record], _Made]) -> Callable[_Arguments, _Made]:
        @functools.wraps(function)
        def make(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Made:
            return function(record(*arguments, **named))

        # So `help` shows the record's arguments.
        vars(make).update(settings=record, __signature__=inspect.signature(record))
        return documented(record)(make)

    return decorate


def documented(record: Any) -> Callable[[_Made], _Made]:
    """Ends a function's docstring with the settings that it takes."""

    def decorate(function: _Made) -> _Made:
        lines = [
            f"        {name}: {x.metadata['help']}{'' if x.default is None else f' (default: {x.default})'}"
            for name, x in fields(record).items()
        ]
        function.__doc__ = "\n".join([(function.__doc__ or "").rstrip(), "", "    Keyword Args:", *lines])
        return function

    return decorate
