"""Finds the runs under some folders, as groups of seeds, and labels each group by what sets it apart."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from jars.errors import JarsError
from jars.files import folder, logs
from jars.runs.stopping import Limits
from jars.settings import sources
from jars.settings.config import GROUP_OF, SETTINGS, Config
from jars.settings.resolve import LIMITS
from jars.viz.curves import Run

# These leave a run's curve as it is, but for its length.
_INCIDENTAL = {"strict"} | {name for name, group in GROUP_OF.items() if group == "run"}
_DEEPEST = 3

# As JSON's types, with an entry such as "task_options.ctrl_cost_weight" for each option.
Settings = dict[str, Any]


class Group(NamedTuple):
    """Runs that differ in their seed alone. One that has not begun has no lines."""

    path: Path
    settings: Settings
    runs: list[Run]
    seeds: list[int]
    limits: list[Limits]


def find(path: Path) -> list[Group]:
    """A run, a group from `--seeds`, or any folder of those, which gives a group for each set of settings."""
    path = path.expanduser()
    path = (
        path.parent if path.name in (folder.CONFIG, folder.GROUP, folder.METRICS) and path.is_file() else path
    )
    if not path.is_dir():
        raise JarsError(
            f"{path} is not the folder of a run or a group" if path.exists() else f"there is no folder {path}"
        )
    groups: dict[str, Group] = {}
    for owner, settings, lines in _runs(path, path, _DEEPEST):
        lines = list(map(logs.counted, lines))
        scores = [line["eval_return"] for line in lines if "eval_return" in line]
        is_finished = bool(lines and Limits.of(settings).reached(lines[-1], max(scores, default=None)))
        same = json.dumps(
            [str(owner), {name: x for name, x in settings.items() if name not in _INCIDENTAL}], sort_keys=True
        )
        group = groups.setdefault(same, Group(owner, settings, [], [], []))
        group.runs.append(Run(lines, is_finished))
        group.seeds.append(settings["seed"])
        group.limits.append(Limits.of(settings))
    if not groups:
        raise JarsError(f"{path} holds no run: a run's folder has {folder.CONFIG} and {folder.METRICS}")
    return list(groups.values())


def labels(groups: Sequence[Group]) -> list[str]:
    """For each group, the settings in which it differs from its like, or failing those, its folder."""

    def differing(group: Group, names: Sequence[str]) -> list[str]:
        found = []
        for name in names:
            # Another task has another preset, and another strategy other defaults. Those go without saying.
            alike = [
                x
                for x in groups
                if all(x.settings[cause] == group.settings[cause] for cause in _causes(name))
            ]
            if any(other.settings.get(name) != group.settings.get(name) for other in alike):
                found.append(_spelt(name, group.settings.get(name, "default")))
        return found

    names = list(dict.fromkeys(name for group in groups for name in group.settings))
    names.sort(
        key=lambda name: (name not in ("task", "strategy"), list(SETTINGS).index(name.partition(".")[0]))
    )
    found = [differing(group, [name for name in names if name not in _INCIDENTAL]) for group in groups]
    for tie_break in (
        lambda group: differing(group, LIMITS),
        lambda group: [group.path.absolute().name],
        lambda group: [str(group.path.absolute().parent)],
    ):
        found = [
            own + tie_break(x) if found.count(own) > 1 or not own else own
            for own, x in zip(found, groups, strict=True)
        ]
    return [", ".join(own) for own in found]


def task_of(group: Group) -> str:
    """The task, with all that changes what a return means."""
    options = [
        _spelt(name, x) for name, x in sorted(group.settings.items()) if name.startswith("task_options.")
    ]
    return ", ".join([_spelt("task", group.settings["task"]), *options])


def by_task(groups: dict[str, Group]) -> dict[str, dict[str, str]]:
    """Under a title for each task, its groups' labels, without and with the task's name."""
    tasks: dict[str, dict[str, str]] = {}
    for label, group in groups.items():
        task = _spelt("task", group.settings["task"])
        tasks.setdefault(task, {})[label.removeprefix(f"{task}, ")] = label
    titles = {task: {task_of(groups[label]) for label in own.values()} for task, own in tasks.items()}
    return {min(titles[task]) if len(titles[task]) == 1 else task: own for task, own in tasks.items()}


def _causes(name: str) -> tuple[str, ...]:
    setting = name.partition(".")[0]
    if setting in ("task", "strategy", "task_options", "physics", "entrants"):
        return () if setting in ("task", "strategy") else ("task",)
    if GROUP_OF[setting] == "strategy":
        return "task", "strategy"
    return ("task", "policy") if setting == "policy_options" else ("task",)


def _spelt(name: str, value: Any) -> str:
    if name in ("task", "strategy"):
        # The folder of a user's file is the same for all. This kind of path reads those of every system.
        path = PureWindowsPath(value)
        return "/".join(path.parts[-2 if value.endswith(".xml") else -1 :]) if path.root else value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False).replace("null", "none")
    return f"{name.rpartition('.')[2] if '_options.' in name else name}={text}"


def _runs(path: Path, owner: Path, depth: int) -> Iterator[tuple[Path, Settings, list[Any]]]:
    """Each run's group folder, settings and log."""
    if (path / folder.CONFIG).is_file() and (
        (path / folder.METRICS).exists() or (path / folder.VERSIONS).exists()
    ):
        yield owner, _settings(sources.stored(path / folder.CONFIG)), logs.read(path / folder.METRICS)
        return
    begun = set()
    planned = sources.stored(path / folder.GROUP) if (path / folder.GROUP).is_file() else {}
    for child in sorted(path.glob("*/")) if depth else ():
        for run in _runs(child, path if planned else owner, depth - 1):
            begun.add(run[1]["seed"])
            yield run
    for seed in set(planned.get("seeds", ())) - begun:
        yield path, _settings(planned | {"seed": seed}), []


def _settings(stored: dict[str, Any]) -> Settings:
    flat: Settings = {}
    # A setting that a file is too old to know had its default then.
    for name, value in Config(**stored).as_dict().items():
        flat |= {f"{name}.{key}": x for key, x in value.items()} if isinstance(value, dict) else {name: value}
    return flat
