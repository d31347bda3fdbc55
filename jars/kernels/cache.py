"""Compiled code on disk. A cache that is damaged, read-only or from another machine only costs time."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

# Taken on import, so that it is of the code that runs, whatever an upgrade does to the files meanwhile.
_FILES = sorted(path for path in Path(__file__).parent.rglob("*") if path.suffix in (".py", ".ll"))
_SOURCE = hashlib.sha256(b"".join(path.read_bytes() for path in _FILES)).hexdigest()


def folder() -> Path:
    """Where the entries are kept."""
    chosen = os.path.expanduser(os.environ.get("JARS_CACHE_DIR", ""))
    return Path(chosen or platformdirs.user_cache_dir("jars")) / "kernels"


def key(*parts: object) -> str:
    """Names an entry by `parts` and the compiler's own source."""
    return hashlib.sha256(repr((_SOURCE, parts)).encode()).hexdigest()


def read(name: str, within: Path | None = None) -> bytes | None:
    """An entry's content, or None if it is missing or fails its checksum."""
    try:
        entry = ((within or folder()) / name).read_bytes()
    except OSError:
        return None
    checksum, content = entry[:32], entry[32:]
    return content if checksum == _checksum(name, content) else None


def write(name: str, content: bytes, within: Path | None = None) -> None:
    """Stores an entry atomically, or silently not at all."""
    within = within or folder()
    with contextlib.suppress(OSError):
        within.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, temporary = tempfile.mkstemp(dir=within, suffix=".partial")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(name, content) + content)
            os.replace(temporary, within / name)
        finally:
            Path(temporary).unlink(missing_ok=True)


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
