"""Every example in the manual, the docstrings and `examples/` runs, and the reference matches the code."""

import csv
import doctest
import importlib
import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jars.train
from docs.tools import tables
from jars.settings.config import SETTINGS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIAL = ROOT / "docs" / "tutorial.md"


def blocks(page):
    """Each block of code as the file that the page saves it in, if any, its language and its text."""
    return re.findall(
        r"(?:Save this as `(\S+)`:\n\n)?^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M
    )


def pages_with(language):
    found = [page for page in PAGES if any(block[1] == language for block in blocks(page))]
    return [pytest.param(page, id=page.relative_to(ROOT).as_posix()) for page in found]


def example(name):
    """Runs an example as a script, and returns its variables."""
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def numbers(text):
    return [float(word) for word in re.findall(r"-?(?:\d+\.?\d*|\bnan\b|\binf\b)", text)]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in pages_with("python") if page.values != (TUTORIAL,)])
def test_a_pages_python_runs(page):
    """Each block is a program of its own. It may use the files of the blocks above it."""
    for name, language, text in blocks(page):
        Path(name or "example.py").write_text(text)
        if language == "python":
            variables = runpy.run_path(name or "example.py", run_name="__main__")
            # Defining a task calls none of its functions, and making it does.
            if "task" in variables:
                jars.make(variables["task"])


@pytest.mark.parametrize("page", pages_with("sh"))
def test_a_pages_commands_have_flags_that_exist(page):
    shell = "".join(text for _, language, text in blocks(page) if language == "sh").replace("\\\n", "")
    for command, arguments in re.findall(rf"\bjars[ .]({'|'.join(tables.COMMANDS)}) (.*)", shell):
        # The shell would replace $(...) by an address.
        arguments = re.sub(r"\$\(.*\)", "10.0.0.1", arguments)
        arguments = arguments.removesuffix('"') if arguments.count('"') % 2 else arguments
        tables.parser_of(command).read(shlex.split(arguments, comments=True))


@pytest.mark.parametrize("page", pages_with("sh"))
def test_a_pages_commands_can_be_pasted_into_any_shell(page):
    """zsh and cmd take a comment for arguments, and cmd knows no single quotes."""
    typed = (text for _, language, text in blocks(page) if language == "sh" and not text.startswith("#!"))
    assert [line for text in typed for line in text.splitlines() if "#" in line or "'" in line] == []


@pytest.mark.slow
def test_the_tutorial_works_as_written():
    """Each file is saved and each command is run, but for the install."""
    environment, printed = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}, ""
    for name, language, text in blocks(TUTORIAL)[1:]:
        assert name or language == "sh"
        if name:
            Path(name).write_text(text)
        else:
            # Left alone, `auto` goes on polishing for minutes.
            text = text.replace("--out swing", "--out swing --target-return 110")
            printed += subprocess.check_output(f"set -e\n{text}", shell=True, env=environment, text=True)
    assert Path("cheetah.gif").exists() and float(re.search(r"in Gymnasium: (\d+)", printed)[1]) > 3000
    assert float(re.search(r"swing/policy.npz \(return (\S+)", printed)[1]) > 100
    assert float(re.search(r"from -1 to 1: (\S+)", printed)[1]) > 0.9
    assert float(re.search(r"MuJoCo C: .* fell 0; speed_error (\S+);", printed)[1]) < 0.2
    table = list(csv.DictReader(Path("costly.csv").read_text("utf-8").splitlines()))
    assert [(row["label"], row["runs"]) for row in table] == [(x, "5") for x in ("ars", "pgpe", "snes")]
    assert float(table[0]["iqm"]) > 300 and Path("costly.pdf").exists() and Path("study.pdf").exists()
    # The two forms of the study train the same policies.
    np.testing.assert_allclose(
        *(jars.load(x).params["weights"] for x in ("swimmer.npz", "costly/ars/seed-0")), 1e-3
    )


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_generated_tables_are_up_to_date(page):
    assert tables.filled(page.read_text("utf-8")) == page.read_text("utf-8"), (
        "run python docs/tools/tables.py"
    )


def test_the_reference_lists_every_setting_and_every_public_name():
    settings, api = (
        (ROOT / "docs" / "reference" / name).read_text("utf-8") for name in ("settings.md", "api.md")
    )
    assert [name for name in SETTINGS if f"\n| `{name}` |" not in settings] == []
    for package in ("jars", "jars.strategies", "jars.goals", "jars.games", "jars.physics", "jars.kernels"):
        module = importlib.import_module(package)
        names = [f"{package}.{name}" for name in module.__all__ if callable(getattr(module, name))]
        assert [name for name in names if f"`{name}`" not in api] == []


