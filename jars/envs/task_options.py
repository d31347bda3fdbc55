"""A task's options on their way into a file, out of one, and into other people's code."""

import contextlib
import inspect
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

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
    """Gives the options as `creator` spells them, and if it refuses one, names the nearest that it takes."""
    known = _keywords(creator) if options else []
    # A config does not keep the case of its keys.
    spellings = {letters(name): name for name in known}
    spelt = {name if name in known else spellings.get(letters(name), name): x for name, x in options.items()}
    try:
        yield spelt
    except Exception as error:
        refused = re.search(r"unexpected keyword argument '(\w+)'|takes no arguments", str(error))
        if not (refused and spelt and (refused[1] is None or refused[1] in spelt)):
            raise
        name = refused[1] or next(iter(spelt))
        if not known:
            raise JarsError(f"unknown task option {name!r}; this task takes none") from None
        raise unknown("task option", name, known) from None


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
