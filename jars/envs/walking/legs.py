"""Finds a robot's base and legs, and bends a leg to put its foot somewhere."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from jars.errors import JarsError, unknown
from jars.physics.model import stance

# A leg with this many joints can turn its foot as well as place it.
_WITH_ANKLE = 5


class Leg(NamedTuple):
    """A foot, and the driven joints that move it alone."""

    geoms: np.ndarray
    body: int
    sole: np.ndarray  # [3], the middle of the foot's underside, in the body's frame
    joints: np.ndarray

    @property
    def freedom(self) -> int:
        """In how many ways its foot is moved: three translations, and with an ankle three turns."""
        return 6 if len(self.joints) >= _WITH_ANKLE else 3


def sole(data: mujoco.MjData, leg: Leg) -> np.ndarray:
    """Where a leg's sole is."""
    return data.xpos[leg.body] + data.xmat[leg.body].reshape(3, 3) @ leg.sole


def jacobian(model: mujoco.MjModel, data: mujoco.MjData, leg: Leg, length: float = 1.0) -> np.ndarray:
    """How a sole moves, in units of `length`, and turns with each joint of its leg. [6, joints]"""
    mujoco.mj_comPos(model, data)
    both = np.zeros((2, 3, model.nv))
    mujoco.mj_jac(model, data, *both, sole(data, leg), leg.body)
    both[0] /= length
    return both.reshape(6, -1)[:, model.jnt_dofadr[leg.joints]]


def damped_inverse(matrix: np.ndarray, damping: float = 0.03) -> np.ndarray:
    """A pseudo-inverse that stays small along what a leg can hardly do."""
    return matrix.T @ np.linalg.inv(matrix @ matrix.T + damping**2 * np.eye(len(matrix)))


def reach_for(
    model: mujoco.MjModel, data: mujoco.MjData, leg: Leg, target: np.ndarray, turned: np.ndarray
) -> float:
    """Bends a leg until its sole is at `target`, with the quaternion `turned`. Returns the miss."""
    length, turn = float(np.linalg.norm(data.xanchor[leg.joints[0]] - target)), np.zeros(3)
    # A leg of two joints cannot move its foot straight up, and the height matters most.
    weights = np.array([0.15, 0.15, 1]) if len(leg.joints) < 3 else np.ones(leg.freedom)
    for _ in range(60):
        mujoco.mju_subQuat(turn, turned, data.xquat[leg.body])
        miss = np.append((target - sole(data, leg)) / length, data.xmat[leg.body].reshape(3, 3) @ turn)
        miss = weights * miss[: leg.freedom]
        step = damped_inverse(weights[:, None] * jacobian(model, data, leg, length)[: leg.freedom]) @ miss
        data.qpos[model.jnt_qposadr[leg.joints]] += step / max(1, np.abs(step).max() / 0.2)
        keep_in_range(model, data, leg.joints)
    return float(np.linalg.norm(miss))


def driven_joints(model: mujoco.MjModel) -> np.ndarray:
    """For each actuator, the hinge or slide that it drives, or -1."""
    target = model.actuator_trnid[:, 0]
    on_joint = model.actuator_trntype <= int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)
    plain = np.flatnonzero(model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE))
    return np.where(on_joint & np.isin(target, plain), target, -1)


def _no_legged_robot(why: str) -> JarsError:
    return JarsError(
        f"this is no legged robot that jars can teach to walk: {why}. For other tasks, write a jars.Task"
    )


def base_of(model: mujoco.MjModel, name: str | None) -> int:
    """The free body of this name, or else the one with the most actuators."""
    free = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    if not free.size:
        raise _no_legged_robot("no body has a free joint")
    if name is not None:
        names = [model.body(body).name for body in free]
        if name not in names:
            raise unknown("base (a body with a free joint)", name, filter(None, names))
        return int(free[names.index(name)])
    tendons = model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON, 0]
    joints = driven_joints(model)
    trees = model.body_rootid[model.jnt_bodyid[joints[joints >= 0]]]
    counts = np.bincount(trees, minlength=model.nbody)[free]
    if len(tendons) and not counts.any():
        counts = np.bincount(model.body_rootid[model.jnt_bodyid], minlength=model.nbody)[free]
    if not counts.any():
        raise _no_legged_robot("no actuator drives a joint of a body that is free to move")
    return int(free[counts.argmax()])


