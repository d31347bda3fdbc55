"""No command replaces or removes a file that jars did not write."""

import os
import shutil
import warnings
from pathlib import Path

import pytest
import releases

import jars
from jars.errors import JarsWarning
from jars.files.folder import RunFolder

NOTES = b"# my notes\n"
OWN = NOTES + b"horizon: 12\n"


@pytest.fixture
def run(finished, tmp_path):
    return Path(shutil.copytree(finished[0], tmp_path / "run"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.stat().st_size}


def kept(folder):
    return {path.name.partition(".")[0]: path.read_bytes() for path in folder.rglob("*.kept-*")}


@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "group.yaml",
        "policy.npz",
        "metrics.jsonl",
        "report.html",
        "versions.json",
        "checkpoint.npz",
    ],
)
def test_a_folder_with_a_file_of_a_runs_name_is_refused(quick, refused, slide, tmp_path, name):
    (tmp_path / name).write_bytes(OWN)
    for flags in [], ["--overwrite"]:
        assert f"{name} belongs to no run there" in refused(*slide, "--out", tmp_path, *flags)
    assert "--overwrite" not in refused(*slide, "--out", tmp_path, "--resume")
    assert contents(tmp_path) == {tmp_path / name: OWN}


def test_a_policy_that_was_saved_by_hand_is_no_run(quick, refused, slide, finished, tmp_path):
    jars.save(tmp_path / "policy.npz", jars.load(finished[0]))
    assert "belongs to no run there" in refused(*slide, "--out", tmp_path, "--overwrite")


@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
def test_what_a_user_put_in_a_runs_place_is_kept(quick, jars_command, slide, metrics, run, flag):
    mine = {
        "config.yaml": (run / "config.yaml").read_bytes().replace(b"eval_every: 3", b"eval_every: 4"),
        "metrics.jsonl": (run / "metrics.jsonl").read_bytes() + NOTES,
        "policy.npz": OWN,
        "report.html": b"<p>mine</p>",
    }
    (run / "tensorboard").mkdir()
    for name, content in {**mine, "tensorboard/events.out.tfevents.1.mine": OWN}.items():
        (run / name).write_bytes(content)
    with pytest.warns(JarsWarning, match="is kept as"):
        jars_command(*slide, "--out", run, flag, "--iterations", 11, "--report", "--tensorboard")
    assert kept(run) == {name.partition(".")[0]: content for name, content in mine.items()}
    assert (run / "tensorboard/events.out.tfevents.1.mine").read_bytes() == OWN and len(metrics(run)) == 11

    with warnings.catch_warnings(action="error", category=JarsWarning):
        jars_command(*slide, "--out", run, flag, "--iterations", 12)


def test_comments_stay_in_a_config_until_its_settings_change(quick, jars_command, run):
    (config := run / "config.yaml").write_bytes(commented := NOTES + config.read_bytes())
    (run / "report.html").write_bytes(OWN)
    jars_command("train", run, "--resume")
    assert config.read_bytes() == commented and (run / "report.html").read_bytes() == OWN and not kept(run)
    with pytest.warns(JarsWarning, match="config.yaml is not as jars wrote it"):
        jars_command("train", run, "--resume", "--iterations", 11)
    assert kept(run) == {"config": commented} and b"iterations: 11" in config.read_bytes()


def test_a_stored_run_is_known_as_jars_own(tmp_path):
    for stored in releases.FOLDER.glob("*/*/checkpoint.npz"):
        RunFolder(copy := shutil.copytree(stored.parent, tmp_path / "run"), {"tensorboard": False}).clear()
        assert not contents(copy)
        shutil.rmtree(copy)


def test_a_group_keeps_its_users_files(quick, jars_command, refused, slide, tmp_path):
    place = slide.index("--seed")
    group = *slide[:place], *slide[place + 2 :], "--iterations", 1, "--out", tmp_path
    (tmp_path / "group.yaml").write_bytes(OWN)
    for flag in "--overwrite", "--resume":
        assert "--overwrite" not in refused(*group, "--seeds", "0-1", flag)
    (tmp_path / "group.yaml").rename(tmp_path / "config.yaml")
    (tmp_path / "seed-9").mkdir()
    (tmp_path / "seed-9" / "policy.npz").write_bytes(OWN)

    jars_command(*group, "--seeds", "0-1")
    jars_command("train", tmp_path / "config.yaml", "--resume", "--iterations", 2)
    assert not kept(tmp_path)
    assert "would remove" in refused(*group, "--seeds", 5, "--overwrite", "--init-from", tmp_path / "seed-1")
    for path in tmp_path / "group.yaml", tmp_path / "seed-1" / "config.yaml":
        path.write_bytes(NOTES + path.read_bytes())
    with pytest.warns(JarsWarning, match="group.yaml is not as jars wrote it"):
        jars_command(*group, "--seeds", 5, "--overwrite")
    assert kept(tmp_path)["group"].startswith(NOTES)
    for name in "config.yaml", "seed-1/config.yaml", "seed-9/policy.npz":
        assert (tmp_path / name).read_bytes().startswith(NOTES)


@pytest.mark.skipif(os.name == "nt", reason="a link takes special rights on Windows")
def test_an_overwrite_spares_the_policies_that_it_reads(refused, slide, run, tmp_path):
    (tmp_path / "link.npz").symlink_to(run / "policy.npz")
    for flag, source in ("--init-from", run), ("--init-from", "link.npz"), ("--opponent", "run/policy.npz"):
        assert "which --overwrite would remove" in refused(
            *slide, flag, source, "--out", "run", "--overwrite"
        )


def test_an_export_spares_the_files_of_a_run(refused, finished, run):
    before = contents(run)
    for name in "checkpoint.npz", "policy.npz", "Checkpoint.npz":
        assert "belongs to the run" in refused("export", finished[0], run / name, "--overwrite")
    with pytest.raises(jars.JarsError, match="belongs to the run"):
        jars.save(run / "checkpoint.npz", jars.load(run))
    assert contents(run) == before
