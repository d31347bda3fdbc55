"""Every example in the manual, the docstrings and `examples/` runs."""

import csv
import doctest
import importlib
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jars.train

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page != TUTORIAL], ids=lambda page: page.name
)
def test_manual(page, tmp_path, monkeypatch):
    for number, code in enumerate(blocks(page)):
        (folder := tmp_path / str(number)).mkdir()
        monkeypatch.chdir(folder)
        (folder / "example.py").write_text(code)
        runpy.run_path("example.py", run_name="__main__")


@pytest.mark.slow
def test_the_tutorial_works_as_written():
    """Each file is saved and each command is run, but for the install."""
    parts = re.findall(
        r"(?:Save this as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", TUTORIAL.read_text(), re.S | re.M
    )
    environment, printed = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}, ""
    for name, language, text in parts[1:]:
        assert name or language == "sh"
        if name:
            Path(name).write_text(text)
        else:
            printed += subprocess.check_output(text, shell=True, env=environment, text=True)
    assert Path("cheetah.gif").exists() and float(re.search(r"in Gymnasium: (\d+)", printed)[1]) > 3000
    assert float(re.search(r"swing/policy.npz \(return (\S+)", printed)[1]) > 100
    assert float(re.search(r"from -1 to 1: (\S+)", printed)[1]) > 0.9
    assert float(re.search(r"MuJoCo C: .* fell 0; speed_error (\S+);", printed)[1]) < 0.2
    table = list(csv.DictReader(Path("costly.csv").read_text().splitlines()))
    assert [(row["label"], row["runs"]) for row in table] == [(x, "5") for x in ("ars", "pgpe", "snes")]
    assert float(table[0]["iqm"]) > 300 and Path("costly.pdf").exists() and Path("study.pdf").exists()
    # The two forms of the study train the same policies.
    np.testing.assert_allclose(
        *(jars.load(x).params["weights"] for x in ("swimmer.npz", "costly/ars/seed-0")), 1e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "brax_trainer",
        "custom_games",
        "custom_robot",
        "custom_strategy",
        "sweep",
        "mppi",
        "map_elites",
        "identify",
    ],
)
def test_examples(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert output
    assert "nan" not in output
    # A return of 100 steps for the pole, a win rate in Goofspiel, two speeds, a return and an error.
    bounds = {"brax_trainer": (100, np.inf), "custom_games": (0.7, 1), "custom_robot": (0.2, np.inf)}
    bounds |= {"mppi": (2, np.inf), "map_elites": (400, np.inf), "identify": (0, 0.01)}
    if name in bounds:
        assert bounds[name][0] <= float(output.split()[-1]) <= bounds[name][1]


@pytest.mark.slow
def test_docstrings():
    for path in (ROOT / "jars").rglob("*.py"):
        if ">>>" in path.read_text():
            module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
            assert doctest.testmod(module).failed == 0, path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_hidden_velocity_takes_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)

    def best(name, *flags):
        config, out = "configs/examples/hidden_velocity.yaml", tmp_path / name
        assert jars.train.main([config, "--out", str(out), "--no-report", *flags]) == 0
        lines = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
        return max(line.get("eval_return", 0) for line in lines)

    assert best("recurrent") == 1000
    assert best("linear", "--policy", "linear", "--policy-options", "{}") < 900
