"""Learning curves with bands, as a figure for a paper. Matplotlib draws them, without pyplot or a screen."""

import io
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jars._base.text import printable
from jars.errors import JarsError, among, missing_extra
from jars.files import archive
from jars.viz import curves
from jars.viz.curves import Curve, Run

_FORMATS = (".png", ".pdf", ".svg")
# Okabe and Ito's, which readers with any colour vision tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_AXIS_NAMES = {"steps": "Environment steps", "seconds": "Seconds of training"}
_METRIC_NAMES = {"eval_return": "Return", "mean_return": "The population's mean return"}
# Publishers refuse Type 3 fonts. An SVG's text stays text, and its ids repeat.
_STYLE: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "jars", "text.usetex": False}
# For what users have named, whatever their matplotlibrc says.
_AS_TYPED: Any = {"parse_math": False, "usetex": False}
_TITLE_WIDTH = 48


def plot(
    histories: Any,
    path: str | os.PathLike[str] | None = None,
    *,
    against: str = "steps",
    metric: str = "eval_return",
    title: str = "",
) -> Any:
    """Draws learning curves, and returns Matplotlib's figure. It needs the `plot` extra.

    Several seeds are drawn as their interquartile mean, in a band that is its 95% bootstrap interval.

    Args:
        histories: a result of `jars.fit` or its history; a list of them, for several seeds; or a
            dictionary from labels to either.
        path: where to save the figure too, as .png, .pdf or .svg.
        against: "steps", "seconds", "episodes" or "generations".
        metric: a key of the history, such as "mean_return" or "success_rate".
        title: goes above the curves.
    """
    check_path(path)
    against = among("axis", str(against), curves.AXES)
    groups = histories if isinstance(histories, Mapping) else {"": histories}
    drawn = {str(label): curves.curve(_runs(runs, metric), metric, against) for label, runs in groups.items()}
    if not drawn:
        raise JarsError("there is nothing to plot: the dictionary is empty")
    figure = draw({title or "": drawn}, metric, against)
    if path is not None:
        save(figure, Path(path))
    return figure


def check_path(path: str | os.PathLike[str] | None) -> None:
    """Refuses a figure that could not be drawn or written, before any work."""
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise missing_extra("a plot", "plot") from None
    if path is not None and Path(path).suffix.lower() not in _FORMATS:
        raise JarsError(
            f"a figure's name ends in {', '.join(_FORMATS[:-1])} or {_FORMATS[-1]}, unlike {path}"
        )


def draw(panels: Mapping[str, Mapping[str, Curve]], metric: str, against: str) -> Any:
    """A figure with a panel for each title, in which a label keeps its colour."""
    from matplotlib import figure, ticker

    class Figure(figure.Figure):
        # Without pyplot, a notebook would not know how to show it.
        def _repr_png_(self) -> bytes:
            return _encode(self, ".png", 110)

    labels = list(dict.fromkeys(label for panel in panels.values() for label in panel))
    columns = min(len(panels), 3)
    rows = -(-len(panels) // columns)
    whole, lines = Figure(figsize=(0.8 + 3.8 * columns, 3.1 * rows), layout="constrained"), {}
    for place, (title, panel) in enumerate(panels.items(), 1):
        axes = whole.add_subplot(rows, columns, place)
        for label, curve in panel.items():
            dash, colour = divmod(labels.index(label), len(_COLOURS))
            style: Any = {"color": _COLOURS[colour], "marker": "o" if len(curve.x) == 1 else None}
            lines[label] = axes.plot(curve.x, curve.centre, _DASHES[dash % len(_DASHES)], **style)[0]
            if np.isfinite(curve.low).any():
                axes.fill_between(
                    curve.x, curve.low, curve.high, color=style["color"], alpha=0.18, linewidth=0
                )
        # Matplotlib's own wrapping reads $ as mathematics in spite of `parse_math`.
        wrapped = textwrap.fill(
            printable(str(title)), _TITLE_WIDTH, break_long_words=False, break_on_hyphens=False
        )
        axes.set_title(wrapped, fontsize="medium", **_AS_TYPED)
        axes.set_xlabel(_AXIS_NAMES.get(against, against.capitalize()))
        axes.set_ylabel(_METRIC_NAMES.get(metric, printable(metric)), **_AS_TYPED)
        axes.set_xlim(left=0)
        axes.locator_params(nbins=6)
        if against != "seconds":
            axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25, linewidth=0.6)
    if any(labels):
        across = max(min(len(labels), 52 * columns // (max(map(len, labels)) + 6)), 1)
        whole.set_figheight(whole.get_figheight() + 0.22 * -(-len(labels) // across))
        # Set afterwards, for Matplotlib would hide a label that starts with _, and read $ as mathematics.
        legend = whole.legend(
            lines.values(), ["-"] * len(lines), loc="outside lower center", ncols=across, frameon=False
        )
        for text, label in zip(legend.get_texts(), lines, strict=True):
            text.set(text=printable(label), **_AS_TYPED)
    return whole


def save(figure: Any, path: Path) -> None:
    """Writes a figure in the format that its name ends in."""
    archive.replace_file(path.expanduser(), _encode(figure, path.suffix.lower(), 300))


def _encode(figure: Any, suffix: str, dpi: int) -> bytes:
    import matplotlib

    content = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        figure.savefig(content, format=suffix[1:], dpi=dpi, bbox_inches="tight")
    return content.getvalue()


def _runs(given: Any, metric: str) -> list[Run]:
    def history(one: Any) -> Any:
        return getattr(one, "history", one)

    def is_history(one: Any) -> bool:
        return isinstance(one, Sequence) and all(isinstance(x, Mapping) and "env_steps" in x for x in one)

    given = history(given)
    several = [given] if is_history(given) or not isinstance(given, Sequence) else list(map(history, given))
    if not all(map(is_history, several)):
        raise JarsError(
            "plot takes results of jars.fit or their histories: one, a list, or a dictionary of either"
        )
    runs = list(map(Run, several))
    for run in runs:
        if not run.scored(metric):
            known = ", ".join(
                dict.fromkeys(name for line in run.lines for name, x in line.items() if x is not None)
            )
            raise JarsError(
                f"a history has no {metric} to plot; it {f'has {known}' if known else 'is empty'}"
            )
    return runs
