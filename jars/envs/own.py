"""A user's own environment: finds `module:Class` or `file.py:Class`, and makes it ready for training."""

import contextlib
import functools
import hashlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from jars.envs import checker
from jars.envs.task import Task
from jars.errors import JarsError, unknown
from jars.types import Env


def load(name: str) -> Any:
    """What `name` stands for. A class or a function is called, with no arguments."""
    found = find(name)
    if isinstance(found, type) or (callable(found) and not hasattr(found, "step")):
        with _blaming(f"{name.rpartition(':')[2]}()"):
            found = found()
    if not isinstance(found, Task) and not any(hasattr(found, method) for method in ("reset", "step")):
        raise JarsError(f"{name} gives a {type(found).__name__}, not an environment or a jars.Task")
    return found


def find(name: str) -> Any:
    source, _, attributes = name.rpartition(":")
    with _blaming(f"importing {source}"):
        found: Any = _from_file(Path(source)) if source.endswith(".py") else _from_module(source)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            known = [entry for entry in dir(found) if not entry.startswith("_")]
            raise JarsError(f"{source}: {unknown('name', attribute, known)}")
        found = getattr(found, attribute)
    return found


def adopt(env: Any, name: str | None, *, lanes: bool) -> Env:
    """Checks an environment. One of Gymnasium's kind goes to worker processes, which rebuild it by `name`."""
    gymnasium = sys.modules.get("gymnasium")
    if gymnasium is not None and isinstance(env, gymnasium.Env):
        from jars.envs.gym import GymEnv

        if name is None:
            raise JarsError("each worker builds its own Gymnasium environment: give gym:ID or module:Class")
        return GymEnv(name, functools.partial(load, name), env)
    checker.check(env)
    return env if lanes else _WithoutLanes(env)


class _WithoutLanes:
    """Leaves the user's object as it is, which may be frozen or shared."""

    use_lanes = False

    def __init__(self, env: Env) -> None:
        self.wrapped = env

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "wrapped"), name)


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
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search(folder: str) -> None:
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()


@contextlib.contextmanager
def _blaming(doing: str) -> Iterator[None]:
    try:
        yield
    except JarsError:
        raise
    except Exception as error:
        raise JarsError(f"{doing} raised {checker.describe(error)}") from error
