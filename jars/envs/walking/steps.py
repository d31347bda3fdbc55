"""A plain way of stepping, from a robot's kinematics, which both controllers start from.

Half of the legs swing while the others stand. Each foot is lifted, and swept at the commanded speed, so a
quadruped trots before it has learned anything.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.walking import legs
from jars.envs.walking.anatomy import Anatomy


class Pace(NamedTuple):
    """How fast a robot is to do things."""

    seconds_a_step: float  # of the controller
    frequency: float  # of the gait, in cycles a second
    height: float  # by which a foot is lifted
    limits: np.ndarray  # [3], of the command: forward, left and turning
    seconds_to_speed: float  # from rest to the limits

    @property
    def easing(self) -> np.ndarray:
        """[3], the most that the command moves towards the joystick in a step."""
        return tidy(self.seconds_a_step / self.seconds_to_speed * np.where(self.limits > 0, self.limits, 1))


class Steps(NamedTuple):
    """Each array has a row for each joint of the model."""

    side: np.ndarray  # 1 or -1 for the two groups of legs, and else 0
    lift: np.ndarray  # the change that raises a foot
    stride: np.ndarray  # [joints, 3], and that which puts it forward for a command
    hanging: np.ndarray  # the torque that holds the leg itself
    carrying: np.ndarray  # and that which holds up the robot while the other group swings


def sides(robot: Anatomy, data: mujoco.MjData) -> np.ndarray:
    """1 or -1 for each leg, so that neighbours differ: a walk on two, a trot on four, tripods on six."""
    places = np.array([legs.sole(data, leg) for leg in robot.legs]) @ robot.heading
    places -= places.mean(0)
    return np.asarray(1 - 2 * (np.arctan2(places[:, 1], places[:, 0]).argsort().argsort() % 2), np.float32)


def inverse_of(model: mujoco.MjModel, robot: Anatomy, data: mujoco.MjData, leg: legs.Leg) -> np.ndarray:
    """[joints, freedom]: what moves a foot by a leg's length along each of the robot's axes, or turns it."""
    moves = np.kron(np.eye(2), robot.heading.T) @ legs.jacobian(model, data, leg, robot.length)
    return legs.damped_inverse(moves[: leg.freedom])


def design(model: mujoco.MjModel, robot: Anatomy, pace: Pace) -> Steps:
    """The steps of a robot at this pace."""
    data = robot.standing(model)
    side, lift, stride = np.zeros(model.njnt), np.zeros(model.njnt), np.zeros((model.njnt, 3))
    middle = np.mean([legs.sole(data, leg) for leg in robot.legs], axis=0)
    for leg, sign in zip(robot.legs, sides(robot, data), strict=True):
        x, y, _ = (legs.sole(data, leg) - middle) @ robot.heading
        # A standing foot moves against the command for half a cycle, from this far ahead to as far behind.
        ahead = np.zeros((6, 3))
        ahead[:2], ahead[5, 2] = np.array([[1, 0, -y], [0, 1, x]]) / robot.length, 1
        side[leg.joints] = sign
        stride[leg.joints] = inverse_of(model, robot, data, leg) @ ahead[: leg.freedom] / (4 * pace.frequency)
        lifted, target = robot.standing(model), np.add(legs.sole(data, leg), [0, 0, pace.height])
        legs.reach_for(model, lifted, leg, target, data.xquat[leg.body])
        lift[leg.joints] = (lifted.qpos - data.qpos)[model.jnt_qposadr[leg.joints]]
    return Steps(side, lift, stride, *_torques(model, robot, data))


def _torques(model: mujoco.MjModel, robot: Anatomy, data: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
    mujoco.mj_comPos(model, data)
    mujoco.mj_comVel(model, data)
    mujoco.mj_rne(model, data, 0, data.qfrc_bias)
    hanging, carrying, groups = np.zeros(model.njnt), np.zeros(model.njnt), sides(robot, data)
    soles = np.array([legs.sole(data, leg) for leg in robot.legs])
    weight = model.body_subtreemass[robot.base] * np.linalg.norm(model.opt.gravity)
    for leg, side in zip(robot.legs, groups, strict=True):
        # The legs that stand together push towards the centre of mass, so as not to turn the body.
        towards = data.subtree_com[robot.base] - soles[groups == side].mean(0)
        force = weight * towards / max(towards[2], 0.2 * robot.length) / np.sum(groups == side)
        hanging[leg.joints] = data.qfrc_bias[model.jnt_dofadr[leg.joints]]
        carrying[leg.joints] = -force @ legs.jacobian(model, data, leg)[:3]
    return hanging, carrying


def swept(side: np.ndarray, phase: jax.Array) -> jax.Array:
    """How far ahead each foot should be, from -1 to 1. It swings along a cosine, and stands along a line."""
    return side * jnp.where(side * jnp.sin(phase) > 0, -jnp.cos(phase), 1 - 2 * jnp.abs(phase / np.pi - 1))


def raised(side: np.ndarray, phase: jax.Array) -> jax.Array:
    """How far up each foot should be, from 0 to 1."""
    return jnp.maximum(side * jnp.sin(phase), 0) ** 2


def tidy(values: np.ndarray) -> np.ndarray:
    """Rounded, so that zeros fold in the kernel, and so that another processor gets the same numbers."""
    return np.asarray(np.round(values, 4) + 0.0, np.float32)
