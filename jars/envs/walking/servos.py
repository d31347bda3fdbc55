"""Makes each driven joint follow a target angle, whether it has a position servo or a torque motor."""

from typing import NamedTuple

import mujoco
import numpy as np

from jars.envs.walking import anatomy
from jars.envs.walking.anatomy import Anatomy
from jars.errors import JarsError


class Servos(NamedTuple):
    """The control that holds a joint at `angle` is `offset + scale * angle`."""

    joints: np.ndarray  # [nu]; -1 for an actuator that is left at its keyframe's control
    offset: np.ndarray  # [nu]
    scale: np.ndarray  # [nu]
    looped: np.ndarray  # [nu] bool, the actuators round which jars has closed a loop


def fit(
    model: mujoco.MjModel, robot: Anatomy, kind: str | None, kp: float | None, kd: float | None
) -> Servos:
    """Changes `model` so that its motors run a PD loop in every physics step, within their limits.

    Args:
        model: is changed.
        robot: its anatomy.
        kind: "motor" closes that loop round servos too, and "servo" refuses motors.
        kp: the loop's stiffness. With this or `kd`, servos get the loop too.
        kd: its damping.
    """
    joints = anatomy.driven_joints(model)
    joints = np.where((joints >= 0) & (model.body_rootid[model.jnt_bodyid[joints]] == robot.base), joints, -1)
    gain, gear = model.actuator_gainprm[:, 0], model.actuator_gear[:, 0]
    bias = model.actuator_biasprm[:, :3] * (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE)[:, None]
    is_plain = (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED) & (gain * gear != 0) & (joints >= 0)
    is_plain &= model.actuator_dyntype != mujoco.mjtDyn.mjDYN_INTEGRATOR
    is_servo = is_plain & (bias[:, 1] < 0)
    is_motor = is_plain & ~bias.any(1) & (model.actuator_dyntype == mujoco.mjtDyn.mjDYN_NONE)
    usable = is_servo if kind == "servo" else is_servo | is_motor
    for joint in np.concatenate([leg.joints for leg in robot.legs]):
        if not usable[joints == joint].any():
            wanted = "a position servo" if kind == "servo" else "a position servo or a torque motor"
            raise JarsError(f"the leg joint {model.joint(joint).name or joint} is not driven by {wanted}")
    looped = usable & (is_motor | (kind == "motor") | (kp is not None) | (kd is not None))
    divisor = np.where(is_servo, gain, 1)
    offset = np.where(looped, 0, np.where(is_servo, -bias[:, 0] / divisor, robot.ctrl))
    scale = np.where(looped, 1, is_servo * -bias[:, 1] * gear / divisor)
    for index in np.flatnonzero(looped).tolist():
        own = -bias[index, 1:] * gear[index] ** 2 if is_servo[index] and kind != "motor" else None
        _close_loop(model, index, robot, bool(is_motor[index]), own, kp, kd)
    return Servos(np.where(usable, joints, -1), offset, scale, looped)


def loops(model: mujoco.MjModel, servos: Servos) -> list[list[float]]:
    """For each loop that `fit` closed: the actuator's number, kp, kd, and its least and most torque."""
    of_joints = np.where(model.jnt_actfrclimited[:, None], model.jnt_actfrcrange, [-np.inf, np.inf])[
        servos.joints
    ]
    limits = np.clip(model.actuator_forcerange, of_joints[:, :1], of_joints[:, 1:])
    rows = np.column_stack([np.arange(model.nu), -model.actuator_biasprm[:, 1:3], limits])
    return rows[servos.looped].tolist()


def _close_loop(
    model: mujoco.MjModel,
    index: int,
    robot: Anatomy,
    is_motor: bool,
    own: np.ndarray | None,
    kp: float | None,
    kd: float | None,
) -> None:
    limits = np.where(model.actuator_forcelimited[index], model.actuator_forcerange[index], [-np.inf, np.inf])
    if is_motor and model.actuator_ctrllimited[index]:
        limits = np.clip(np.sort(model.actuator_ctrlrange[index] * model.actuator_gainprm[index, 0]), *limits)
    limits = np.sort(limits * model.actuator_gear[index, 0])
    if own is None:
        own = _gains(model, robot, model.actuator_trnid[index, 0], limits, kp)
    kp, kd = own[0] if kp is None else kp, own[1] if kd is None else kd
    model.actuator_gear[index, 0], model.actuator_gainprm[index, 0] = 1, kp
    model.actuator_biastype[index], model.actuator_biasprm[index, :3] = (
        mujoco.mjtBias.mjBIAS_AFFINE,
        [0, -kp, -kd],
    )
    model.actuator_ctrllimited[index], model.actuator_forcelimited[index] = False, np.isfinite(limits).any()
    model.actuator_forcerange[index] = np.clip(limits, -1e9, 1e9)


def _gains(
    model: mujoco.MjModel, robot: Anatomy, joint: int, limits: np.ndarray, kp: float | None
) -> np.ndarray:
    """As stiff as the robot's weight calls for, as far as the motor and the time step allow."""
    inertia, step = 1 / model.dof_invweight0[model.jnt_dofadr[joint]], model.opt.timestep
    weight = model.body_subtreemass[robot.base] * np.linalg.norm(model.opt.gravity)
    kp = (
        min(1.5 * weight * robot.length, 3 * np.abs(limits).min(), 0.25 * inertia / step**2)
        if kp is None
        else kp
    )
    return np.array([kp, min(max(1.4 * np.sqrt(kp * inertia), 0.025 * kp), 0.5 * inertia / step)])
