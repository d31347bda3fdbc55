"""Makes each driven joint follow a target angle, whether it has a position servo or a torque motor."""

from typing import NamedTuple

import mujoco
import numpy as np

from jars.envs.walking import legs, linkage
from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.options import Options
from jars.errors import JarsError
from jars.physics.model import support


class Servos(NamedTuple):
    """The control that holds a joint at `angle` is `offset + scale * angle`."""

    joints: np.ndarray  # [nu]; -1 for an actuator that drives no one joint of the robot
    offset: np.ndarray  # [nu]
    scale: np.ndarray  # [nu]
    looped: np.ndarray  # [nu] bool, the actuators round which jars has closed a loop


def are_servos(model: mujoco.MjModel) -> np.ndarray:
    """For each actuator, whether it pulls a joint or a tendon towards the length that its control says."""
    is_affine = model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE
    return _are_plain(model) & is_affine & (model.actuator_biasprm[:, 1] < 0)


def fit(model: mujoco.MjModel, robot: Anatomy, options: Options) -> Servos:
    """Changes `model` so that its motors run a PD loop in every physics step, within their limits.

    With the option `actuators: motor`, or with `kp` or `kd`, servos get that loop too.
    """
    joints, kind, kp, kd = legs.driven_joints(model), options.actuators, options.kp, options.kd
    moments = linkage.slopes(model, robot.qpos)[0] * (model.body_rootid[model.dof_bodyid] == robot.base)
    moments *= ((joints >= 0) | (options.controller == "network"))[:, None]
    gain, gear = model.actuator_gainprm[:, 0], model.actuator_gear[:, 0]
    bias = model.actuator_biasprm[:, :3] * (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE)[:, None]
    is_servo = are_servos(model) & moments.any(1)
    is_motor = _are_plain(model) & moments.any(1) & ~bias.any(1)
    is_motor &= model.actuator_dyntype == mujoco.mjtDyn.mjDYN_NONE
    usable = is_servo if kind == "servo" else is_servo | is_motor
    for joint in robot.joints:
        if (own := moments[:, model.jnt_dofadr[joint]] != 0).any() and not usable[own].any():
            raise JarsError(
                f"the leg joint {model.joint(joint).name or joint} is not driven by a position servo"
                f"{'' if kind == 'servo' else ' or a torque motor'}, but by {_kind(model, own.argmax())}: "
                f"give it a <position>{'' if kind == 'servo' else ' or a <motor>'} in its place"
            )
    looped = usable & (is_motor | (kind == "motor") | (kp is not None) | (kd is not None))
    divisor = np.where(is_servo, gain, 1)
    offset = np.where(looped, 0, np.where(is_servo, -bias[:, 0] / divisor, robot.ctrl))
    scale = np.where(looped, 1, is_servo * -bias[:, 1] * gear / divisor)
    for index in np.flatnonzero(looped).tolist():
        limits = _limits(model, index, bool(is_motor[index]))
        gains = -bias[index, 1:] * gear[index] ** 2
        if is_motor[index] or kind == "motor":
            gains = _gains(model, robot, index, np.abs(moments[index] / gear[index]).max(), limits, options)
        _close_loop(model, index, gains[0] if kp is None else kp, gains[1] if kd is None else kd, limits)
    return Servos(np.where(usable, joints, -1), offset, scale, looped)


def loops(model: mujoco.MjModel, servos: Servos) -> list[list[float]]:
    """For each loop that `fit` closed: the actuator's number, kp, kd, and its least and most torque."""
    of_joints = np.where(model.jnt_actfrclimited[:, None], model.jnt_actfrcrange, [-np.inf, np.inf])
    of_joints = np.vstack([of_joints, [-np.inf, np.inf]])[servos.joints]
    limits = np.clip(model.actuator_forcerange, of_joints[:, :1], of_joints[:, 1:])
    rows = np.column_stack([np.arange(model.nu), -model.actuator_biasprm[:, 1:3], limits])
    return rows[servos.looped].tolist()


def _are_plain(model: mujoco.MjModel) -> np.ndarray:
    on_a_length = (legs.driven_joints(model) >= 0) | (model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON)
    has_a_gain = model.actuator_gainprm[:, 0] * model.actuator_gear[:, 0] != 0
    has_a_gain &= model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED
    return on_a_length & has_a_gain & (model.actuator_dyntype != mujoco.mjtDyn.mjDYN_INTEGRATOR)


def _kind(model: mujoco.MjModel, index: int) -> str:
    """In MJCF's words."""
    if (gain := support.enum_name(mujoco.mjtGain, model.actuator_gaintype[index])) not in ("fixed", "affine"):
        return f"a {gain}"
    if model.actuator_biasprm[index, 2] or model.actuator_dyntype[index] == mujoco.mjtDyn.mjDYN_INTEGRATOR:
        return "a velocity servo"
    return "a motor" if _are_plain(model)[index] else "an actuator of another kind"


def _limits(model: mujoco.MjModel, index: int, is_motor: bool) -> np.ndarray:
    limits = np.where(model.actuator_forcelimited[index], model.actuator_forcerange[index], [-np.inf, np.inf])
    if is_motor and model.actuator_ctrllimited[index]:
        limits = np.clip(np.sort(model.actuator_ctrlrange[index] * model.actuator_gainprm[index, 0]), *limits)
    return np.sort(limits * model.actuator_gear[index, 0])


def _close_loop(model: mujoco.MjModel, index: int, kp: float, kd: float, limits: np.ndarray) -> None:
    # The motor's own inertia and damping reach the joint through the square of its gear.
    for own in model.actuator_armature, model.actuator_damping, model.actuator_dampingpoly:
        own[index] *= model.actuator_gear[index, 0] ** 2
    model.actuator_gear[index, 0], model.actuator_gainprm[index, 0] = 1, kp
    model.actuator_biastype[index] = mujoco.mjtBias.mjBIAS_AFFINE
    model.actuator_biasprm[index, :3] = 0, -kp, -kd
    model.actuator_ctrllimited[index], model.actuator_forcelimited[index] = False, np.isfinite(limits).any()
    model.actuator_forcerange[index] = np.clip(limits, -1e9, 1e9)


def _gains(
    model: mujoco.MjModel, robot: Anatomy, index: int, lever: float, limits: np.ndarray, options: Options
) -> np.ndarray:
    """As stiff as the robot's weight calls for, as far as the motor and the time step allow."""
    target, step = model.actuator_trnid[index, 0], model.opt.timestep
    if model.actuator_trntype[index] == mujoco.mjtTrn.mjTRN_TENDON:
        inertia = 1 / model.tendon_invweight0[target]
    else:
        inertia, lever = 1 / model.dof_invweight0[model.jnt_dofadr[target]], 1
    torque = model.body_subtreemass[robot.base] * np.linalg.norm(model.opt.gravity) * robot.length
    if (kp := options.kp) is None:
        kp = min(1.5 * torque / lever**2, 3 * np.abs(limits).min() / lever, 0.25 * inertia / step**2)
    kd = max(1.4 * np.sqrt(kp * inertia), 0.025 * kp)
    is_implicit = (
        model.opt.integrator >= int(mujoco.mjtIntegrator.mjINT_IMPLICIT) and options.controller == "network"
    )
    return np.array([kp, kd if is_implicit else min(kd, 0.5 * inertia / step)])
