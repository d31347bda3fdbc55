"""Recovers the one-line cause of a failure inside a compiled function."""

import contextlib
import re
from collections.abc import Iterator

import jax

from jars.errors import JarsError


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns XLA's report of a `JarsError` in a callback, or of too little memory, into one line."""
    try:
        yield
    except JarsError:
        raise
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        # An error in a host callback crosses XLA as the text of its traceback.
        if causes := re.findall(r"^(?:jars\.errors\.)?JarsError: (.+)", str(error), re.MULTILINE):
            raise JarsError(causes[-1]) from None
        if "RESOURCE_EXHAUSTED" in str(error):
            raise JarsError(
                f"out of memory; run fewer episodes at once ({str(error).splitlines()[0]})"
            ) from None
        raise
