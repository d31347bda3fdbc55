"""A task's options on their way into a file, out of one, and into other people's code."""

import contextlib
import inspect
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jars.envs import checker
from jars.errors import JarsError, letters, unknown

# Strict JSON has no such number, so a file holds it as text.
_INFINITY = re.compile(r"([-+]?)\.?inf(inity)?", re.IGNORECASE)


def stored(value: Any) -> Any:
    """As JSON's types. It raises a `TypeError` for what a file cannot hold."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: stored(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [stored(item) for item in value]
    if isinstance(value, float) and math.isinf(value):
        return str(value)
    if value is None or (isinstance(value, str | int | float) and value == value):
        return value
    return os.fspath(value)


def revived(value: Any) -> Any:
    """The inverse of `stored`. It also takes YAML's `.inf`."""
    if isinstance(value, Mapping):
        return {name: revived(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return tuple(map(revived, value))
    found = isinstance(value, str) and _INFINITY.fullmatch(value)
    return float(f"{found[1]}inf") if found else value


@contextlib.contextmanager
def passed_to(creator: Callable[..., Any], options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Gives the options as `creator` spells them. If the call fails, it names any that `creator` lacks."""
    known = _keywords(creator) if options else []
    # Letter case and dashes are forgiven, as in the rest of a config.
    spellings = {letters(name): name for name in known}
    spelt = {name if name in known else spellings.get(letters(name), name): x for name, x in options.items()}
    try:
        yield spelt
    except TypeError as error:
        if (name := next((name for name in spelt if name not in known), None)) is None:
            raise
        refusal = unknown("task option", name, known) if known else f"{name}: this task takes no options"
        # With `**options` of its own it may have taken that one, and failed on something else.
        raise JarsError(f"{refusal} ({checker.describe(error)})") from error


def _keywords(creator: Callable[..., Any]) -> list[str]:
    """Those of a function or a class, and of the bases to which a class passes on the rest."""
    names: dict[str, None] = {}
    for owner in creator.__mro__ if isinstance(creator, type) else [creator]:
        try:
            parameters = inspect.signature(owner).parameters.values()
        except (TypeError, ValueError):
            break
        names |= {x.name: None for x in parameters if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)}
        if all(x.kind is not x.VAR_KEYWORD for x in parameters):
            break
    return list(names)
