"""The statistics of several seeds: interquartile means with bootstrap intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jars.files import logs
from jars.files.checkpoint import Line

# What a curve may be drawn against, and its key in a log.
AXES = {"steps": "env_steps", "seconds": "seconds", "episodes": "episodes", "generations": "iteration"}
CONFIDENCE, _RESAMPLES, _POINTS = 0.95, 5000, 101
# Stands for minus infinity in the bootstrap, which would make NaN of it.
_LOWEST = -1e100


class Run(NamedTuple):
    """One seed's log."""

    lines: Sequence[Line]
    is_finished: bool = True

    def scored(self, metric: str) -> list[Line]:
        """The lines that have this figure. It is minus infinity where an episode diverged."""
        return [line for line in map(logs.counted, self.lines) if isinstance(line.get(metric), int | float)]

    def cost(self, metric: str, threshold: float, against: str) -> float:
        """How many steps or seconds it took to reach a threshold. Never is infinite."""
        return next((x[AXES[against]] for x in self.scored(metric) if x[metric] >= threshold), math.inf)


class Curve(NamedTuple):
    """Each field is [points]. Where there is one run alone, the interval is NaN."""

    x: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray
    runs: np.ndarray


def estimate(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Over the last axis: the mean of the middle half, and the ends of its percentile bootstrap interval."""
    from scipy import stats

    def middle(sample: np.ndarray, axis: int) -> np.ndarray:
        return stats.trim_mean(sample, 0.25, axis)

    centre = middle(values, -1)
    if values.shape[-1] < 2:
        return centre, centre * np.nan, centre * np.nan
    options = {"confidence_level": CONFIDENCE, "n_resamples": _RESAMPLES, "batch": 250, "rng": 0}
    # Sorted, so that the order of the runs decides nothing.
    found = stats.bootstrap(
        [np.sort(np.maximum(values, _LOWEST))], middle, axis=-1, method="percentile", **options
    )
    low, high = (np.where(end < _LOWEST / 1e20, -np.inf, end) for end in found.confidence_interval)
    return centre, low, high


def curve(runs: Sequence[Run], metric: str, against: str) -> Curve:
    """The learning curve of runs that each have this figure somewhere, from where all of them have.

    Between its evaluations a run is a straight line. A finished one keeps its last value, for runs that fall
    early also end in fewer steps, and leaving them out would flatter the rest. An unfinished one drops out.
    """
    points = [np.array([(x[AXES[against]], x[metric]) for x in run.scored(metric)], float).T for run in runs]
    x = np.unique(np.linspace(max(own[0, 0] for own in points), max(own[0, -1] for own in points), _POINTS))
    ends = [None if run.is_finished else np.nan for run in runs]
    values = np.stack(
        [np.interp(x, own[0], own[1], right=end) for own, end in zip(points, ends, strict=True)], 1
    )
    counts, found = (~np.isnan(values)).sum(1), np.empty((3, len(x)))
    for count in np.unique(counts):
        found[:, counts == count] = estimate(np.sort(values[counts == count])[:, :count])
    return Curve(x, found[0], found[1], found[2], counts)
