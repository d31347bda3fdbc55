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
from jars.settings.config import SETTINGS, SPELLINGS

BY_DEFAULT = "the default"
# How the names in Playground's control suite begin. Settings are read without that extra.
_CONTROL_SUITE = (
    *("acrobot", "ballincup", "cartpole", "cheetah", "finger", "fish", "hopper", "humanoid"),
    *("pendulum", "pointmass", "reacher", "swimmer", "walker"),
)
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
        try:
            source.settings[name] = SETTINGS[name].metadata["read"](typed)
        except values.Unreadable as wanted:
            raise JarsError(f"{place}: {name} must be {wanted}, not {typed!r}") from None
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


def preset(task: str, physics: str | None = None, strategy: str | None = None) -> Source:
    """The task's tuned settings, if it has any.

    `NAME-v4` has those of v5. For `NAME-v1` they are the ARS paper's, with no target. A Pgx game with none
    takes Connect Four's. All model files share one. So do Playground's control suite and its robots, on our
    `physics`, and Gymnasium's environments, under the `strategy` hindsight.
    """
    folder = _presets()
    files = {path.stem: path for path in folder.glob("*.yaml")}
    papers = {f"{path.stem}-v1": path for path in folder.glob("paper/*.yaml")}
    path = (files | papers).get("bitflip" if names.family(task) == "bitflip" else task.removesuffix("-v4"))
    if names.family(task) == "pgx":
        games = {letters(f"pgx:{path.stem}"): path for path in folder.glob("pgx/*.yaml")}
        path = games.get(letters(task), games["pgx:connectfour"])
    if names.family(task) == "scene":
        path = folder / "general" / "scene.yaml"
    if names.family(task) == "playground" and physics in (None, "native"):
        is_control = letters(task.partition(":")[2]).startswith(_CONTROL_SUITE)
        path = folder / "general" / ("playground.yaml" if is_control else "playground_robot.yaml")
    if (names.family(task), strategy) == ("gym", "hindsight"):
        path = folder / "general" / "gym_hindsight.yaml"
    source = from_file(path) if path else Source()
    if task in papers:
        del source.settings["target_return"]
    return dataclasses.replace(source, is_preset=True)
