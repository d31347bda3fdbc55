"""Finds a legged robot's base, its legs, and a pose to stand in."""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from jars.errors import JarsError, unknown
from jars.physics.model import stance

# A leg with this many joints can turn its foot as well as place it.
_WITH_ANKLE = 5
# By what share of its length a straight leg is shortened, with two legs and with more.
_CROUCH = 0.06, 0.25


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


class Anatomy(NamedTuple):
    """A robot as it stands."""

    base: int  # a body with a free joint
    legs: tuple[Leg, ...]
    qpos: np.ndarray  # with the feet on the ground
    ctrl: np.ndarray  # of the keyframe
    heading: np.ndarray  # [3, 3], whose columns are forward, left and up in the world
    length: float  # from the hips down to the soles
    pose_name: str


def find(
    model: mujoco.MjModel, base: str | None, feet: Sequence[str] | None, keyframe: str | None, heading: float
) -> Anatomy:
    """Reads a model, but for what the arguments choose. `heading` is in degrees from the base's x axis."""
    root = _base(model, base)
    key = stance.keyframe(model) if keyframe is None else stance.key_number(model, keyframe)
    data = stance.pose(model, key)
    written = data.qpos.copy()
    _keep_in_range(model, data, np.arange(model.njnt))
    # The zeros of a model's own pose often lie outside a joint's range.
    outside = (np.abs(written - data.qpos)[model.jnt_qposadr] > 1e-3) & (key < 0)
    data.qpos[model.jnt_qposadr[outside]] = model.jnt_range[outside].mean(1)
    mujoco.mj_kinematics(model, data)
    geoms = _named_geoms(model, root, feet) if feet else _lowest(model, data, root)
    legs = _legs(model, data, root, geoms)
    name = f"keyframe {model.key(key).name or key}" if key >= 0 else "the model's own"
    facing = data.xmat[root].reshape(3, 3)[:, 0]
    angle = np.radians(heading) + (np.arctan2(facing[1], facing[0]) if abs(facing[2]) < 0.9 else 0)
    axes = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    is_straight = any(_is_straight(model, data, leg) for leg in legs)
    if is_straight or outside.any():
        _crouch(model, data, root, legs, axes[:, 0], _CROUCH[len(legs) > 2] * is_straight)
        # A round foot has rolled onto another sole.
        _balance(model, data, root, legs := _legs(model, data, root, geoms))
        name += ", with bent knees"
    _put_down(model, data, root)
    reach = [np.linalg.norm(data.xanchor[leg.joints[0]] - sole(data, leg)) for leg in legs]
    return Anatomy(root, legs, data.qpos.copy(), data.ctrl.copy(), axes, float(np.mean(reach)), name)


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
        _keep_in_range(model, data, leg.joints)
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


def _base(model: mujoco.MjModel, name: str | None) -> int:
    free = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    if not free.size:
        raise _no_legged_robot("no body has a free joint")
    if name is not None:
        names = [model.body(body).name for body in free]
        if name not in names:
            raise unknown("base (a body with a free joint)", name, filter(None, names))
        return int(free[names.index(name)])
    joints = driven_joints(model)
    counts = np.bincount(model.body_rootid[model.jnt_bodyid[joints[joints >= 0]]], minlength=model.nbody)[
        free
    ]
    if not counts.any():
        raise _no_legged_robot("no actuator drives a joint of a body that is free to move")
    return int(free[counts.argmax()])


def _own_geoms(model: mujoco.MjModel, base: int) -> np.ndarray:
    return np.flatnonzero(stance.solid(model) & (model.body_rootid[model.geom_bodyid] == base))


def _lowest(model: mujoco.MjModel, data: mujoco.MjData, base: int) -> np.ndarray:
    return stance.feet(model, data, _own_geoms(model, base))


def _named_geoms(model: mujoco.MjModel, base: int, names: Sequence[str]) -> np.ndarray:
    known: dict[str, list[int]] = {}
    for geom in _own_geoms(model, base):
        for name in {model.geom(geom).name, model.body(model.geom_bodyid[geom]).name} - {""}:
            known.setdefault(name, []).append(geom)
    for name in set(names) - known.keys():
        raise unknown("foot (a geom that collides, or its body)", name, sorted(known))
    return np.unique(np.concatenate([known[name] for name in names]))


def _legs(model: mujoco.MjModel, data: mujoco.MjData, base: int, geoms: np.ndarray) -> tuple[Leg, ...]:
    driven = set(driven_joints(model))

    def chain(body: int) -> frozenset[int]:
        own = driven.intersection(np.flatnonzero(model.jnt_bodyid == body))
        return frozenset(own) | chain(model.body_parentid[body]) if body != base else frozenset()

    chains = {geom: joints for geom in geoms if (joints := chain(model.geom_bodyid[geom]))}
    # A heel belongs to the leg of its toe.
    longest = [x for x in dict.fromkeys(chains.values()) if not any(x < other for other in chains.values())]
    legs = []
    for joints in longest:
        own = joints.difference(*(other for other in longest if other != joints))
        parts = np.array([geom for geom, x in chains.items() if x <= joints and x & own])
        body = int(model.geom_bodyid[parts].max())
        points = np.concatenate([stance.underside(model, data, geom) for geom in parts])
        points = points[
            points[:, 2] < points[:, 2].min() + 0.02 * (data.xpos[base, 2] - points[:, 2].min()) + 1e-4
        ]
        middle = np.append((points.min(0) + points.max(0))[:2] / 2, points[:, 2].min())
        legs.append(
            Leg(parts, body, (middle - data.xpos[body]) @ data.xmat[body].reshape(3, 3), np.sort([*own]))
        )
    if len(legs) < 2 or min(len(leg.joints) for leg in legs) < 2:
        lowest = f"its lowest parts ({stance.named(model, geoms)}) are" if len(geoms) else "it has"
        raise _no_legged_robot(
            f"{lowest} not the feet of two or more legs, with two or more driven joints each "
            "(the task options feet and keyframe choose others)"
        )
    return tuple(legs)


