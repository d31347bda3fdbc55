"""Digests of the files that a config names. The files may change while a run or a group is stopped."""

import ast
import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from jars import names
from jars.envs import checker
from jars.files import archive, policy_file, pretrained
from jars.settings.config import Config
from jars.settings.opponents import POOL, RANDOM

# The keys in versions.json, and what each stands for.
START = "init_from_sha256"
MEANINGS = {
    START: "the policy that init_from names",
    "opponent_sha256": "the opponent's policy",
    "code_sha256": "the code of the task or the opponent",
}


def of_the_task(config: Config) -> dict[str, str]:
    """The digests of an opponent's policy and of the user's code, once that has been imported."""
    opponent = None if config.opponent in (RANDOM, POOL) else config.opponent
    digests, texts = of_a_policy("opponent_sha256", opponent), dict[Path, str]()
    for name in code_names(config):
        source = name.rpartition(":")[0].removeprefix("gym:")
        for path in [Path(source)] if source.endswith(".py") else _modules(source, sys.path):
            _read_code(path, texts)
    if texts:
        digests["code_sha256"] = hashlib.sha256(repr(sorted(texts.values())).encode()).hexdigest()
    return digests


def code_names(config: Config) -> list[str]:
    """Those of the task and the opponent that are the user's code."""
    opponent = config.opponent if config.opponent and not policy_path(config.opponent) else ""
    return list(filter(names.runs_code, (config.task, opponent)))


def policy_path(name: str) -> Path | None:
    """The file that a name of a policy or a run stands for, if there is one."""
    path = pretrained.locate(name)
    if not path.exists():
        return None
    return path / policy_file.FILE_NAME if path.is_dir() else path


def of_a_policy(key: str, name: str | None) -> dict[str, str]:
    """The digest of a policy's file under this key, if the name is that of one."""
    path = policy_path(name) if name else None
    return {key: hashlib.sha256(archive.content_of(path)).hexdigest()} if path else {}


def _read_code(path: Path, texts: dict[Path, str]) -> None:
    """Adds a file and the user's modules that it imports, without their comments and their layout."""
    if (path := path.resolve()) in texts or not checker.is_users(str(path)):
        return
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        tree = ast.parse(path.read_bytes())
        texts[path] = ast.unparse(tree)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
                roots = [str(parent) for parent in path.parents[level - 1 : level]] if level else sys.path
                for alias in node.names:
                    for module in _modules(f"{package}.{alias.name}".strip("."), roots):
                        _read_code(module, texts)


def _modules(name: str, roots: list[str]) -> Iterator[Path]:
    """The files that an import of this name runs. Nothing is imported."""
    if getattr(sys.modules.get(top := name.partition(".")[0]), "__file__", None) and roots is sys.path:
        # The module that Python took, of all that have its name.
        file = Path(str(sys.modules[top].__file__))
        roots = [str(file.parents[file.stem == "__init__"])]
    for root in roots:
        path, found = Path(root), list[Path]()
        for part in name.split("."):
            path /= part
            found += filter(os.path.isfile, (Path(f"{path}.py"), path / "__init__.py"))
        if found:
            yield from found
            return
