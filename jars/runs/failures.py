"""Recovers the one-line cause of a failure inside a compiled function."""

import contextlib
import logging
from collections.abc import Iterator

import jax

from jars._base import jax_private
from jars.envs import checker
from jars.errors import JarsError

# The latest exception in a host callback. XLA passes on only its text, but JAX logs the object first.
_in_callback: list[BaseException | None] = []


def _keep_cause(record: logging.LogRecord) -> bool:
    _in_callback[:] = [cause := record.exc_info[1] if record.exc_info else None]
    return not isinstance(cause, JarsError)  # ours need no traceback in the log


logging.getLogger(jax_private.CALLBACK_LOGGER).addFilter(_keep_cause)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns XLA's report of an error in a callback, or of too little memory, into one line."""
    _in_callback.clear()
    try:
        yield
    except JarsError:
        raise
    # A compiled function that has run before reports XLA's errors as a `ValueError`.
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if _in_callback and (cause := _in_callback.pop()):
            jax_private.forget_failed_callbacks()
            if line := blame(cause):
                raise JarsError(line) from None
        if getattr(error, "error_code_string", None) == "RESOURCE_EXHAUSTED":
            raise JarsError(
                f"out of memory; run fewer episodes at once ({str(error).splitlines()[0]})"
            ) from None
        raise


def blame(error: BaseException) -> str | None:
    """One line for bad input or for a fault in a user's code. It is None for a fault in jars."""
    if isinstance(error, JarsError):
        return str(error)
    frame = checker.users_frame(error)
    return f"{frame.name} raised {checker.describe(error)}" if frame else None
