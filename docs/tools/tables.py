"""Rewrites the manual's tables of settings and flags from the code: python docs/tools/tables.py

The tables are kept in the pages, so that they can be read without building the site. A test fails when they
are out of date.
"""

import argparse
import contextlib
import dataclasses
import importlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from jars import policies
from jars._base import declared
from jars.games.self_play import PoolSettings
from jars.settings import methods
from jars.settings.config import ALIASES, GROUP_OF, SETTINGS

PAGES = [
    Path(__file__).parents[1] / "reference" / f"{name}.md" for name in ("settings", "commands", "strategies")
]
COMMANDS = ("train", "eval", "play", "compare", "export", "check")


def parser_of(command: str) -> argparse.ArgumentParser:
    """The parser that `jars COMMAND --help` describes."""
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.suppress(SystemExit),
    ):
        importlib.import_module(f"jars.{command}").main(["--help"])
    return print_help.call_args.args[0]


def flags(command: str) -> str:
    """A table of the command's arguments, less those that are settings."""
    rows = []
    for action in parser_of(command)._actions:
        if action.dest == "help" or (command == "train" and action.dest in SETTINGS):
            continue
        value = action.metavar or ("NAME" if action.choices else "")
        first, *others = action.option_strings or [""]
        choices = f"; one of {_code(*action.choices)}" if action.choices else ""
        rows.append([_code(f"{first} {value}".strip(), *others), _prose(action.help or "") + choices])
    return _table(["Argument", "Meaning"], rows)


def settings(group: str) -> str:
    """A table of one group's settings."""
    rows = [
        [*_row(name, field), _code(ALIASES[name]) if name in ALIASES else ""]
        for name, field in SETTINGS.items()
        if GROUP_OF[name] == group
    ]
    return _table(["Setting", "Default", "Meaning", "Also spelled"], rows)


def options(owner: str) -> str:
    """A table of the options of a strategy, a policy or the pool."""
    records = {name: vars(make)["settings"] for name, make in policies.POLICIES.items()} | {
        "pool": PoolSettings
    }
    fields = declared.fields(records[owner]) if owner in records else methods.strategy(owner).own
    return _table(["Option", "Default", "Meaning"], [_row(*item) for item in fields.items()])


def filled(page: str) -> str:
    """The page with a table between each `<!-- generated: NAME -->` and its `<!-- end -->`."""

    def table(found: re.Match[str]) -> str:
        make = flags if found[1] in COMMANDS else settings if found[1] in GROUP_OF.values() else options
        return f"<!-- generated: {found[1]} -->\n\n{make(found[1])}\n\n<!-- end -->"

    return re.sub(r"<!-- generated: (\w+) -->.*?<!-- end -->", table, page, flags=re.DOTALL)


def _row(name: str, field: dataclasses.Field[Any]) -> list[str]:
    return [_code(name), _default(field.default), _prose(field.metadata["help"])]


def _default(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    value = str(list(value)) if value and isinstance(value, tuple) else value
    return _code(str(value)) if isinstance(value, int | float | str) and value != "" else ""


def _code(*words: str) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _prose(text: str) -> str:
    """Help text, with its flags, quoted values and names in code style."""
    return re.sub(r"'\{.*?\}'|--[a-z-]+|\b\w+_\w+", lambda found: _code(found[0]), text)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    # A bar would end the cell, and GitHub and MkDocs have no escape for it in common.
    lines = [" | ".join(cell.replace("|", "` or `") for cell in row) for row in (head, *rows)]
    lines.insert(1, " | ".join(["---"] * len(head)))
    return "\n".join(f"| {line} |" for line in lines)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
