"""Frames that are fixed to bodies, as sensors, equalities and actuators name them."""

from typing import NamedTuple

import mujoco
import numpy as np

from jars.physics import spatial

UNTURNED = np.array([1, 0, 0, 0], np.float32)


class Frame(NamedTuple):
    """A frame that is fixed to a body."""

    body: int
    position: np.ndarray  # [3]
    quaternion: np.ndarray  # [4]


def read(model: mujoco.MjModel, kind: str, number: int) -> Frame:
    """The frame of a "site", a "geom", an "xbody", or a "body", which means its principal axes."""
    if kind == "xbody":
        return Frame(number, np.zeros(3, np.float32), UNTURNED)
    fields = ("body_ipos", "body_iquat") if kind == "body" else (f"{kind}_pos", f"{kind}_quat")
    position, quaternion = (spatial.clean(getattr(model, name)[number]) for name in fields)
    return Frame(
        number if kind == "body" else int(getattr(model, f"{kind}_bodyid")[number]), position, quaternion
    )
