"""Imports point one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "jars"


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "jars" and len(name) > 1)


@pytest.mark.parametrize("part", ["kernels", "physics", "strategies"])
def test_the_lowest_parts_stand_alone(part):
    used = {name for path in (PACKAGE / part).rglob("*.py") for name in imported_parts(path)}
    assert part in used
    assert used <= {part, "errors", "types"}


def test_only_entry_points_import_the_host_side():
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "runs"]
    users = {path.stem for path in paths if "runs" in imported_parts(path)}
    assert users <= {"__init__", "__main__", "train", "eval", "export"}


@pytest.mark.parametrize("part", ["goals", "games"])
def test_the_core_does_not_know_of_goals_and_games(part):
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent.name not in (part, "runs")]
    assert {path.stem for path in paths if part in imported_parts(path)} - {"eval"} == {"registry"}
