"""Shows a docstring's "Example:" as code. Griffe, which reads the docstrings, knows only "Examples:"."""

from typing import Any

import griffe


class Doctests(griffe.Extension):
    """Renames that section in each docstring."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
