"""Motors and servos, and the state of those that have one. Force is gain times input, plus bias."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.physics import remainders, spatial
from jars.physics.model import frames, support, tendon_table, versions
from jars.physics.model.frames import Frame
from jars.physics.spatial import clean


class OnTendon(NamedTuple):
    """A transmission through a spatial tendon."""

    tendon: int


class OnJoint(NamedTuple):
    """A transmission to a ball or a free joint."""

    qpos: int
    dof: int
    gear: np.ndarray  # [3] for a ball, and [6] for a free joint
    in_parent: bool  # whether the torque's axis is fixed in the parent, and not in the body


class OnSite(NamedTuple):
    """A force and a torque at a site, along its own axes, or along those of another that it pushes off."""

    site: Frame
    reference: Frame | None
    gear: np.ndarray  # [6]


Transmission = OnTendon | OnJoint | OnSite


class Actuators(NamedTuple):
    """On a slide, a hinge or a fixed tendon, an actuator's length is a weighted sum of `qpos`."""

    is_on: bool  # the actuation flag
    on_qpos: np.ndarray  # [nu, nq], those weights
    on_dofs: np.ndarray  # [nu, nv]
    varying: tuple[tuple[int, Transmission], ...]  # the other actuators, which have no such weights
    gear: Any  # [nu]; 1 where the transmission has a gear of several numbers
    period: np.ndarray  # [nu], the length of a whole turn for a servo that goes the shorter way, or else 0
    gain: Any  # [nu, 3]: constant, and by length and by velocity
    bias: Any  # [nu, 3]
    control_range: np.ndarray  # [nu, 2], infinite where there is none
    force_range: np.ndarray  # [nu, 2]
    joint_force_range: np.ndarray  # [nv, 2], for the sum of those on one joint
    on_tendons: np.ndarray  # [ntendon, nu], 1 for the actuators on each tendon
    tendon_force_range: np.ndarray  # [ntendon, 2], for their sum
    on_joint: np.ndarray  # [nv, nu], 1 for the actuators that act on each slide or hinge directly
    is_implicit: np.ndarray  # [nu], whether implicitfast allows for its damping

    # Of the actuators with a state, in the order of `act`.
    owners: np.ndarray  # [na]
    rate: np.ndarray  # [na]: act changes by rate * (ctrl - leak * act)
    leak: np.ndarray  # [na]
    interval: np.ndarray  # [na], for how long a step applies that change
    act_range: np.ndarray  # [na, 2]
    early: np.ndarray  # [na], whether the force comes from the next step's state


class Arms(NamedTuple):
    """The transmissions at one `qpos`, before `gear`."""

    length: jax.Array  # [nu]
    moment: np.ndarray | jax.Array  # [nu, nv]


class Drive(NamedTuple):
    """What the actuators do at one state."""

    length: jax.Array  # [nu]
    speed: jax.Array  # [nu]
    force: jax.Array  # [nu]
    on_joints: jax.Array  # [nv]
    act_dot: jax.Array  # [na]
    damping: jax.Array  # [nv, nv], minus the derivative of `on_joints` by the velocities


