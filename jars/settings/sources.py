"""Where settings come from: a preset, a YAML file or flags. Each gives a `Source` of checked values."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from jars import names
from jars.errors import JarsError, letters, unknown
from jars.files import archive
from jars.settings import values
from jars.settings.config import SETTINGS, SPELLINGS

_PLAIN_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "seq", "map")}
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


def from_file(path: Path, content: bytes | None = None) -> Source:
    """With `content`, the file itself may be on another machine."""
    content = archive.content_of(path) if content is None else content
    # It knows UTF-8, 16 and 32, with or without a BOM. A stray byte in a comment does no harm.
    root = _compose(content.decode(json.detect_encoding(content), errors="replace"), str(path))
    if root is None:
        return Source()
    if not isinstance(root, yaml.MappingNode) or root.tag not in _PLAIN_TAGS:
        raise JarsError(f"{path}: a config is plain lines of 'key: value', such as 'task: halfcheetah'")
    seen: set[int] = set()
    places = [f"{path}:{key.start_mark.line + 1}" for key, _ in root.value]
    return from_entries(
        (str(_as_text(key, place, seen)), _as_text(value, place, seen), place)
        for (key, value), place in zip(root.value, places, strict=True)
    )


def inline(text: str, place: str) -> Any:
    """The value of a flag that takes YAML."""
    root = _compose(text, place)
    return "" if root is None else _as_text(root, place, set())


def preset(task: str) -> Source:
    """The task's tuned settings, if it has any.

    For `NAME-v1` they are the ARS paper's, with no target. A Pgx game with none takes Connect Four's.
    """
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    files = {path.stem: path for path in folder.glob("*.yaml")}
    papers = {f"{path.stem}-v1": path for path in folder.glob("paper/*.yaml")}
    path = (files | papers).get("bitflip" if names.family(task) == "bitflip" else task)
    if names.family(task) == "pgx":
        games = {letters(f"pgx:{path.stem}"): path for path in folder.glob("pgx/*.yaml")}
        path = games.get(letters(task), games["pgx:connectfour"])
    source = from_file(path) if path else Source()
    if task in papers:
        del source.settings["target_return"]
    return dataclasses.replace(source, is_preset=True)


def _compose(text: str, place: str) -> yaml.Node | None:
    """Parses as far as nodes, which are inert: the stage of YAML that builds objects never runs."""
    try:
        return yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise JarsError(f"{place}{line}: not valid YAML ({error.problem})") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise JarsError(f"{place}: not valid YAML ({str(error).splitlines()[0]})") from None


def _as_text(node: yaml.Node, place: str, seen: set[int]) -> Any:
    """A node as strings, lists and dictionaries. The readers in `values` decide the types."""
    if node.tag not in _PLAIN_TAGS:
        tag = node.tag.replace("tag:yaml.org,2002:", "!!")
        raise JarsError(f"{place}: a config holds plain values, and never builds objects such as {tag}")
    if isinstance(node, yaml.ScalarNode):
        return node.value
    # An alias can make a list hold itself, or grow without bound.
    if id(node) in seen:
        raise JarsError(f"{place}: a YAML alias may stand only for a single value")
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        return [_as_text(item, place, seen) for item in node.value]
    mapping = {}
    for key, value in node.value:
        name = values.key(str(_as_text(key, place, seen)))
        if name in mapping:
            raise JarsError(f"{place}: {name} is repeated")
        mapping[name] = _as_text(value, place, seen)
    return mapping
