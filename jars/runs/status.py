"""How a run stands, in words and as a bar that suits a terminal and a notebook."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

from jars._base.text import plain
from jars.envs.environment import TERM
from jars.files import logs
from jars.files.checkpoint import Line, Progress
from jars.files.scores import Evaluation
from jars.runs.stopping import Limits

Show = Callable[[Progress], None]


def figure(value: float | None) -> str:
    """A return, with enough digits whether it is near 0.01 or 10,000."""
    return "-" if value is None else f"{value:.1f}" if abs(value) >= 100 else f"{value:.4g}"


def score(evaluation: Evaluation) -> str:
    """Its figure, and where that is minus infinity, why."""
    mean, diverged = evaluation
    rest = "" if mean is None else f", and the rest average {figure(mean)}"
    return figure(evaluation.score) + (f" ({diverged:,} diverged{rest})" if diverged else "")


def words(limits: Limits, start: Line, progress: Progress) -> str:
    """The generation, its return, the best evaluation, and the speed since `start`."""
    line = progress.line
    count = f"{line['iteration']}/{limits.iterations}" if limits.iterations else line["iteration"]
    rate = (line["env_steps"] - start["env_steps"]) / max(line["seconds"] - start["seconds"], 1e-9)
    best = figure(progress.best.evaluation.score if progress.best else None)
    diverged = f"  {line['diverged']} diverged" if line["diverged"] else ""
    return f"{count}  return {figure(line['mean_return'])}  best {best}  {rate:,.0f} steps/s{diverged}"


def outcomes(line: Line) -> str:
    """Those of an evaluated line. Among several, those that are 0 go without saying."""
    shown = [name for name in logs.outcome_names(line) if name in line and not name.startswith(TERM)]
    return "".join(f"  {name} {figure(line[name])}" for name in shown if line[name] or len(shown) == 1)


@contextlib.contextmanager
def bar(limits: Limits, start: Line) -> Iterator[Show]:
    """Gives a function that takes each generation, and redraws one line of standard output."""
    import tqdm

    # Left alone, tqdm starts a thread, and fixes the start method of multiprocessing.
    kind = type("Bar", (tqdm.tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})
    share, latest = limits.share(start), ""
    form = "{desc}" if share is None else "|{bar:12}| {desc}  {remaining}"
    options = {"bar_format": form, "mininterval": 0.25, "miniters": 0, "dynamic_ncols": True}
    with kind(total=1.0, initial=share or 0.0, file=sys.stdout, **options) as line:

        def show(progress: Progress) -> None:
            nonlocal latest
            latest = outcomes(progress.line) or latest
            line.set_description_str(plain(words(limits, start, progress) + latest), refresh=False)
            line.update((limits.share(progress.line) or 0.0) - line.n)

        yield show
