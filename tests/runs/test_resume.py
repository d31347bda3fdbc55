import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import jars
from jars.files import checkpoint, folder, logs
from jars.machines import hardware, xla_cache
from jars.runs.train.trainer import Trainer


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "run")


def after_generation(patch, number, action):
    advance = Trainer.advance

    def advance_and_act(self, progress):
        progress = advance(self, progress)
        if progress.iteration == number:
            action()
        return progress

    patch.setattr(Trainer, "advance", advance_and_act)


def test_ten_generations_equal_five_and_five(jars_command, slide, finished, outcome, metrics, tmp_path):
    jars_command(*slide, "--iterations", 5, "--out", tmp_path)
    result = jars_command(*slide, "--iterations", 10, "--out", tmp_path, "--resume")
    assert "from generation 5" in result.out
    assert outcome(tmp_path) == outcome(finished[0])
    assert np.all(np.diff([line["seconds"] for line in metrics(tmp_path)]) > 0)


@pytest.mark.slow
def test_a_race_resumes_within_a_turn(jars_command, slide, outcome, tmp_path):
    racing = (*slide, "--entrants", 3, "--turn-iterations", 2)
    jars_command(*racing, "--iterations", 12, "--out", tmp_path / "whole")
    jars_command(*racing, "--iterations", 3, "--out", tmp_path / "parts")
    jars_command("train", tmp_path / "parts", "--resume", "--iterations", 12)
    assert outcome(tmp_path / "parts") == outcome(tmp_path / "whole")
    with np.load(tmp_path / "whole" / "checkpoint.npz") as file:
        assert sorted(file["state/entrants/generation"]) == [2, 4, 6]


def test_resuming_a_finished_run_changes_nothing(quick, jars_command, refused, finished, outcome, copy):
    jars_command("train", copy / "config.yaml", "--resume")
    assert outcome(copy) == outcome(finished[0])
    assert "at generation 10, past 4" in refused("train", copy, "--resume", "--iterations", 4)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits_within_the_generation(
    quick, jars_command, slide, finished, outcome, metrics, tmp_path, monkeypatch, number
):
    handler = signal.getsignal(number)
    with monkeypatch.context() as patch:
        after_generation(patch, 2, lambda: signal.raise_signal(number))
        result = jars_command(*slide, "--iterations", 10, "--out", tmp_path, "--report", status=128 + number)
    assert number.name in result.out and "--resume" in result.out and signal.getsignal(number) is handler
    assert len(metrics(tmp_path)) == 2 and (tmp_path / "report.html").exists()
    assert np.any(jars.load(tmp_path).params["weights"])
    assert "from generation 2" in jars_command("train", tmp_path, "--resume", "--no-report").out
    assert outcome(tmp_path) == outcome(finished[0])


