"""Pictures from MuJoCo's own renderer, with meshes and shadows.

It runs in a process of its own, because MuJoCo chooses its OpenGL on import, and a bad choice can crash.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image

from jars.errors import JarsError

_SMOOTHING = 0.15


def pictures(
    model: mujoco.MjModel, poses: np.ndarray, size: tuple[int, int]
) -> Generator[Image.Image, None, None]:
    """One for each frame of the bodies' poses, or none at all where no OpenGL works."""
    chosen, length = os.environ.get("MUJOCO_GL"), 3 * size[0] * size[1]
    with tempfile.TemporaryDirectory() as folder:
        mujoco.mj_saveModel(model, os.path.join(folder, "model.mjb"))
        np.save(Path(folder, "poses.npy"), poses)
        for library in [chosen] if chosen else ["egl", "glfw", "osmesa"] if sys.platform == "linux" else [""]:
            command, count = [sys.executable, "-P", __file__, *map(str, size)], 0
            environment = os.environ | {"MUJOCO_GL": library, "PYTHONPATH": os.pathsep.join(sys.path)}
            with subprocess.Popen(
                command, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as child:
                assert child.stdout is not None
                while len(pixels := child.stdout.read(length)) == length:
                    count += 1
                    yield Image.frombytes("RGB", size, pixels)
            if count == len(poses):
                return
            if count:
                raise JarsError(
                    f"MuJoCo's renderer stopped at frame {count}; with MUJOCO_GL=off jars draws by itself"
                )


def _render(width: int, height: int) -> None:
    # A graphics driver may print, and the pictures need the stream to themselves.
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    model, poses = mujoco.MjModel.from_binary_path("model.mjb"), np.load("poses.npy")
    model.vis.global_.offwidth, model.vis.global_.offheight, model.vis.quality.shadowsize = (
        width,
        height,
        2048,
    )
    data, camera = mujoco.MjData(model), mujoco.MjvCamera()
    moving = model.body_rootid == np.bincount(model.body_rootid[model.jnt_bodyid]).argmax()
    places = poses[:, moving, :3]
    middles = (places.min(1) + places.max(1)) / 2
    camera.distance, camera.azimuth, camera.elevation = (
        2.4 * np.linalg.norm(np.ptp(places[0], axis=0)),
        125,
        -15,
    )
    camera.lookat = middles[0]
    with out, mujoco.Renderer(model, height, width) as renderer:
        for pose, middle in zip(poses, middles, strict=True):
            _place(model, data, pose)
            camera.lookat += _SMOOTHING * (middle - camera.lookat)
            renderer.update_scene(data, camera)
            out.write(renderer.render().tobytes())


def _place(model: mujoco.MjModel, data: mujoco.MjData, pose: np.ndarray) -> None:
    data.xpos, data.xipos, data.xquat = pose[:, :3], pose[:, :3], pose[:, 3:]
    for matrix, quaternion in zip(data.xmat, data.xquat, strict=True):
        mujoco.mju_quat2Mat(matrix, quaternion)
    for kind in ("geom", "site"):
        fields = [getattr(data, f"{kind}_{name}") for name in ("xpos", "xmat")]
        fields += [getattr(model, f"{kind}_{name}") for name in ("pos", "quat", "bodyid")]
        for part in zip(*fields, strict=True):
            mujoco.mj_local2Global(data, *part, 0)
    mujoco.mj_comPos(model, data)
    mujoco.mj_camlight(model, data)


if __name__ == "__main__":
    _render(*map(int, sys.argv[1:]))
