"""What lies between a policy and a robot: its observation, and a stepping pattern that its actions correct.

Half of the legs swing while the others stand. The pattern lifts each foot and sweeps it at the commanded
speed, so a quadruped trots before it has learned anything. An action moves a foot and not a joint, in units
of the leg's length, so the same search suits any robot.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.walking import anatomy, reflexes
from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.servos import Servos

# How far an action of 1 moves a foot: forward, left and up in leg lengths, and about those axes in radians.
_REACH = np.array([0.4, 0.3, 0.2, 0.4, 0.4, 0.4])
# Smaller moves topple a biped.
_ON_TWO_LEGS = 0.3
# A biped that sets its feet down wider than this, in leg lengths from the middle, has to sway.
_TRACK = 0.13
_OBSERVATIONS = 44


class Gait(NamedTuple):
    """The constants of `observe` and `control`. docs/reference/walking.md gives both as equations."""

    seconds_a_step: float  # of the controller
    frequency: float  # of the gait, in cycles a second
    easing: np.ndarray  # [3], the most that the command moves towards the joystick in a step
    limits: np.ndarray  # [3], of the command: forward, left and turning
    base: int  # the body whose motion is observed
    axes: np.ndarray  # [3, 3]; its columns are forward, left and up in that body's frame
    scales: np.ndarray  # [8], for the velocity, the angular velocity and the tilt
    pose: np.ndarray  # [nu], the control that stands
    side: np.ndarray  # [nu], 1 or -1 for the two groups of legs, and else 0
    lift: np.ndarray  # [nu], the change in control that raises a foot
    load: np.ndarray  # [nu], that which carries its share of the weight
    stride: np.ndarray  # [nu, 3], and that which puts it forward for a command
    actions: np.ndarray  # [nu, actions]
    reflexes: np.ndarray  # [actions, observations], added to the policy

    def as_json(self) -> dict[str, Any]:
        """The constants as JSON's types."""
        return {name: np.asarray(value).tolist() for name, value in self._asdict().items()}


def sides(robot: Anatomy, data: mujoco.MjData) -> np.ndarray:
    """1 or -1 for each leg, so that neighbours differ: a walk on two, a trot on four, tripods on six."""
    places = np.array([anatomy.sole(data, leg) for leg in robot.legs]) @ robot.heading
    places -= places.mean(0)
    return np.asarray(1 - 2 * (np.arctan2(places[:, 1], places[:, 0]).argsort().argsort() % 2), np.float32)


def design(
    model: mujoco.MjModel,
    robot: Anatomy,
    servos: Servos,
    *,
    seconds_a_step: float,
    frequency: float,
    height: float,
    limits: np.ndarray,
    seconds_to_speed: float,
) -> Gait:
    """The gait that lifts the feet by `height`, and takes `seconds_to_speed` from rest to its `limits`."""
    data = stand(model, robot)
    side, lift, stride = np.zeros(model.njnt), np.zeros(model.njnt), np.zeros((model.njnt, 3))
    actions, feedback, care = [], [], _ON_TWO_LEGS if len(robot.legs) == 2 else 1
    middle = np.mean([anatomy.sole(data, leg) for leg in robot.legs], axis=0)
    for leg, sign in zip(robot.legs, sides(robot, data), strict=True):
        moves = np.kron(np.eye(2), robot.heading.T) @ anatomy.jacobian(model, data, leg, robot.length)
        inverse = anatomy.damped_inverse(moves[: leg.freedom])
        x, y, _ = (anatomy.sole(data, leg) - middle) @ robot.heading
        # A standing foot moves against the command for half a cycle, from this far ahead to as far behind.
        ahead = np.zeros((6, 3))
        ahead[:2], ahead[5, 2] = np.array([[1, 0, -y], [0, 1, x]]) / robot.length, 1
        side[leg.joints], stride[leg.joints] = sign, inverse @ ahead[: leg.freedom] / (4 * frequency)
        actions.append(np.zeros((model.njnt, leg.freedom)))
        actions[-1][leg.joints] = inverse * care * _REACH[: leg.freedom]
        feedback.append(np.zeros((leg.freedom, _OBSERVATIONS)))
        if len(robot.legs) == 2:
            gains = reflexes.of_a_foot(sign, y > 0, max(abs(y) / robot.length - _TRACK, 0) / _REACH[1])
            feedback[-1][:, : gains.shape[1]] = gains[: leg.freedom] / care
        raised = stand(model, robot)
        anatomy.reach_for(
            model, raised, leg, np.add(anatomy.sole(data, leg), [0, 0, height]), data.xquat[leg.body]
        )
        lift[leg.joints] = (raised.qpos - data.qpos)[model.jnt_qposadr[leg.joints]]

    def of_actuators(values: np.ndarray) -> np.ndarray:
        return _tidy((values[servos.joints].T * servos.scale).T)

    hanging, carrying = _torques(model, robot, data)
    stiffness = -model.actuator_biasprm[:, 1] * model.actuator_gear[:, 0] ** 2
    compliance = np.zeros(model.njnt)
    compliance[servos.joints[servos.joints >= 0]] = 1 / stiffness[servos.joints >= 0]
    rate = np.sqrt(np.linalg.norm(model.opt.gravity) / robot.length)
    return Gait(
        seconds_a_step,
        frequency,
        _tidy(seconds_a_step / seconds_to_speed * np.where(limits > 0, limits, 1)),
        _tidy(limits),
        robot.base,
        _tidy(data.xmat[robot.base].reshape(3, 3).T @ robot.heading),
        _tidy(np.repeat([1.7 / (rate * robot.length), 1.4 / rate, 2], [3, 3, 2])),
        _tidy(servos.offset + of_actuators(robot.qpos[model.jnt_qposadr] + hanging * compliance)),
        _tidy(side[servos.joints] * (servos.joints >= 0)),
        of_actuators(lift),
        of_actuators(carrying * compliance),
        of_actuators(stride),
        of_actuators(np.hstack(actions)),
        _tidy(np.vstack(feedback)),
    )