def test_a_second_ctrl_c_does_not_wait(quick, jars_command, slide, metrics, tmp_path, monkeypatch):
    after_generation(monkeypatch, 2, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert jars_command(*slide, "--out", tmp_path, status=130).err == "interrupted\n"
    assert len(metrics(tmp_path)) == 1


def test_the_folder_resumes_as_it_stands_at_any_write(
    quick, jars_command, slide, outcome, tmp_path, monkeypatch
):
    """A copy taken before a rename or an append is what `kill -9` would have left there."""
    live, copies = tmp_path / "live", []

    def copying_first(write):
        def wrapped(*arguments):
            if (live / "config.yaml").exists():
                copies.append(shutil.copytree(live, tmp_path / str(len(copies))))
                if write is append:
                    with open(copies[-1] / "metrics.jsonl", "a") as file:
                        file.write(json.dumps(arguments[1])[:25])
            return write(*arguments)

        return wrapped

    with monkeypatch.context() as patch:
        append = logs.append
        patch.setattr(os, "replace", copying_first(os.replace))
        patch.setattr(logs, "append", copying_first(append))
        jars_command(*slide, "--iterations", 5, "--checkpoint-seconds", 1000, "--out", live)
    assert len(copies) > 10
    for killed in copies:
        jars_command("train", killed, "--resume")
        assert outcome(killed) == outcome(live)


def test_checkpoints_come_by_the_clock(quick, jars_command, slide, tmp_path, monkeypatch):
    saved, save = [], checkpoint.save
    monkeypatch.setattr(checkpoint, "save", lambda *parts: (saved.append(parts[2].iteration), save(*parts)))
    jars_command(*slide, "--iterations", 7, "--checkpoint-seconds", 1000, "--out", tmp_path / "seldom")
    assert saved == [0, 3, 7], "at the start, with the first policy, and at the end"
    jars_command(*slide, "--iterations", 7, "--checkpoint-seconds", 0, "--out", tmp_path / "often")
    assert set(saved[3:]) == set(range(8))


@pytest.mark.parametrize("room", [(4, "metrics.jsonl"), (3, "checkpoint.npz"), (3, "policy.npz")], ids=str)
def test_a_full_disk_leaves_a_run_that_resumes(
    quick, jars_command, slide, finished, outcome, metrics, tmp_path, monkeypatch, room
):
    generation, name = room

    class Filling:
        """Takes ten more bytes, as a disk does that fills in the middle of a write."""

        def __init__(self, file):
            self.file, self.full = file, False

        def __getattr__(self, attribute):
            return getattr(self.file, attribute)

        def __enter__(self):
            return self

        def __exit__(self, *error):
            self.file.close()

        def write(self, data):
            self.file.write(data[:10])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def filling_open(path, *arguments, **options):
        file = open(path, *arguments, **options)  # noqa: SIM115
        return Filling(file) if name in str(path) else file

    def fill():
        for module in ("archive", "logs"):
            patch.setattr(f"jars.files.{module}.open", filling_open, raising=False)

    with monkeypatch.context() as patch:
        after_generation(patch, generation, fill)
        result = jars_command(*slide, "--iterations", 10, "--out", tmp_path, status=2)
    assert result.err == f"error: cannot write {tmp_path / name}: No space left on device\n"
    assert len(metrics(tmp_path)) == 3 and not list(tmp_path.glob(".*.part"))
    jars_command("train", tmp_path, "--resume")
    assert outcome(tmp_path) == outcome(finished[0])


def test_two_runs_cannot_share_a_folder(refused, slide, copy):
    with folder.claim(copy, jars.settings.config.Config().as_dict(), may_be_used=True):
        for flag in ("--resume", "--overwrite"):
            assert "another run is using" in refused(*slide, "--out", copy, flag)


def test_an_incompatible_config_is_refused_by_name(refused, finished, outcome, copy):
    message = refused("train", copy, "--resume", "--num-directions", 6, "--seed", 4)
    assert "num_directions 5, not 6" in message and "seed 3, not 4" in message
    assert "strategy 'ars', not 'cma_es'" in refused("train", copy, "--resume", "--strategy", "cma_es")
    assert ", not 'lqr'" in refused("train", "lqr", "--out", copy, "--resume")
    config = (copy / "config.yaml").read_text()
    assert config == (finished[0] / "config.yaml").read_text()
    (copy / "config.yaml").write_text(config.replace("horizon: 12", "horizon: 13"))
    assert "horizon 12, not 13" in refused("train", copy, "--resume")
    assert outcome(copy) == outcome(finished[0])


def test_a_resume_with_other_episodes_scores_by_those(jars_command, copy):
    def best():
        return json.loads(str(np.load(copy / "checkpoint.npz")["header"]))["best"]

    before = best()
    jars_command("train", copy, "--resume", "--eval-episodes", 40)
    assert best()["eval_return"] != before["eval_return"]


def test_a_resume_says_when_versions_have_changed(quick, jars_command, copy):
    (copy / "versions.json").write_text('{"jax": "0.0.1"}')
    assert "jax was 0.0.1" in jars_command("train", copy, "--resume").out


def test_a_bad_checkpoint_gets_a_clear_error(refused, copy, tmp_path):
    path = copy / "checkpoint.npz"
    content, arrays = path.read_bytes(), dict(np.load(path))

    def resume():
        return refused("train", copy, "--resume")

    path.write_bytes(content[: len(content) // 2])
    assert "checkpoint.npz is truncated or damaged" in resume()
    shutil.copy(copy / "policy.npz", path)
    assert "is not a jars checkpoint: it is a jars policy" in resume()
    np.savez(
        path,
        **{
            **arrays,
            "header": str(arrays["header"]).replace(f'"version": {checkpoint.VERSION}', '"version": 99'),
        },
    )
    assert "format 99" in resume() and "upgrade jars" in resume()
    np.savez(path, **{**arrays, "state/key": np.zeros(3, np.uint32)})
    assert "state/key as uint32[3]" in resume()

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    np.savez(path, **{**arrays, "state/key": np.array(Trap())})
    assert "damaged" in resume() and not (tmp_path / "made").exists()
    path.unlink()
    assert "checkpoint.npz is missing" in resume()


@pytest.mark.slow
def test_real_processes_survive_sigterm_and_kill(quick, jars_command, refused, slide, outcome, tmp_path):
    run, log = tmp_path / "run", tmp_path / "run" / "metrics.jsonl"
    command = [sys.executable, "-m", "jars.train", *map(str, slide[1:]), "--out", run, "--iterations", "none"]
    for number, extra in [(signal.SIGTERM, []), (signal.SIGKILL, ["--resume", "--checkpoint-seconds", "0"])]:
        wanted = len(logs.read(log)) + 20
        with subprocess.Popen([*command, *extra], stdout=subprocess.DEVNULL) as process:
            try:
                for _ in itertools.takewhile(lambda _: process.poll() is None, range(6000)):
                    if len(logs.read(log)) >= wanted:
                        break
                    time.sleep(0.02)
                assert "another run is using" in refused(*slide, "--out", run, "--resume")
                process.send_signal(number)
                assert process.wait(60) == (143 if number == signal.SIGTERM else -9)
            finally:
                process.kill()

    assert list(Path(os.environ["JARS_CACHE_DIR"]).glob("xla/*/jit_step*")), "the second start was warm"
    total = len(logs.read(log)) + 5
    jars_command("train", run, "--resume", "--iterations", total, "--checkpoint-seconds", 2)
    jars_command(*slide, "--iterations", total, "--out", tmp_path / "straight")
    assert total >= 45 and outcome(run) == outcome(tmp_path / "straight")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no flock")
def test_a_file_system_without_locks_still_takes_a_run(quick, jars_command, slide, tmp_path, monkeypatch):
    for code in errno.ENOSYS, errno.ENOLCK:

        def flock(*arguments, code=code):
            raise OSError(code, os.strerror(code))

        monkeypatch.setattr("fcntl.flock", flock)
        jars_command(*slide, "--iterations", 1, "--out", tmp_path / str(code))
        assert (tmp_path / str(code) / "policy.npz").exists()


def test_a_call_of_main_leaves_jaxs_settings_alone(jars_command, monkeypatch):
    for module, name in (xla_cache, "enable"), (hardware, "prepare"):
        monkeypatch.setattr(module, name, lambda name=name: pytest.fail(f"{name} was called"))
    assert "halfcheetah" in jars_command("tasks").out
