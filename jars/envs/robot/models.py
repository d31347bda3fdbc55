"""Loads MuJoCo models, without MuJoCo's notices."""

import contextlib
import copy
import ctypes
import locale
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import mujoco

from jars.envs import foreign
from jars.envs.robot import urdf
from jars.errors import JarsError

if os.name == "nt":
    # MuJoCo gives paths to C's library as UTF-8, which would otherwise misread an accented letter.
    locale.setlocale(locale.LC_CTYPE, ".UTF8")

# MuJoCo has one warning handler for the process. In whatever order threads leave `quiet`, the last puts back
# what the first found.
_handlers: list[Any] = []
_lock = threading.Lock()


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drops MuJoCo's warnings. Left alone it prints them, and writes MUJOCO_LOG.TXT in the working folder."""
    with _lock:
        _handlers.append(mujoco.get_mju_user_warning())
        mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        with _lock:
            mujoco.set_mju_user_warning(_handlers.pop())


def for_mujoco(path: str | Path) -> str:
    """The same file, by a path at which MuJoCo can find what it includes. On Windows that must be ASCII."""
    folder, name = os.path.split(os.path.abspath(path))
    if sys.platform == "win32" and not folder.isascii():
        short = ctypes.create_unicode_buffer(2**15)
        ctypes.windll.kernel32.GetShortPathNameW(folder, short, len(short))
        return os.path.join(short.value or folder, name)
    return os.fspath(path)


def gymnasium_file(name: str) -> Path:
    """A model file of the installed Gymnasium, found without importing it. A full path stays as it is."""
    missing = JarsError("the built-in tasks read Gymnasium's model files: run pip install gymnasium")
    return foreign.folder("gymnasium", missing) / "envs" / "mujoco" / "assets" / name


def load(source: Any) -> mujoco.MjModel:
    """A new compiled model, from an MJCF, URDF or MJB file, MJCF or URDF text, an `MjSpec` or a model."""
    if isinstance(source, mujoco.MjModel):
        return copy.copy(source)
    if not isinstance(source, str | os.PathLike | mujoco.MjSpec):
        raise JarsError(
            f"a model is a file, XML text, an MjSpec or an MjModel, not a {type(source).__name__}"
        )
    is_text = isinstance(source, str) and re.search(r"<(mujoco|robot)\b", source)
    is_file = not is_text and not isinstance(source, mujoco.MjSpec)
    with reading(os.fspath(source) if is_file else None):
        if isinstance(source, mujoco.MjSpec):
            return source.copy().compile()
        return (_from_file if is_file else _from_text)(os.path.expanduser(source))


@contextlib.contextmanager
def reading(path: str | None) -> Iterator[None]:
    """Turns MuJoCo's complaints about a model into one line."""
    if path is not None and not os.path.isfile(path := os.path.expanduser(path)):
        raise JarsError(f"there is no model file {path}")
    try:
        # A spec gives its notices as Python's warnings.
        with foreign.hushed(), quiet():
            yield
    except JarsError:
        raise
    except (ValueError, mujoco.FatalError) as error:
        cause = " ".join(str(error).split())
        raise JarsError(f"MuJoCo cannot load {path or 'the model'}: {cause}") from None


def spec_of(path: str) -> tuple[mujoco.MjSpec, bool]:
    """The spec of an MJCF or URDF file with any ending, and whether it is URDF."""
    path = for_mujoco(os.path.abspath(os.path.expanduser(path)))
    is_urdf = urdf.is_urdf(text := _text_of(path))
    if path.endswith(".xml") and not is_urdf:
        return mujoco.MjSpec.from_file(path), False
    # `from_file` would go by the name's ending.
    spec = mujoco.MjSpec.from_string(
        urdf.with_paths(text, Path(path))
        if is_urdf
        else f"<mujoco><include file={quoteattr(path)}/></mujoco>"
    )
    spec.modelfiledir = os.path.dirname(path)
    return spec, is_urdf


def add_motors(spec: mujoco.MjSpec) -> mujoco.MjSpec:
    """Gives each hinge and slide a motor, whose action of 1 is the joint's effort, or else a torque of 1."""
    for number, joint in enumerate(spec.joints):
        if joint.type in (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE):
            joint.name = joint.name or f"joint {number}"
            motor = spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            motor.gear[0], motor.ctrlrange = joint.actfrcrange[1] or 1.0, [-1, 1]
    return spec


def _text_of(path: str) -> str:
    return Path(path).read_text("utf-8-sig", errors="replace")


def _from_file(path: str) -> mujoco.MjModel:
    if path.lower().endswith(".mjb"):
        return mujoco.MjModel.from_binary_path(path)
    if urdf.is_urdf(_text_of(path)):
        return add_motors(spec_of(path)[0]).compile()
    return mujoco.MjModel.from_xml_path(for_mujoco(path))


def _from_text(text: str) -> mujoco.MjModel:
    if urdf.is_urdf(text):
        return add_motors(mujoco.MjSpec.from_string(text)).compile()
    return mujoco.MjModel.from_xml_string(text)
