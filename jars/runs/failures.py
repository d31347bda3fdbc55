"""Recovers the one-line cause of a failure inside a compiled function."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import jax

from jars._base import jax_private
from jars.envs import checker
from jars.errors import JarsError


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns XLA's report of a `JarsError` in a callback, or of too little memory, into one line."""
    try:
        yield
    except JarsError:
        raise
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "Callback error" in str(error):
            jax_private.forget_failed_callbacks()
        # An error in a host callback crosses XLA as the text of its traceback.
        if causes := re.findall(r"^(?:jars\.errors\.)?JarsError: (.+)", str(error), re.MULTILINE):
            raise JarsError(causes[-1]) from None
        if place := _in_users_callback(str(error)):
            raise JarsError(place) from None
        if "RESOURCE_EXHAUSTED" in str(error):
            raise JarsError(
                f"out of memory; run fewer episodes at once ({str(error).splitlines()[0]})"
            ) from None
        raise


def _in_users_callback(text: str) -> str | None:
    frames = re.findall(r'^ *File "(.+)", line (\d+), in (\S+)', text, re.MULTILINE)
    # The traceback begins with whoever called the compiled function.
    inner = itertools.takewhile(lambda frame: frame[2] != "_wrapped_callback", frames[::-1])
    own = [frame for frame in inner if checker.is_users(frame[0])]
    causes = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", text, re.MULTILINE)
    if not ("Callback error" in text and own and causes):
        return None
    return f"{own[0][2]} raised {causes[-1]} ({Path(own[0][0]).name}, line {own[0][1]})"
