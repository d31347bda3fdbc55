"""A group of several processes, on `jax.distributed`.

Set-up goes through the coordinator's key-value store, and each generation through `all_gather`.
"""

import contextlib
import functools
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from jars._base import jax_private, processes, variables
from jars.errors import JarsError
from jars.machines import hardware
from jars.machines.process_group import Address, ProcessGroup

_FAILURE = "jars/failure"
_GO_ON = "start all again with --resume to go on from the last checkpoint"
_LOST = f"a process of this run was lost; {_GO_ON}"
# How long a failing process waits for the others to hear why.
_FAREWELL_MILLISECONDS = 3000


@contextlib.contextmanager
def joined(address: Address) -> Iterator[ProcessGroup]:
    """This process as one of a group. A failure in any of them ends them all, with status 2 and one line."""
    last_words = _LastWords()
    try:
        _connect(address, last_words)
        last_words.set(_LOST)
        group = Cluster(last_words)
        try:
            group.check_same({"--num-processes": group.size})
            # The kernels' number of threads is part of the program, which all must share.
            threads = str(variables.cores("JARS_THREADS"))
            os.environ["JARS_THREADS"] = group.from_leader(threads.encode()).decode()
            yield group
            group.leave()
        except BaseException as error:
            if group.has_left:
                raise
            group.fail(error)
    finally:
        last_words.cancel()


class Cluster(ProcessGroup):
    """A group of several processes. `ProcessGroup` says what each method means."""

    def __init__(self, last_words: "_LastWords") -> None:
        state = jax_private.cluster_state()
        self._store, self._index, self.size = state.client, state.process_id, state.num_processes
        self.leads, self.has_left = self._index == 0, False
        self._last_words, self._rounds, self._ending = last_words, itertools.count(), threading.Lock()
        # The main thread may be compiling, or waiting in a collective, when another process fails.
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def from_leader(self, content: bytes) -> bytes:
        """Passes the leader's bytes through the coordinator's store."""
        key = f"jars/{next(self._rounds)}"
        if self.leads:
            self._store.key_value_set_bytes(key, content)
        return content if self.leads else self._get(key)

    def check_same(self, settings: dict[str, Any]) -> None:
        """Compares this process's settings with the leader's, and names those that differ."""
        ours = json.loads(json.dumps(settings))
        theirs = json.loads(self.from_leader(json.dumps(settings).encode()))
        differences = [
            f"{name} is {ours.get(name)!r} here and {theirs.get(name)!r} in process 0"
            for name in theirs | ours
            if ours.get(name) != theirs.get(name)
        ]
        if differences:
            raise JarsError(f"every process needs the same settings, but {'; '.join(differences)}")
        self._meet()

    def wait(self) -> None:
        """Waits until every process has called it, and has connected to the others."""
        # Gloo gives a process only 30 s to make its first connection, so all meet here before it does.
        self._meet()
        self.highest(0)

    def _meet(self) -> None:
        key = f"jars/{next(self._rounds)}"
        self._store.key_value_set_bytes(f"{key}/{self._index}", b"here")
        for index in range(self.size):
            self._get(f"{key}/{index}")

    def highest(self, vote: int) -> int:
        """Gathers a vote from every process, and returns the highest."""
        sharding, gather = self._ballot
        votes = jax.make_array_from_callback((self.size,), sharding, lambda _: np.array([vote], np.int32))
        return int(np.asarray(gather(votes)).max())

    @functools.cached_property
    def _ballot(self) -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
        mesh, own = hardware.one_a_process(), PartitionSpec(hardware.AXIS)
        gather = functools.partial(jax.lax.all_gather, axis_name=hardware.AXIS)
        spread = jax.shard_map(gather, mesh=mesh, in_specs=own, out_specs=PartitionSpec(), check_vma=False)
        return NamedSharding(mesh, own), jax.jit(spread)

    def leave(self) -> None:
        """Waits for the others, and disconnects."""
        if self.has_left:
            return
        self._meet()
        if self.leads:
            self._store.key_value_set_bytes(_FAILURE, b"-", allow_overwrite=True)
        self._listener.join()
        jax.distributed.shutdown()
        self.has_left = True
        self._last_words.cancel()

    def fail(self, error: BaseException) -> NoReturn:
        """Tells the others why, and ends."""
        if isinstance(error, JarsError):
            message = f"process {self._index}: {' '.join(str(error).splitlines())}"
        elif isinstance(error, KeyboardInterrupt):
            message = f"process {self._index} was interrupted; {_GO_ON}"
        elif isinstance(error, jax.errors.JaxRuntimeError | ValueError):
            # A collective that has lost a process raises these, with nothing to tell it from another fault.
            cause = str(error).partition("\n")[0][:200]
            message = f"process {self._index} failed, or another was lost; {_GO_ON} ({cause})"
        else:
            traceback.print_exception(error)
            message = f"process {self._index} failed with {type(error).__name__}; see its output"
        self._end(message)

    def _get(self, key: str) -> bytes:
        """Waits without limit, since heartbeats find a lost process. Short waits let Ctrl-C in."""
        while True:
            try:
                return self._store.blocking_key_value_get_bytes(key, 2000)
            except jax.errors.JaxRuntimeError as error:
                if error.error_code_string != "DEADLINE_EXCEEDED":
                    raise

    def _listen(self) -> None:
        try:
            message = self._get(_FAILURE).decode()
        except jax.errors.JaxRuntimeError:
            message = _LOST
        if message != "-":
            self._end(message)

    def _end(self, message: str) -> NoReturn:
        self._ending.acquire()
        self._last_words.set(message)
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            self._store.key_value_set_bytes(_FAILURE, message.encode())
        # A coordinator that left at once would make JAX abort the others before they hear why.
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            self._store.wait_at_barrier("jars/farewell", _FAREWELL_MILLISECONDS)
        self._last_words.exit(linger=self.leads)


