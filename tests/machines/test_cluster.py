"""Real processes on loopback. Each works in a folder of its own, as if they shared no disk."""

import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from jars import train

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and Gloo needs Linux")

SMALL = (
    *("--horizon", "10", "--num-directions", "5", "--eval-every", "2", "--eval-episodes", "4"),
    *("--checkpoint-seconds", "0", "--no-report", "--out", "run"),
)
ENDLESS = ("lqr", *SMALL, "--iterations", "none", "--step-size", "0.001")
# Only a test that is about to fail waits this long.
PATIENCE = 150


class ProcessGroup:
    def __init__(self, root):
        self.root, self.processes, self.log = root, [], root / "0" / "run" / "metrics.jsonl"

    def start(self, size, *argv, own=None, env=None, present=None):
        """`own` and `env` hold extra flags and variables by process."""
        self.end()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        for index in present or range(size):
            (self.root / str(index)).mkdir(exist_ok=True)
            where = [
                f"--coordinator=127.0.0.1:{self.port}",
                f"--num-processes={size}",
                f"--process-id={index}",
            ]
            command = [sys.executable, "-m", "jars.train", *argv, *where, *(own or {}).get(index, ())]
            variables = {"JAX_NUM_CPU_DEVICES": "2", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
            self.processes.append(
                subprocess.Popen(
                    command,
                    cwd=self.root / str(index),
                    env=os.environ | variables | (env or {}).get(index, {}),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    text=True,
                )
            )

    def finish(self, status, only=None):
        """What each printed."""
        processes = [self.processes[index] for index in only] if only else self.processes
        outputs = [process.communicate(timeout=PATIENCE)[0] for process in processes]
        for process in processes:
            assert process.returncode == status or (status is None and process.returncode), outputs
        return outputs

    def lines(self):
        text = self.log.read_text() if self.log.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def reach(self, generation):
        deadline = time.monotonic() + PATIENCE
        while len(self.lines()) < generation:
            if any(process.poll() is not None for process in self.processes) or time.monotonic() > deadline:
                pytest.fail(f"no generation {generation}: {self.end()}")
            time.sleep(0.05)

    def end(self):
        running, self.processes = [p for p in self.processes if not p.stdout.closed], []
        for process in running:
            process.kill()
        return [process.communicate()[0] for process in running]


@pytest.fixture
def group(tmp_path):
    group = ProcessGroup(tmp_path)
    yield group
    group.end()


def listeners(pid):
    """The addresses and ports on which a process listens by TCP."""
    files = set()
    for entry in os.scandir(f"/proc/{pid}/fd"):
        try:
            files.add(os.readlink(entry))
        except FileNotFoundError:
            continue
    for table in Path(f"/proc/{pid}/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[3] == "0A" and f"socket:[{row[9]}]" in files:
                words, port = row[1].split(":")
                address = ipaddress.ip_address(
                    np.frombuffer(bytes.fromhex(words), ">u4").astype("=u4").tobytes()
                )
                yield getattr(address, "ipv4_mapped", None) or address, int(port, 16)


def assert_as_alone(group, *argv):
    """The log equals that of one process that never stopped, to rounding."""
    alone = group.root / "alone"
    assert train.main([*argv, "--iterations", str(len(group.lines())), "--out", str(alone)]) == 0
    expected = map(json.loads, (alone / "metrics.jsonl").read_text().splitlines())
    for line, wanted in zip(group.lines(), expected, strict=True):
        assert line | {"seconds": 0} == pytest.approx(wanted | {"seconds": 0}, rel=1e-3)


@pytest.mark.slow
def test_two_processes_listen_on_loopback_and_stop_together_on_a_signal(group):
    group.start(2, *ENDLESS, env={1: {"JARS_THREADS": "1"}})
    group.reach(3)
    found = [list(listeners(process.pid)) for process in group.processes]
    assert all(address.is_loopback for own in found for address, _ in own), found
    assert group.port in [port for _, port in found[0]] and found[1]

    group.processes[1].send_signal(signal.SIGTERM)
    outputs = group.finish(128 + signal.SIGTERM)
    assert all(f"Stopped by SIGTERM after {len(group.lines()):,} generations" in out for out in outputs)
    assert "error" not in "".join(outputs).lower()
    assert os.listdir(group.root / "1") == []


@pytest.mark.slow
def test_three_processes_equal_one_and_two_resume_them_without_the_folder(group):
    group.start(3, "lqr", *SMALL, "--iterations", "3")
    assert all("Finished after 3 generations" in out for out in group.finish(0))
    group.start(2, "run", "--resume", "--iterations", "7", "--report")
    assert all("from generation 3" in out and "Finished after 7" in out for out in group.finish(0))
    assert os.listdir(group.root / "1") == os.listdir(group.root / "2") == []
    assert (group.root / "0/run/report.html").exists()
    assert_as_alone(group, "lqr", *SMALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ("--max-seconds=0.3", "Reached the limit of 0.3 s"),
        ("--target-return=-1e9", "Reached the target of -1e+09"),
    ],
)
def test_all_stop_at_the_same_generation(group, limit, reason):
    group.start(2, *ENDLESS, limit)
    outputs = group.finish(0)
    assert all(f"{reason} after {len(group.lines()):,} generations" in out for out in outputs)


@pytest.mark.slow
def test_a_slow_process_is_waited_for_and_every_device_of_each_is_used(group):
    sleepy = f"{Path(__file__).parents[1] / 'worlds.py'}:Sleepy"
    group.start(2, sleepy, *SMALL, "--iterations", "1", env={1: {"SLEEP": "1"}})
    assert "on 4 CPU devices in 2 processes" in group.finish(0)[0]
    assert_as_alone(group, "lqr", *SMALL)


@pytest.mark.slow
def test_different_settings_are_refused_before_anything_is_written(group):
    group.start(3, *ENDLESS, own={2: ["--seed", "5"]})
    expected = (
        "error: process 2: every process needs the same settings, but seed is 5 here and 0 in process 0\n"
    )
    assert group.finish(2) == [expected] * 3
    assert os.listdir(group.root / "0") == []


@pytest.mark.slow
def test_the_leaders_refusal_reaches_the_others(group):
    group.start(2, "--out", "nowhere", "--resume")
    assert all(out.startswith("error: process 0: nowhere holds no run") for out in group.finish(2))


@pytest.mark.slow
@pytest.mark.parametrize("present", [0, 1])
def test_a_missing_process_ends_the_others(group, present):
    group.start(2, *ENDLESS, "--cluster-timeout", "1", present=[present])
    assert f"error: the processes did not all join 127.0.0.1:{group.port} within 1 s" in group.finish(2)[0]


@pytest.mark.slow
def test_a_killed_process_ends_the_others_and_the_run_resumes(group):
    group.start(3, *ENDLESS)
    group.reach(3)
    group.processes[2].kill()
    assert all("was lost; start all again with --resume" in out for out in group.finish(2, only=[0, 1]))

    logged = len(group.lines())
    group.start(2, "--out", "run", "--resume")
    group.reach(logged + 2)
    group.processes[0].kill()
    assert "was lost; start all again with --resume" in group.finish(None, only=[1])[0].splitlines()[-1]
    assert [line["iteration"] for line in group.lines()] == list(range(1, len(group.lines()) + 1))


@pytest.mark.slow
def test_a_silent_process_ends_the_others(group):
    group.start(2, *ENDLESS, "--cluster-timeout", "8")
    group.reach(1)
    group.processes[1].send_signal(signal.SIGSTOP)
    assert "was lost; start all again with --resume" in group.finish(None, only=[0])[0].splitlines()[-1]