def read(model: mujoco.MjModel) -> Actuators:
    """The actuators of a model that `support` accepts."""

    def ranges(limited: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        return clean(np.where(limited[:, None], bounds, [-np.inf, np.inf]))

    on_qpos, on_dofs, varying = _transmissions(model)
    gear = np.where(has_one_gear(varying, model.nu), model.actuator_gear[:, 0], 1)
    owners, step = np.flatnonzero(model.actuator_actnum), model.opt.timestep
    kind, time = model.actuator_dyntype[owners], np.maximum(model.actuator_dynprm[owners, 0], mujoco.mjMINVAL)
    leak = kind != mujoco.mjtDyn.mjDYN_INTEGRATOR
    return Actuators(
        is_on=support.is_on(model, "ACTUATION"),
        on_qpos=on_qpos,
        on_dofs=on_dofs,
        varying=varying,
        gear=clean(gear),
        period=clean(support.servo_periods(model)),
        gain=clean(gains(model, model.actuator_gainprm)),
        bias=clean(biases(model, model.actuator_biasprm)),
        control_range=ranges(
            model.actuator_ctrllimited & support.is_on(model, "CLAMPCTRL"), model.actuator_ctrlrange
        ),
        force_range=ranges(model.actuator_forcelimited, model.actuator_forcerange),
        joint_force_range=ranges(model.jnt_actfrclimited, model.jnt_actfrcrange)[model.dof_jntid],
        on_tendons=clean(support.actuators_by_tendon(model)),
        tendon_force_range=ranges(model.tendon_actfrclimited, model.tendon_actfrcrange),
        on_joint=on_dofs.T * ~support.actuators_by_tendon(model).any(0),
        is_implicit=~(support.actuators_across_limbs(model) & versions.DAMPING_ACROSS_LIMBS_IS_EXPLICIT),
        owners=owners,
        rate=clean(np.where(leak, 1 / time, 1)),
        leak=clean(leak),
        interval=clean(
            np.where(kind == mujoco.mjtDyn.mjDYN_FILTEREXACT, -time * np.expm1(-step / time), step)
        ),
        act_range=ranges(model.actuator_actlimited, model.actuator_actrange)[owners],
        early=model.actuator_actearly[owners].astype(bool),
    )


def has_one_gear(varying: tuple[tuple[int, Transmission], ...], count: int) -> np.ndarray:
    """Which actuators have a gear of one number. The others' is part of their transmission."""
    return ~np.isin(np.arange(count), [index for index, x in varying if not isinstance(x, OnTendon)])


def gains(model: mujoco.MjModel, parameters: Any) -> Any:
    """The entries of `actuator_gainprm` that count. [nu, 3]"""
    is_affine = (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_AFFINE)[:, None]
    return parameters[:, :3] * (is_affine | [True, False, False])


def biases(model: mujoco.MjModel, parameters: Any) -> Any:
    """The entries of `actuator_biasprm` that count. [nu, 3]"""
    return parameters[:, :3] * (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE)[:, None]


def constant_arms(motors: Actuators, qpos: jax.Array) -> Arms:
    """The transmissions, with zeros for those that are `varying`."""
    return Arms(motors.on_qpos @ qpos, motors.on_dofs)


def drive(motors: Actuators, arms: Arms, qvel: jax.Array, act: jax.Array, ctrl: jax.Array) -> Drive:
    """As `mj_fwdActuation`."""
    if not motors.is_on:
        idle, still, kept = map(jnp.zeros_like, (ctrl, qvel, act))
        return Drive(motors.gear * arms.length, idle, idle, still, kept, jnp.diag(still))
    inputs, act_dot = _clip(ctrl, motors.control_range), act
    if motors.owners.size:
        act_dot = motors.rate * (_filter_targets(motors, inputs, act) - motors.leak * act)
        ahead = _clip(act + motors.interval * act_dot, motors.act_range)
        inputs = inputs.at[motors.owners].set(jnp.where(motors.early, ahead, act))
    length, speed = motors.gear * arms.length, motors.gear * (arms.moment @ qvel)
    inputs = _nearest_turn(motors, np.arange(len(ctrl)), inputs, length)
    state = jnp.stack([jnp.ones_like(ctrl), length, speed], -1)
    wanted = spatial.dot(motors.gain, state) * inputs + spatial.dot(motors.bias, state)
    on_tendons = motors.on_tendons @ wanted
    if np.isfinite(motors.tendon_force_range).any():
        wanted *= _tendon_shares(motors, wanted)
    force = _clip(wanted, motors.force_range)
    slope = jnp.where(force == wanted, motors.gain[:, 2] * inputs + motors.bias[:, 2], 0) * motors.gear**2
    on_joints = _clip((motors.gear * force) @ arms.moment, motors.joint_force_range)
    if versions.SHARED_LIMITS_END_DAMPING:
        slope = jnp.where(motors.is_implicit & ~_held_back(motors, on_joints, on_tendons), slope, 0)
    return Drive(length, speed, force, on_joints, act_dot, -(slope * arms.moment.T) @ arms.moment)


def advance(
    motors: Actuators, act: jax.Array, fine: jax.Array, act_dot: jax.Array, length: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The actuators' state after a step, and its remainder.

    Whole turns come off each target that a servo on a circle has integrated.
    """
    if not motors.is_on:
        return act, fine
    total, fine = remainders.add(act, fine, motors.interval * act_dot)
    act = _nearest_turn(motors, motors.owners, _clip(total, motors.act_range), length)
    return act, jnp.where(act == total, fine, 0)


def _nearest_turn(motors: Actuators, owners: np.ndarray, targets: jax.Array, length: jax.Array) -> jax.Array:
    places = np.flatnonzero(motors.period[owners])
    if not places.size:
        return targets
    period, ahead = (motors.gear * motors.period)[owners[places]], targets[places] - length[owners[places]]
    return targets.at[places].add(-period * jnp.round(ahead / period))


def _filter_targets(motors: Actuators, inputs: jax.Array, act: jax.Array) -> jax.Array:
    """The controls of the actuators with a state. A filter on a circle takes the shorter way to its own."""
    targets, places = inputs[motors.owners], np.flatnonzero(motors.period[motors.owners] * motors.leak)
    if not places.size:
        return targets
    period = (motors.gear * motors.period)[motors.owners[places]]
    return targets.at[places].add(-period * jnp.round((targets - act)[places] / period))


def _held_back(motors: Actuators, on_joints: jax.Array, on_tendons: jax.Array) -> Any:
    """Whether each actuator's joint or tendon is at a limit of its force."""
    count = np.zeros(len(motors.period), np.float32)
    for total, bounds, members in (
        (on_joints, motors.joint_force_range, motors.on_joint),
        (on_tendons, motors.tendon_force_range, motors.on_tendons),
    ):
        if np.isfinite(bounds).any():
            count = count + ((total <= bounds[:, 0]) | (total >= bounds[:, 1])).astype(total.dtype) @ members
    return count > 0


def _tendon_shares(motors: Actuators, force: jax.Array) -> jax.Array:
    """The factor on each force that brings the sum on its tendon within range."""
    total, members = motors.on_tendons @ force, motors.on_tendons
    allowed = _clip(total, motors.tendon_force_range)
    share = jnp.where((total == allowed) | (total == 0), 1.0, allowed / jnp.where(total == 0, 1.0, total))
    return share @ members + (1 - members.sum(0))


def _transmissions(
    model: mujoco.MjModel,
) -> tuple[np.ndarray, np.ndarray, tuple[tuple[int, Transmission], ...]]:
    """The fields `on_qpos`, `on_dofs` and `varying`."""
    on_qpos, on_dofs = np.zeros((model.nu, model.nq), np.float32), np.zeros((model.nu, model.nv), np.float32)
    of_tendons = tendon_table.joint_weights(model)
    varying: dict[int, Transmission] = {}
    for index, (target, other) in enumerate(model.actuator_trnid.tolist()):
        kind = support.enum_name(mujoco.mjtTrn, model.actuator_trntype[index])
        gear = clean(model.actuator_gear[index])
        if kind == "site":
            reference = frames.read(model, "site", other) if other >= 0 else None
            varying[index] = OnSite(frames.read(model, "site", target), reference, gear)
        elif kind == "tendon":
            on_qpos[index], on_dofs[index] = (weights[target] for weights in of_tendons)
            if model.wrap_type[model.tendon_adr[target]] != mujoco.mjtWrap.mjWRAP_JOINT:
                varying[index] = OnTendon(target)
        else:
            qpos, dof = int(model.jnt_qposadr[target]), int(model.jnt_dofadr[target])
            if (size := np.sum(model.dof_jntid == target)) > 1:
                varying[index] = OnJoint(qpos, dof, gear[:size], kind == "jointinparent")
            else:
                on_qpos[index, qpos] = on_dofs[index, dof] = 1
    return on_qpos, on_dofs, tuple(varying.items())


def _clip(values: jax.Array, bounds: np.ndarray) -> jax.Array:
    return jnp.clip(values, *bounds.T) if np.isfinite(bounds).any() else values
