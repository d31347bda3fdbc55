"""`--seeds` and `--max-steps`."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from commands import TINY, compilations

import jars
from jars.cli import flags
from jars.runs.train import inputs
from jars.runs.train.trainer import Trainer


@pytest.fixture
def group(slide):
    place = slide.index("--seed")
    return *slide[:place], *slide[place + 2 :]


def folders(path):
    return sorted(child.name for child in path.glob("seed-*"))


def test_each_seed_equals_that_seed_alone_and_they_compile_once(
    jars_command, group, finished, outcome, tmp_path
):
    with compilations() as compiled:
        jars_command(*group, "--seeds", "7,3", "--iterations", 10, "--out", tmp_path)
    assert compiled.count("jit(step)") == compiled.count("jit(play)") == 1
    assert outcome(tmp_path / "seed-3") == outcome(finished[0]) != outcome(tmp_path / "seed-7")
    assert (tmp_path / "seed-3" / "config.yaml").read_text() == (finished[0] / "config.yaml").read_text()


def test_an_interrupted_group_resumes_as_one(
    quick, jars_command, group, finished, outcome, tmp_path, monkeypatch
):
    advance, calls = Trainer.advance, []

    def interrupting(self, progress):
        calls.append(None)
        if len(calls) == 8:
            signal.raise_signal(signal.SIGINT)
        return advance(self, progress)

    monkeypatch.setattr(Trainer, "advance", interrupting)
    out = jars_command(*group, "--seeds", "2-4", "--iterations", 6, "--out", tmp_path, status=130).out
    assert f"{tmp_path} --resume" in out.splitlines()[-1] and folders(tmp_path) == ["seed-2", "seed-3"]
    assert "2 of 3 runs have no eval_return yet" in jars_command("compare", tmp_path).err
    jars_command("train", tmp_path, "--resume", "--iterations", 10)
    assert outcome(tmp_path / "seed-3") == outcome(finished[0]) and len(calls) == 30

    jars_command("train", tmp_path, "--resume", "--seeds", 9)
    assert yaml.safe_load((tmp_path / "group.yaml").read_text())["seeds"] == [2, 3, 4, 9] and len(calls) == 40


def test_a_group_is_never_mixed_with_another(quick, jars_command, group, slide, finished, tmp_path):
    jars_command(*group, "--seeds", "0-2", "--iterations", 1, "--out", tmp_path)
    for arguments, expected in [
        ((*group, "--seeds", 5, "--out", tmp_path), "already holds a group of seeds"),
        ((*slide, "--out", tmp_path, "--overwrite"), "holds a group of seeds"),
        (("train", tmp_path, "--resume", "--seeds", 5, "--noise-std", 9), "cannot resume"),
        ((*group, "--seeds", 5, "--out", finished[0], "--overwrite"), "holds a single run"),
        ((*group, "--seeds", 5, "--out", tmp_path, "--overwrite", "--init-from", "no"), "cannot read"),
        (("eval", tmp_path), "name one of its folders"),
    ]:
        assert expected in jars_command(*arguments, status=2).err
    assert folders(tmp_path) == ["seed-0", "seed-1", "seed-2"]
    jars_command(*group, "--seeds", "1,5", "--iterations", 1, "--out", tmp_path, "--overwrite")
    assert folders(tmp_path) == ["seed-1", "seed-5"]


def test_each_seed_keeps_its_limits_until_it_is_given_others(
    quick, jars_command, group, metrics, tmp_path, monkeypatch
):
    def lengths(*arguments):
        assert jars_command("train", tmp_path, "--resume", *arguments).err == ""
        return [len(metrics(tmp_path / name)) for name in folders(tmp_path)]

    jars_command(*group, "--seeds", 0, "--iterations", 4, "--out", tmp_path)
    assert lengths("--seeds", 1, "--iterations", 2) == lengths() == [4, 2]
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "check_alive", lambda *_: signal.raise_signal(signal.SIGINT))
        jars_command("train", tmp_path, "--resume", "--seeds", "2-3", "--iterations", 5, status=130)
    assert lengths() == [4, 2, 5, 5] and lengths("--seeds", 4) == [4, 2, 5, 5, 4]
    assert "seed-2 is at generation 5" in jars_command("train", tmp_path, "--resume", "-n", 4, status=2).err
    assert lengths() == [4, 4, 5, 5, 4]


def test_a_later_seed_starts_from_the_policy_that_the_first_did(jars_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scorer = jars.Scorer(jars.make(f"{TINY}:Slide"), jars.linear())
    jars.save("start.npz", scorer.policy(np.full(2, 0.1)))
    still = ("-n", 1, "--step-size", 0, "--no-report", "--init-from", "start.npz")
    jars_command("train", f"{TINY}:Slide", *still, "--seeds", 0, "--out", "group")
    jars.save("start.npz", scorer.policy(np.full(2, 0.9)))
    jars_command("train", "group", "--resume", "--seeds", 1)
    np.testing.assert_allclose(jars.load("group/seed-1").params["weights"], 0.1)
    next(Path("group").glob("start-*.npz")).unlink()
    assert (
        "init_from names has changed"
        in jars_command("train", "group", "--resume", "--seeds", 2, status=2).err
    )


WAGE = """from pathlib import Path
import tiny, beside_the_wage
def task():
    return tiny.Paid(float(Path("wage.txt").read_text()))
