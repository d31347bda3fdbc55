"""How a model stands: its pose at rest, and the geoms that are then lowest."""

import itertools
from collections.abc import Iterable

import mujoco
import numpy as np

from jars.errors import JarsError, among
from jars.physics.model import support

# The names that Menagerie and Playground give a standing keyframe, best first.
STANDING = ("home", "knees_bent", "stand", "standing", "default", "init")
# A geom is a foot if it reaches this near the lowest one, as a share of the robot's height.
_NEAR = 0.025


def keyframe(model: mujoco.MjModel) -> int:
    """The keyframe with a standing name, else the first, else -1 for the model's own pose."""
    names = [model.key(number).name.lower() for number in range(model.nkey)]
    return next((names.index(name) for name in STANDING if name in names), 0 if names else -1)


def key_number(model: mujoco.MjModel, name: str) -> int:
    """The number of the keyframe with this name."""
    names = [model.key(number).name for number in range(model.nkey)]
    if not any(names):
        raise JarsError(f"the model has no keyframe with a name, so none is called {name!r}")
    return names.index(among("keyframe", str(name), filter(None, names)))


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


def feet(model: mujoco.MjModel, data: mujoco.MjData, geoms: np.ndarray | None = None) -> np.ndarray:
    """Of some geoms, by default all that are solid and move, those that are lowest in a pose."""
    geoms = np.flatnonzero(solid(model) & moves(model)[model.geom_bodyid]) if geoms is None else geoms
    if not geoms.size:
        return geoms
    heights = np.array([underside(model, data, geom)[:, 2].min() for geom in geoms.tolist()])
    return geoms[heights < heights.min() + _NEAR * (data.xpos[moves(model), 2].max() - heights.min()) + 1e-9]


def underside(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray:
    """Points of a geom's surface, among which is its lowest, and the corners of any face that lies flat."""
    rotation, size, mesh = data.geom_xmat[geom].reshape(3, 3), model.geom_size[geom], model.geom_dataid[geom]
    shape, up = support.enum_name(mujoco.mjtGeom, model.geom_type[geom]), rotation[2]
    ends = np.array([[0, 0, -size[1]], [0, 0, size[1]]])
    if shape == "mesh":
        local = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    elif shape in ("sphere", "capsule"):
        local = ends * (shape == "capsule") - size[0] * up
    elif shape == "cylinder":
        local = ends - size[0] * up * [1, 1, 0] / max(np.hypot(*up[:2]), 1e-3)
    elif shape == "ellipsoid":
        local = -(size**2 * up / np.linalg.norm(size * up))[None]
    else:
        local = size * np.array([*itertools.product((-1, 1), repeat=3)])
    return data.geom_xpos[geom] + local @ rotation.T


def named(model: mujoco.MjModel, geoms: Iterable[int]) -> str:
    """Geoms for a message. One with no name goes by its body's."""
    names = (model.geom(x).name or model.body(model.geom_bodyid[x]).name or f"geom {x}" for x in geoms)
    return ", ".join(dict.fromkeys(names))
