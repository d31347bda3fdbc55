import contextlib
import io
import json
import re
import shutil
import socket
import sys
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
import yaml

import jars
from jars import names, train
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.cli import flags
from jars.files import policy_file
from jars.machines import memory
from jars.runs import provenance
from jars.runs.train import build, trainer
from jars.settings import factories
from jars.strategies.directions import LowRankAsk

TINY = Path(__file__).parents[1] / "tiny.py"


def test_a_run_is_the_librarys_search(finished, metrics):
    folder, _ = finished
    optimizer = optax.adam(optax.linear_schedule(0.3, 0.1, 8))
    strategy = jars.ars(num_directions=5, optimizer=optimizer)
    search = jars.policy_search(jars.make(f"{TINY}:Slide"), jars.linear(), strategy)
    state, step, steps = search.init(jax.random.key(3)), jax.jit(search.step), 0
    lines = metrics(folder)
    best = max((line for line in lines if "eval_return" in line), key=lambda line: line["eval_return"])
    assert [line["iteration"] for line in lines] == list(range(1, 11))
    for line in lines:
        state, info = step(state)
        steps += int(info.env_steps)
        unshifted = np.float64(info.returns) + np.float64(info.remainders) + np.float64(info.lengths)
        assert (line["episodes"], line["env_steps"], line["diverged"]) == (10 * line["iteration"], steps, 0)
        for name in ("mean", "min", "max", "std"):
            assert line[f"{name}_return"] == pytest.approx(getattr(np, name)(unshifted), rel=1e-12)
        if line is best:
            saved, expected = jars.load(folder), search.policy(state)
            np.testing.assert_array_equal(saved.params["weights"], expected.params["weights"])
            np.testing.assert_allclose(saved.scaling, expected.scaling, rtol=1e-6)
    assert steps < 10 * 10 * 12, "some episodes should end early"


def test_the_last_score_is_the_best_policys_in_episodes_that_did_not_choose_it(finished, metrics):
    folder, out = finished
    config = yaml.safe_load((folder / "config.yaml").read_text())
    search = jars.policy_search(jars.make(f"{TINY}:Slide"), jars.linear(), jars.ars())
    unused = jax.random.fold_in(jax.random.fold_in(jax.random.key(3), trainer._EVALUATION_STREAM), 0)
    state = search.init(jax.random.key(0), jars.load(folder))
    expected = float(search.evaluate(state, unused, config["eval_episodes"]).mean())
    shown = float(re.search(r"return (\S+) in fresh episodes", out)[1])
    assert shown == pytest.approx(expected, rel=5e-3)
    assert shown != pytest.approx(max(x.get("eval_return", -np.inf) for x in metrics(folder)), rel=5e-3)


def test_rank_reaches_the_strategy_and_lets_a_huge_population_fit(refused, monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 2 * 2**30)
    huge = "lqr", "--policy=mlp", "--policy-options={hidden: [1000, 1000]}", "--num-directions=512"
    job = build.job(flags.read([*huge, "--strategy=openai_es", "--rank=1"]).config)
    assert isinstance(factories.strategy(job.config).ask, LowRankAsk)
    assert "a population of 1,024 needs" in refused("train", *huge)
    assert "pgpe has no rank" in refused("train", "lqr", "--strategy=pgpe", "--rank=1")
    assert "--rank" in refused("train", "lqr", "--rank=0")


def test_it_evaluates_on_schedule_and_at_the_end(finished, metrics):
    lines = metrics(finished[0])
    assert [line["iteration"] for line in lines if "eval_return" in line] == [3, 6, 9, 10]
    assert np.all(np.diff([0] + [line["seconds"] for line in lines]) > 0)


def test_off_a_terminal_the_output_is_plain_lines(finished):
    folder, out = finished
    lines = out.split("\n")
    assert lines[0].startswith("Compiling")
    assert re.fullmatch(r"generation 1/10  return \S+  best -  [\d,]+ steps/s", lines[1])
    assert all(line.isprintable() for line in lines)
    assert str(folder / "policy.npz") in out and f"python -m jars.eval {folder} --episodes" in out


