"""Motors and servos, and the state of those that have one. Force is gain times input, plus bias."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.physics import spatial, support


class Actuators(NamedTuple):
    """Each pulls on a slide, a hinge or a fixed tendon, whose length is a weighted sum of `qpos`."""

    on_qpos: np.ndarray  # [nu, nq], those weights
    on_dofs: np.ndarray  # [nu, nv]
    gear: Any  # [nu]
    gain: np.ndarray  # [nu, 3]: constant, and by length and by velocity
    bias: np.ndarray  # [nu, 3]
    control_range: np.ndarray  # [nu, 2], infinite where there is none
    force_range: np.ndarray  # [nu, 2]
    joint_force_range: np.ndarray  # [nv, 2], for the sum of those on one joint

    # Of the actuators with a state, in the order of `act`.
    owners: np.ndarray  # [na]
    rate: np.ndarray  # [na]: act changes by rate * (ctrl - leak * act)
    leak: np.ndarray  # [na]
    interval: np.ndarray  # [na], for how long a step applies that change
    act_range: np.ndarray  # [na, 2]
    early: np.ndarray  # [na], whether the force comes from the next step's state


class Drive(NamedTuple):
    """What the actuators do at one state."""

    force: jax.Array  # [nu]
    on_joints: jax.Array  # [nv]
    act_dot: jax.Array  # [na]
    damping: jax.Array  # [nv, nv], minus the derivative of `on_joints` by the velocities


def read(model: mujoco.MjModel) -> Actuators:
    """The actuators of a model that `support` accepts."""
    on_qpos, on_dofs = np.zeros((model.nu, model.nq)), np.zeros((model.nu, model.nv))
    for index, target in enumerate(model.actuator_trnid[:, 0]):
        joints, weights = [target], [1.0]
        if support.enum_name(mujoco.mjtTrn, model.actuator_trntype[index]) == "tendon":
            path = slice(model.tendon_adr[target], model.tendon_adr[target] + model.tendon_num[target])
            joints, weights = model.wrap_objid[path], model.wrap_prm[path]
        np.add.at(on_qpos[index], model.jnt_qposadr[joints], weights)
        np.add.at(on_dofs[index], model.jnt_dofadr[joints], weights)

    def ranges(limited: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        return np.where(limited[:, None], bounds, [-np.inf, np.inf])

    varies = (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_AFFINE)[:, None] | [True, False, False]
    biased = (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE)[:, None]
    forces = (
        *(on_qpos, on_dofs, model.actuator_gear[:, 0]),
        *(model.actuator_gainprm[:, :3] * varies, model.actuator_biasprm[:, :3] * biased),
        ranges(model.actuator_ctrllimited, model.actuator_ctrlrange),
        ranges(model.actuator_forcelimited, model.actuator_forcerange),
        ranges(model.jnt_actfrclimited, model.jnt_actfrcrange)[model.dof_jntid],
    )
    owners, step = np.flatnonzero(model.actuator_actnum), model.opt.timestep
    kind, time = model.actuator_dyntype[owners], np.maximum(model.actuator_dynprm[owners, 0], mujoco.mjMINVAL)
    leak = kind != mujoco.mjtDyn.mjDYN_INTEGRATOR
    interval = np.where(kind == mujoco.mjtDyn.mjDYN_FILTEREXACT, -time * np.expm1(-step / time), step)
    bounds = ranges(model.actuator_actlimited, model.actuator_actrange)[owners]
    states = np.where(leak, 1 / time, 1), leak, interval, bounds
    early = model.actuator_actearly[owners].astype(bool)
    return Actuators._make([*map(spatial.clean, forces), owners, *map(spatial.clean, states), early])


def drive(motors: Actuators, qpos: jax.Array, qvel: jax.Array, act: jax.Array, ctrl: jax.Array) -> Drive:
    """As `mj_fwdActuation`."""
    inputs, act_dot = _clip(ctrl, motors.control_range), act
    if motors.owners.size:
        act_dot = motors.rate * (inputs[motors.owners] - motors.leak * act)
        inputs = inputs.at[motors.owners].set(jnp.where(motors.early, advance(motors, act, act_dot), act))
    state = jnp.stack([jnp.ones_like(ctrl), *lengths_and_speeds(motors, qpos, qvel)], -1)
    wanted = spatial.dot(motors.gain, state) * inputs + spatial.dot(motors.bias, state)
    force = _clip(wanted, motors.force_range)
    slope = jnp.where(force == wanted, motors.gain[:, 2] * inputs + motors.bias[:, 2], 0) * motors.gear**2
    on_joints = _clip((motors.gear * force) @ motors.on_dofs, motors.joint_force_range)
    return Drive(force, on_joints, act_dot, -(slope * motors.on_dofs.T) @ motors.on_dofs)


def lengths_and_speeds(motors: Actuators, qpos: jax.Array, qvel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`actuator_length` and `actuator_velocity`"""
    return motors.gear * (motors.on_qpos @ qpos), motors.gear * (motors.on_dofs @ qvel)


def advance(motors: Actuators, act: jax.Array, act_dot: jax.Array) -> jax.Array:
    """The actuators' state after a step."""
    return _clip(act + motors.interval * act_dot, motors.act_range)


def _clip(values: jax.Array, bounds: np.ndarray) -> jax.Array:
    return jnp.clip(values, *bounds.T) if np.isfinite(bounds).any() else values
