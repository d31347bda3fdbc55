"""The joystick task under the network controller: its sensors' faults, and its reward."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.environment import TERM
from jars.envs.walking import controller, legs, steps
from jars.envs.walking.anatomy import Anatomy
from jars.envs.walking.body import SECONDS_A_COMMAND, Body
from jars.envs.walking.controller import Memory, Senses
from jars.envs.walking.options import WEIGHTS, Options
from jars.envs.walking.steps import Pace
from jars.physics.data import Data

# At `noise: 1`, the most by which a reading is off, and by which a joint's zero is for a whole episode.
_NOISE = {"gyro": 0.2, "gravity": 0.05, "angles": 0.02, "speeds": 1.5, "velocity": 0.1}
_ZEROS = 0.03
# The shares of random commands that are all zero, and of each of the three in the rest.
_AT_REST, _LEFT_OUT = 0.15, 0.15
# A foot follows its target by about this many seconds.
_LAG = 0.03


class State(NamedTuple):
    """The task's `data.state`."""

    joystick: jax.Array  # [3]
    memory: Memory
    zeros: jax.Array  # [joints], what each encoder adds to the true angle
    errors: jax.Array  # [2], sums of the errors in speed and in turning
    costs: jax.Array  # [terms], sums of the weighted terms
    steps: jax.Array


