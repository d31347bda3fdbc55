"""MuJoCo's own renderer, which needs a library such as Debian's libosmesa6."""

import ctypes.util

import mujoco
import numpy as np
import pytest

from jars.viz import renderer


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs OSMesa")
def test_bodies_are_drawn_where_their_poses_say(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><body><freejoint/><geom size="0.1" rgba="0 0 1 1"/>
        <body><joint/><geom size="0.1" rgba="1 0 0 1"/></body></body></worldbody></mujoco>"""
    )
    poses = np.tile([0.0, 0, 0, 1, 0, 0, 0], (2, 3, 1))
    poses[:, 2, 2] = 0.5, -0.1
    frames = np.array([*renderer.pictures(model, poses, (64, 48))], float)
    red, blue = ([np.nonzero(x[..., c] > 60)[0].mean() for x in frames] for c in (0, 2))
    assert red[0] < blue[0] and red[1] > blue[1]
