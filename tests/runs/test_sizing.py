"""How the command fills an accelerator, and how it says which path it took."""

import json
from pathlib import Path
from types import SimpleNamespace

import emulator
import jax
import numpy as np
import pytest
import yaml

import jars
from jars import train
from jars.acting.actor import Controller
from jars.cli import flags
from jars.kernels import graph
from jars.machines import memory
from jars.runs.train import build, sizing
from jars.settings import factories

H100 = 132 * 256  # threads of 255 registers
SMALL = ("--horizon", "5", "--eval-episodes", "3", "--no-report")


@pytest.fixture
def gpus(monkeypatch):
    """What `jars train ARGUMENTS` becomes on GPUs with these numbers of multiprocessors."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    def config(arguments, cores=(132,), gibibytes=80):
        request = flags.read(arguments.split())
        env = jars.make(request.config.task, physics=request.config.physics)
        controller = Controller.for_env(env, factories.policy(request.config))
        with monkeypatch.context() as patch:
            devices = [SimpleNamespace(core_count=x) if x else SimpleNamespace() for x in cores]
            patch.setattr(jax, "devices", lambda: devices)
            patch.setattr(jax, "device_count", lambda: len(devices))
            patch.setattr(memory, "available", lambda: gibibytes * 2**30)
            return sizing.filled(request.config, env, controller, resume=request.resume)

    return config


@pytest.mark.parametrize(
    ("arguments", "cores", "directions", "top"),
    [
        ("hopper", [132], H100 // 2, H100 // 4),
        ("hopper", [40, 132], 40 * 256, 20 * 256),
        ("hopper", [None] * 4, 4096, 2048),
        ("hopper --episodes 3", [132], H100 // 6, H100 // 12),
        ("hopper --entrants 8", [132], H100 // 16, H100 // 32),
        ("hopper --entrants 8 --no-side-by-side", [132], H100 // 2, H100 // 4),
        ("hopper --strategy openai_es", [132], H100 // 2, None),
        ("hopper --horizon 1000000", [132], 1073, 536),
        ("lqr --strategy ars", [132], H100 // 2, None),
        ("hopper --num-directions 8", [132], 8, 4),
        ("hopper --population-size 16", [132], 8, 4),
        ("hopper --num-top 4", [132], 16, 4),
        ("hopper --max-steps 1e7", [132], 16, 8),
        ("hopper --max-seconds 5", [132], 16, 8),
        ("humanoid", [132], None, None),
        ("hopper-v1", [132], 8, 4),
        (f"{Path(__file__).parents[2]}/configs/paper/hopper.yaml", [132], 8, 4),
        ("hopper --physics mujoco", [132], 16, 8),
        ("gym:CartPole-v1 --strategy ars", [132], 32, None),
    ],
)
def test_the_population_is_the_devices_unless_the_user_chose(gpus, arguments, cores, directions, top):
    config = gpus(arguments, cores)
    assert (config.num_directions, config.num_top) == (directions, top)


def test_vmap_and_large_policies_get_fewer(gpus, monkeypatch):
    assert gpus("lqr --strategy cem").population_size == H100
    # 67,000 parameters, five times over, in 40% of 4 GiB.
    assert (
        600 < gpus("lqr --policy mlp --policy-options {hidden:[256,256]}", gibibytes=4).num_directions < 700
    )
    monkeypatch.setenv("JARS_LANES", "0")
    assert gpus("lqr --strategy ars").num_directions == 1024


def test_a_race_that_began_by_turns_goes_on_by_turns(gpus, tmp_path):
    settings = flags.read(["halfcheetah"]).config.as_dict()
    del settings["side_by_side"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    resumed = gpus(f"{tmp_path} --resume")
    assert (resumed.num_directions, resumed.entrants, resumed.side_by_side) == (32, 8, False)
    assert gpus("halfcheetah").side_by_side and not gpus("hopper --entrants 4 --max-steps 1e7").side_by_side


def test_a_cpu_keeps_the_preset():
    config = build.job(flags.read(["halfcheetah"]).config).config
    assert (config.num_directions, config.side_by_side) == (32, False)


@pytest.mark.slow
def test_a_run_from_four_gpus_resumes_on_a_cpu(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        assert train.main([*arguments, *SMALL]) == 0
        return capsys.readouterr().out.splitlines()[0]

    monkeypatch.setattr(sizing, "_EPISODES_BY_VMAP", 120)
    with emulator.on_back_end("cuda"), monkeypatch.context() as patch:
        patch.setattr(jax, "default_backend", lambda: "gpu")
        for name, iterations in ("moved", "2"), ("whole", "4"):
            line = run("lqr", "--entrants", "3", "--iterations", iterations, "--out", str(tmp_path / name))
    assert "3 populations of 160) on 4 GPU devices" in line and line.endswith(": CUDA kernel")
    line = run(str(tmp_path / "moved"), "--resume", "--iterations", "4")
    assert "3 populations of 160) for" in line and line.endswith(": CPU lanes")

    last = json.loads((tmp_path / "moved/metrics.jsonl").read_text().splitlines()[-1])
    assert (last["episodes"], last["env_steps"]) == (4 * 480, 4 * 480 * 5)
    moved, whole = (np.load(tmp_path / name / "checkpoint.npz") for name in ("moved", "whole"))
    for name in set(whole) - {"header"}:
        np.testing.assert_allclose(moved[name], whole[name], rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    ("arguments", "most_operations", "path"),
    [
        (["lqr"], graph.MAX_OPERATIONS, "CPU lanes"),
        (["lqr"], 10, "vmap"),
        ([f"{Path(__file__).parents[1] / 'worlds.py'}:by_vmap"], graph.MAX_OPERATIONS, "vmap"),
        pytest.param(
            ["inverted_pendulum", "--policy", "mlp"],
            5000,
            "vmap, around a kernel for each step",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_first_line_names_the_path_that_was_taken(
    arguments, most_operations, path, tmp_path, monkeypatch, capsys, caplog
):
    # A kernel, or a refusal, that another test has cached must not be found.
    monkeypatch.setattr("jars.kernels.llvm.version", lambda: f"limit {most_operations}")
    monkeypatch.setattr(graph, "MAX_OPERATIONS", most_operations)
    assert train.main([*arguments, *SMALL, "--strategy=ars", "-n", "1", "--out", str(tmp_path / "run")]) == 0
    assert capsys.readouterr().out.splitlines()[0].endswith(f"run: {path}")
    assert len(caplog.messages) == (most_operations < 10_000)
