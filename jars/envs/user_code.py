"""Finds a user's own code by a name such as `module:Class` or `file.py:Class`."""

import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from jars.envs import checker, task_options
from jars.envs.robot.task import Task
from jars.errors import JarsError, unknown

# These prefixes name other people's collections, as in "gym:CartPole-v1", and never a module.
SUITES = ("brax", "gym", "gymnax", "pgx", "playground")


def is_code(name: str) -> bool:
    """Whether a name has the form "module:name" or "file.py:name"."""
    return ":" in name and name.partition(":")[0].strip().lower() not in SUITES


def code_name(typed: str, kind: str) -> str:
    """The usual spelling of "module:name" or "file.py:name", for a "task" or another `kind` of setting."""
    source, _, name = (part.strip() for part in typed.rpartition(":"))
    if source.endswith(".py") and _is_dotted(name):
        path = os.path.abspath(os.path.expanduser(source))
        if not os.path.isfile(path):
            raise JarsError(f"there is no file {path}, which the {kind} {typed} names")
        return f"{path}:{name}"
    if _is_dotted(source) and _is_dotted(name):
        return f"{source}:{name}"
    if kind != "task":
        raise JarsError(f"the {kind} {typed!r} is neither module:function nor file.py:function")
    forms = ", ".join(f"{suite}:NAME" for suite in SUITES)
    raise JarsError(f"the task {typed!r} is none of {forms}, module:Class and file.py:Class")


def load(name: str, options: Mapping[str, Any]) -> Any:
    """What `name` stands for. A class or a function is called, with the options as its arguments."""
    found = find(name)
    if isinstance(found, type) or (callable(found) and not hasattr(found, "step")):
        found = call(found, name.rpartition(":")[2], options)
    elif options:
        raise JarsError(
            f"{', '.join(options)}: task_options go to a class or a function, and {name} is neither"
        )
    # `gymnax.make` returns an environment with its parameters.
    env = found[0] if isinstance(found, tuple) and found else found
    if not isinstance(found, Task) and not any(hasattr(env, method) for method in ("reset", "step")):
        raise JarsError(f"{name} gives a {type(found).__name__}, not an environment or a jars.Task")
    return found


def call(creator: Any, label: str, options: Mapping[str, Any]) -> Any:
    """What a user's class or function makes with these options."""
    with checker.blaming(f"{label}()"), task_options.passed_to(creator, options) as arguments:
        return creator(**arguments)


def find(name: str) -> Any:
    """Imports "module:name" or "file.py:name", and returns the object of that name."""
    source, _, attributes = name.rpartition(":")
    with checker.blaming(f"importing {source}"):
        found: Any = _from_file(Path(source)) if source.endswith(".py") else _from_module(source)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            known = [entry for entry in dir(found) if not entry.startswith("_")]
            raise JarsError(f"{source}: {unknown('name', attribute, known)}")
        found = getattr(found, attribute)
    return found


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _from_module(name: str) -> ModuleType:
    # `python -m` searches the current folder, and the `jars` command should do no less.
    _search(os.getcwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise JarsError(f"there is no module {name}, installed or in {os.getcwd()}") from None


def _from_file(path: Path) -> ModuleType:
    # As for a script, its neighbours can be imported. Its own name may be that of another module.
    _search(str(path.parent))
    name = f"_jars_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    # Not from bytecode, which misses an edit within one second that keeps the file's size.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def _search(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
