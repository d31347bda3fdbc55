"""Lets Griffe, which reads docstrings from the source, show what Python's `help` does."""

import importlib
import inspect
from typing import Any

import griffe


class AsInHelp(griffe.Extension):
    """Fills in the declared settings, and renames "Example:", since Griffe knows only "Examples:"."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if not obj.docstring:
            return
        decorators = {x.callable_path.rpartition(".")[2] for x in getattr(obj, "decorators", ())}
        if isinstance(obj, griffe.Function) and decorators & {"factory", "documented"}:
            function = getattr(importlib.import_module(obj.module.path), obj.name)
            obj.docstring.value = inspect.cleandoc(function.__doc__)
            if "factory" in decorators:
                obj.parameters = griffe.Parameters(
                    *map(_parameter, inspect.signature(function).parameters.values())
                )
        obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")


def _parameter(found: inspect.Parameter) -> griffe.Parameter:
    kind = griffe.ParameterKind[found.kind.name.lower()]
    return griffe.Parameter(found.name, kind=kind, default=repr(found.default))
