"""The joystick task under the pattern controller."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.walking import steps
from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.body import SECONDS_A_COMMAND, Body
from jars.envs.walking.options import Options
from jars.envs.walking.pattern import gait
from jars.envs.walking.servos import Servos
from jars.envs.walking.steps import Pace
from jars.physics.data import Data

# At `noise: 1`, the most that is added to the velocity, the angular velocity and the tilt.
_NOISE = np.repeat(np.asarray([0.1, 0.2, 0.05], np.float32), [3, 3, 2])


class _State(NamedTuple):
    joystick: jax.Array  # [3]
    command: jax.Array  # [3], which follows it smoothly
    phase: jax.Array
    action: jax.Array  # the last one
    errors: jax.Array  # [2], sums of the errors in speed and in turning
    steps: jax.Array
    noise: jax.Array  # [8], in the sensors. The policy and the reflexes see the same


class Rules(Body):
    """The task's functions."""

    def __init__(
        self, model: mujoco.MjModel, robot: Anatomy, drive: Servos, pace: Pace, options: Options
    ) -> None:
        super().__init__(model, robot, pace, options)
        self._gait = gait.design(model, robot, drive, pace)
        self.action_size, self.wiring = self._gait.actions.shape[1], self._gait.as_json()
        self.first_ctrl = self._gait.pose

    def initial_state(self, data: Data) -> _State:
        """At rest."""
        zero, actions = jnp.float32(0), self._gait.actions.shape[1]
        joystick, command, noise = self._joystick(data.key), jnp.zeros(3), self._noise(data.key)
        return _State(joystick, command, zero + np.pi / 2, jnp.zeros(actions), jnp.zeros(2), zero, noise)

    def next_state(self, before: Data, action: jax.Array, after: Data) -> _State:
        """The clock and the command move on."""
        old, seconds = before.state, self._gait.seconds_a_step
        moves = jax.random.uniform(before.key, (), jnp.float32) < seconds / SECONDS_A_COMMAND
        joystick = jax.lax.cond(moves, lambda: self._joystick(after.key), lambda: old.joystick)
        phase = old.phase + 2 * np.pi * self._gait.frequency * seconds
        return _State(
            joystick,
            old.command + jnp.clip(joystick - old.command, -self._gait.easing, self._gait.easing),
            phase - 2 * np.pi * jnp.floor(phase / (2 * np.pi)),
            action,
            old.errors + self._errors(after, old.joystick),
            old.steps + 1,
            self._noise(after.key),
        )

    def observation(self, data: Data) -> jax.Array:
        """See `gait.observe`."""
        axes = self._axes(data)
        turning = self._turning(data)
        motion = jnp.concatenate([self._velocity(data) @ axes, turning, axes[2, :2]])
        return gait.observe(self._gait, motion + data.state.noise, data.state.command, data.state.phase)

    def control(self, data: Data, action: jax.Array) -> jax.Array:
        """See `gait.control`."""
        action += self._gait.reflexes @ self.observation(data)
        return gait.control(self._gait, action, data.state.command, data.state.phase)

    def reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        """Never negative, so that falling never pays."""
        length = self._robot.length
        speed_error, turn_error = self._errors(after, before.state.joystick)
        feet, base = self._heights(after)
        wanted = self._pace.height * steps.raised(self._sides, after.state.phase)
        rocking = self._turning(after)[:2] * (length / self._speed)
        cost = (
            1.1 * speed_error / self._speed
            + 0.8 * turn_error * length / self._speed
            + 0.9 * jnp.abs(feet - wanted).mean() / length
            + 0.33 * jnp.abs(base - self._height) / length
            + 1.1 * jnp.sum(self._axes(after)[2, :2] ** 2)
            + 0.11 * (self._velocity(after)[2] / self._speed) ** 2
            + 0.22 * jnp.sum(rocking**2)
            + 0.8 * jnp.mean((action - before.state.action) ** 2)
            + 0.27 * jnp.mean(action**2)
        )
        return jnp.maximum(1 - cost, 0.0)

    def _noise(self, key: jax.Array) -> jax.Array:
        if not self._options.noise:
            return jnp.zeros(8)
        return (
            self._options.noise
            * _NOISE
            * jax.random.uniform(jax.random.fold_in(key, 1), (8,), jnp.float32, -1)
        )
