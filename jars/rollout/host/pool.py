"""Hands episodes to worker processes. A result depends on its job alone, never on who played it.

The workers are plain subprocesses. `multiprocessing` would either fork a process that has JAX's threads,
or run the user's script again.
"""

import collections
import contextlib
import os
import pickle
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import cloudpickle

from jars._base import processes, variables
from jars.envs import checker
from jars.errors import JarsError
from jars.rollout.host.worker import Job, Setup
from jars.rollout.segment import Segment

# The answers get the real standard output. What an environment prints goes to standard error.
_PROGRAM = """
import os, sys
answers = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:] = sys.argv[2:]
from jars.rollout.host.worker import serve
serve(answers, int(sys.argv[1]))
"""
# A worker takes one core, and no accelerator.
_SETTINGS = {
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": "1",
    "JAX_CPU_ENABLE_ASYNC_DISPATCH": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
_SECONDS_TO_END = 2.0

Worker = subprocess.Popen[bytes]


class Pool:
    """Starts workers when they are first needed, and ends them when it is collected or Python exits."""

    def __init__(self, name: str, setup: Setup) -> None:
        self._name, self._size = name, variables.cores("JARS_WORKERS")
        try:
            self._setup = cloudpickle.dumps(setup)
        except Exception as error:
            cause = checker.describe(error)
            raise JarsError(f"{name} or its policy cannot be sent to a worker process: {cause}") from error
        self._workers: list[Worker] = []
        # With several devices, their callbacks arrive together.
        self._lock = threading.Lock()
        weakref.finalize(self, _end, self._workers)

    def play(self, jobs: list[Job]) -> list[Segment]:
        """Plays the jobs on as many workers as there are cores, and returns their episodes in order."""
        waiting = collections.deque(enumerate(jobs))
        played: dict[int, Segment] = {}

        def feed(worker: Worker, is_new: bool) -> None:
            try:
                if is_new:
                    self._send(worker, self._setup)
                with contextlib.suppress(IndexError):
                    while True:
                        index, job = waiting.popleft()
                        self._send(worker, job)
                        played[index] = self._receive(worker)
            finally:
                waiting.clear()

        with self._lock:
            old = len(self._workers)
            self._workers.extend(_start() for _ in range(old, min(self._size, len(jobs))))
            threads = ThreadPoolExecutor(len(self._workers))
            try:
                list(threads.map(feed, self._workers, [i >= old for i in range(len(self._workers))]))
            except BaseException:
                # The next call starts afresh.
                for worker in self._workers:
                    worker.kill()
                threads.shutdown()
                _end(self._workers)
                raise
            threads.shutdown()
        return [played[index] for index in range(len(jobs))]

    def close(self) -> None:
        """Ends the workers. A later `play` starts new ones."""
        with self._lock:
            _end(self._workers)

    def _send(self, worker: Worker, message: object) -> None:
        assert worker.stdin is not None
        try:
            pickle.dump(message, worker.stdin)
            worker.stdin.flush()
        except OSError:
            raise self._died(worker) from None

    def _receive(self, worker: Worker) -> Segment:
        assert worker.stdout is not None
        try:
            answer = pickle.load(worker.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._died(worker) from None
        if isinstance(answer, str):
            raise JarsError(answer)
        return answer

    def _died(self, worker: Worker) -> JarsError:
        code = _wait(worker)
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        return JarsError(f"a worker process of {self._name} {how}")


def _start() -> Worker:
    return subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, str(os.getpid()), *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **_SETTINGS},
        # Ctrl-C reaches the trainer alone, which can then finish the generation and save.
        **processes.OUT_OF_REACH_OF_CTRL_C,
    )


def _end(workers: list[Worker]) -> None:
    for worker in workers:
        for pipe in (worker.stdin, worker.stdout):
            with contextlib.suppress(OSError):
                assert pipe is not None
                pipe.close()
    while workers:
        _wait(workers.pop())


def _wait(worker: Worker) -> int:
    try:
        return worker.wait(_SECONDS_TO_END)
    except subprocess.TimeoutExpired:
        worker.kill()
        return worker.wait()
