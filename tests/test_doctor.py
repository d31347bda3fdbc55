"""`jars doctor`."""

import re
from pathlib import Path

import pytest

from jars import doctor, names
from jars.kernels import paths


@pytest.mark.slow
def test_it_reports_the_path_and_notices_a_wrong_physics(capsys, monkeypatch):
    make = names.make

    def with_other_steps_on_mujoco(task, **options):
        return make(task, **options, **({"frame_skip": 4} if options.get("physics") else {}))

    monkeypatch.setattr(names, "make", with_other_steps_on_mujoco)
    assert doctor.main([]) == 1
    report = dict(re.findall(r"(.*?): +(.*)", capsys.readouterr().out))
    assert report["Path"].startswith("CPU lanes") and "jax 0." in report["Packages"]
    assert report["Beside vmap"].startswith("agrees") and report["Beside MuJoCo"].startswith("DIFFERS")
    assert re.match(r"[1-9][\d,]+ steps a second", report["Speed"])


def test_it_says_why_there_is_no_kernel_and_hides_the_home_folder(capsys, monkeypatch):
    doctor._show("Path", doctor._path(paths.Record(reasons=[f"see {Path.home() / 'cache'}"])))
    assert f"because see {Path('~', 'cache')}" in capsys.readouterr().out
    monkeypatch.setenv("JARS_LANES", "0")
    assert "JARS_LANES" in doctor._path(paths.Record())
