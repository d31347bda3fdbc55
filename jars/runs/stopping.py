"""The one place that decides whether a run goes on."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from jars.files.checkpoint import Progress
from jars.machines.process_group import ProcessGroup
from jars.settings.config import Config

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

# Causes to stop. Where processes differ, the highest wins. A signal is `_SIGNAL` plus its number.
_NONE, _TIME, _ITERATIONS, _TARGET, _SIGNAL = range(5)


class Stop(NamedTuple):
    """Why a run ends."""

    reason: str
    signal: int = 0  # where one was the cause


class Stopper:
    """Watches a run's limits and the signals that reach it."""

    def __init__(self, config: Config, group: ProcessGroup) -> None:
        self._config, self._group = config, group
        self._signal = 0

    def check(self, progress: Progress) -> Stop | None:
        """The same answer in every process, though their clocks and signals differ."""
        cause = self._group.highest(self._cause(progress))
        if cause > _SIGNAL:
            return Stop(f"Stopped by {signal.Signals(cause - _SIGNAL).name}", cause - _SIGNAL)
        if cause == _TARGET:
            return Stop(f"Reached the target of {self._config.target_return:g}")
        if cause == _TIME:
            return Stop(f"Reached the limit of {self._config.max_seconds:g} s")
        return Stop("Finished") if cause == _ITERATIONS else None

    def _cause(self, progress: Progress) -> int:
        config, best = self._config, progress.best
        if self._signal:
            return _SIGNAL + self._signal
        if config.target_return is not None and best and best.eval_return >= config.target_return:
            return _TARGET
        if config.iterations is not None and progress.iteration >= config.iterations:
            return _ITERATIONS
        # The leader's clock is the one in the log.
        if self._group.leads and config.max_seconds and progress.line["seconds"] >= config.max_seconds:
            return _TIME
        return _NONE

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Here Ctrl-C and SIGTERM stop the run after its generation. A second Ctrl-C raises."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self._hear) for number in _SIGNALS if in_main_thread}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _hear(self, number: int, frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt
        self._signal = number
