"""`report.html`: one file that shows a run, and loads nothing from anywhere else."""

import collections
import html
import json
import math
import os
import re
import string
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from jars._base.text import printable
from jars.acting.actor import Actor
from jars.envs import checker
from jars.envs.environment import TERM, Environment
from jars.files import archive, logs
from jars.viz import motion, scenes
from jars.viz.charts import Series, chart

# The playback is short, because every run ends by recording it, on Ctrl-C too.
_PLAYBACK_SECONDS = 10.0
_PLAYBACK_STEPS = 400
# How many the style sheet has for entrants.
_COLOURS = 8

_COLUMNS = (
    *("iteration", "episodes", "env_steps", "seconds", "diverged"),
    *("mean_return", "min_return", "max_return", "std_return", "eval_return"),
)
Columns = dict[str, np.ndarray]


def write_report(
    path: str | os.PathLike[str],
    *,
    config: Mapping[str, Any],
    metrics: Sequence[Mapping[str, Any]],
    env: Environment | None,
    actor: Actor | None,
    troubles: Mapping[str, Mapping[str, Any]] | None = None,
    fresh_return: float | None = None,
    best_return: float | None = None,
) -> None:
    """Writes the report atomically, from the lines of `metrics.jsonl` and with `actor` in the player."""
    outcomes = logs.outcome_names(dict(metrics[-1])) if metrics else []
    names = (*_COLUMNS, *outcomes, *(f"population_{name}" for name in outcomes))
    columns = {name: np.array([line.get(name) for line in metrics], float) for name in names}
    if len(outcomes) > 1:
        outcomes = [name for name in outcomes if any(line.get(f"population_{name}") for line in metrics)]
    method = [config.get("strategy"), config.get("policy") and f"{config['policy']} policy"]
    page = string.Template(_text("report.html")).substitute(
        title=_escape(config.get("task", "A run")),
        subtitle=_escape(" · ".join(str(part) for part in method if part)),
        figures=_figures(columns, fresh_return, best_return),
        player="" if env is None or actor is None else _player(config, env, actor),
        troubles=_troubles(troubles) if troubles else "",
        charts="".join(_outcome_chart(name, columns) for name in outcomes if not name.startswith(TERM))
        + _charts(columns, _entrants(metrics))
        + "".join(_outcome_chart(name, columns) for name in outcomes if name.startswith(TERM)),
        config="".join(
            f"<div><dt>{_escape(key)}</dt><dd>{_escape(value)}</dd></div>" for key, value in config.items()
        ),
    )
    # A file's name need not be valid Unicode.
    archive.replace_file(Path(path), page.encode(errors="backslashreplace"))


def _figures(columns: Columns, fresh_return: float | None, best_return: float | None) -> str:
    known = {name: values[np.isfinite(values)] for name, values in columns.items()}
    best, iterations, steps, seconds = (
        float(known[name].max()) if known[name].size else math.nan
        for name in ("eval_return", "iteration", "env_steps", "seconds")
    )
    figures = {
        "return in fresh episodes": math.nan if fresh_return is None else fresh_return,
        # A resume scores the best policy again, so the log's highest may be of a task that has since changed.
        "best evaluation": best if best_return is None else best_return,
        "generations": iterations,
        "environment steps": steps,
        "seconds of training": seconds,
        "steps a second": steps / seconds if seconds else math.nan,
        "members diverged": float(known["diverged"].sum()) or math.nan,
    }
    return "".join(
        f"<div><b>{value:{',.0f' if abs(value) >= 100 else '.3g'}}</b>{label}</div>"
        for label, value in figures.items()
        if not math.isnan(value)
    )


