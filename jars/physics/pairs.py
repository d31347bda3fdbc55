"""Lists every contact that a model could make, with the settings that MuJoCo would mix for it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jars.physics import softness, support

# For each pair of shapes that the engine collides, a number for each contact that they can make: the end of
# a capsule, the corner of a box, or a point on the rims of a cylinder.
_POINTS: dict[tuple[str, ...], Sequence[int]] = {
    ("plane", "sphere"): (0,),
    ("plane", "capsule"): (1, -1),
    ("plane", "cylinder"): range(4),
    ("plane", "box"): range(8),
    ("sphere", "sphere"): (0,),
    ("sphere", "capsule"): (0,),
    ("capsule", "capsule"): (0,),
}


class Pairs(NamedTuple):
    """Possible contacts of one kind. The contact's normal points from the first geom to the second."""

    shapes: tuple[str, str]
    has_friction: bool
    geoms: np.ndarray  # [contacts, 2]
    bodies: np.ndarray  # [contacts, 2]
    end: np.ndarray  # [contacts], which of its pair's `_POINTS` it is
    margin: np.ndarray  # [contacts]
    gap: np.ndarray  # [contacts], past the margin, in which only sensors see it
    friction: Any  # [contacts, 2], along each tangent
    softness: softness.Softness


def read(model: mujoco.MjModel) -> tuple[tuple[Pairs, ...], list[str]]:
    """The geom pairs that MuJoCo would test, grouped by kind, and the kinds that are not simulated."""
    groups, lacking = defaultdict(list), []
    for (first, second), condim, settings in _candidates(model):
        shapes = tuple(support.enum_name(mujoco.mjtGeom, model.geom_type[geom]) for geom in (first, second))
        lacking += [f"{'-'.join(shapes)} collisions"] * (shapes not in _POINTS)
        lacking += [f"condim {condim}"] * (condim not in (1, 3))
        if shapes == ("capsule", "capsule") and _stay_parallel(model, first, second):
            lacking.append("collisions between capsules that are always parallel")
        for end in _POINTS.get(shapes, ()):
            groups[shapes, condim == 3].append(((first, second), end, *settings))

    def gathered(kind: Any, rows: list[Any]) -> Pairs:
        geoms, end, margin, gap, friction, solref, solimp = map(np.array, zip(*rows, strict=True))
        numbers = (x.astype(np.float32) for x in (end, margin, gap, np.maximum(friction, mujoco.mjMINMU)))
        return Pairs(*kind, geoms, model.geom_bodyid[geoms], *numbers, softness.read(model, solref, solimp))  # type: ignore[call-arg]

    return tuple(itertools.starmap(gathered, groups.items())), lacking


def edge_weight(pairs: Pairs, weight: Any, impratio: float) -> Any:
    """From the two bodies' inverse weight to that of each edge. A pyramid stiffens as 1 / friction^2."""
    friction = pairs.friction[:, 0]
    return weight * (1 + friction**2) * 2 * friction**2 / impratio if pairs.has_friction else weight


def _candidates(model: mujoco.MjModel) -> Iterator[tuple[tuple[int, int], int, tuple[Any, ...]]]:
    """Each pair of geoms, with its `condim` and its other settings. An explicit pair has its own."""
    if not support.is_on(model, "CONTACT", "CONSTRAINT"):
        return
    explicit = [
        sorted(pair) for pair in zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)
    ]
    fields = (
        model.pair_margin,
        model.pair_gap,
        model.pair_friction[:, :2],
        model.pair_solref,
        model.pair_solimp,
    )
    found: list[Any] = [
        ((model.pair_geom1[i], model.pair_geom2[i]), int(model.pair_dim[i]), tuple(x[i] for x in fields))
        for i in range(model.npair)
    ]
    solid = np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist()
    for geoms in map(list, itertools.combinations(solid, 2)):
        if geoms not in explicit and _may_collide(model, *geoms):
            found.append((tuple(geoms), *_mixed(model, geoms)))
    for pair, condim, settings in found:
        first, second = sorted(pair, key=lambda geom: model.geom_type[geom])
        moves = model.body_dofnum[model.body_weldid[model.geom_bodyid[[first, second]]]].any()
        if moves and model.geom_type[second] != mujoco.mjtGeom.mjGEOM_PLANE:
            yield (first, second), condim, settings


def _may_collide(model: mujoco.MjModel, a: int, b: int) -> bool:
    low, high = sorted(model.geom_bodyid[[a, b]].tolist())
    welds = model.body_weldid[[low, high]]
    parents = model.body_weldid[model.body_parentid[welds]]
    related = welds.all() and np.any(parents == welds[::-1]) and support.is_on(model, "FILTERPARENT")
    kinds = (
        model.geom_contype[a] & model.geom_conaffinity[b] or model.geom_contype[b] & model.geom_conaffinity[a]
    )
    return bool(
        kinds and welds[0] != welds[1] and not related and (low << 16) + high not in model.exclude_signature
    )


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
    margin, gap = model.geom_margin[geoms].sum(), model.geom_gap[geoms].sum()
    priority = model.geom_priority[geoms]
    geoms = [geom for geom in geoms if model.geom_priority[geom] == priority.max()]
    weights = model.geom_solmix[geoms] if model.geom_solmix[geoms].any() else None
    solref, solimp = model.geom_solref[geoms], np.average(model.geom_solimp[geoms], 0, weights)
    solref = np.average(solref, 0, weights) if np.all(solref[:, 0] > 0) else solref.min(0)
    friction = model.geom_friction[geoms, 0].max()
    return int(model.geom_condim[geoms].max()), (margin, gap, (friction, friction), solref, solimp)
