"""Imports point one way, inside functions too, and no folder is crowded."""

import ast
import collections
import graphlib
import re
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
PACKAGE = TESTS.parent / "jars"

# A part may import those in its own row and in the rows below. docs/architecture.md has the same table.
ROWS = [
    "__init__ __main__ train eval play export check compare doctor",
    "cli",
    "runs",
    "settings vector",
    "viz",
    "files",
    "machines",
    "names",
    "goals games",
    "search",
    "rollout",
    "acting policies",
    "strategies",
    "envs",
    "physics",
    "kernels",
    "spaces errors _base",
]
ROW_OF = {part: number for number, row in enumerate(ROWS) for part in row.split()}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imports(module):
    """The modules of jars that one imports, anywhere in it."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for top, *parts in ((prefix + alias.name).split(".") for alias in node.names):
                candidates = [parts, [*parts, "__init__"], parts[:-1], [*parts[:-1], "__init__"]]
                if top == "jars":
                    yield next(name for name in map(".".join, candidates) if name in MODULES)


def part_of(module):
    return module.partition(".")[0]


def test_imports_point_down():
    pairs = [(module, other) for module in MODULES for other in imports(module)]
    assert ("names", "envs.adapters.gym") in pairs, "an import inside a function"
    assert [pair for pair in pairs if ROW_OF[part_of(pair[1])] < ROW_OF[part_of(pair[0])]] == []


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter({module: set(imports(module)) for module in MODULES}).prepare()


@pytest.mark.parametrize("part", ["kernels", "physics", "strategies"])
def test_the_lowest_parts_stand_alone(part):
    used = {part_of(other) for module in MODULES if part_of(module) == part for other in imports(module)}
    assert part in used and used <= {part, *ROWS[-1].split(), *["kernels"] * (part == "physics")}


def test_one_module_knows_the_private_names_of_jax():
    assert [name for name, path in MODULES.items() if "jax._src" in path.read_text()] == ["_base.jax_private"]


def test_only_the_record_asks_an_environment_what_it_has():
    probing = [name for name, path in MODULES.items() if re.search(r'attr\((\w+\.)?env, "', path.read_text())]
    assert set(probing) == {"envs.environment"}


def test_every_public_function_and_class_has_a_docstring():
    def undocumented(node):
        for child in node.body:
            if isinstance(child, ast.FunctionDef | ast.ClassDef) and not child.name.startswith("_"):
                yield from [] if ast.get_docstring(child) else [child.name]
                yield from undocumented(child) if isinstance(child, ast.ClassDef) else []

    missing = {name: list(undocumented(ast.parse(path.read_text()))) for name, path in MODULES.items()}
    assert {name: found for name, found in missing.items() if found} == {}


def test_no_folder_is_crowded():
    folders = collections.Counter(path.parent for path in MODULES.values())
    assert folders[PACKAGE] <= 14
    assert {folder: count for folder, count in folders.items() if count > 18} == {}
