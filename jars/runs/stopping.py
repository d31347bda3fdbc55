"""The one place that decides whether a run goes on."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

from jars.files.checkpoint import Line, Progress
from jars.machines.process_group import ProcessGroup
from jars.settings import methods
from jars.settings.resolve import LIMITS

# Causes to stop. Where processes differ, the highest wins. A signal is `_SIGNAL` plus its number.
_NONE, _TIME, _SETTLED, _STEPS, _ITERATIONS, _TARGET, _ASKED, _SIGNAL = range(8)
_MOST_SECONDS_UNBIDDEN = 300.0


class Stop(NamedTuple):
    """Why a run ends."""

    reason: str
    signal: int = 0  # where one was the cause


class Limits(NamedTuple):
    """A run ends at the first of these that it reaches."""

    iterations: int | None = None
    max_steps: int | None = None
    max_seconds: float | None = None
    target_return: float | None = None
    until_settled: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Limits":
        """The limits among a run's settings."""
        limits = cls(**{name: settings[name] for name in LIMITS if name in settings})
        method = methods.table().get(str(settings.get("strategy")))
        return limits.on_autopilot() if method and method.has_autopilot else limits

    def on_autopilot(self) -> "Limits":
        """A search that can tell when it has settled spends a budget, and without one it ends by itself."""
        return (
            self if any(self[:3]) else self._replace(max_seconds=_MOST_SECONDS_UNBIDDEN, until_settled=True)
        )

    def share(self, line: Line) -> float | None:
        """How much of its budget a run has used, from 0 to 1, if it has one."""
        used = zip((line["iteration"], line["env_steps"], line["seconds"]), self[:3], strict=True)
        return max((min(amount / limit, 1.0) for amount, limit in used if limit), default=None)

    def reached(self, line: Line, best: float | None) -> int:
        """The cause to stop, after this line and with this best evaluation, or 0."""
        if self.target_return is not None and best is not None and best >= self.target_return:
            return _TARGET
        if self.iterations is not None and line["iteration"] >= self.iterations:
            return _ITERATIONS
        if self.max_steps is not None and line["env_steps"] >= self.max_steps:
            return _STEPS
        if self.until_settled and line.get("settled", 0) >= 1:
            return _SETTLED
        return _TIME if self.max_seconds and line["seconds"] >= self.max_seconds else _NONE


class Stopper:
    """Watches a run's limits and the signals that reach it."""

    def __init__(self, limits: Limits, group: ProcessGroup) -> None:
        # The leader's clock is the one in the log.
        self._own = limits if group.leads else limits._replace(max_seconds=None)
        self._limits, self._group = limits, group
        self._signal, self.is_asked = 0, False

    def check(self, progress: Progress) -> Stop | None:
        """The same answer in every process, though their clocks and signals differ."""
        cause = self._own.reached(progress.line, progress.best.evaluation.score if progress.best else None)
        cause = self._group.highest(
            _SIGNAL + self._signal if self._signal else _ASKED * self.is_asked or cause
        )
        if cause > _SIGNAL:
            return Stop(f"Stopped by {signal.Signals(cause - _SIGNAL).name}", cause - _SIGNAL)
        if cause == _ASKED:
            return Stop("Stopped by the callback")
        if cause == _TARGET:
            return Stop(f"Reached the target of {self._limits.target_return:g}")
        if cause == _STEPS:
            return Stop(f"Reached the limit of {self._limits.max_steps:,} steps")
        if cause == _SETTLED:
            return Stop("Stopped gaining")
        if cause == _TIME:
            return Stop(f"Reached the limit of {self._limits.max_seconds:g} s")
        return Stop("Finished") if cause == _ITERATIONS else None

    @contextlib.contextmanager
    def listening(self, signals: Sequence[int] = (signal.SIGINT, signal.SIGTERM)) -> Iterator[None]:
        """Here the signals stop the run after its generation. A second Ctrl-C raises."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self._hear) for number in signals if in_main_thread}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _hear(self, number: int, frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt
        self._signal = number
