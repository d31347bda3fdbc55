"""Which devices the training command uses, and what it refuses before it looks for other processes."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import jars
from jars import train
from jars._base import jax_private
from jars.machines import hardware

BY_VMAP = f"{Path(__file__).parents[1] / 'worlds.py'}:by_vmap"
SMALL = (
    "--horizon",
    "10",
    "--num-directions",
    "5",
    "--eval-every",
    "2",
    "--eval-episodes",
    "3",
    "--no-report",
)


def test_lane_kernels_and_host_environments_keep_one_cpu_device(monkeypatch):
    assert hardware.mesh_for(jars.make("lqr")) is None
    assert hardware.mesh_for(jars.make("lqr", lanes=False), strict=True) is None
    assert hardware.mesh_for(jars.make("gym:CartPole-v1")) is None
    assert hardware.mesh_for(jars.make("inverted_pendulum", physics="mujoco")) is None
    assert hardware.mesh_for(jars.make("lqr", lanes=False)).size == 4
    monkeypatch.setenv("JARS_LANES", "0")
    assert hardware.mesh_for(jars.make("lqr")).size == 4


def test_every_accelerator_is_used(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert list(hardware.mesh_for(jars.make("lqr")).devices) == jax.devices()
    assert hardware.mesh_for(jars.make("gym:CartPole-v1")) is None


@pytest.mark.slow
def test_a_checkpoint_from_four_devices_resumes_on_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("jars.envs.checker.check", lambda env: None)
    assert train.main([BY_VMAP, *SMALL, "--iterations", "2", "--out", str(tmp_path / "moved")]) == 0
    assert "on 4 CPU devices" in capsys.readouterr().out
    one = jax.devices()[:1]
    monkeypatch.setattr(jax, "devices", lambda: one)
    assert train.main([str(tmp_path / "moved"), "--resume", "--iterations", "4"]) == 0
    assert "devices" not in capsys.readouterr().out.replace(str(tmp_path), "").replace(BY_VMAP, "")
    assert train.main([BY_VMAP, *SMALL, "--iterations", "4", "--out", str(tmp_path / "alone")]) == 0
    with (
        np.load(tmp_path / "moved/checkpoint.npz") as moved,
        np.load(tmp_path / "alone/checkpoint.npz") as alone,
    ):
        assert moved["state/generation"] == 4
        for name in set(alone) - {"header"}:
            np.testing.assert_allclose(moved[name], alone[name], rtol=1e-4, atol=1e-6, err_msg=name)


# Python's audit events see Python's sockets, and the open files see those of C++.
WATCHED = """
import json, os, sys
events = []
sys.addaudithook(lambda event, _: event.startswith("socket.") and events.append(event))
from jars import train
from jars.runs import stopping
check, sockets = stopping.Stopper.check, set()
def look(self, progress):
    sockets.update(os.readlink(entry) for entry in os.scandir("/proc/self/fd"))
    return check(self, progress)
stopping.Stopper.check = look
status = train.main()
print(json.dumps([status, events, [name for name in sockets if name.startswith("socket:")], len(sockets)]))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_one_machine_uses_every_core_and_no_socket_or_host_name(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_NUM_CPU_DEVICES"}
    command = [sys.executable, "-c", WATCHED, BY_VMAP, *SMALL, "--iterations", "2", "--out", tmp_path]
    out = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    ).stdout
    status, events, sockets, files = json.loads(out.splitlines()[-1])
    assert (status, events, sockets) == (0, [], []) and files >= 3
    cores = len(os.sched_getaffinity(0))
    assert (f"on {cores} CPU devices" in out) == (cores > 1)


def test_a_users_own_device_count_and_time_outs_win(monkeypatch):
    own = "--xla_cpu_collective_timeout_seconds=5"
    monkeypatch.setenv("XLA_FLAGS", own)
    hardware.prepare()
    assert os.environ["XLA_FLAGS"].count("collective_timeout") == 1 and os.environ["XLA_FLAGS"].endswith(own)
    assert jax.config.values["jax_num_cpu_devices"] == 4


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ("--coordinator 127.0.0.1:7777", "also needs --num-processes and --process-id"),
        ("--num-processes 2 --process-id 1", "also needs --coordinator"),
        ("--cluster-timeout 5", "also needs --coordinator"),
        ("--coordinator 127.0.0.1", "must be HOST:PORT"),
        ("--coordinator 127.0.0.1:70000", "must be HOST:PORT"),
        ("--coordinator 0.0.0.0:7777", "which means all"),
        ("--coordinator 127.0.0.1:7777 --num-processes 2 --process-id 2", "from 0 to 1"),
        ("--coordinator 127.0.0.1:7777 --num-processes 0 --process-id 0", "--num-processes"),
        ("--coordinator 127.0.0.1:7777 --num-processes 2 --process-id 1", "JAX has already started"),
    ],
)
def test_bad_flags_are_refused(argv, expected, asked, monkeypatch, capsys):
    monkeypatch.setattr(jax_private, "has_started", lambda: True)
    assert train.main(["lqr", *argv.split()]) == 2
    error = capsys.readouterr().err
    assert expected in error and error.count("\n") == 1 and not asked


@pytest.fixture
def asked(monkeypatch):
    """What `jax.distributed.initialize` was given. It finds no cluster, and nothing real is tried."""
    calls = []

    def initialize(**arguments):
        calls.append(SimpleNamespace(**arguments))
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.config, "update", lambda name, value: None)
    monkeypatch.setattr(jax_private, "has_started", lambda: False)
    return calls


def test_detection_runs_only_when_asked_for(asked, monkeypatch, capsys):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    assert train.main(["no-such-task"]) == 2 and not asked

    assert train.main(["lqr", "--coordinator=127.0.0.1:7777", "--num-processes=2", "--process-id=1"]) == 2
    by_hand = asked.pop()
    assert (by_hand.cluster_detection_method, by_hand.coordinator_bind_address) == (
        "deactivate",
        "127.0.0.1:7777",
    )
    assert by_hand.heartbeat_timeout_seconds == 60

    assert train.main(["lqr", "--detect-cluster"]) == 2
    detected = asked.pop()
    assert (detected.cluster_detection_method, detected.coordinator_address, detected.process_id) == (
        None,
    ) * 3
    assert "found no Slurm, Open MPI or Cloud TPU job" in capsys.readouterr().err


def test_a_port_in_use_is_refused(asked, capsys):
    with socket.create_server(("127.0.0.1", 0)) as other:
        coordinator = f"127.0.0.1:{other.getsockname()[1]}"
        assert train.main(["lqr", "--coordinator", coordinator, "--num-processes=2", "--process-id=0"]) == 2
        with pytest.raises(OSError) as refusal, socket.socket() as third:
            third.bind(other.getsockname())
    cause = refusal.value.strerror.rstrip(". ")
    assert f"cannot listen on {coordinator} ({cause})" in capsys.readouterr().err and not asked