def _troubles(results: Mapping[str, Mapping[str, Any]]) -> str:
    forms = {"fell": ".0%", "speed_error": ".3f", "turn_error": ".3f"}

    def row(words: str, result: Mapping[str, Any]) -> str:
        cells = ("diverged" if result.get(x) is None else format(result[x], forms[x]) for x in forms)
        return f"<tr><td>{_escape(words)}</td>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"

    episodes = max(len(result.get("returns", ())) for result in results.values())
    return (
        "<section><h2>Under trouble</h2><table><tr><th>Trouble</th><th>Falls</th><th>Speed error, m/s</th>"
        f"<th>Turn error, rad/s</th></tr>{''.join(map(row, results, results.values()))}</table>"
        f'<p class="note">Each row has {episodes} episodes on MuJoCo C.</p></section>'
    )


def _entrants(metrics: Sequence[Mapping[str, Any]]) -> list[Series]:
    """In a race, each entrant's mean return. It is NaN in the generations of the others."""
    returns: dict[int, np.ndarray] = collections.defaultdict(lambda: np.full(len(metrics), np.nan))
    for row, line in enumerate(metrics):
        stepped = {line["entrant"]: line["mean_return"]} if "entrant" in line else {}
        for entrant, mean in (stepped or dict(enumerate(line.get("entrant_returns", ())))).items():
            returns[entrant][row] = mean
    return [Series(f"entrant {n}", f"entrant{n % _COLOURS}", returns[n]) for n in sorted(returns)]


def _charts(columns: Columns, entrants: list[Series]) -> str:
    mean, deviation = columns["mean_return"], columns["std_return"]
    population = entrants or [Series("population mean", "mean", mean)]
    curves = [*population, Series("evaluation", "evaluation", columns["eval_return"])]
    spread = [
        Series("worst to best", "range", columns["min_return"], columns["max_return"]),
        Series("one deviation", "deviation", mean - deviation, mean + deviation),
    ]
    return (
        chart("The population's returns", "generation", columns["iteration"], spread + population)
        + chart("Return against steps", "environment steps", columns["env_steps"], curves)
        + chart("Return against time", "seconds of training", columns["seconds"], curves)
    )


def _outcome_chart(name: str, columns: Columns) -> str:
    curves = [
        Series("population mean", "mean", columns[f"population_{name}"]),
        Series("evaluation", "evaluation", columns[name]),
    ]
    title = _escape(name.replace("_", " ").capitalize() if re.fullmatch(r"[a-z]+(_[a-z]+)*", name) else name)
    return chart(f"{title} against time", "seconds of training", columns["seconds"], curves)


def _player(config: Mapping[str, Any], env: Environment, actor: Actor) -> str:
    try:
        recorded = motion.record(
            env,
            actor,
            seed=0,
            horizon=min(config.get("horizon") or env.horizon, _PLAYBACK_STEPS),
            action_repeat=config.get("action_repeat"),
            most_seconds=_PLAYBACK_SECONDS,
        )
    except Exception as error:
        # An environment that fails may be what ended the run, and the curves are still worth having.
        cause = _escape(checker.describe(error))
        return f'<section><h2>The best policy</h2><p class="note">No playback: {cause}</p></section>'
    scene = scenes.scene_of(recorded)
    if scene is None:
        return ""
    return string.Template(_text("report_player.html")).substitute(
        scene=_as_json(scene), script=_text("report_player.js")
    )


def _as_json(scene: scenes.Scene) -> str:
    """Numbers alone, so nothing in it can end the script element."""

    def rounded(values: np.ndarray) -> Any:
        return np.round(values.astype(float), 4).tolist()

    shapes = [
        {**shape._asdict(), "points": rounded(shape.points), "colour": rounded(shape.colour)}
        for shape in scene.shapes
    ]
    content = {
        **{name: getattr(scene, name) for name in ("floor", "tile", "distance", "zoom")},
        **{name: rounded(getattr(scene, name)) for name in ("targets", "axes")},
        **{name: rounded(getattr(scene.motion, name)) for name in ("poses", "returns")},
        "secondsAFrame": scene.motion.seconds_a_frame,
        "shapes": shapes,
    }
    return json.dumps(content, separators=(",", ":"))


def _escape(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    return html.escape(printable(text))


def _text(name: str) -> str:
    return resources.files("jars.viz").joinpath(name).read_text(encoding="utf-8")