class _LastWords:
    """A line to print if this process ends badly.

    JAX answers a lost process by aborting in C++, where no handler in Python runs. So a tiny child holds
    the line, and prints it when its pipe closes.
    """

    _CHILD = "import os, sys; os.write(2, sys.stdin.buffer.read().rpartition(b'\\0')[2])"

    def __init__(self) -> None:
        command = [sys.executable, "-I", "-S", "-c", self._CHILD]
        self._child = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            **processes.OUT_OF_REACH_OF_CTRL_C,
        )
        self._line = ""

    def set(self, message: str) -> None:
        self._line = message and f"error: {message}\n"
        assert self._child.stdin is not None
        with contextlib.suppress(OSError, ValueError):
            self._child.stdin.write(b"\0" + self._line.encode())

    def cancel(self) -> None:
        self.set("")
        assert self._child.stdin is not None
        self._child.stdin.close()
        self._child.wait()

    def exit(self, linger: bool = False) -> NoReturn:
        """Says them now. An ordinary exit would wait for the other processes."""
        line = self._line
        self.cancel()
        with contextlib.suppress(OSError):
            print(line, end="", file=sys.stderr, flush=True)
        if linger:
            threading.Event().wait(1)
        os._exit(2)


def _connect(address: Address, last_words: _LastWords) -> None:
    coordinator, timeout = address.coordinator, address.timeout
    if jax_private.has_started():
        raise JarsError(
            "JAX has already started here: a run on several processes needs a new process for each"
        )
    if coordinator and address.process_id == 0:
        _check_free(coordinator)
    last_words.set(
        f"the processes did not all join {coordinator or 'the coordinator'} within {timeout} s: "
        "start each with the same --coordinator and --num-processes, and with its own --process-id"
    )
    # It would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)
    # In jax 0.12 collectives meet only if their programs are alike in every detail, and else hang.
    # A program differs when it is loaded from the cache, and by the Python stack that it records.
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    # JAX's own time-out comes later, because it aborts. Python hears no Ctrl-C during this call.
    alarm, interrupt = threading.Timer(timeout, last_words.exit), signal.signal(signal.SIGINT, signal.SIG_DFL)
    alarm.start()
    try:
        jax.distributed.initialize(
            coordinator_address=coordinator,
            num_processes=address.num_processes,
            process_id=address.process_id,
            cluster_detection_method=None if address.detect else "deactivate",
            coordinator_bind_address=coordinator,
            initialization_timeout=timeout + 10,
            heartbeat_timeout_seconds=timeout,
        )
    except (ValueError, RuntimeError) as error:
        what = (
            "--detect-cluster found no Slurm, Open MPI or Cloud TPU job" if address.detect else "cannot join"
        )
        raise JarsError(f"{what} ({str(error).splitlines()[0]})") from None
    finally:
        alarm.cancel()
        signal.signal(signal.SIGINT, interrupt)

    jax_private.bind_cpu_collectives(_route_to(jax_private.cluster_state().coordinator_address))


def _look_up(coordinator: str) -> tuple[socket.AddressFamily, Any]:
    host, _, port = coordinator.rpartition(":")
    found = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
    # IPv4 first, so that all processes choose alike.
    family, *_, place = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, place


def _check_free(coordinator: str) -> None:
    """JAX would crash on a foreign address, and share a port that another run holds."""
    try:
        family, place = _look_up(coordinator)
        socket.create_server(place, family=family).close()
    except OSError as error:
        cause = str(error.strerror or error).partition(" (while attempting")[0].rstrip(". ")
        raise JarsError(
            f"process 0 cannot listen on {coordinator} ({cause}): give its own address and a free port"
        ) from None


def _route_to(coordinator: str) -> str:
    """This machine's address on the way to the coordinator. Connecting by UDP sends nothing."""
    family, place = _look_up(coordinator)
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(place)
        return probe.getsockname()[0]
