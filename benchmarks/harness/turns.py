"""Runs cases in processes that compile side by side, and take turns to measure while the others are paused.

A case is a generator of rows. It calls `wait_for_turn` before it times anything, and its turn ends with its
next row.
"""

import contextlib
import dataclasses
import importlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.harness import ROOT

# Libraries print too.
_MARK = "@case "
_READY = "ready"
# A turn holds up every other case.
_MOST_SECONDS_A_TURN = 35.0


@dataclasses.dataclass(eq=False)
class Case:
    function: str  # as package.module.name
    arguments: Sequence[Any]
    rows: int  # how many it yields
    after: "Case | None" = None  # an earlier case, which must end before this one has a turn


def wait_for_turn() -> None:
    _send(_READY)
    sys.stdin.readline()


def run(cases: Sequence[Case], workers: int, seconds: float) -> Iterator[tuple[Case, int, dict[str, Any]]]:
    """Yields every row of every case with its number, as it comes, and ends within `seconds`.

    A row that does not come is `{"failed": why}`.
    """
    deadline, waiting, events = time.monotonic() + seconds, list(cases), queue.SimpleQueue()
    running: dict[Case, _Worker] = {}
    measuring = None
    try:
        while waiting or running:
            left = deadline - time.monotonic()
            if waiting and left <= 0:
                case = waiting.pop(0)
                yield from ((case, row, {"failed": "no time left"}) for row in range(case.rows))
                continue
            if waiting and len(running) < workers and measuring is None:
                # Up to twice an even share, so that one slow compilation neither fails nor starves the rest.
                share = left * min(1, 2 * workers / len(waiting))
                case = waiting.pop(0)
                running[case] = _Worker(case, share, events)
                continue

            due = [x for x in running.values() if x.is_ready and x.case.after not in running]
            if measuring is None and due:
                measuring = due[0]
            for worker in running.values():
                worker.pause(measuring not in (None, worker))
            if measuring is not None and measuring.is_ready:
                measuring.start_turn()

            for worker in running.values():
                worker.end_if_late(min(deadline, worker.turn_ends) if worker is measuring else deadline)
            try:
                worker, message = events.get(timeout=0.1)
            except queue.Empty:
                continue
            measuring = None if worker is measuring else measuring
            if message == _READY:
                worker.is_ready = True
            elif message is not None:
                yield worker.case, worker.rows, message
                worker.rows += 1
                # Or the next turn might pause it while it still holds the GPU's memory.
                if worker.rows == worker.case.rows:
                    worker.signal(signal.SIGKILL)
            else:
                del running[worker.case]
                failure = {"failed": worker.failure}
                yield from ((worker.case, row, failure) for row in range(worker.rows, worker.case.rows))
    finally:
        for worker in running.values():
            worker.signal(signal.SIGKILL)


class _Worker:
    """A case's process. It puts each message on `events`, and None when it has ended."""

    def __init__(self, case: Case, seconds: float, events: queue.SimpleQueue) -> None:
        self.case, self.rows, self.is_ready, self.failure = case, 0, False, "it ended without a result"
        self._allowed, self._used, self._looked, self._is_paused = seconds, 0.0, time.monotonic(), False
        self.turn_ends = 0.0
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, case.function, json.dumps(case.arguments)],
            # They share a GPU's memory.
            env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            # So that a signal reaches the compilers that it starts.
            process_group=0,
        )
        threading.Thread(target=self._listen, args=(events,), daemon=True).start()

    def start_turn(self) -> None:
        self.is_ready, self.turn_ends = False, time.monotonic() + _MOST_SECONDS_A_TURN
        # It may have just died, and then its end is the next event.
        with contextlib.suppress(OSError, ValueError):
            os.write(self._process.stdin.fileno(), b"\n")

    def pause(self, wanted: bool) -> None:
        if wanted != self._is_paused:
            self.signal(signal.SIGSTOP if wanted else signal.SIGCONT)
            self._is_paused = wanted

    def end_if_late(self, deadline: float) -> None:
        """Time spent waiting for others does not count against its share."""
        now = time.monotonic()
        self._used += 0 if self._is_paused or self.is_ready else now - self._looked
        self._looked = now
        if self._used > self._allowed or now > deadline:
            self.failure = f"not finished in {self._used:.0f} s"
            self.signal(signal.SIGKILL)

    def signal(self, number: int) -> None:
        if self._process.returncode is None:
            # macOS denies permission once the group has ended.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def _listen(self, events: queue.SimpleQueue) -> None:
        with self._process:
            for line in self._process.stdout:
                if line.startswith(_MARK):
                    events.put((self, json.loads(line.removeprefix(_MARK))))
                elif line.split(":")[0].endswith("Error"):
                    self.failure = line.strip()[:200]
        events.put((self, None))


def _send(message: Any) -> None:
    print(f"\n{_MARK}{json.dumps(message)}", flush=True)


if __name__ == "__main__":
    module, name = sys.argv[1].rsplit(".", 1)
    for result in getattr(importlib.import_module(module), name)(*json.loads(sys.argv[2])):
        _send(result)
