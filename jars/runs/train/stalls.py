"""Notices a search that cannot move, or a solver that gives up. Either would look like a healthy run."""

from collections.abc import Callable

import numpy as np

from jars.files.checkpoint import Line, Progress
from jars.rollout import devices
from jars.strategies.base import precision_fault

_PATIENCE = 10
# A solve at its cap that is rarer than this is only logged.
_STEPS_FOR_A_CAP = 100_000


class Watch:
    """Sees each generation, and gives each of its warnings at most once."""

    def __init__(
        self, warn: Callable[[str], None], first: Line | None, noise_std: float | None = None
    ) -> None:
        self._warn, self._first, self._noise_std = warn, first, noise_std
        self._minds_ties = True
        self._seen = self._ties = self._capped = self._full = 0

    def see(self, progress: Progress, tied: np.ndarray | None) -> None:
        """Takes one generation, and its `SearchInfo.tied`."""
        all_tied = tied is not None and bool(tied.all())
        self._first = self._first or progress.line
        self._seen, self._ties = self._seen + 1, (self._ties + 1) * all_tied
        self._capped += progress.line.get("solver_capped", 0)
        self._full += progress.line.get("contacts_full", 0)
        if self._ties >= _PATIENCE:
            self._report_ties(progress.line)
        if tied is not None and self._noise_std and self._seen.bit_count() == 1:
            fault = precision_fault(devices.on_one(progress.state.params), self._noise_std)
            if fault:
                self._noise_std = None
                self._warn(fault)

    def finish(self, progress: Progress) -> None:
        """Takes the end of a run, which may have been too short for `see` to speak."""
        if self._capped * _STEPS_FOR_A_CAP > progress.line["env_steps"]:
            self._warn(
                f"the physics solver stopped at its cap {self._capped:,} times, "
                "and those steps may differ from MuJoCo's"
            )
        if self._full:
            self._warn(
                f"the list of contacts was full {self._full:,} times, and those episodes count as diverged; "
                'make room with <size nconmax="20000"/> in the model'
            )
        if 0 < self._ties == self._seen:
            self._report_ties(progress.line)

    def _report_ties(self, line: Line) -> None:
        # Members also tie once a task is solved, but by then they do better than at first.
        first = self._first["mean_return"] if self._first else None
        if self._minds_ties and (
            first is None or line["mean_return"] <= first or self._ties == line["iteration"]
        ):
            self._minds_ties = False
            who = "all members" if line["min_return"] == line["max_return"] else "all twins"
            self._warn(
                f"{who} have tied at a return of {line['mean_return']:g} for {self._ties} generations, "
                "so the search cannot move. Raise noise_std, or see that the reward depends on the action "
                "after reward_shift and in float32. If the observation never varies, the policy needs a bias"
            )