def test_a_terminal_gets_a_live_bar(quick, slide, tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    with contextlib.redirect_stdout(Terminal()) as screen:
        assert train.main([*slide[1:], "--iterations", 4, "--out", tmp_path]) == 0
    assert re.search(r"\r\|\S{12}\| 4/4  return \S+  best \S+  [\d,]+ steps/s", screen.getvalue())


def test_its_config_repeats_a_run_exactly(jars_command, finished, outcome, tmp_path):
    folder, _ = finished
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert (config["horizon"], config["reward_shift"], config["noise_std"]) == (12, 1.0, 0.03)
    jars_command("train", folder / "config.yaml", "--out", tmp_path)
    assert outcome(tmp_path) == outcome(folder)
    assert (tmp_path / "config.yaml").read_text() == (folder / "config.yaml").read_text()


def test_a_run_records_versions_and_a_hash_of_the_model(finished):
    assert json.loads((finished[0] / "versions.json").read_text())["jax"] == jax.__version__
    tasks = ("hopper", "hopper", "hopper-v1")
    first, again, other = (provenance.describe(jars.make(task, physics="mujoco")) for task in tasks)
    assert first["model_sha256"] == again["model_sha256"] != other["model_sha256"]


def test_the_evaluation_schedule_does_not_change_training(
    quick, jars_command, slide, finished, outcome, tmp_path
):
    jars_command(*slide, "--iterations", 10, "--eval-every", 1, "--out", tmp_path)
    often, seldom = (
        {name: value for name, value in outcome(folder)[1].items() if name.startswith("state/")}
        for folder in (tmp_path, finished[0])
    )
    assert often == seldom != {}


def test_it_stops_at_the_target(quick, jars_command, slide, finished, metrics, tmp_path):
    scores = {line["iteration"]: line["eval_return"] for line in metrics(finished[0])[2:9:3]}
    first = max(scores, key=scores.get)
    result = jars_command(*slide, "--target-return", scores[first], "--out", tmp_path)
    assert "Reached the target" in result.out and len(metrics(tmp_path)) == first


def test_it_stops_at_the_time_limit(quick, jars_command, slide, metrics, tmp_path):
    jars_command(*slide, "--max-seconds", 0.05, "--iterations", "none", "--out", tmp_path)
    *earlier, last = metrics(tmp_path)
    assert all(line["seconds"] < 0.05 for line in earlier) and last["seconds"] >= 0.05
    assert "eval_return" in last


def test_without_out_each_run_gets_a_new_folder(quick, jars_command, slide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        jars_command(*slide, "--iterations", 1)
    assert len(list(tmp_path.glob("runs/Slide-*/policy.npz"))) == 2


def test_a_used_folder_is_replaced_only_on_request(
    quick, jars_command, refused, slide, finished, metrics, tmp_path
):
    folder = shutil.copytree(finished[0], tmp_path / "run")
    (folder / "notes.txt").write_text("mine")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert "--resume to go on, --overwrite to replace" in refused(*slide, "--out", folder)
    assert "is a file" in refused(*slide, "--out", folder / "notes.txt")
    assert "notes.txt is a file" in refused(*slide, "--out", folder / "notes.txt" / "inside")
    assert {path: path.read_bytes() for path in folder.iterdir()} == before

    jars_command(*slide, "--iterations", 2, "--out", folder, "--overwrite")
    assert len(metrics(folder)) == 2 and (folder / "notes.txt").read_text() == "mine"


def test_a_run_that_cannot_compile_leaves_no_folder(jars_command, slide, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise jars.JarsError("no")

    monkeypatch.setattr("jars.runs.train.trainer.start", refuse)
    jars_command(*slide, "--out", tmp_path / "run", status=2)
    assert not (tmp_path / "run").exists()


def test_it_stops_when_every_member_diverges(jars_command, metrics, tmp_path):
    flags = ("--no-normalize", "--step-size", 0.1, "--num-directions", 4, "--eval-every", 1, "--no-report")
    result = jars_command("train", f"{TINY}:Fuse", *flags, "--out", tmp_path, status=2)
    *_, before, last = metrics(tmp_path)
    assert "every member diverged" in result.err and f"generation {last['iteration']}," in result.err
    assert (last["diverged"], last["mean_return"]) == (8, None)
    assert (before["eval_return"], before["eval_diverged"]) == (None, 32)
    assert 0 < jars.load(tmp_path)(np.ones(1))[0] <= 0.5


def test_a_run_can_start_from_a_saved_policy_and_takes_its_kind(jars_command, refused, tmp_path):
    task, file = f"{TINY}:Slide", tmp_path / "start.npz"
    controller = Controller.for_env(jars.make(task), jars.policies.mlp((3,)), observation_clip=2.0)
    shapes, random = jax.eval_shape(controller.init, jax.random.key(0)), np.random.default_rng(0)
    params = jax.tree.map(lambda x: random.normal(size=x.shape).astype(x.dtype), shapes)
    policy_file.save(file, Actor(controller, params, Scaling(np.zeros(2), np.ones(2))))

    still = ("--strategy", "snes", "--step-size", 0, "--iterations", 2, "--no-report")
    jars_command("train", task, "--init-from", file, *still, "--out", tmp_path / "run")
    after = jars.load(tmp_path / "run")
    assert after.controller.observation_clip == 2
    jax.tree.map(np.testing.assert_array_equal, params, after.params)
    assert "network" in refused("train", task, "--init-from", file, "--policy", "linear")


def test_tensorboard_gets_each_generation_once(quick, jars_command, slide, metrics, tmp_path, monkeypatch):
    loader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    pytest.importorskip("tensorboardX")
    with monkeypatch.context() as patch:
        patch.delattr(socket, "gethostname")
        jars_command(*slide, "--iterations", 4, "--out", tmp_path)
        assert not (tmp_path / "tensorboard").exists()
        jars_command("train", tmp_path, "--resume", "--iterations", 5, "--tensorboard")
        jars_command("train", tmp_path, "--resume", "--iterations", 7)
    events = loader.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in ("mean_return", "eval_return"):
        expected = [(line["iteration"], np.float32(line[name])) for line in metrics(tmp_path) if name in line]
        assert [(event.step, event.value) for event in events.Scalars(name)] == expected


def test_tensorboard_without_its_extra_says_what_to_install(refused, slide, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    assert 'pip install ".[tensorboard]"' in refused(*slide, "--tensorboard", "--out", "run")
    assert not Path("run").exists()


def test_the_console_command_lists_verbs_and_tasks(jars_command, refused):
    assert all(verb in jars_command().out for verb in ("train", "eval", "export", "tasks"))
    listed = [line.split()[0] for line in jars_command("tasks").out.splitlines()]
    assert set(names.TASKS + names.OTHER_TASKS) <= set(listed)
    assert "did you mean train" in refused("trian")
    assert "onnx" in jars_command("export", "--help").out.lower()