class Rules(Body):
    """The task's functions."""

    def __init__(self, model: mujoco.MjModel, robot: Anatomy, pace: Pace, options: Options) -> None:
        super().__init__(model, robot, pace, options)
        self.controller, self.joints = own, joints = controller.design(model, robot, pace)
        self._angles, self._speeds = model.jnt_qposadr[joints.numbers], model.jnt_dofadr[joints.numbers]
        self._weights = {**WEIGHTS, **(options.weights or {})}
        self._torque = (
            -model.opt.gravity[2] * model.body_subtreemass[robot.base] * robot.length / len(robot.legs)
        )
        standing = robot.standing(model)
        soles = np.array([legs.sole(standing, leg) for leg in robot.legs])
        self._track = steps.tidy((soles - soles.mean(0)) @ robot.heading[:, 1])
        # Which way is up for each foot, where an ankle can keep it level.
        self._level = steps.tidy(standing.xmat[self._feet, 6:] * [[leg.freedom == 6] for leg in robot.legs])

        self.action_size, self.first_ctrl = len(own.pose), own.ctrl_offset + own.ctrl_matrix @ own.pose
        sizes = 3, 3, self.action_size, self.action_size, 3 * options.velocity_estimate
        parts = own.observe(Senses(*map(jnp.zeros, sizes)), own.first_memory())
        self.wiring = {
            **joints.as_json(model, robot.qpos),
            **{name: np.asarray(value).tolist() for name, value in own._asdict().items()},
            "observation": [[name, len(part)] for name, part in parts.items() if len(part)],
            "base": robot.base,
            "axes": self._own_axes.tolist(),
            "centre": self._centre.tolist(),
        }

    def initial_state(self, data: Data) -> State:
        """At rest, with a first command."""
        first, second = jax.random.split(data.key)
        zeros = jax.random.uniform(second, (self.action_size,), jnp.float32, -_ZEROS, _ZEROS)
        memory, sums = self.controller.first_memory(), (jnp.zeros(2), jnp.zeros(len(WEIGHTS)), jnp.float32(0))
        return State(self._joystick(first), memory, (self._options.noise or 0) * zeros, *sums)

    def next_state(self, before: Data, action: jax.Array, after: Data) -> State:
        """The controller moves on, and now and then the joystick does."""
        old: State = before.state
        moves = (
            jax.random.uniform(before.key, (), jnp.float32) < self._pace.seconds_a_step / SECONDS_A_COMMAND
        )
        return State(
            jax.lax.cond(moves, lambda: self._joystick(after.key), lambda: old.joystick),
            self.controller.next_memory(old.memory, action, old.joystick),
            old.zeros,
            old.errors + self._errors(after, old.joystick),
            old.costs + self._costs(before, action, after),
            old.steps + 1,
        )

    def observation(self, data: Data) -> jax.Array:
        """See `Controller.observe`."""
        senses = self._senses(data)
        if level := self._options.noise:
            sizes = np.cumsum([len(x) for x in senses])
            draws = jnp.split(
                jax.random.uniform(data.key, (sizes[-1],), jnp.float32, -level, level), sizes[:-1]
            )
            senses = Senses(
                *(x + _NOISE[name] * d for (name, x), d in zip(senses._asdict().items(), draws, strict=True))
            )
        senses = senses._replace(angles=senses.angles + data.state.zeros)
        return jnp.concatenate([*self.controller.observe(senses, data.state.memory).values()])

    def privileged(self, data: Data) -> jax.Array:
        """What helps the value to judge a state, and no robot can sense well."""
        senses, (feet, height) = self._senses(data), self._heights(data)
        motion = [self._velocity(data) @ self._axes(data), senses.gyro, self._up(data)[:2]]
        return jnp.hstack(
            [*motion, feet, height, self._errors(data, data.state.joystick), data.state.joystick]
        )

    def control(self, data: Data, action: jax.Array) -> jax.Array:
        """See `Controller.targets`."""
        targets = self.controller.targets(data.state.memory, action) - data.state.zeros
        return self.controller.ctrl_offset + self.controller.ctrl_matrix @ targets

    def reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        """From 0 to 1, so that falling never pays."""
        return 1 / (1 + self._costs(before, action, after).sum())

    def outcomes(self, data: Data) -> dict[str, jax.Array]:
        """With the mean of each weighted term."""
        costs = data.state.costs / jnp.maximum(data.state.steps, 1)
        return super().outcomes(data) | {TERM + name: cost for name, cost in zip(WEIGHTS, costs, strict=True)}

    def terms(self, before: Data, action: jax.Array, after: Data) -> dict[str, jax.Array]:
        """Lengths are in leg lengths L, and speeds in sqrt(g L), so that the weights suit any robot."""
        length, speed, pace, memory = self._robot.length, self._speed, self._pace, before.state.memory
        speed_error, turn_error = self._errors(after, before.state.joystick)
        (feet, height), soles, axes = self._heights(after), self._places(after)[:-1], self._axes(after)
        phase = memory.phase + 2 * np.pi * pace.frequency * (pace.seconds_a_step - _LAG)
        wanted = pace.height * memory.stepping * steps.raised(self._sides, phase)
        sliding = jnp.sqrt(((soles - self._places(before)[:-1])[:, :2] ** 2).sum(1)) / pace.seconds_a_step
        level = jnp.sum(after.xmat[self._feet] * self._level[:, None], axis=2) @ axes
        stirring = jnp.abs(after.qvel[self._speeds]).mean() * length / speed
        return {
            "speed": speed_error / speed,
            "turn": turn_error * length / speed,
            "feet": jnp.abs(feet - wanted).mean() / length,
            "slip": (jnp.maximum(1 - feet / (0.2 * pace.height), 0) * sliding).mean() / speed,
            "track": (((soles - soles.mean(0)) @ axes[:, 1] - self._track) ** 2).mean() / length**2,
            "soles": (level[:, :2] ** 2).sum(1).mean(),
            "height": jnp.abs(height - self._height) / length,
            "tilt": jnp.sum(self._up(after)[:2] ** 2),
            "bounce": (self._velocity(after) @ axes @ self._up(after) / speed) ** 2,
            "rocking": jnp.sum((self._turning(after)[:2] * length / speed) ** 2),
            "action": jnp.mean(action**2),
            "jerk": jnp.mean((action - memory.actions[0]) ** 2),
            "torque": jnp.mean((after.qfrc_actuator[self._speeds] / self._torque) ** 2) / 10,
            "rest": (1 - memory.stepping) * (stirring + jnp.minimum(feet / (0.1 * pace.height), 1).mean()),
        }

    def _costs(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        terms = self.terms(before, action, after)
        return jnp.array([weight * terms[name] for name, weight in self._weights.items()])

    def _senses(self, data: Data) -> Senses:
        axes = self._axes(data)
        velocity = (self._velocity(data) @ axes)[: 3 * self._options.velocity_estimate]
        return Senses(
            self._turning(data), -axes[2], data.qpos[self._angles], data.qvel[self._speeds], velocity
        )

    def _joystick(self, key: jax.Array) -> jax.Array:
        if self._options.command:
            return super()._joystick(key)
        draws = jax.random.uniform(jax.random.fold_in(key, 1), (4,), jnp.float32)
        return super()._joystick(key) * (draws[:3] > _LEFT_OUT) * (draws[3] > _AT_REST)
