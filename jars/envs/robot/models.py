"""Loads MuJoCo models, without MuJoCo's notices."""

import contextlib
import copy
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco

from jars.envs import foreign
from jars.errors import JarsError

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
    if is_file and not os.path.isfile(source := os.path.expanduser(source)):
        raise JarsError(f"there is no model file {source}")
    try:
        # A spec gives its notices as Python's warnings.
        with foreign.hushed(), quiet():
            if isinstance(source, mujoco.MjSpec):
                return source.copy().compile()
            return (_from_file if is_file else _from_text)(os.fspath(source))
    except (ValueError, mujoco.FatalError) as error:
        cause = " ".join(str(error).split())
        raise JarsError(f"MuJoCo cannot load {source if is_file else 'the model'}: {cause}") from None


def _from_file(path: str) -> mujoco.MjModel:
    if path.lower().endswith(".mjb"):
        return mujoco.MjModel.from_binary_path(path)
    if _is_urdf(text := Path(path).read_text("utf-8-sig", errors="replace")):
        # `from_file` would go by the name's ending.
        spec = mujoco.MjSpec.from_string(text)
        spec.modelfiledir = os.path.dirname(os.path.abspath(path))
        return _with_motors(spec)
    return mujoco.MjModel.from_xml_path(path)


def _from_text(text: str) -> mujoco.MjModel:
    if _is_urdf(text):
        return _with_motors(mujoco.MjSpec.from_string(text))
    return mujoco.MjModel.from_xml_string(text)


def _is_urdf(text: str) -> bool:
    first = re.search(r"<(\w+)", re.sub(r"<!--.*?-->", "", text, flags=re.DOTALL))
    return first is not None and first[1] == "robot"


def _with_motors(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """URDF has no actuators. Each hinge and slide gets a motor, whose action of 1 is the joint's effort."""
    model = spec.compile()
    for number in range(model.njnt):
        if model.jnt_type[number] in (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)):
            name, effort = model.joint(number).name, model.jnt_actfrcrange[number, 1]
            motor = spec.add_actuator(name=name, target=name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
            motor.gear[0], motor.ctrlrange = effort or 1.0, [-1, 1]
    return spec.compile()
