"""What lies between a network and a robot: the network's observation, and the joints' targets.

It reads only what a real robot senses. Its actions are added to the plain steps of `steps`, which fade out
when the joystick is at rest. docs/reference/walking.md gives it all as equations.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.walking import legs, linkage, servos, steps
from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.steps import Pace, tidy

# The joystick is at rest while each command is within this share of its limit.
_DEAD_BAND = 0.02
_SECONDS_OF_LEAD = 0.035
# JSON has no infinity.
_NO_LIMIT = 1e9


class Senses(NamedTuple):
    """What the robot measures. Vectors are along its axes: forward, left and up."""

    gyro: jax.Array  # [3], in rad/s
    gravity: jax.Array  # [3], of length 1, and so (0, 0, -1) when it stands level
    angles: jax.Array  # [joints]
    speeds: jax.Array  # [joints]
    velocity: jax.Array  # [3], or [0] where there is no estimate of it


class Memory(NamedTuple):
    """What the controller keeps from step to step."""

    command: jax.Array  # [3], which follows the joystick smoothly
    stepping: jax.Array  # [], from 0 at rest to 1
    phase: jax.Array  # [], from 0 to 2 pi
    actions: jax.Array  # [2, joints], the last one first


class Controller(NamedTuple):
    """Its constants. From `pose` to `ranges`, each has a row for each joint that it drives."""

    seconds_a_step: float
    frequency: float
    lead: float  # in radians, by which the sweep is ahead of the lift, since a whole leg follows more slowly
    limits: np.ndarray  # [3]
    easing: np.ndarray  # [3]
    dead_band: np.ndarray  # [3]
    pose: np.ndarray  # the angles as it stands
    hold: np.ndarray  # what a target needs beyond that to hold the leg itself
    load: np.ndarray  # and to carry the robot while the other legs swing
    side: np.ndarray
    lift: np.ndarray
    stride: np.ndarray  # [joints, 3]
    reach: np.ndarray  # how far an action of 1 moves a target
    ranges: np.ndarray  # [joints, 2]
    ctrl_offset: np.ndarray  # [nu]; MuJoCo's `ctrl` is `ctrl_offset + ctrl_matrix @ targets`
    ctrl_matrix: np.ndarray  # [nu, joints]

    @classmethod
    def of(cls, wiring: dict[str, Any]) -> "Controller":
        """From the constants that a policy's file keeps."""
        return cls._make(np.asarray(wiring[name], np.float32) for name in cls._fields)

    def first_memory(self) -> Memory:
        """At rest."""
        return Memory(jnp.zeros(3), jnp.float32(0), jnp.float32(0), jnp.zeros((2, len(self.pose))))

    def next_memory(self, old: Memory, action: jax.Array, joystick: jax.Array) -> Memory:
        """After a step with this action."""
        cycles = self.frequency * self.seconds_a_step
        is_pushed = (jnp.abs(joystick) - self.dead_band).max() > 0
        return Memory(
            old.command + jnp.clip(joystick - old.command, -self.easing, self.easing),
            jnp.clip(old.stepping + jnp.where(is_pushed, 2 * cycles, -cycles), 0, 1),
            _wrapped(old.phase + 2 * np.pi * cycles),
            jnp.stack([action, old.actions[0]]),
        )

    def observe(self, senses: Senses, memory: Memory) -> dict[str, jax.Array]:
        """The parts of the observation, in their order."""
        return {
            "gyro": senses.gyro,
            "gravity": senses.gravity,
            "command": memory.command,
            "clock": memory.stepping * jnp.array([1, jnp.sin(memory.phase), jnp.cos(memory.phase)]),
            "angles": senses.angles - self.pose,
            "speeds": senses.speeds,
            "last_action": memory.actions[0],
            "action_before": memory.actions[1],
            "velocity": senses.velocity,
        }

    def targets(self, memory: Memory, action: jax.Array) -> jax.Array:
        """The angle that each joint's servo is to aim at."""
        stepping, phase = memory.stepping, memory.phase
        moves = self.lift * steps.raised(self.side, phase)
        moves += (self.stride @ memory.command) * steps.swept(self.side, _wrapped(phase + self.lead))
        share = jnp.clip(0.5 - stepping * self.side * jnp.sin(phase), 0, 1)
        targets = self.pose + self.hold + self.load * share + stepping * moves + self.reach * action
        return jnp.clip(targets, *self.ranges.T)


