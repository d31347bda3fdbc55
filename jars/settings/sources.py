"""Where settings come from: a preset, a YAML file or flags. Each gives a `Source` of checked values."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jars import names
from jars.errors import JarsError, letters, unknown
from jars.files import archive, upgrade
from jars.settings import values, yaml_text
from jars.settings.config import GROUP_OF, SETTINGS, SPELLINGS, Config

BY_DEFAULT = "the default"
_FLAGS_ONLY = {"dir_path": "--out"} | {
    name: f"--{name.replace('_', '-')}"
    for name in (
        "out",
        "resume",
        "overwrite",
        "coordinator",
        "num_processes",
        "process_id",
        "detect_cluster",
        "cluster_timeout",
    )
}


@dataclasses.dataclass
class Source:
    """The settings that one preset, file or command line gives, and where each was typed."""

    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    origins: dict[str, str] = dataclasses.field(default_factory=dict)
    is_preset: bool = False


def from_entries(entries: Iterable[tuple[str, Any, str]]) -> Source:
    """Reads (key, value as typed, place) triples."""
    source = Source()
    for typed_key, typed, place in entries:
        key = values.key(typed_key)
        if key in _FLAGS_ONLY:
            raise JarsError(f"{place}: {typed_key} is no setting; use the flag {_FLAGS_ONLY[key]}")
        if key not in SPELLINGS:
            raise JarsError(f"{place}: {unknown('key', typed_key, SETTINGS)}")
        name = SPELLINGS[key]
        if name in source.settings:
            raise JarsError(f"{place}: {name} is repeated (first at {source.origins[name]})")
        field = SETTINGS[name].metadata
        try:
            is_none = field["or_none"] and values.is_nothing(typed)
            source.settings[name] = None if is_none else values.read(name, field["kind"], typed)
        except JarsError as error:
            raise JarsError(f"{place}: {error}") from None
        source.origins[name] = place
    return source


def content_of(path: Path) -> bytes:
    """The bytes of a config, if it is within the limit."""
    content = archive.content_of(path, yaml_text.MOST_BYTES + 1)
    if len(content) > yaml_text.MOST_BYTES:
        raise JarsError(f"{path} is larger than {yaml_text.MOST_BYTES // 2**20} MiB, the limit for a config")
    return content


def from_file(path: Path, content: bytes | None = None) -> Source:
    """With `content`, the file itself may be on another machine."""
    return from_entries(_entries(path, content_of(path) if content is None else content))


def stored(path: Path) -> dict[str, Any]:
    """A run's settings, to be looked at. The files and the code that they name need not exist here."""
    entries = _entries(path, content_of(path))
    named = {name: str(typed) for name, typed, _ in entries if name in ("task", "strategy", "policy")}
    return from_entries(entry for entry in entries if entry[0] not in named).settings | named


def _entries(path: Path, content: bytes) -> list[tuple[str, Any, str]]:
    # It knows UTF-8, 16 and 32, with or without a BOM. A stray byte in a comment does no harm.
    text = content.decode(json.detect_encoding(content), errors="replace")
    entries = yaml_text.entries(text, str(path), lambda key: SPELLINGS.get(values.key(key)))
    typed, places = ({entry[0]: entry[part] for entry in entries} for part in (1, 2))
    if str(version := typed.get("format", upgrade.CONFIG_VERSION)) != str(upgrade.CONFIG_VERSION):
        raise JarsError(
            f"{places['format']}: this jars reads config format {upgrade.CONFIG_VERSION}, not {version}; "
            "upgrade jars"
        )
    if upgrade.is_first_config(typed) and len(typed) == len(entries):
        today = upgrade.first_config(typed)
        return [(key, "none" if x is None else x, places.get(key, str(path))) for key, x in today.items()]
    return [entry for entry in entries if entry[0] != "format"]


def long_preset(task: str) -> Source:
    """The settings of `pretrained:TASK-best`, in place of the task's usual preset."""
    return dataclasses.replace(from_file(_presets() / "best" / f"{task}.yaml"), is_preset=True)


def _presets() -> Path:
    package = Path(__file__).parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def preset(task: str, strategy: str | None = None) -> Source:
    """The settings that were tuned for a task and a strategy, if there are any.

    `NAME.yaml` comes first if it is for that strategy, then `NAME_STRATEGY.yaml`, and then
    `general/STRATEGY.yaml`. Of `NAME.yaml`, another strategy keeps all but the strategy's own settings.
    """
    folder = _presets()
    files = {
        letters(path.relative_to(folder).with_suffix("").as_posix()): path for path in folder.rglob("*.yaml")
    }
    own = _preset_names(task)
    stems = [*(f"{name}_{strategy}" for name in own), f"general/{strategy}", *own]
    path = next((files[letters(stem)] for stem in stems if letters(stem) in files), None)
    source = from_file(path) if path else Source()
    if strategy and (usual := preset(task)).settings.get("strategy") == strategy:
        return usual
    if task in names.PAPER_TASKS:
        source.settings.pop("target_return", None)
    return dataclasses.replace(source, is_preset=True)


def undoing_the_preset(task: str, settings: dict[str, Any]) -> dict[str, Any]:
    """The defaults that must be given beside these settings, lest what was tuned for the task change them."""
    # The other strategies' presets are for every task, and are part of those strategies.
    tuned = preset(task, "ars").settings if settings["strategy"] == "ars" else {}
    names = [x for x in tuned if GROUP_OF[x] not in ("task", "run") or x == "training_episode_seconds"]
    return {name: Config().as_dict()[name] for name in names if name not in settings}


def _preset_names(task: str) -> list[str]:
    """Under `configs/`, from the most fitting to the least."""
    family, name = names.family(task), letters(task.partition(":")[2])
    if task in names.PAPER_TASKS:
        return [f"paper/{task.removesuffix('-v1')}"]
    if family == "pgx":
        return [f"pgx/{name}", "pgx/connect_four"]
    return (
        [] if names.runs_code(task) and family != "gym" else [family.removesuffix("-v4"), f"general/{family}"]
    )
