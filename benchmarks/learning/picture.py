"""Makes the README's picture from a run: a strip of the gait beside the learning curve.

python -m benchmarks.learning.picture runs/halfcheetah docs/images/gait.png
"""

import io
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.harness import records
from jars.cli.command import Parser, command
from jars.errors import JarsError
from jars.files import archive
from jars.runs.evaluate import evaluation
from jars.viz import drawing, motion, scenes

HEIGHT, STRIP_WIDTH, CURVE_WIDTH = 280, 900, 420
COLUMNS = 3
GREY = "#5f6b7e"


def gait(run: Path, start: float, stride: int) -> Image.Image:
    """Six frames, in two rows."""
    trial = evaluation.prepare(run, None, None, None)
    recorded = motion.record(
        trial.env, trial.actor, seed=0, horizon=trial.horizon, action_repeat=trial.action_repeat
    )
    if recorded is None:
        raise JarsError(f"{trial.task} has no geometry to draw")
    count, last = 2 * COLUMNS, len(recorded.poses) - 1
    first = max(min(round(start / recorded.seconds_a_frame), last - stride * (count - 1)), 0)
    frames = np.minimum(first + stride * np.arange(count), last)
    scene = scenes.scene_of(recorded)
    if scene is None:
        raise JarsError(f"{trial.task} has no geometry to draw")
    strip, size = Image.new("RGB", (STRIP_WIDTH, HEIGHT)), (STRIP_WIDTH // COLUMNS, HEIGHT // 2)
    for index, frame in enumerate(frames):
        place = (size[0] * (index % COLUMNS), size[1] * (index // COLUMNS))
        strip.paste(drawing.draw(scene, frame, size), place)
    return strip


def curve(run: Path) -> Image.Image:
    lines = records.read(run / "metrics.jsonl")
    figure = Figure((CURVE_WIDTH / 100, HEIGHT / 100), dpi=100, layout="constrained")
    figure.set_facecolor(tuple(drawing.BACKGROUND / 255))
    axes = figure.subplots()
    for name, label, colour in (("mean", "population mean", "#2f6fde"), ("eval", "evaluation", "#e0621a")):
        known = [line for line in lines if line.get(f"{name}_return") is not None]
        seconds, returns = ([line[key] for line in known] for key in ("seconds", f"{name}_return"))
        axes.plot(seconds, returns, color=colour, label=label, linewidth=1.6)
    axes.set_xlabel("seconds of training", color=GREY)
    axes.set_ylabel("return", color=GREY)
    axes.set(facecolor="none", xlim=(0, None))
    axes.spines[:].set_visible(False)
    axes.tick_params(colors=GREY, length=0)
    axes.grid(axis="y", color="#dde2ea")
    axes.legend(frameon=False, labelcolor=GREY, loc="lower right", reverse=True)
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return Image.open(content)


@command
def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="python -m benchmarks.learning.picture",
        description="Draws a run's gait beside its learning curve.",
    )
    parser.add_argument("run", type=Path, metavar="RUN_DIR")
    parser.add_argument("out", type=Path, metavar="FILE.png")
    parser.add_argument("--start", type=float, default=4.0, help="the time of the first frame (default: 4 s)")
    parser.add_argument("--stride", type=int, default=1, help="video frames between two shown (default: 1)")
    arguments = parser.read(argv)
    if not (arguments.run / "metrics.jsonl").is_file():
        raise JarsError(f"{arguments.run} is not a run's folder: it has no metrics.jsonl")

    picture = Image.new("RGB", (STRIP_WIDTH + CURVE_WIDTH, HEIGHT))
    picture.paste(gait(arguments.run, arguments.start, max(arguments.stride, 1)))
    picture.paste(curve(arguments.run), (STRIP_WIDTH, 0))
    content = io.BytesIO()
    picture.quantize(256, dither=Image.Dither.NONE).save(content, "PNG", optimize=True)
    archive.replace_file(arguments.out, content.getvalue())
    return 0


if __name__ == "__main__":
    sys.exit(main())