def test_the_reference_lists_the_fields_that_data_shares_with_mujoco():
    import mujoco

    from jars.physics import Data

    page = (ROOT / "docs" / "reference" / "physics.md").read_text("utf-8")
    table = re.search(r"^\| Kind \| Fields \|.*?\n\n", page, re.S | re.M)[0]
    shared = {name for name in dir(Data) if isinstance(getattr(mujoco.MjData, name, None), property)}
    assert set(re.findall(r"`([a-z_]+)`", table)) == shared


def test_the_readmes_links_lead_somewhere():
    """`mkdocs build --strict` checks the links of every other page."""
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", (ROOT / "README.md").read_text("utf-8")
    ):
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (path, anchor)


@pytest.mark.slow
def test_docstrings():
    for path in (ROOT / "jars").rglob("*.py"):
        if ">>>" in path.read_text("utf-8"):
            module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
            assert doctest.testmod(module).failed == 0, path


# custom_environment.py, perfect_tic_tac_toe.py and walk_onnx.py are tested beside the code that they use.


@pytest.mark.slow
def test_braxs_trainer_learns_to_balance_the_pole(capsys):
    example("brax_trainer")
    returns = numbers(capsys.readouterr().out)[1::2]
    assert returns[0] < 50 and returns[-1] == 100


@pytest.mark.slow
def test_both_custom_games_are_won_against_a_random_player(capsys):
    example("custom_games")
    nim, goofspiel = numbers(capsys.readouterr().out)
    assert nim > 0.9 and goofspiel >= 0.7


@pytest.mark.slow
def test_the_custom_robot_crawls():
    assert example("custom_robot")["speed"] >= 0.2


@pytest.mark.slow
def test_the_custom_strategy_climbs_a_parabola_and_teaches_the_swimmer(capsys):
    example("custom_strategy")
    top, *generations = map(numbers, capsys.readouterr().out.splitlines())
    np.testing.assert_allclose(top, np.ones(3), atol=0.02)
    # The first return is that of the policy that does nothing.
    assert generations[-1][1] > generations[0][1] + 30


@pytest.mark.slow
def test_the_sweep_tells_good_settings_from_poor_ones(capsys):
    example("sweep")
    table = np.array([numbers(line) for line in capsys.readouterr().out.splitlines()[2:]])
    step_sizes, returns = table[:, 0], table[:, 1:]
    assert step_sizes.tolist() == [0.001, 0.01, 0.1] and len(np.unique(returns)) > 5
    # Fifteen steps of 0.001 leave the policy near zero, whatever the noise.
    assert returns[1:].max() > returns[0].max() + 10


@pytest.mark.slow
def test_sampling_plans_makes_the_cheetah_run_on_mujoco():
    data = example("mppi")["data"]
    assert data.qpos[0] / data.time >= 2


@pytest.mark.slow
def test_map_elites_finds_many_gaits_and_a_fast_one():
    archive = example("map_elites")["archive"]
    assert len(archive) > 50 and archive.stats.obj_max >= 400
    assert Path("fastest.gif").exists()


@pytest.mark.slow
def test_identification_finds_the_true_masses_and_friction():
    variables = example("identify")
    for name, truth in variables["TRUTH"].items():
        np.testing.assert_allclose(variables["guess"][name], truth, rtol=0, atol=0.01)


@pytest.mark.slow
def test_hidden_velocity_takes_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)

    def best(name, *flags):
        config, out = "configs/examples/hidden_velocity.yaml", tmp_path / name
        assert jars.train.main([config, "--out", str(out), "--no-report", *flags]) == 0
        lines = map(json.loads, (out / "metrics.jsonl").read_text("utf-8").splitlines())
        return max(line.get("eval_return", 0) for line in lines)

    assert best("recurrent") == 1000
    assert best("linear", "--policy", "linear", "--policy-options", "{}") < 900


@pytest.mark.slow
def test_the_notebook_runs_on_a_cpu(capsys):
    """All its cells but the install, with tiny budgets."""
    cells = json.loads((ROOT / "notebooks" / "gpu.ipynb").read_text("utf-8"))["cells"]
    first, *rest = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    exec(first, variables := {})
    variables |= {"CHEETAH_RETURN": 100, "GO1_SECONDS": 1, "WORLDS": 2, "STEPS": 2}
    for cell in (cell for cell in rest if '"pip"' not in cell):
        # Go1's report would take longer than all the rest.
        exec(cell.replace("GO1_SECONDS)", 'GO1_SECONDS, "--no-report")'), variables)
    printed = capsys.readouterr().out
    assert printed.count("agrees") == printed.count("Policy: ") == printed.count(", ratio ") == 2