def own_geoms(model: mujoco.MjModel, base: int) -> np.ndarray:
    """The robot's geoms that can collide."""
    return np.flatnonzero(stance.solid(model) & (model.body_rootid[model.geom_bodyid] == base))


def named_geoms(model: mujoco.MjModel, base: int, names: Sequence[str]) -> np.ndarray:
    """The robot's geoms that have these names, or whose bodies have."""
    known: dict[str, list[int]] = {}
    for geom in own_geoms(model, base):
        for name in {model.geom(geom).name, model.body(model.geom_bodyid[geom]).name} - {""}:
            known.setdefault(name, []).append(geom)
    for name in set(names) - known.keys():
        raise unknown("foot (a geom that collides, or its body)", name, sorted(known))
    return np.unique(np.concatenate([known[name] for name in names]))


def chain(model: mujoco.MjModel, body: int, driven: set[int]) -> frozenset[int]:
    """Those of the `driven` joints that lie between a body and its base."""
    own = driven.intersection(np.flatnonzero(model.jnt_bodyid == body))
    return frozenset(own) | chain(model, model.body_parentid[body], driven) if body else frozenset()


def with_feet(
    model: mujoco.MjModel, data: mujoco.MjData, geoms: np.ndarray, driven: set[int]
) -> tuple[Leg, ...]:
    """The legs that end in these geoms."""
    chains = {geom: joints for geom in geoms if (joints := chain(model, model.geom_bodyid[geom], driven))}
    # A heel belongs to the leg of its toe.
    longest = [x for x in dict.fromkeys(chains.values()) if not any(x < other for other in chains.values())]
    legs = []
    for joints in longest:
        own = joints.difference(*(other for other in longest if other != joints))
        parts = np.array([geom for geom, x in chains.items() if x <= joints and x & own])
        body = int(model.geom_bodyid[parts].max())
        points = np.concatenate([stance.underside(model, data, geom) for geom in parts])
        lowest, base = points[:, 2].min(), data.xpos[model.body_rootid[body], 2]
        points = points[points[:, 2] < lowest + 0.02 * abs(base - lowest) + 1e-4]
        middle = np.append((points.min(0) + points.max(0))[:2] / 2, points[:, 2].min())
        legs.append(
            Leg(parts, body, (middle - data.xpos[body]) @ data.xmat[body].reshape(3, 3), np.sort([*own]))
        )
    if len(legs) < 2 or min(len(leg.joints) for leg in legs) < 2:
        lowest = f"its lowest parts ({stance.named(model, geoms)}) are" if len(geoms) else "it has"
        raise _no_legged_robot(
            f"{lowest} not the feet of two or more legs, with two or more driven joints each "
            "(turn it upright, or give the task option feet or keyframe)"
        )
    return tuple(legs)


def keep_in_range(model: mujoco.MjModel, data: mujoco.MjData, joints: np.ndarray) -> None:
    """Clips these joints to their ranges, and places the bodies."""
    joints = joints[model.jnt_limited[joints] & (model.jnt_type[joints] >= int(mujoco.mjtJoint.mjJNT_SLIDE))]
    places = model.jnt_qposadr[joints]
    data.qpos[places] = np.clip(data.qpos[places], *model.jnt_range[joints].T)
    mujoco.mj_kinematics(model, data)


def sprawled(model: mujoco.MjModel, data: mujoco.MjData, base: int, driven: set[int]) -> tuple[Leg, ...]:
    """The limbs that lie flat near the ground, if four or more do. The sole of each is its tip."""
    geoms = own_geoms(model, base)
    chains = [chain(model, model.geom_bodyid[geom], driven) for geom in geoms]
    found, lowest = [], min((stance.underside(model, data, x)[:, 2].min() for x in geoms), default=0)
    for joints in dict.fromkeys(x for x in chains if len(x) > 1 and not any(x < other for other in chains)):
        hip, own = data.xanchor[min(joints)], geoms[[x == joints for x in chains]]
        ends = [(geom, point) for geom in own for point in stance.underside(model, data, geom)]
        geom, tip = max(ends, key=lambda x: np.linalg.norm(x[1] - hip))
        if max(abs(tip[2] - hip[2]), (hip[2] - lowest) / 2) < 0.3 * np.linalg.norm(tip - hip):
            body = int(model.geom_bodyid[geom])
            place = (tip - data.xpos[body]) @ data.xmat[body].reshape(3, 3)
            found.append(Leg(np.array([geom]), body, place, np.sort([*joints])))
    return tuple(found) if len(found) >= 4 else ()
