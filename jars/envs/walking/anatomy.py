"""Finds a pose for a legged robot to stand in, and which way it faces."""

import copy
import re
from typing import NamedTuple

import mujoco
import numpy as np

from jars.envs.walking import legs as limbs
from jars.envs.walking import linkage
from jars.envs.walking.legs import Leg, keep_in_range, reach_for, sole
from jars.envs.walking.options import Options
from jars.errors import JarsError
from jars.physics.model import stance

# By what share of its length a straight leg is shortened, with two legs and with more.
_CROUCH = 0.06, 0.25
# Where the tip of a sprawled leg goes, as shares of its length: outwards and down.
_SPRAWL = 0.62, 0.42


class Anatomy(NamedTuple):
    """A robot as it stands."""

    base: int  # a body with a free joint
    legs: tuple[Leg, ...]
    qpos: np.ndarray  # with the feet on the ground
    ctrl: np.ndarray  # of the keyframe
    heading: np.ndarray  # [3, 3], whose columns are forward, left and up in the world
    length: float  # from the hips down to the soles
    pose_name: str
    degrees: float  # from the base's x axis to forward

    @property
    def joints(self) -> np.ndarray:
        """Those of all the legs."""
        return np.concatenate([leg.joints for leg in self.legs])

    def standing(self, model: mujoco.MjModel) -> mujoco.MjData:
        """The model placed in this pose."""
        data = mujoco.MjData(model)
        data.qpos = self.qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        return data


def find(model: mujoco.MjModel, options: Options) -> Anatomy:
    """Reads a model, but for what the options choose.

    The pattern controller knows only upright legs whose joints each have an actuator.
    """
    is_plain = options.controller == "pattern"
    root = limbs.base_of(model, options.base)
    model = model if is_plain else _with_ranges_of_servos(model)
    key = stance.keyframe(model) if is_plain else _keyframe(model)
    key = key if options.keyframe is None else stance.key_number(model, options.keyframe)
    name = f"keyframe {model.key(key).name or key}" if key >= 0 else "the model's own"
    data = stance.pose(model, key)
    written, driven = data.qpos.copy(), set(limbs.driven_joints(model))
    keep_in_range(model, data, np.arange(model.njnt))
    # The zeros of a model's own pose often lie outside a joint's range.
    outside = (np.abs(written - data.qpos)[model.jnt_qposadr] > 1e-3) & (key < 0)
    data.qpos[model.jnt_qposadr[outside]] = model.jnt_range[outside].mean(1)
    flat: tuple[Leg, ...] = ()
    if not is_plain:
        # The feet are found where they were drawn, and the legs then bend within their ranges.
        data.qpos, driven = written, linkage.driven(model, written)
        mujoco.mj_kinematics(model, data)
        for leg in (flat := limbs.sprawled(model, data, root, driven)):
            _set_down(model, data, leg)
    mujoco.mj_kinematics(model, data)

    geoms = stance.feet(model, data, limbs.own_geoms(model, root))
    geoms = np.concatenate([leg.geoms for leg in flat]) if flat else geoms
    geoms = limbs.named_geoms(model, root, options.feet) if options.feet else geoms
    legs = limbs.with_feet(model, data, geoms, driven)
    facing = data.xmat[root].reshape(3, 3)[:, 0]
    angle = np.arctan2(facing[1], facing[0]) if abs(facing[2]) < 0.9 else 0
    degrees = options.heading
    if degrees is None:
        degrees = 0.0 if is_plain else _heading(data, legs, _turned(angle))
    axes = _turned(angle + np.radians(degrees))

    (unlimited := copy.copy(model)).jnt_limited = False
    # A straight leg is too near its full length, or a joint's limit, to push the body up.
    room = 0.008 if is_plain or len(legs) == 2 else 0.04
    is_straight = not (
        flat or all(_reaches(model if is_plain else unlimited, data, leg, -room) for leg in legs)
    )
    if is_bent := is_straight or outside.any():
        start, share = data.qpos.copy(), _CROUCH[len(legs) > 2] * is_straight
        # Joints with narrow ranges must keep some room to lift the foot.
        for part in (1,) if is_plain else (1, 0.5, 0.25, 0.12):
            data.qpos = start
            mujoco.mj_kinematics(model, data)
            _crouch(model, data, root, legs, axes[:, 0], part * share)
            # A round foot has rolled onto another sole.
            _balance(model, data, root, bent := limbs.with_feet(model, data, geoms, driven))
            if all(_reaches(model, data, leg, share / 3) for leg in bent):
                break
        legs = bent
    if not is_plain:
        keep_in_range(model, data, np.arange(model.njnt))
        linkage.close(model, data, np.concatenate([leg.joints for leg in legs]))
    _put_down(model, data, root)
    reach = float(np.mean([np.linalg.norm(data.xanchor[leg.joints[0]] - sole(data, leg)) for leg in legs]))
    name += ", with bent knees" * bool(is_bent or flat)
    return Anatomy(root, legs, data.qpos.copy(), data.ctrl.copy(), axes, reach, name, degrees)


