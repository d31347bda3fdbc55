"""Line charts as inline SVG, styled by report.html. Gaps (NaN) are skipped, and long runs are thinned."""

import html
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_WIDTH, _HEIGHT = 520, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 54, 18, 12, 44
_MOST_POINTS = 400
_MOST_DOTS = 60


class Series(NamedTuple):
    """A line, or with `high` a band."""

    label: str
    style: str  # a class of the style sheet
    values: np.ndarray
    high: np.ndarray | None = None


def chart(title: str, x_label: str, x: np.ndarray, series: Sequence[Series]) -> str:
    """One chart as a section of the page, with its title and its legend."""
    curves = [(one, points) for one in series if len(points := _thinned(x, one))]
    if not curves:
        return f'<section><h2>{title}</h2><p class="note">Nothing was logged yet.</p></section>'
    everything = np.concatenate([points for _, points in curves])
    x_end = float(everything[:, 0].max()) or 1.0
    bottom, top = _padded(float(everything[:, 1:].min()), float(everything[:, 1:].max()))
    x_ticks, y_ticks = _ticks(0.0, x_end), _ticks(bottom, top)

    def across(value: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * value / x_end, 1)

    def down(value: float) -> float:
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * (top - value) / (top - bottom), 1)

    parts = []
    for tick, label in zip(y_ticks, _labels(y_ticks), strict=True):
        parts.append(f'<path class="grid" d="M{_LEFT} {down(tick)}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{down(tick) + 4}" text-anchor="end">{label}</text>')
    for tick, label in zip(x_ticks, _labels(x_ticks), strict=True):
        parts.append(f'<text x="{across(tick)}" y="{_HEIGHT - _BOTTOM + 18}">{label}</text>')
    parts.append(f'<text x="{across(x_end / 2)}" y="{_HEIGHT - 6}">{x_label}</text>')
    for one, points in curves:
        rows = points.tolist()
        path = [(across(at), down(low)) for at, low, _ in rows]
        if one.high is not None:
            path += [(across(at), down(high)) for at, _, high in reversed(rows)]
        element = "polyline" if one.high is None else "polygon"
        parts.append(f'<{element} class="{one.style}" points="{" ".join(f"{a},{b}" for a, b in path)}"/>')
        if one.high is None and len(rows) <= _MOST_DOTS:
            parts += [
                f'<circle class="{one.style}" cx="{across(at)}" cy="{down(value)}" r="2.5">'
                f"<title>{value:,.6g} at {at:,.6g}</title></circle>"
                for at, value, _ in rows
            ]

    legend = "".join(f'<li class="{one.style}">{html.escape(one.label)}</li>' for one, _ in reversed(curves))
    picture = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{title}">{"".join(parts)}</svg>'
    return f'<section><h2>{title}</h2><ul class="legend">{legend}</ul>{picture}</section>'


def _thinned(x: np.ndarray, series: Series) -> np.ndarray:
    """Rows of (x, low, high). Where neighbours merge, a line takes their mean and a band their extremes."""
    points = np.stack([x, series.values, series.values if series.high is None else series.high], axis=1)
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) <= _MOST_POINTS:
        return points
    starts = np.linspace(0, len(points), _MOST_POINTS, endpoint=False).astype(int)
    merged = np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]
    if series.high is not None:
        merged[:, 1] = np.minimum.reduceat(points[:, 1], starts)
        merged[:, 2] = np.maximum.reduceat(points[:, 2], starts)
    return merged


def _padded(low: float, high: float) -> tuple[float, float]:
    is_flat = high - low <= 1e-5 * abs(high)
    margin = (abs(high) / 10 or 1.0) if is_flat else (high - low) / 25
    return low - margin, high + margin


def _ticks(low: float, high: float) -> list[float]:
    """About five round numbers within the range."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 7))
    step = next(factor * unit for factor in (1, 2, 5, 10, 20) if factor * unit * 7 >= high - low)
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _labels(ticks: list[float]) -> list[str]:
    largest = max(map(abs, ticks))
    units = ((1e13, 1.0, ""), (1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k"), (0.0, 1.0, ""))
    unit, suffix = next((unit, suffix) for least, unit, suffix in units if largest >= least)
    return [f"{tick / unit:.7g}{suffix}" if tick else "0" for tick in ticks]
