"""Loads MuJoCo models, and imports MuJoCo's neighbours, without their notices."""

import contextlib
import copy
import importlib.util
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco

from jars._base import streams
from jars.errors import JarsError


@streams.shared
def no_mujoco_warnings() -> Iterator[None]:
    """Left alone, MuJoCo prints them, and writes MUJOCO_LOG.TXT where the process stands."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    yield
    mujoco.set_mju_user_warning(handler)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drops this thread's warnings and prints, and MuJoCo's."""
    with no_mujoco_warnings(), streams.quiet():
        yield


def is_model(found: object) -> bool:
    """Whether it is a compiled MuJoCo model."""
    return isinstance(found, mujoco.MjModel)


def gymnasium_file(name: str) -> Path:
    """A model file of the installed Gymnasium, found without importing it. A full path stays as it is."""
    package = importlib.util.find_spec("gymnasium")
    if package is None or package.origin is None:
        raise JarsError("the built-in tasks read Gymnasium's model files: run pip install gymnasium")
    return Path(package.origin).parent / "envs" / "mujoco" / "assets" / name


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
        with quiet():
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
    return (
        _with_motors(mujoco.MjSpec.from_string(text))
        if _is_urdf(text)
        else mujoco.MjModel.from_xml_string(text)
    )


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
