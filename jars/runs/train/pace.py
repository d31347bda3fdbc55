"""Fits a run's decays, its race or its ending to the user's budget in steps or seconds."""

import math

import jax.numpy as jnp
import numpy as np

from jars._base.types import PyTree
from jars.files.checkpoint import Line, Progress
from jars.machines.process_group import ProcessGroup
from jars.runs.stopping import Limits
from jars.search.base import Autopilot
from jars.settings.config import Config


class Pace:
    """It depends on the last line of the log alone, so a resume goes on where the run stood."""

    def __init__(self, config: Config, group: ProcessGroup) -> None:
        self._config, self._group, self._limits = config, group, Limits.of(config.as_dict())

    def next(self, progress: Progress) -> tuple[PyTree, np.float32]:
        """The state for the next generation, and how many generations the budget has after that one."""
        line = progress.line
        if not self._config.fit_to_budget:
            return progress.state, np.float32(math.inf)
        if self._limits.max_seconds:
            line = {**line, "seconds": _leaders(line["seconds"], self._group)}
        return self._hurried(progress.state, line), np.float32(self._left(line))

    def _left(self, line: Line) -> float:
        """At the mean cost so far. Infinite, where `iterations` ends the run, leaves a decay its length."""
        done, share, config = line["iteration"], self._limits.share(line), self._config
        if not share or (config.decay_iterations and config.iterations and share <= done / config.iterations):
            return math.inf
        return max(done / share - done - 1, 0)

    def _hurried(self, state: PyTree, line: Line) -> PyTree:
        """Ends a turn of a race once it has had the share of `max_seconds` that it has of `iterations`."""
        config = self._config
        if config.entrants == 1 or config.side_by_side or not (config.max_seconds and config.iterations):
            return state
        last = (int(state.generation) // config.turn_iterations + 1) * config.turn_iterations - 1
        is_late = line["seconds"] / config.max_seconds * config.iterations >= last
        return state._replace(generation=jnp.int32(last)) if is_late else state


class Ending:
    """The pace of a search with an autopilot, which needs only to be told how much of its budget is used."""

    def __init__(self, autopilot: Autopilot, limits: Limits, group: ProcessGroup) -> None:
        # As with a decay, a run of fewer generations is the start of a longer one.
        self._autopilot, self._limits, self._group = autopilot, limits._replace(iterations=None), group

    def next(self, progress: Progress) -> tuple[PyTree]:
        """The state for the next generation."""
        line = {**progress.line, "seconds": _leaders(progress.line["seconds"], self._group)}
        settled = line.get("settled", 0) * self._limits.until_settled
        return (self._autopilot.having_used(progress.state, max(self._limits.share(line) or 0, settled)),)


def _leaders(seconds: float, group: ProcessGroup) -> float:
    """Every process must take the same step, so all go by one clock."""
    bits = int(np.float32(seconds).view(np.int32)) if group.leads else 0
    return float(np.int32(group.highest(bits)).view(np.float32))
