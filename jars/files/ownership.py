"""Tells the files that a run wrote from a user's own of the same name, which must never be lost."""

import contextlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import yaml

from jars.errors import warn
from jars.files import archive, logs, upgrade
from jars.files.checkpoint import Settings

# A stored config is a few kB. More of a file is not needed to see that it is none.
_MOST_READ = 2**20


def keep_copy(path: Path) -> None:
    """Copies a file that is about to be replaced, and says so."""
    copy = archive.copy_beside(path, f"{path.stem}.kept-", path.suffix)
    warn(f"{path} is not as jars wrote it, so it is kept as {copy}")


def is_archive(kind: str) -> Callable[[Path], bool]:
    """The test for a "policy" or a "checkpoint"."""
    return lambda path: archive.header_of(path).get("format") == f"jars-{kind}"


def is_log(path: Path) -> bool:
    """Whether each line is a generation's. A crash may have torn the last."""
    *lines, torn = archive.content_of(path).split(b"\n")
    is_sound = len(logs.read(path)) >= sum(bool(line.strip()) for line in lines)
    return is_sound and b'{"iteration"'.startswith(torn.strip()[:12])


def is_report(path: Path) -> bool:
    """Whether a page has the title of a report."""
    return " · jars</title>".encode() in archive.content_of(path, _MOST_READ)


def is_versions(path: Path) -> bool:
    """Whether a file records the version of jars."""
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        return "jars-es" in json.loads(archive.content_of(path, _MOST_READ))
    return False


class StoredConfig:
    """A run's `config.yaml` or a group's `group.yaml`, which its user may have edited.

    Args:
        path: the file, which need not exist.
        checkpoints: those of its runs. They hold the settings that jars last wrote.
    """

    def __init__(self, path: Path, checkpoints: Iterable[Path]) -> None:
        self.path, self._written = path, None
        content = self._content() or b""
        values = _values(content)
        shared = {name: x for name, x in values.items() if name not in ("format", "seeds")}.items()
        recorded = (archive.header_of(file).get("config") or {} for file in checkpoints)
        if shared and any(shared <= own.items() for own in recorded) and content == _text(values):
            self._written = content

    def is_whole(self) -> bool:
        """Whether it looks like the file of a run that has written nothing else yet."""
        content = self._content() or b""
        return upgrade.has_every_setting(_values(content)) and b"#" not in content

    def write(self, settings: Settings) -> None:
        """An edited file stays if it says the same, and is otherwise copied first."""
        old, new = self._content(), _text({"format": upgrade.CONFIG_VERSION} | settings)
        if old not in (None, self._written, new):
            if _values(old or b"") == _values(new):
                return
            keep_copy(self.path)
        archive.replace_file(self.path, new)
        self._written = new

    def remove(self) -> None:
        """Leaves an edited file where it is."""
        if self._content() == self._written:
            self.path.unlink(missing_ok=True)

    def _content(self) -> bytes | None:
        return archive.content_of(self.path, _MOST_READ) if self.path.exists() else None


class _Text(str):
    """Goes in quotes, so that it is not read back as the number or the "none" that it may look like."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _Text, lambda dumper, x: dumper.represent_scalar("tag:yaml.org,2002:str", str(x), "'")
)


def _text(settings: Settings) -> bytes:
    quoted = {
        name: jax.tree.map(lambda x: _Text(x) if isinstance(x, str) else x, value)
        for name, value in settings.items()
        if name == "task_options"
    }
    style: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "allow_unicode": True}
    return yaml.dump(settings | quoted, Dumper=_Dumper, **style).encode()


def _values(content: bytes) -> dict[str, Any]:
    with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError):
        # jars writes no merge keys, which can make a small file grow without bound.
        if b"<<" not in content and isinstance(values := yaml.safe_load(content), dict):
            return values
    return {}