class Joints(NamedTuple):
    """Those that the actuators of the legs pull on, and that have encoders."""

    numbers: np.ndarray
    stiffness: np.ndarray  # [joints, joints], of the servos
    damping: np.ndarray  # [joints, joints]
    strength: np.ndarray  # [joints], the most torque
    needed: np.ndarray  # [joints], the torque with all feet down

    def as_json(self, model: mujoco.MjModel, qpos: np.ndarray) -> dict[str, Any]:
        """What a robot's motors are to be set to, with those that only hold its pose."""
        numbers = {"kp": np.diag(self.stiffness), "kd": np.diag(self.damping)}
        numbers["most_torque"], names = np.minimum(self.strength, _NO_LIMIT), {"joints": self.numbers}
        if np.triu(self.stiffness, 1).round(4).any():
            numbers |= {"stiffness": self.stiffness, "damping": self.damping}
        driven, gear = legs.driven_joints(model), model.actuator_gear[:, 0]
        if (is_held := servos.are_servos(model) & (driven >= 0) & ~np.isin(driven, self.numbers)).any():
            names["held_joints"] = held = driven[is_held]
            kp, kd = (-model.actuator_biasprm[:, 1:3].T * gear**2)[:, is_held]
            numbers |= {"held_pose": qpos[model.jnt_qposadr[held]], "held_kp": kp, "held_kd": kd}
        return {
            **{key: [model.joint(x).name or f"joint {x}" for x in row] for key, row in names.items()},
            "joint_numbers": self.numbers.tolist(),
            **{key: x.round(4).tolist() for key, x in numbers.items()},
        }


def design(model: mujoco.MjModel, robot: Anatomy, pace: Pace) -> tuple[Controller, Joints]:
    """The constants for a robot whose actuators `servos.fit` has prepared."""
    plain, leading = steps.design(model, robot, pace), robot.joints
    is_servo = servos.are_servos(model)
    moments = linkage.slopes(model, robot.qpos)[0] * is_servo[:, None]
    following = linkage.following(model, robot.qpos, leading).round(3)
    dofs = np.flatnonzero(moments[(moments @ following).any(1)].any(0))
    numbers, moments, following = model.dof_jntid[dofs], moments[:, dofs], following[dofs]

    gain, (offset, spring, damper) = model.actuator_gainprm[:, 0], -model.actuator_biasprm[:, :3].T
    gain, pose = np.where(is_servo, gain, 1), robot.qpos[model.jnt_qposadr[numbers]]
    stiffness, damping = (moments.T * x @ moments for x in (spring, damper))
    # By virtual work, from torques on the leg's own joints to those on the driven ones.
    hanging, carrying = (np.linalg.pinv(following.T) @ x[leading] for x in (plain.hanging, plain.carrying))
    matrix = (spring / gain)[:, None] * moments
    standing = np.where(
        is_servo, (offset + spring * linkage.lengths(model, robot.qpos)[0]) / gain, robot.ctrl
    )

    forces = np.where(model.actuator_forcelimited, np.abs(model.actuator_forcerange).min(1), _NO_LIMIT)
    caps = np.where(model.jnt_actfrclimited, np.abs(model.jnt_actfrcrange).min(1), np.inf)[numbers]
    joints = Joints(
        numbers, stiffness, damping, np.minimum(forces @ np.abs(moments), caps), hanging + carrying / 2
    )

    # A soft servo needs a larger offset to give the same torque.
    unit = np.where(model.jnt_type[numbers] == mujoco.mjtJoint.mjJNT_SLIDE, robot.length / 2, 1)
    weight = -model.opt.gravity[2] * model.body_subtreemass[robot.base] / len(robot.legs)
    reach = unit * (0.4 + np.minimum(weight * robot.length / (unit**2 * np.diag(stiffness)), 0.4))
    # Smaller moves topple a biped.
    reach *= 0.6 if len(robot.legs) == 2 else 1
    ranges = np.where(model.jnt_limited[numbers, None], model.jnt_range[numbers], [-_NO_LIMIT, _NO_LIMIT])
    for actuator in np.flatnonzero(model.actuator_ctrllimited & (np.count_nonzero(matrix, axis=1) == 1)):
        joint = np.abs(matrix[actuator]).argmax()
        own = (
            pose[joint] + (model.actuator_ctrlrange[actuator] - standing[actuator]) / matrix[actuator, joint]
        )
        ranges[joint] = np.clip(np.sort(own), *ranges[joint])

    controller = Controller(
        pace.seconds_a_step,
        pace.frequency,
        round(_SECONDS_OF_LEAD * 2 * np.pi * pace.frequency, 3),
        tidy(pace.limits),
        pace.easing,
        tidy(_DEAD_BAND * pace.limits),
        tidy(pose),
        hold=tidy(np.linalg.pinv(stiffness) @ hanging),
        load=tidy(np.linalg.pinv(stiffness) @ carrying),
        side=tidy(np.sign(np.abs(following) @ plain.side[leading])),
        lift=tidy(following @ plain.lift[leading]),
        stride=tidy(following @ plain.stride[leading]),
        reach=tidy(reach),
        ranges=tidy(ranges),
        ctrl_offset=tidy(standing - matrix @ pose),
        ctrl_matrix=tidy(matrix),
    )
    return controller, joints


def _wrapped(phase: jax.Array) -> jax.Array:
    return phase - 2 * np.pi * jnp.floor(phase / (2 * np.pi))