def _torques(model: mujoco.MjModel, robot: Anatomy, data: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
    """For each joint of a leg: the torque that holds the leg itself, and that which holds up the robot."""
    mujoco.mj_comPos(model, data)
    mujoco.mj_comVel(model, data)
    mujoco.mj_rne(model, data, 0, data.qfrc_bias)
    hanging, carrying, groups = np.zeros(model.njnt), np.zeros(model.njnt), sides(robot, data)
    soles = np.array([anatomy.sole(data, leg) for leg in robot.legs])
    weight = model.body_subtreemass[robot.base] * np.linalg.norm(model.opt.gravity)
    for leg, side in zip(robot.legs, groups, strict=True):
        # The legs that stand together push towards the centre of mass, so as not to turn the body.
        towards = data.subtree_com[robot.base] - soles[groups == side].mean(0)
        force = weight * towards / max(towards[2], 0.2 * robot.length) / np.sum(groups == side)
        hanging[leg.joints] = data.qfrc_bias[model.jnt_dofadr[leg.joints]]
        carrying[leg.joints] = -force @ anatomy.jacobian(model, data, leg)[:3]
    return hanging, carrying


def stand(model: mujoco.MjModel, robot: Anatomy) -> mujoco.MjData:
    """The model placed in the robot's standing pose."""
    data = mujoco.MjData(model)
    data.qpos = robot.qpos
    mujoco.mj_kinematics(model, data)
    return data


def observe(gait: Gait, motion: jax.Array, command: jax.Array, phase: jax.Array) -> jax.Array:
    """What the policy sees. Products with the clock let a linear one treat stance and swing differently.

    Args:
        gait: the constants.
        motion: [8], the velocity, the angular velocity, and x and y of the world's up, in the base's axes.
        command: [3], eased.
        phase: of the gait, in radians.
    """
    error = motion.at[np.array([0, 1, 5])].add(-command) * gait.scales
    wish = jnp.append(command / np.where(gait.limits > 0, gait.limits, 1), 1.0)
    sin, cos = jnp.sin(phase), jnp.cos(phase)
    first = jnp.outer(jnp.append(error, wish), jnp.array([1.0, sin, cos]))
    second = jnp.outer(wish, jnp.array([2 * sin * cos, cos**2 - sin**2]))
    return jnp.append(first, second)


def control(gait: Gait, action: jax.Array, command: jax.Array, phase: jax.Array) -> jax.Array:
    """The actuators' targets, for a phase from 0 to 2 pi."""
    # A foot swings along a cosine, and stands along a straight line.
    swings = gait.side * jnp.sin(phase) > 0
    sweep = gait.side * jnp.where(swings, -jnp.cos(phase), 1 - 2 * jnp.abs(phase / np.pi - 1))
    share = jnp.clip(0.5 - gait.side * jnp.sin(phase), 0, 1)
    return (
        gait.pose
        + gait.lift * raised(gait.side, phase)
        + gait.load * share
        + (gait.stride @ command) * sweep
        + gait.actions @ action
    )


def raised(side: np.ndarray, phase: jax.Array) -> jax.Array:
    """How far up each foot should be, from 0 to 1."""
    return jnp.maximum(side * jnp.sin(phase), 0) ** 2


def _tidy(values: np.ndarray) -> np.ndarray:
    """Rounded, so that zeros fold in the kernel, and so that another processor gets the same numbers."""
    return np.asarray(np.round(values, 4) + 0.0, np.float32)