"""


@pytest.mark.slow
def test_a_later_seed_is_refused_on_other_code_or_data(jars_command, tmp_path, monkeypatch):
    def add(status):
        return jars_command("train", "group", "--resume", "--seeds", 1, status=status).err

    monkeypatch.chdir(tmp_path)
    files = {"wage.py": WAGE, "beside_the_wage.py": "RATE = 1", "wage.txt": "1"}
    for name, text in files.items():
        Path(name).write_text(text)
    jars_command("train", "wage.py:task", "-nd", 4, "-n", 1, "--no-report", "--seeds", 0, "--out", "group")
    for name, cause in {"beside_the_wage.py": "the code of the task", "wage.txt": "other returns"}.items():
        Path(name).write_text(files[name] + "0")
        assert cause in add(2) and folders(Path("group")) == ["seed-0"]
        Path(name).write_text(files[name])
    Path("wage.py").write_text(WAGE + "# A comment changes nothing.")
    add(0)


def test_seeds_that_go_on_with_a_changed_task_are_held_to_that_one(jars_command, tmp_path, monkeypatch):
    def resume(*arguments, status=0):
        return jars_command("train", "group", "--resume", *arguments, status=status).err

    monkeypatch.chdir(tmp_path)
    for name, text in {"wage.py": WAGE, "beside_the_wage.py": "RATE = 1", "wage.txt": "1"}.items():
        Path(name).write_text(text)
    jars_command(
        "train", "wage.py:task", "-nd", 4, "-n", 1, "--no-report", "--seeds", "0-1", "--out", "group"
    )
    Path("wage.py").write_text(WAGE + "\nEDITED = True")
    resume("-n", 2)
    resume("--seeds", 0, "-n", 3)
    assert "Start a new group" in resume("--seeds", 2, status=2)
    Path("wage.py").write_text(WAGE)
    assert "the code of the task" in resume("--seeds", 1, "-n", 3, status=2)


def test_an_opponents_file_has_a_digest(finished, tmp_path):
    config = flags.read(
        ["pgx:tic_tac_toe", "--opponent", shutil.copy(finished[0] / "policy.npz", tmp_path)]
    ).config
    before = inputs.of_the_task(config)
    (tmp_path / "policy.npz").write_bytes(b"other")
    assert before.keys() == {"opponent_sha256"} and before != inputs.of_the_task(config)


def test_a_group_that_cannot_start_leaves_nothing(jars_command, group, tmp_path, monkeypatch):
    monkeypatch.setattr("jars.runs.train.trainer.start", lambda *_: flags.read(["nothing"]))
    jars_command(*group, "--seeds", "0-1", "--out", tmp_path / "group", status=2)
    assert not (tmp_path / "group").exists()


@pytest.mark.parametrize("typed", ["0-2,7", " 0, 1 2,7", "[0 - 2, 7]", "0..2,7", "0\N{EN DASH}2,7"])
def test_seeds_as_people_type_them(typed):
    assert flags.read(["lqr", "--seeds", typed]).config.seeds == (0, 1, 2, 7)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--seeds", "4-0"], "such as 0-4"),
        (["--seeds", "a"], "such as 0-4"),
        (["--seeds", "0-3,2"], "all differ"),
        (["--seeds", "0-4000000000"], "at most 1,000"),
        (["--seeds", "0-1", "--seed", "1"], "either seed or seeds"),
        (["--max-steps", "0.5"], "whole number"),
    ],
)
def test_bad_seeds_and_budgets(refused, arguments, expected):
    assert expected in refused("train", "lqr", *arguments)


def test_a_budget_of_steps_ends_a_run_and_can_be_raised(quick, jars_command, slide, metrics, tmp_path):
    for budget, more in (("3e2", ()), ("700", ("--resume",))):
        assert "steps after" in jars_command(*slide, "--max-steps", budget, "--out", tmp_path, *more).out
        *_, before, last = metrics(tmp_path)
        assert before["env_steps"] < float(budget) <= last["env_steps"]


@pytest.mark.parametrize("task", ["lqr", "hopper", "halfcheetah", "humanoid"])
def test_a_budget_of_steps_lifts_the_limits_that_the_user_did_not_set(task):
    config = flags.read([task, "--max-steps", "1e10"]).config
    assert (config.max_steps, config.iterations, config.max_seconds, config.target_return) == (
        10**10,
        None,
        None,
        None,
    )
    assert flags.read([task, "--max-steps", "1e10", "--iterations", "5"]).config.iterations == 5


def test_a_run_stopped_before_its_first_checkpoint_still_starts_from_its_policy(
    quick, jars_command, slide, finished, outcome, tmp_path
):
    jars_command(*slide, "--init-from", finished[0], "--iterations", 1, "--out", tmp_path / "whole")
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut" / "config.yaml").write_bytes((tmp_path / "whole" / "config.yaml").read_bytes())
    jars_command("train", tmp_path / "cut", "--resume")
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")


def test_a_group_stays_until_its_replacement_has_finished_a_generation(jars_command, group, tmp_path):
    jars_command(*group, "--seeds", "0-1", "--iterations", 1, "--out", tmp_path)
    jars_command(
        "train", f"{TINY}:Void", "-nd", 4, "--seeds", "5-6", "--out", tmp_path, "--overwrite", status=2
    )
    assert folders(tmp_path) == ["seed-0", "seed-1"] and "Slide" in (tmp_path / "group.yaml").read_text()


def test_a_budget_of_steps_is_not_spent_on_a_presets_race_nor_cut_short_by_a_stored_limit(finished):
    assert flags.read(["walker2d", "--max-steps", "1e7"]).config.entrants == 1
    assert flags.read([finished[0], "--resume", "--max-steps", "1e7"]).config.iterations is None
