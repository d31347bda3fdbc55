"""Between a `Data` and MuJoCo's own `MjData`."""

from typing import Any

import mujoco
import numpy as np

from jars.physics import remainders
from jars.physics.data import Data

# What a step starts from, what a user may also set, and all of MuJoCo's that an engine gives back.
STATE = ("time", "qpos", "qvel", "act", "mocap_pos", "mocap_quat", "qacc_warmstart", "remainder")
APPLIED = ("qfrc_applied", "xfrc_applied")
GIVEN = Data._fields[: Data._fields.index(APPLIED[0])]
SHORTFALLS = ("unsolved", "overflowed")


def read(data: mujoco.MjData, fields: tuple[str, ...] = GIVEN) -> Data:
    """These fields in float32, each rotation as 3 by 3, with the state's remainders and no shortfalls."""
    return narrowed({name: getattr(data, name) for name in fields})


def narrowed(fields: dict[str, Any]) -> Data:
    """`read`, from MuJoCo's arrays for one world or for a batch."""

    def field(name: str) -> np.ndarray:
        values = np.array(fields[name], np.float32)
        return values.reshape(*values.shape[:-1], 3, 3) if name.endswith("xmat") else values

    found: dict[str, Any] = {name: field(name) for name in fields}
    found |= dict.fromkeys(SHORTFALLS, np.zeros_like(found["time"]))
    lost = (np.float32(fields[name] - np.float64(found[name])) for name in remainders.Fine._fields)
    return remainders.attached(Data(**found), remainders.Fine._make(lost))


def widened(fields: dict[str, Any]) -> dict[str, Any]:
    """The same fields, with any "remainder" among them added to the state that it belongs to."""
    fields = dict(fields)
    if (remainder := fields.pop("remainder", None)) is not None:
        state = {name: np.asarray(fields[name], np.float64) for name in remainders.Fine._fields}
        whole = remainders.widened(Data(**dict.fromkeys(Data._fields) | state)._replace(remainder=remainder))  # type: ignore[arg-type]
        fields |= {name: getattr(whole, name) for name in state}
    return fields


def write(data: mujoco.MjData, fields: dict[str, Any]) -> None:
    """Sets fields of an `MjData`, as they are once `widened`."""
    for name, values in widened(fields).items():
        setattr(data, name, np.reshape(values, np.shape(getattr(data, name))))