def _keep_in_range(model: mujoco.MjModel, data: mujoco.MjData, joints: np.ndarray) -> None:
    joints = joints[model.jnt_limited[joints] & (model.jnt_type[joints] >= int(mujoco.mjtJoint.mjJNT_SLIDE))]
    places = model.jnt_qposadr[joints]
    data.qpos[places] = np.clip(data.qpos[places], *model.jnt_range[joints].T)
    mujoco.mj_kinematics(model, data)


def _is_straight(model: mujoco.MjModel, data: mujoco.MjData, leg: Leg) -> bool:
    """Whether the leg is too near its full length, or a joint's limit, to push the body up."""
    trial, here = mujoco.MjData(model), sole(data, leg)
    trial.qpos = data.qpos
    mujoco.mj_kinematics(model, trial)
    down = [0, 0, 0.008 * np.linalg.norm(data.xanchor[leg.joints[0]] - here)]
    reach_for(model, trial, leg, here - down, data.xquat[leg.body])
    return here[2] - sole(trial, leg)[2] < 0.8 * down[2]


def _crouch(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    base: int,
    legs: tuple[Leg, ...],
    ahead: np.ndarray,
    share: float,
) -> None:
    """Shortens every leg by a share of its length, with the middle of the feet under the centre of mass."""
    mujoco.mj_comPos(model, data)
    soles, turns = np.array([sole(data, leg) for leg in legs]), data.xquat[[leg.body for leg in legs]].copy()
    reach = np.mean(
        [np.linalg.norm(data.xanchor[leg.joints[0]] - at) for leg, at in zip(legs, soles, strict=True)]
    )
    soles[:, 2] += share * reach
    random = np.random.default_rng(0)
    for leg, target, turn in zip(legs, soles + _to_balance(data, base, soles), turns, strict=True):
        places, tries = model.jnt_qposadr[leg.joints], []
        straight = data.qpos[places].copy()
        # A straight knee could bend either way. Where its range allows both, it goes forward.
        for nudge in random.normal(0, 0.3, (12, len(places))):
            data.qpos[places] = straight + nudge
            _keep_in_range(model, data, leg.joints)
            miss = reach_for(model, data, leg, target, turn)
            bend, forward = (
                np.abs(data.qpos[places] - straight).sum(),
                (data.xanchor[leg.joints] @ ahead).sum(),
            )
            tries.append((100 * miss + 0.1 * bend - forward / reach, data.qpos[places].copy()))
        data.qpos[places] = min(tries, key=lambda x: x[0])[1]
        mujoco.mj_kinematics(model, data)


def _balance(model: mujoco.MjModel, data: mujoco.MjData, base: int, legs: tuple[Leg, ...]) -> None:
    """Brings the middle of the feet under the centre of mass, which moves with them."""
    soles, turns = np.array([sole(data, leg) for leg in legs]), data.xquat[[leg.body for leg in legs]].copy()
    for _ in range(6):
        mujoco.mj_comPos(model, data)
        for leg, target, turn in zip(legs, soles + _to_balance(data, base, soles), turns, strict=True):
            reach_for(model, data, leg, target, turn)


def _to_balance(data: mujoco.MjData, base: int, soles: np.ndarray) -> np.ndarray:
    return (data.subtree_com[base] - soles.mean(0)) * [1, 1, 0]


def _put_down(model: mujoco.MjModel, data: mujoco.MjData, base: int) -> None:
    """Moves the robot up or down until it just touches the ground."""
    height, fixed = model.jnt_qposadr[model.body_jntadr[base]] + 2, ~stance.moves(model)[model.geom_bodyid]
    own, size = (
        model.body_rootid[model.geom_bodyid] == base,
        np.ptp(data.xpos[model.body_rootid == base], axis=0).max(),
    )

    def touches(z: float) -> bool:
        data.qpos[height] = z
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        geoms = data.contact.geom[data.contact.dist < 0]
        return bool(np.any(fixed[geoms].any(1) & own[geoms].any(1)))

    heights = data.qpos[height] + size * np.arange(2, -20, -0.05)
    low = next((z for z in heights if touches(z)), None)
    if low is None:
        raise JarsError(
            "the robot's feet collide with nothing beneath them: give it a floor that they can touch"
        )
    high = low + 0.05 * size
    for _ in range(16):
        low, high = ((low + high) / 2, high) if touches((low + high) / 2) else (low, (low + high) / 2)
    touches(high)
