"""What the commands share: forgiving flags, and errors as one line."""

import argparse
import contextlib
import difflib
import functools
import logging
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from jars._base import jax_private, terminal, variables
from jars._base.declared import Kind
from jars.cli import interrupts
from jars.errors import JarsError, JarsWarning
from jars.kernels import UnsupportedError
from jars.machines import hardware, xla_cache
from jars.runs import failures
from jars.settings import values

Main = Callable[[Sequence[str] | None], int]


class Parser(argparse.ArgumentParser):
    """Takes flags in any letter case and with underscores for dashes, and raises `JarsError`."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(allow_abbrev=False, **arguments)

    def error(self, message: str) -> NoReturn:
        """Raises where argparse would print its usage and exit."""
        raise JarsError(f"{message}; see --help")

    def read(self, argv: Sequence[str] | None) -> argparse.Namespace:
        """Parses the arguments, and suggests the nearest flag for an unknown one."""
        words: list[str] = []
        for word in sys.argv[1:] if argv is None else map(str, argv):
            flag, equals, value = word.partition("=")
            if flag.startswith("--"):
                word = flag.lower().replace("_", "-") + equals + value
            # argparse would take -1e3 for a flag.
            elif word.startswith("-") and values.is_number(word) and words and words[-1].startswith("--"):
                word = f"{words.pop()}={word}"
            words.append(word)
        arguments, rest = self.parse_known_args(words)
        for flag in (word.partition("=")[0] for word in rest if word.startswith("-")):
            flags = [option for action in self._actions for option in action.option_strings]
            near = difflib.get_close_matches(flag, flags, n=2, cutoff=0.7)
            hint = f"did you mean {' or '.join(near)}?" if near else "see --help"
            raise JarsError(f"unknown flag {flag}; {hint}")
        if rest:
            self.error(f"unexpected argument {rest[0]!r}")
        return arguments


def flag_type(kind: Kind) -> Callable[[str], Any]:
    """A kind of setting as an argparse type."""

    def convert(typed: str) -> Any:
        try:
            return values.read("it", kind, typed)
        except JarsError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def command(main: Main) -> Callable[..., int]:
    """Turns bad input into one line and status 2, and an early Ctrl-C into status 130."""

    @functools.wraps(main)
    def guarded(argv: Sequence[str] | None = None) -> int:
        try:
            variables.check()
            # Without `argv` this is the program, and not a call from someone else's.
            with _as_the_program() if argv is None else contextlib.nullcontext(), failures.explained():
                return main(argv)
        except Exception as error:
            if (line := error if isinstance(error, UnsupportedError) else failures.blame(error)) is None:
                raise
            terminal.complain("error", line)
            return 2
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            return 128 + signal.SIGINT

    return guarded


@contextlib.contextmanager
def _as_the_program() -> Iterator[None]:
    xla_cache.enable()
    hardware.prepare()
    # JAX logs an error in a callback, and then raises it too. `failures` hears of it before this filter.
    (logger := logging.getLogger(jax_private.CALLBACK_LOGGER)).addFilter(silence := lambda record: False)
    usual = warnings.showwarning

    def show(message: Any, category: type[Warning], *place: Any) -> None:
        terminal.warn(message) if category is JarsWarning else usual(message, category, *place)

    warnings.showwarning = show  # type: ignore[assignment]
    try:
        with interrupts.watched():
            yield
    finally:
        warnings.showwarning = usual
        logger.removeFilter(silence)
