"""The container of policies and checkpoints: an `.npz` of plain arrays, one of which is a JSON header.

The header names the format and its version. A version's meaning never changes: a change gets a new number.
"""

import contextlib
import functools
import hashlib
import io
import json
import os
import time
import urllib.parse
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jars._base import keys
from jars._base.types import PyTree
from jars.errors import JarsError

_ALWAYS_UNPACKED, _MOST_PACKING = 256 * 2**20, 4
_TRIES_TO_REPLACE = 200 if os.name == "nt" else 0

Header = dict[str, Any]
Arrays = dict[str, np.ndarray]


def replace_file(path: Path, content: bytes) -> None:
    """Writes a file so that a crash or a full disk leaves either the old content or the new."""
    draft = path.with_name(f".{path.name}.part")
    try:
        with open(draft, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _move(draft, path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise cannot_write(path, error) from None


def _move(source: Path, target: Path) -> None:
    """Windows refuses while anyone has the target open, as `jars eval` or a virus scanner may."""
    for _ in range(_TRIES_TO_REPLACE):
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(0.05)
    os.replace(source, target)


def copy_beside(path: Path, before: str, after: str = "") -> Path:
    """Copies a file to a name with a digest of its content in the middle, so no other copy is replaced."""
    content = content_of(path)
    copy = path.with_name(f"{before}{hashlib.sha256(content).hexdigest()[:8]}{after}")
    replace_file(copy, content)
    return copy


def cannot_write(path: Path, error: OSError) -> JarsError:
    """The one-line error for a failed write."""
    return JarsError(f"cannot write {path}: {error.strerror or error}")


def content_of(path: Path, most: int = -1) -> bytes:
    """A file's bytes, or the first `most` of them, or a one-line error."""
    try:
        with open(path, "rb") as file:
            return file.read(most)
    except OSError as error:
        raise JarsError(f"cannot read {path}: {error.strerror or error}") from None


def encode(kind: str, version: int, header: Header, arrays: Arrays) -> bytes:
    """The bytes of an archive of this kind and version."""
    text = json.dumps({"format": f"jars-{kind}", "version": version, **header}, allow_nan=False)
    content = io.BytesIO()
    np.savez(content, header=np.array(text), **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def read(path: Path, kind: str, newest: int, content: bytes | None = None) -> tuple[Header, Arrays]:
    """The header and the arrays of a file of this kind, in any version up to `newest`."""
    start = content_of(path, 2) if content is None else content
    if not start.startswith(b"PK"):
        raise JarsError(f"{path} is not a jars {kind}: it is {'not an .npz file' if start else 'empty'}")
    # NumPy would leave a truncated file open, and Windows could then not replace it.
    with (
        damage(path),
        open(path, "rb") if content is None else io.BytesIO(content) as raw,
        np.load(raw, allow_pickle=False) as file,
    ):
        check_unpacked_size(path, file.zip)
        header = json.loads(str(file["header"])) if "header" in file else None
        found = header.get("format") if isinstance(header, dict) else None
        if header is None or found != f"jars-{kind}":
            other = str(found).startswith("jars-")
            detail = f"is a {str(found).replace('-', ' ', 1)}" if other else "has no jars header"
            raise JarsError(f"{path} is not a jars {kind}: it {detail}")
        if header["version"] > newest:
            raise JarsError(
                f"{path} has {kind} format {header['version']}, and this jars reads up to {newest}: "
                "upgrade jars"
            )
        return header, {name: np.asarray(file[name]) for name in file if name != "header"}


def header_of(path: Path) -> Header:
    """A file's header, without reading its arrays. It is empty for a file that is no sound archive."""
    with contextlib.suppress(JarsError), damage(path), open(path, "rb") as raw, np.load(raw) as file:
        check_unpacked_size(path, file.zip)
        return dict(json.loads(str(file["header"])))
    return {}


def check_unpacked_size(path: Path, file: zipfile.ZipFile) -> None:
    """Refuses a small file that unpacks to a huge one. jars compresses nothing, so its own always pass."""
    members = file.infolist()
    unpacked, packed = sum(member.file_size for member in members), file.start_dir
    if unpacked > max(_ALWAYS_UNPACKED, _MOST_PACKING * packed):
        raise JarsError(
            f"{path} unpacks to {unpacked / 2**20:,.0f} MiB, and the limit is {_ALWAYS_UNPACKED >> 20} MiB "
            f"or {_MOST_PACKING} times the file's size; if you compressed it, store it uncompressed"
        )


@contextlib.contextmanager
def damage(path: Path) -> Iterator[None]:
    """Blames the file for any failure. The ZIP, NumPy and pickle readers raise a dozen kinds."""
    try:
        yield
    except JarsError:
        raise
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise JarsError(f"{path} is truncated or damaged ({cause})") from None


def flatten(prefix: str, tree: PyTree) -> Arrays:
    """A tree's leaves under names such as `params/layers/0/weights`."""
    leaves = named(prefix, tree)
    return {name: _plain(leaf) for name, leaf in leaves.items()}


def unflatten(prefix: str, arrays: Mapping[str, np.ndarray], like: PyTree, path: Path) -> PyTree:
    """The inverse of `flatten`, for a tree whose structure, shapes and types are those of `like`."""
    wanted = named(prefix, like)
    for name in arrays:
        if name.split("/")[0] == prefix and name not in wanted:
            raise JarsError(f"{path} holds {name}, for which there is no place among {', '.join(wanted)}")
    return jax.tree.unflatten(
        jax.tree.structure(like), [_leaf(name, arrays, wanted[name], path) for name in wanted]
    )


def nested(prefix: str, arrays: Mapping[str, np.ndarray]) -> PyTree:
    """The inverse of `flatten` for a tree that is not known, as nested dictionaries."""
    root: dict[str, Any] = {}
    for name, array in arrays.items():
        *branches, leaf = map(urllib.parse.unquote, name.split("/"))
        functools.reduce(lambda tree, key: tree.setdefault(key, {}), branches, root)[leaf] = array
    return root.get(prefix, {})


def named(prefix: str, tree: PyTree) -> dict[str, Any]:
    """A tree's leaves as they are, under the names that `flatten` gives them."""

    def part(key: Any) -> str:
        return jax.tree_util.keystr((key,), simple=True).replace("%", "%25").replace("/", "%2F")

    return {"/".join([prefix, *map(part, path)]): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _plain(leaf: Any) -> np.ndarray:
    array = np.asarray(keys.plain(leaf))
    # NumPy's files have no bfloat16, and float32 holds it exactly.
    return array.astype(np.float32) if array.dtype.kind == "V" else array


def _leaf(name: str, arrays: Mapping[str, np.ndarray], like: Any, path: Path) -> jax.Array:
    if keys.is_typed(like):
        return keys.like(like, _leaf(name, arrays, jax.eval_shape(keys.plain, like), path))
    if name not in arrays:
        raise JarsError(f"{path} lacks the array {name}")
    if arrays[name].shape != like.shape or arrays[name].dtype.kind not in "biuf":
        found = f"{arrays[name].dtype}{list(arrays[name].shape)}"
        raise JarsError(f"{path} holds {name} as {found}, where {like.dtype}{list(like.shape)} is needed")
    return jax.device_put(arrays[name].astype(like.dtype))
