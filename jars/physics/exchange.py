"""Between a `Data` and MuJoCo's own `MjData`."""

from typing import Any

import mujoco
import numpy as np

from jars.physics.data import Data

# What a step starts from, what a user may also set, and all of MuJoCo's that an engine gives back.
STATE = ("time", "qpos", "qvel", "act", "mocap_pos", "mocap_quat", "qacc_warmstart")
APPLIED = ("qfrc_applied", "xfrc_applied")
GIVEN = Data._fields[: Data._fields.index(APPLIED[0])]
SHORTFALLS = ("unsolved", "overflowed")


def read(data: mujoco.MjData, fields: tuple[str, ...] = GIVEN) -> Data:
    """These fields in float32, with a 3 by 3 shape for each rotation, and no shortfalls."""

    def field(name: str) -> np.ndarray:
        values = np.array(getattr(data, name), np.float32)
        return values.reshape(-1, 3, 3) if name.endswith("xmat") else values

    found: dict[str, Any] = {name: field(name) for name in fields}
    found |= dict.fromkeys(SHORTFALLS, np.zeros((), np.float32))
    return Data(**found)


def write(data: mujoco.MjData, fields: dict[str, Any]) -> None:
    """Sets fields of an `MjData`."""
    for name, values in fields.items():
        setattr(data, name, np.reshape(values, np.shape(getattr(data, name))))