def _keyframe(model: mujoco.MjModel) -> int:
    """One with a standing name, after any prefix. One that lies well outside the joints' ranges is no use."""
    words = [re.split(r"[/_:.-]", model.key(number).name.lower())[-1] for number in range(model.nkey)]
    if (key := stance.keyframe(model)) >= 0 and model.key(key).name.lower() not in stance.STANDING:
        key = next((words.index(name) for name in stance.STANDING if name in words), key)
    data = stance.pose(model, key)
    written = data.qpos.copy()
    keep_in_range(model, data, np.arange(model.njnt))
    return key if np.abs(written - data.qpos).max(initial=0) < 0.2 else -1


def _turned(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])


def _heading(data: mujoco.MjData, legs: tuple[Leg, ...], axes: np.ndarray) -> float:
    """A biped's hips are side by side, and its toes point ahead. Other robots are longer than wide."""
    hips = np.array([data.xanchor[leg.joints[0]] for leg in legs]) @ axes[:, :2]
    sizes, directions = np.linalg.eigh(np.cov(hips.T))
    if len(legs) == 2:
        ahead = directions[:, 0]
        toes = np.mean([sole(data, leg) - data.xanchor[leg.joints[-1]] for leg in legs], 0) @ axes
        has_toes = legs[0].freedom == 6 and abs(toes[:2] @ ahead) > 0.05 * np.linalg.norm(toes)
        ahead = ahead * np.sign(toes[:2] @ ahead if has_toes else ahead @ [1, 0.5])
    elif sizes[1] > 1.3 * sizes[0]:
        ahead = directions[:, 1] * np.sign(directions[:, 1] @ [1, 0.5])
    else:
        return 0.0
    return float(5 * np.round(np.degrees(np.arctan2(ahead[1], ahead[0])) / 5)) + 0.0


def _with_ranges_of_servos(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy in which no joint can go where its position servo cannot send it."""
    model = copy.copy(model)
    for actuator, joint in enumerate(limbs.driven_joints(model)):
        gain, (offset, stiffness) = model.actuator_gainprm[actuator, 0], model.actuator_biasprm[actuator, :2]
        if joint >= 0 and stiffness < 0 and model.actuator_ctrllimited[actuator]:
            forces = gain * model.actuator_ctrlrange[actuator] + offset
            own = np.sort(forces / (-stiffness * model.actuator_gear[actuator, 0]))
            model.jnt_range[joint] = (
                np.clip(own, *model.jnt_range[joint]) if model.jnt_limited[joint] else own
            )
            model.jnt_limited[joint] = True
    return model


def _set_down(model: mujoco.MjModel, data: mujoco.MjData, leg: Leg) -> None:
    """Bends a sprawled leg as an insect's is, with its knee up."""
    hip = data.xanchor[leg.joints[0]].copy()
    out = (sole(data, leg) - hip) * [1, 1, 0]
    target = hip + _SPRAWL[0] * out - [0, 0, _SPRAWL[1] * np.linalg.norm(out)]
    _bend(model, data, leg, target, np.array([0, 0, 1]) / np.linalg.norm(out), np.random.default_rng(0))


def _reaches(model: mujoco.MjModel, data: mujoco.MjData, leg: Leg, share: float) -> bool:
    """Whether the foot can rise by about this share of its leg's length."""
    trial, here = mujoco.MjData(model), sole(data, leg)
    trial.qpos = data.qpos
    mujoco.mj_kinematics(model, trial)
    up = share * np.linalg.norm(data.xanchor[leg.joints[0]] - here)
    reach_for(model, trial, leg, np.add(here, [0, 0, up]), data.xquat[leg.body])
    return bool((sole(trial, leg)[2] - here[2]) * up >= 0.8 * up**2)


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
    soles = np.array([sole(data, leg) for leg in legs])
    reach = np.mean(
        [np.linalg.norm(data.xanchor[leg.joints[0]] - at) for leg, at in zip(legs, soles, strict=True)]
    )
    soles[:, 2] += share * reach
    random = np.random.default_rng(0)
    for leg, target in zip(legs, soles + _to_balance(data, base, soles), strict=True):
        _bend(model, data, leg, target, ahead / reach, random)


def _bend(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    leg: Leg,
    target: np.ndarray,
    towards: np.ndarray,
    random: np.random.Generator,
) -> None:
    """A straight knee could bend either way. Where its range allows both, it goes `towards` this."""
    places, turn, tries = model.jnt_qposadr[leg.joints], data.xquat[leg.body].copy(), []
    straight = data.qpos[places].copy()
    for nudge in random.normal(0, 0.3, (12, len(places))):
        data.qpos[places] = straight + nudge
        keep_in_range(model, data, leg.joints)
        miss, bend = reach_for(model, data, leg, target, turn), np.abs(data.qpos[places] - straight).sum()
        fit = (data.xanchor[leg.joints] @ towards).sum()
        tries.append((100 * miss + 0.1 * bend - fit, data.qpos[places].copy()))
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
