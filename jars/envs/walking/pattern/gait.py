"""The pattern controller: a policy that sees no joints corrects where the stepping pattern puts each foot.

An action moves a foot and not a joint, in units of the leg's length, so a linear policy is enough.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.walking import legs, steps
from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.pattern import reflexes
from jars.envs.walking.servos import Servos
from jars.envs.walking.steps import Pace, tidy

# How far an action of 1 moves a foot: forward, left and up in leg lengths, and about those axes in radians.
_REACH = np.array([0.4, 0.3, 0.2, 0.4, 0.4, 0.4])
# Smaller moves topple a biped.
_ON_TWO_LEGS = 0.3
# A biped that sets its feet down wider than this, in leg lengths from the middle, has to sway.
_TRACK = 0.13
_OBSERVATIONS = 44


class Gait(NamedTuple):
    """The constants of `observe` and `control`. The manual gives both as equations."""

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


def design(model: mujoco.MjModel, robot: Anatomy, servos: Servos, pace: Pace) -> Gait:
    """The constants for a robot."""
    data, plain = robot.standing(model), steps.design(model, robot, pace)
    actions, feedback, care = [], [], _ON_TWO_LEGS if len(robot.legs) == 2 else 1
    middle = np.mean([legs.sole(data, leg) for leg in robot.legs], axis=0)
    for leg, sign in zip(robot.legs, steps.sides(robot, data), strict=True):
        actions.append(np.zeros((model.njnt, leg.freedom)))
        actions[-1][leg.joints] = steps.inverse_of(model, robot, data, leg) * care * _REACH[: leg.freedom]
        feedback.append(np.zeros((leg.freedom, _OBSERVATIONS)))
        if len(robot.legs) == 2:
            y = (legs.sole(data, leg) - middle) @ robot.heading[:, 1]
            gains = reflexes.of_a_foot(sign, y > 0, max(abs(y) / robot.length - _TRACK, 0) / _REACH[1])
            feedback[-1][:, : gains.shape[1]] = gains[: leg.freedom] / care

    def of_actuators(values: np.ndarray) -> np.ndarray:
        return tidy((values[servos.joints].T * servos.scale).T)

    stiffness = -model.actuator_biasprm[:, 1] * model.actuator_gear[:, 0] ** 2
    compliance = np.zeros(model.njnt)
    compliance[servos.joints[servos.joints >= 0]] = 1 / stiffness[servos.joints >= 0]
    rate = np.sqrt(np.linalg.norm(model.opt.gravity) / robot.length)
    return Gait(
        pace.seconds_a_step,
        pace.frequency,
        pace.easing,
        tidy(pace.limits),
        robot.base,
        tidy(data.xmat[robot.base].reshape(3, 3).T @ robot.heading),
        tidy(np.repeat([1.7 / (rate * robot.length), 1.4 / rate, 2], [3, 3, 2])),
        tidy(servos.offset + of_actuators(robot.qpos[model.jnt_qposadr] + plain.hanging * compliance)),
        tidy(plain.side[servos.joints] * (servos.joints >= 0)),
        of_actuators(plain.lift),
        of_actuators(plain.carrying * compliance),
        of_actuators(plain.stride),
        of_actuators(np.hstack(actions)),
        tidy(np.vstack(feedback)),
    )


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
    share = jnp.clip(0.5 - gait.side * jnp.sin(phase), 0, 1)
    return (
        gait.pose
        + gait.lift * steps.raised(gait.side, phase)
        + gait.load * share
        + (gait.stride @ command) * steps.swept(gait.side, phase)
        + gait.actions @ action
    )
