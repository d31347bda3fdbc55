"""Lists every contact that a model could make, with the settings that MuJoCo would mix for it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jars.physics import softness, support

_SHAPES = ("plane", "sphere", "capsule")

# A friction pyramid stiffens as 1 / friction^2. Below this it swamps the masses in float32.
LEAST_FRICTION = 0.005


class Pairs(NamedTuple):
    """Possible contacts of one kind. The contact's normal points from the first geom to the second."""

    shapes: tuple[str, str]
    has_friction: bool
    geoms: np.ndarray  # [contacts, 2]
    bodies: np.ndarray  # [contacts, 2]
    end: np.ndarray  # [contacts]; a capsule meets a plane at its two ends, 1 and -1
    margin: np.ndarray  # [contacts]
    friction: Any  # [contacts]
    softness: softness.Softness


def read(model: mujoco.MjModel) -> tuple[Pairs, ...]:
    """Groups the geom pairs that MuJoCo would test by kind, and refuses the kinds that are not simulated."""
    groups, refused = defaultdict(list), []
    for first, second in _candidates(model):
        shapes = tuple(support.enum_name(mujoco.mjtGeom, model.geom_type[geom]) for geom in (first, second))
        condim, settings = _mixed(model, [first, second])
        refused += [f"collisions with {shape} geoms" for shape in shapes if shape not in _SHAPES]
        refused += [f"condim {condim}"] * (condim not in (1, 3))
        refused += [f"friction below {LEAST_FRICTION} (condim 1 has none)"] * int(
            condim == 3 and settings[1] < LEAST_FRICTION
        )
        if shapes == ("capsule", "capsule") and _stay_parallel(model, first, second):
            refused.append("collisions between capsules that are always parallel")
        for end in (1, -1) if shapes == ("plane", "capsule") else (0,):
            groups[shapes, condim == 3].append(((first, second), end, *settings))
    support.refuse(refused)

    def gathered(kind: Any, rows: list[Any]) -> Pairs:
        geoms, end, margin, friction, solref, solimp = map(np.array, zip(*rows, strict=True))
        numbers = (x.astype(np.float32) for x in (end, margin, friction))
        return Pairs(*kind, geoms, model.geom_bodyid[geoms], *numbers, softness.read(model, solref, solimp))  # type: ignore[call-arg]

    return tuple(itertools.starmap(gathered, groups.items()))


def _candidates(model: mujoco.MjModel) -> Iterator[tuple[int, int]]:
    flags = model.opt.disableflags
    if flags & mujoco.mjtDisableBit.mjDSBL_CONTACT:
        return
    for geoms in itertools.combinations(range(model.ngeom), 2):
        a, b = sorted(geoms, key=lambda geom: model.geom_type[geom])
        low, high = sorted(int(model.geom_bodyid[geom]) for geom in geoms)
        welds = model.body_weldid[[low, high]]
        parents = model.body_weldid[model.body_parentid[welds]]
        related = welds.all() and np.any(parents == welds[::-1])
        if (
            (
                model.geom_contype[a] & model.geom_conaffinity[b]
                or model.geom_contype[b] & model.geom_conaffinity[a]
            )
            and welds[0] != welds[1]
            and (not related or flags & mujoco.mjtDisableBit.mjDSBL_FILTERPARENT)
            and (low << 16) + high not in model.exclude_signature
        ):
            yield a, b


def _stay_parallel(model: mujoco.MjModel, first: int, second: int) -> bool:
    """MuJoCo gives exactly parallel capsules two contacts, and this engine one."""
    joints: list[set[int]] = []
    for body in model.geom_bodyid[[first, second]]:
        joints.append(set())
        while body:
            joints[-1].update(np.flatnonzero(model.jnt_bodyid == body))
            body = model.body_parentid[body]
    if any(model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_SLIDE for joint in joints[0] ^ joints[1]):
        return False
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return bool(np.allclose(np.cross(*data.geom_xmat[[first, second], 2::3]), 0))


def _mixed(model: mujoco.MjModel, geoms: list[int]) -> tuple[int, tuple[Any, ...]]:
    margin = model.geom_margin[geoms].sum()
    priority = model.geom_priority[geoms]
    geoms = [geom for geom in geoms if model.geom_priority[geom] == priority.max()]
    weights = model.geom_solmix[geoms] if model.geom_solmix[geoms].any() else None
    solref, solimp = model.geom_solref[geoms], np.average(model.geom_solimp[geoms], 0, weights)
    solref = np.average(solref, 0, weights) if np.all(solref[:, 0] > 0) else solref.min(0)
    friction = model.geom_friction[geoms, 0].max()
    return int(model.geom_condim[geoms].max()), (margin, friction, solref, solimp)
