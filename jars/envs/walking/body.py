"""What the task is under either controller: how the robot moves, and when it has fallen."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.walking import legs, steps
from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.ground import Ground
from jars.envs.walking.options import Options
from jars.envs.walking.steps import Pace
from jars.physics import spatial
from jars.physics.data import Data

# The mean times between moves of the joystick, and between pushes under each controller.
SECONDS_A_COMMAND, _SECONDS_A_PUSH = 10.0, {"network": 2.0, "pattern": 3.0}


class Body:
    """It reads `qpos` and `qvel`, as the robot's own sensors would, with no lag. `options` are complete."""

    def __init__(self, model: mujoco.MjModel, robot: Anatomy, pace: Pace, options: Options) -> None:
        self._robot, self._pace, self._options = robot, pace, options
        self._speed = np.sqrt(-model.opt.gravity[2] * robot.length)
        joint, standing = model.body_jntadr[robot.base], robot.standing(model)
        self._qpos, self._dof = int(model.jnt_qposadr[joint]), int(model.jnt_dofadr[joint])
        self._leg_places = model.jnt_qposadr[robot.joints]
        self._sides, self._feet = steps.sides(robot, standing), np.array([leg.body for leg in robot.legs])
        self._soles = np.asarray([leg.sole for leg in robot.legs], np.float32)
        self._ground = Ground(options.bumps, np.tan(np.radians(options.slope)), robot.length)

        frame, origin = standing.xmat[robot.base].reshape(3, 3), standing.xpos[robot.base]
        self._own_axes = steps.tidy(frame.T @ robot.heading)
        # The base's origin stands for the robot, unless it lies far from the hips, as a CAD program's may.
        hips = standing.xanchor[[leg.joints[0] for leg in robot.legs]].mean(0) - origin
        is_far = np.linalg.norm(hips) > 0.4 * robot.length and options.controller == "network"
        self._centre = steps.tidy(is_far * hips @ frame)
        self._height = origin[2] + is_far * hips[2] - min(legs.sole(standing, leg)[2] for leg in robot.legs)

    def start(self, key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        """At rest, just above the ground."""
        noise = jax.random.uniform(key, self._leg_places.shape, jnp.float32, -0.02, 0.02)
        standing = jnp.float32(self._robot.qpos).at[self._qpos + 2].add(0.01 * self._robot.length)
        if self._ground.bumps or self._ground.gradient:
            standing = self._anywhere(jax.random.fold_in(key, 1), standing)
        return standing.at[self._leg_places].add(noise), jnp.asarray(qvel)

    def push(self, data: Data) -> jax.Array:
        """Now and then, a kick along the ground."""
        chance, x, y = jax.random.uniform(data.key, (3,), jnp.float32)
        share = self._pace.seconds_a_step / _SECONDS_A_PUSH[self._options.controller]
        kick = (chance < share) * (2 * jnp.array([x, y]) - 1)
        return jnp.zeros_like(data.qvel).at[self._dof : self._dof + 2].set((self._options.push or 0) * kick)

    def done(self, data: Data) -> jax.Array:
        """It has fallen if it tilts by 45 degrees, or sinks to half of its height."""
        return (self._up(data)[2] < 0.7) | (self._heights(data)[1] < 0.5 * self._height)

    def outcomes(self, data: Data) -> dict[str, jax.Array]:
        """The errors are means over the episode's steps."""
        speed_error, turn_error = data.state.errors / jnp.maximum(data.state.steps, 1)
        return {"fell": self.done(data), "speed_error": speed_error, "turn_error": turn_error}

    def _joystick(self, key: jax.Array) -> jax.Array:
        if self._options.command:
            return jnp.array(self._options.command, jnp.float32)
        return steps.tidy(self._pace.limits) * jax.random.uniform(key, (3,), jnp.float32, -1)

    def _anywhere(self, key: jax.Array, qpos: jax.Array) -> jax.Array:
        """At a random place and heading, and tilted as the ground is there."""
        x, y, yaw = jax.random.uniform(key, (3,), jnp.float32, -0.5, 0.5) * np.array(
            [self._ground.wave, self._ground.wave, 2 * np.pi], np.float32
        )
        pitch, place = self._ground.pitch(x), self._qpos
        turn = spatial.quaternion_product(
            jnp.array([jnp.cos(pitch / 2), 0, -jnp.sin(pitch / 2), 0]),
            jnp.array([jnp.cos(yaw / 2), 0, 0, jnp.sin(yaw / 2)]),
        )
        floor = self._robot.qpos[place + 2] + self._centre @ self._own_axes[:, 2] - self._height
        above = spatial.quaternion_matrix(turn)[:, 2] * (qpos[place + 2] - floor + self._ground.bumps)
        position = jnp.array([x, y, floor + self._ground.height(x)]) + above
        facing = spatial.quaternion_product(turn, qpos[place + 3 : place + 7])
        return qpos.at[place : place + 7].set(jnp.concatenate([position, facing]))

    def _axes(self, data: Data) -> jax.Array:
        """Forward, left and up, as columns."""
        return spatial.quaternion_matrix(data.qpos[self._qpos + 3 : self._qpos + 7]) @ self._own_axes

    def _up(self, data: Data) -> jax.Array:
        """The direction away from the ground, along the robot's axes."""
        if not self._ground.gradient:
            return self._axes(data)[2]
        pitch = self._ground.pitch(data.qpos[self._qpos])
        return jnp.array([-jnp.sin(pitch), 0, jnp.cos(pitch)]) @ self._axes(data)

    def _turning(self, data: Data) -> jax.Array:
        """Along the robot's axes, as a gyro gives it."""
        return data.qvel[self._dof + 3 : self._dof + 6] @ self._own_axes

    def _velocity(self, data: Data) -> jax.Array:
        """Along the world's axes."""
        velocity = data.qvel[self._dof : self._dof + 3]
        if not self._centre.any():
            return velocity
        return velocity + self._axes(data) @ jnp.cross(self._turning(data), self._centre @ self._own_axes)

    def _errors(self, data: Data, joystick: jax.Array) -> jax.Array:
        """In the velocity along the ground, and in the rate of turning."""
        axes, (vx, vy, _) = self._axes(data), self._velocity(data)
        cos, sin = axes[:2, 0] * jax.lax.rsqrt(jnp.sum(axes[:2, 0] ** 2) + 1e-12)
        miss = jnp.array([cos * vx + sin * vy, cos * vy - sin * vx]) - joystick[:2]
        return jnp.array([jnp.sqrt(jnp.sum(miss**2)), jnp.abs(self._turning(data) @ axes[2] - joystick[2])])

    def _places(self, data: Data) -> jax.Array:
        """[legs + 1, 3]: of each sole, and then of the robot."""
        bodies, points = np.append(self._feet, self._robot.base), np.vstack([self._soles, self._centre])
        return data.xpos[bodies] + jnp.sum(data.xmat[bodies] * points[:, None], axis=2)

    def _heights(self, data: Data) -> tuple[jax.Array, jax.Array]:
        """Of each sole and of the robot, above the lowest sole. That serves on any terrain."""
        x, _, z = self._places(data).T
        z = z - self._ground.height(x) if self._ground.gradient else z
        return z[:-1] - z[:-1].min(), z[-1] - z[:-1].min()
