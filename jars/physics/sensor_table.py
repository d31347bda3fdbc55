"""Reads a model's sensors into constants, and names those that the engine cannot compute."""

from typing import NamedTuple

import mujoco
import numpy as np

from jars.physics import spatial, support

OF_JOINTS = ("jointpos", "jointvel", "jointactfrc", "actuatorpos", "actuatorvel", "actuatorfrc")
OF_SUBTREES = ("subtreecom", "subtreelinvel")
OF_FRAMES = (
    *("framepos", "framequat", "framexaxis", "frameyaxis", "framezaxis", "framelinvel", "frameangvel"),
    *("gyro", "velocimeter", "accelerometer", "force", "torque"),
)
_FRAMES = ("body", "xbody", "geom", "site")
_FOUND_ONLY = 1


class Frame(NamedTuple):
    """A frame that is fixed to a body."""

    body: int
    position: np.ndarray  # [3]
    quaternion: np.ndarray  # [4]


class Sensor(NamedTuple):
    """One sensor."""

    kind: str
    target: Frame | int | tuple[int, int]  # a frame; a coordinate, an actuator or a body; or two geoms
    reference: Frame | None
    cutoff: float  # infinite where there is none


def unsupported(model: mujoco.MjModel) -> list[str]:
    """The kinds of sensor in a model that the engine lacks."""
    lacking = []
    for index, kind in enumerate(kinds(model)):
        types = {_object(x[index]) for x in (model.sensor_objtype, model.sensor_reftype)}
        if kind == "contact":
            is_plain = model.sensor_intprm[index, 0] == _FOUND_ONLY and model.sensor_dim[index] == 1
            lacking += ["contact, but for `found` between two geoms"] * (not is_plain or types != {"geom"})
        elif kind not in OF_JOINTS + OF_SUBTREES + OF_FRAMES:
            lacking.append(kind)
        elif kind in OF_FRAMES and not types <= {*_FRAMES, "unknown"}:
            lacking.append(f"{kind} of a camera")
    lacking += with_history(model)
    if model.nsensor and model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR:
        lacking.append("any while the sensor flag is off")
    return list(dict.fromkeys(lacking))


def read(model: mujoco.MjModel) -> tuple[Sensor, ...] | None:
    """None if the engine lacks any of them."""
    if unsupported(model):
        return None
    sensors = []
    for index, kind in enumerate(kinds(model)):
        number, other, reference = int(model.sensor_objid[index]), int(model.sensor_refid[index]), None
        target: Frame | int | tuple[int, int] = number
        if kind in OF_FRAMES:
            target = _frame(model, _object(model.sensor_objtype[index]), number)
            reference = _frame(model, _object(model.sensor_reftype[index]), other) if other >= 0 else None
        elif kind.startswith("joint"):
            target = int((model.jnt_qposadr if kind == "jointpos" else model.jnt_dofadr)[number])
        elif kind == "contact":
            target = number, other
        is_cut = model.sensor_cutoff[index] > 0 and not kind.endswith(("axis", "quat", "contact"))
        sensors.append(
            Sensor(kind, target, reference, float(model.sensor_cutoff[index] if is_cut else np.inf))
        )
    return tuple(sensors)


def with_history(model: mujoco.MjModel) -> list[str]:
    """A name for sensors with a delay or an interval, if the model has any."""
    return ["those with a history"] * bool(model.sensor_history[:, 0].any())


def kinds(model: mujoco.MjModel) -> list[str]:
    """The kind of each sensor, as MuJoCo's `mjtSensor` spells it."""
    return [support.enum_name(mujoco.mjtSensor, kind) for kind in model.sensor_type]


def _object(kind: int) -> str:
    return support.enum_name(mujoco.mjtObj, kind)


def _frame(model: mujoco.MjModel, kind: str, number: int) -> Frame:
    if kind == "xbody":
        return Frame(number, np.zeros(3, np.float32), np.eye(4, dtype=np.float32)[0])
    fields = ("body_ipos", "body_iquat") if kind == "body" else (f"{kind}_pos", f"{kind}_quat")
    position, quaternion = (spatial.clean(getattr(model, name)[number]) for name in fields)
    return Frame(
        number if kind == "body" else int(getattr(model, f"{kind}_bodyid")[number]), position, quaternion
    )
