"""How a model stands: its pose at rest, and the geoms that are then lowest."""

from collections.abc import Iterable

import mujoco
import numpy as np

from jars.physics import support

# The names that Menagerie and Playground give a standing keyframe, best first.
_STANDING = ("home", "knees_bent", "stand", "standing", "default", "init")
# A geom is a foot if it reaches this near the lowest one, as a share of the robot's height.
_NEAR = 0.025


def keyframe(model: mujoco.MjModel) -> int:
    """The keyframe with a standing name, else the first, else -1 for the model's own pose."""
    names = [model.key(number).name.lower() for number in range(model.nkey)]
    return next((names.index(name) for name in _STANDING if name in names), 0 if names else -1)


def pose(model: mujoco.MjModel, key: int | None = None) -> mujoco.MjData:
    """The model placed at a keyframe, by default the standing one."""
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, keyframe(model) if key is None else key)
    mujoco.mj_kinematics(model, data)
    return data


def moves(model: mujoco.MjModel) -> np.ndarray:
    """For each body, whether any joint moves it."""
    return model.body_dofnum[model.body_weldid] > 0


def solid(model: mujoco.MjModel) -> np.ndarray:
    """For each geom, whether it can collide."""
    paired = np.isin(np.arange(model.ngeom), [*model.pair_geom1, *model.pair_geom2])
    return paired | ((model.geom_contype | model.geom_conaffinity) != 0)


def feet(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """The solid, moving geoms that are lowest in a pose."""
    geoms = np.flatnonzero(solid(model) & moves(model)[model.geom_bodyid])
    if not geoms.size:
        return geoms
    heights = np.array([lowest(model, data, geom) for geom in geoms])
    return geoms[heights < heights.min() + _NEAR * (data.xpos[moves(model), 2].max() - heights.min()) + 1e-9]


def lowest(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    """The height of a geom's lowest point."""
    up, size, mesh = data.geom_xmat[geom, 6:], model.geom_size[geom], model.geom_dataid[geom]
    shape = support.enum_name(mujoco.mjtGeom, model.geom_type[geom])
    if shape == "mesh":
        start = model.mesh_vertadr[mesh]
        return (
            data.geom_xpos[geom, 2] + (model.mesh_vert[start : start + model.mesh_vertnum[mesh]] @ up).min()
        )
    reach = {
        "sphere": size[0],
        "capsule": size[0] + size[1] * abs(up[2]),
        "cylinder": size[0] * np.hypot(*up[:2]) + size[1] * abs(up[2]),
        "ellipsoid": np.linalg.norm(size * up),
    }
    return data.geom_xpos[geom, 2] - reach.get(shape, size @ np.abs(up))


def named(model: mujoco.MjModel, geoms: Iterable[int]) -> str:
    """Geoms for a message. One with no name goes by its body's."""
    names = (model.geom(x).name or model.body(model.geom_bodyid[x]).name or f"geom {x}" for x in geoms)
    return ", ".join(dict.fromkeys(names))
