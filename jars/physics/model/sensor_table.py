"""Reads a model's sensors into constants, and names those that the engine cannot compute."""

from typing import NamedTuple

import mujoco
import numpy as np

from jars.physics.model import frames, support, versions
from jars.physics.model.frames import Frame
from jars.physics.sensing import contact_sensors

OF_JOINTS = ("jointpos", "jointvel", "jointactfrc", "actuatorpos", "actuatorvel", "actuatorfrc")
OF_BALLS = ("ballquat", "ballangvel")
OF_TENDONS = ("tendonpos", "tendonvel", "tendonactfrc")
OF_LIMITS = tuple(f"{owner}limit{kind}" for owner in ("joint", "tendon") for kind in ("pos", "vel", "frc"))
OF_SUBTREES = ("subtreecom", "subtreelinvel", "subtreeangmom")
OF_FRAMES = (
    *("framepos", "framequat", "framexaxis", "frameyaxis", "framezaxis", "framelinvel", "frameangvel"),
    *(
        "framelinacc",
        "frameangacc",
        "gyro",
        "velocimeter",
        "accelerometer",
        "magnetometer",
        "force",
        "torque",
    ),
)
_FRAMES = ("body", "xbody", "geom", "site")
_NOT_IN_MJX = (
    *OF_BALLS,
    *OF_TENDONS,
    *OF_LIMITS,
    "subtreeangmom",
    "framelinacc",
    "frameangacc",
    "magnetometer",
)


class Sensor(NamedTuple):
    """One sensor."""

    kind: str  # "lacking" for one that the engine cannot compute, whose target is its size
    target: Frame | int | contact_sensors.Filter  # an int is a coordinate, an actuator, a tendon or a body
    reference: Frame | None  # for a touch sensor, its site
    cutoff: float  # infinite where there is none


def unsupported(model: mujoco.MjModel) -> dict[int, str]:
    """The sensors that the engine lacks, each with the name of what it lacks."""
    lacking = {}
    for index, kind in enumerate(kinds(model)):
        types = {_object(x[index]) for x in (model.sensor_objtype, model.sensor_reftype)}
        if not support.is_on(model, "SENSOR"):
            lacking[index] = "any while the sensor flag is off"
        elif kind in contact_sensors.KINDS:
            lacking |= dict(zip([index], contact_sensors.lacking(model, index), strict=False))
        elif kind not in OF_JOINTS + OF_BALLS + OF_TENDONS + OF_LIMITS + OF_SUBTREES + OF_FRAMES:
            lacking[index] = kind
        elif kind in OF_FRAMES and not types <= {*_FRAMES, "unknown"}:
            lacking[index] = f"{kind} of a camera"
        elif kind in ("accelerometer", "framelinacc") and _feels_gravity_at_rest(model, index):
            lacking[index] = f"{kind} on a fixed body under MuJoCo 4"
        elif "tendon" in types and support.wrapping_tendons(model)[model.sensor_objid[index]]:
            lacking[index] = f"{kind} with tendon wrapping"
    return lacking | with_history(model)


def wrong_in_mjx(model: mujoco.MjModel) -> dict[int, str]:
    """The same for the sensors that the native engine has, and MJX is not known to get right."""
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        return dict.fromkeys(range(model.nsensor), "any under RK4")
    is_plain = (model.sensor_intprm[:, 0] == 1) & (model.sensor_objtype == mujoco.mjtObj.mjOBJ_GEOM)
    is_plain &= model.sensor_reftype == mujoco.mjtObj.mjOBJ_GEOM
    return {
        index: kind
        for index, kind in enumerate(kinds(model))
        if kind in _NOT_IN_MJX or (kind in contact_sensors.KINDS and not is_plain[index])
    }


def read(model: mujoco.MjModel) -> tuple[Sensor, ...]:
    """Every sensor of a model."""
    sensors, lacking = [], unsupported(model)
    for index, kind in enumerate(kinds(model)):
        number, other, reference = int(model.sensor_objid[index]), int(model.sensor_refid[index]), None
        target: Frame | int | contact_sensors.Filter = number
        if index in lacking:
            kind, target = "lacking", int(model.sensor_dim[index])
        elif kind in OF_FRAMES:
            target = frames.read(model, _object(model.sensor_objtype[index]), number)
            reference = (
                frames.read(model, _object(model.sensor_reftype[index]), other) if other >= 0 else None
            )
        elif kind.startswith(("joint", "ball")):
            target = int(
                (model.jnt_qposadr if kind in ("jointpos", "ballquat") else model.jnt_dofadr)[number]
            )
        elif kind in contact_sensors.KINDS:
            target = contact_sensors.read(model, index)
            reference = frames.read(model, "site", number) if kind == "touch" else None
        is_cut = model.sensor_cutoff[index] > 0 and not kind.endswith(("axis", "quat", "contact"))
        sensors.append(
            Sensor(kind, target, reference, float(model.sensor_cutoff[index] if is_cut else np.inf))
        )
    return tuple(sensors)


def with_history(model: mujoco.MjModel) -> dict[int, str]:
    """The sensors with a delay or an interval."""
    return dict.fromkeys(np.flatnonzero(model.sensor_history[:, 0]).tolist(), "those with a history")


def kinds(model: mujoco.MjModel) -> list[str]:
    """The kind of each sensor, as MuJoCo's `mjtSensor` spells it."""
    return [support.enum_name(mujoco.mjtSensor, kind) for kind in model.sensor_type]


def _feels_gravity_at_rest(model: mujoco.MjModel, index: int) -> bool:
    body = frames.read(model, _object(model.sensor_objtype[index]), int(model.sensor_objid[index])).body
    return versions.FIXED_BODIES_FEEL_GRAVITY and not model.body_dofnum[model.body_weldid[body]]


def _object(kind: int) -> str:
    return support.enum_name(mujoco.mjtObj, kind)
