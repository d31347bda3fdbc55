"""Gymnasium's v5 MuJoCo tasks. Each is a record of Gymnasium's arguments, whose methods are its rules."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs import options
from jars.envs.options import bounds, count, not_negative, number, path, switch
from jars.envs.robot import models, travel
from jars.envs.robot.task import Task, draw_outside, noisy_start
from jars.errors import letters, warn
from jars.physics.data import Data


@dataclass(frozen=True)
class Robot:
    """What all the tasks share."""

    horizon: ClassVar[int] = 1000

    xml_file: str = path("")
    frame_skip: int = count(5)
    max_episode_steps: int | None = count(None)

    def task(self) -> Task:
        """The task with these arguments."""
        return Task(
            model=self._model,
            frame_skip=self.frame_skip,
            horizon=self.max_episode_steps or self.horizon,
            start=self._start,
            observation=self._observation,
            reward=self._reward,
            done=self._done,
        )

    @functools.cached_property
    def _model(self) -> mujoco.MjModel:
        return models.load(models.gymnasium_file(self.xml_file))

    def _start(self, key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        raise NotImplementedError

    def _observation(self, data: Data) -> jax.Array:
        return jnp.concatenate([data.qpos, data.qvel])

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        raise NotImplementedError

    def _done(self, data: Data) -> jax.Array | bool:
        return False


@dataclass(frozen=True)
class _Noisy(Robot):
    """It starts near its model's pose."""

    has_normal_speeds: ClassVar[bool] = False

    reset_noise_scale: float = not_negative(0.1)

    def _start(self, key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        scale = self.reset_noise_scale
        return noisy_start(scale, scale, normal_velocity=self.has_normal_speeds)(key, qpos, qvel)


@dataclass(frozen=True)
class _Traveller(_Noisy):
    """Its first `axes` coordinates are its place on the floor."""

    axes: ClassVar[int] = 2

    ctrl_cost_weight: float = number(0.1)
    exclude_current_positions_from_observation: bool = switch(True)

    def task(self) -> Task:
        return replace(
            super().task(),
            # A user's own model may have terrain, and is then simulated where it stands.
            travel=0 if travel.unmet_need(self._model, self.axes) else self.axes,
            observed_position=0 if self.exclude_current_positions_from_observation else self.axes,
        )

    def _observation(self, data: Data) -> jax.Array:
        return jnp.concatenate([data.qpos[self.axes :], data.qvel])


@dataclass(frozen=True)
class _Runner(_Traveller):
    """It earns its forward speed, less the cost of the action as it was given."""

    forward_reward_weight: float = number(1.0)

    def _position(self, data: Data) -> jax.Array:
        return data.qpos[0]

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        weight, seconds = self.forward_reward_weight, float(self._model.opt.timestep) * self.frame_skip
        speed = (weight * self._position(after) - weight * self._position(before)) / seconds
        return speed - self.ctrl_cost_weight * _square(action)


@dataclass(frozen=True)
class _Survivor(_Runner):
    """It also earns a bonus while it is healthy."""

    healthy_reward: float = number(1.0)
    terminate_when_unhealthy: bool = switch(True)

    def task(self) -> Task:
        return replace(super().task(), reward_shift=self.healthy_reward)

    def _is_healthy(self, data: Data) -> jax.Array:
        raise NotImplementedError

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        return super()._reward(before, action, after) + self.healthy_reward * self._is_healthy(after)

    def _done(self, data: Data) -> jax.Array:
        return ~self._is_healthy(data) & self.terminate_when_unhealthy


@dataclass(frozen=True)
class Swimmer(_Runner):
    """Three links swim forward through a viscous fluid."""

    xml_file: str = path("swimmer.xml")
    frame_skip: int = count(4)
    ctrl_cost_weight: float = number(1e-4)


@dataclass(frozen=True)
class HalfCheetah(_Runner):
    """A planar two-legged robot runs forward, and cannot fall."""

    axes, has_normal_speeds = 1, True

    xml_file: str = path("half_cheetah.xml")


@dataclass(frozen=True)
class Walker2d(_Survivor):
    """A planar biped walks forward until it falls."""

    axes = 1

    xml_file: str = path("walker2d_v5.xml")
    frame_skip: int = count(4)
    ctrl_cost_weight: float = number(1e-3)
    reset_noise_scale: float = not_negative(5e-3)
    healthy_z_range: tuple[float, float] = bounds(0.8, 2.0)
    healthy_angle_range: tuple[float, float] = bounds(-1.0, 1.0)

    def _observation(self, data: Data) -> jax.Array:
        return jnp.concatenate([data.qpos[1:], jnp.clip(data.qvel, -10.0, 10.0)])

    def _is_healthy(self, data: Data) -> jax.Array:
        return _within(data.qpos[1], self.healthy_z_range) & _within(data.qpos[2], self.healthy_angle_range)


@dataclass(frozen=True)
class Hopper(Walker2d):
    """A planar leg hops forward until it falls."""

    xml_file: str = path("hopper.xml")
    healthy_z_range: tuple[float, float] = bounds(0.7, math.inf)
    healthy_angle_range: tuple[float, float] = bounds(-0.2, 0.2)
    healthy_state_range: tuple[float, float] = bounds(-100.0, 100.0)

    def _is_healthy(self, data: Data) -> jax.Array:
        state = jnp.concatenate([data.qpos[2:], data.qvel])
        return _within(state, self.healthy_state_range) & super()._is_healthy(data)


@dataclass(frozen=True)
class Ant(_Survivor):
    """A quadruped walks along x, while its torso stays at a healthy height."""

    has_normal_speeds = True

    xml_file: str = path("ant.xml")
    ctrl_cost_weight: float = number(0.5)
    contact_cost_weight: float = number(5e-4)
    contact_force_range: tuple[float, float] = bounds(-1.0, 1.0)
    healthy_z_range: tuple[float, float] = bounds(0.2, 1.0)
    include_cfrc_ext_in_observation: bool = switch(True)
    main_body: int | str = options.option(
        1, "a body's name or number", lambda x: x if type(x) is int or isinstance(x, str) else None
    )

    def _position(self, data: Data) -> jax.Array:
        return data.xpos[data.body(self.main_body).id, 0]

    def _forces(self, data: Data) -> jax.Array:
        return jnp.clip(data.cfrc_ext[1:], *self.contact_force_range).ravel()

    def _observation(self, data: Data) -> jax.Array:
        forces = [self._forces(data)] if self.include_cfrc_ext_in_observation else []
        return jnp.concatenate([data.qpos[2:], data.qvel, *forces])

    def _is_healthy(self, data: Data) -> jax.Array:
        low, high = self.healthy_z_range
        return _finite(data) & (data.qpos[2] >= low) & (data.qpos[2] <= high)

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        earned, squares = super()._reward(before, action, after), _square(self._forces(after))
        # No force acts on the world's own body, but its zeros are clipped and paid for too.
        idle = 6 * float(np.clip(0, *self.contact_force_range)) ** 2
        return earned - self.contact_cost_weight * (squares + idle if idle else squares)


@dataclass(frozen=True)
class _Humanlike(_Traveller):
    """It observes its bodies' inertias and velocities, and the forces on them."""

    reset_noise_scale: float = not_negative(0.01)
    include_cinert_in_observation: bool = switch(True)
    include_cvel_in_observation: bool = switch(True)
    include_qfrc_actuator_in_observation: bool = switch(True)
    include_cfrc_ext_in_observation: bool = switch(True)

    def _observation(self, data: Data) -> jax.Array:
        parts = [
            (data.cinert[1:], self.include_cinert_in_observation),
            (data.cvel[1:], self.include_cvel_in_observation),
            (data.qfrc_actuator[6:], self.include_qfrc_actuator_in_observation),
            (data.cfrc_ext[1:], self.include_cfrc_ext_in_observation),
        ]
        return jnp.concatenate([data.qpos[2:], data.qvel, *(part.ravel() for part, is_in in parts if is_in)])


@dataclass(frozen=True)
class Humanoid(_Humanlike, _Survivor):
    """A humanoid walks along x until it falls."""

    xml_file: str = path("humanoid.xml")
    forward_reward_weight: float = number(1.25)
    contact_cost_weight: float = number(5e-7)
    contact_cost_range: tuple[float, float] = bounds(-math.inf, 10.0)
    healthy_reward: float = number(5.0)
    healthy_z_range: tuple[float, float] = bounds(1.0, 2.0)

    def _position(self, data: Data) -> jax.Array:
        # The centre of all the model's mass. Where that is one robot's, the robot's own is already known.
        masses = self._model.body_subtreemass
        return data.subtree_com[int(masses[1] == masses[0]), 0]

    def _is_healthy(self, data: Data) -> jax.Array:
        return _within(data.qpos[2], self.healthy_z_range)

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        earned = super()._reward(before, action, after)
        return earned - jnp.clip(self.contact_cost_weight * _square(after.cfrc_ext), *self.contact_cost_range)


@dataclass(frozen=True)
class HumanoidStandup(_Humanlike):
    """A humanoid that lies on the floor is paid for its height."""

    xml_file: str = path("humanoidstandup.xml")
    uph_cost_weight: float = number(1.0)
    impact_cost_weight: float = number(5e-7)
    impact_cost_range: tuple[float, float] = bounds(-math.inf, 10.0)

    def __post_init__(self) -> None:
        if self.uph_cost_weight != 1:
            warn("uph_cost_weight has no effect: Gymnasium leaves it out of the reward, and so does jars")

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        impact = jnp.clip(self.impact_cost_weight * _square(after.cfrc_ext), *self.impact_cost_range)
        height = after.qpos[2] / self._model.opt.timestep
        return height - self.ctrl_cost_weight * _square(action) - impact + 1.0


@dataclass(frozen=True)
class InvertedPendulum(_Noisy):
    """A cart balances a pole."""

    healthy_reward: ClassVar[float] = 1.0

    xml_file: str = path("inverted_pendulum.xml")
    frame_skip: int = count(2)
    reset_noise_scale: float = not_negative(0.01)

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        return (~self._done(after)).astype(jnp.float32)

    def _done(self, data: Data) -> jax.Array:
        return ~(_finite(data) & (jnp.abs(data.qpos[1]) <= 0.2))


@dataclass(frozen=True)
class InvertedDoublePendulum(_Noisy):
    """A cart balances one pole on top of another."""

    has_normal_speeds = True

    xml_file: str = path("inverted_double_pendulum.xml")
    healthy_reward: float = number(10.0)

    def _observation(self, data: Data) -> jax.Array:
        bounded = jnp.clip(jnp.concatenate([data.qvel, data.qfrc_constraint[:1]]), -10.0, 10.0)
        return jnp.concatenate([data.qpos[:1], jnp.sin(data.qpos[1:]), jnp.cos(data.qpos[1:]), bounded])

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        x, _, height = after.site_xpos[0]
        distance_cost = 0.01 * x**2 + (height - 2.0) ** 2
        speed_cost = 1e-3 * after.qvel[1] ** 2 + 5e-3 * after.qvel[2] ** 2
        return self.healthy_reward * ~self._done(after) - distance_cost - speed_cost

    def _done(self, data: Data) -> jax.Array:
        return data.site_xpos[0, 2] <= 1.0


@dataclass(frozen=True)
class Reacher(Robot):
    """A planar arm brings its tip to a target."""

    horizon = 50

    xml_file: str = path("reacher.xml")
    frame_skip: int = count(2)
    reward_dist_weight: float = number(1.0)
    reward_control_weight: float = number(1.0)

    def _miss(self, data: Data) -> jax.Array:
        return data.body("fingertip").xpos - data.body("target").xpos

    def _start(self, key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        arm_key, goal_key = jax.random.split(key)
        angles, speeds = noisy_start(0.1, 0.005)(arm_key, qpos[:-2], qvel[:-2])
        area, turn = jax.random.uniform(goal_key, (2,), qpos.dtype)
        goal = 0.2 * jnp.sqrt(area) * jnp.stack([jnp.cos(2 * np.pi * turn), jnp.sin(2 * np.pi * turn)])
        return jnp.concatenate([angles, goal]), jnp.concatenate([speeds, qvel[-2:]])

    def _observation(self, data: Data) -> jax.Array:
        angles = data.qpos[:2]
        return jnp.concatenate(
            [jnp.cos(angles), jnp.sin(angles), data.qpos[2:], data.qvel[:2], self._miss(data)[:2]]
        )

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        earned = -self.reward_dist_weight * _length(self._miss(after))
        return earned - self.reward_control_weight * _square(action)


@dataclass(frozen=True)
class Pusher(Robot):
    """An arm of seven joints pushes a cylinder across a table to a goal."""

    horizon = 100

    xml_file: str = path("pusher_v5.xml")
    reward_near_weight: float = number(0.5)
    reward_dist_weight: float = number(1.0)
    reward_control_weight: float = number(0.1)

    def _places(self, data: Data) -> jax.Array:
        return data.xpos[np.array([data.body(name).id for name in ("tips_arm", "object", "goal")])]

    def _start(self, key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        key, place = draw_outside(key, np.array([-0.3, -0.2]), np.array([0, 0.2]), 0.17)
        speeds = jax.random.uniform(key, (len(qvel) - 4,), qvel.dtype, -0.005, 0.005)
        return jnp.concatenate([qpos[:-4], place, jnp.zeros_like(place)]), jnp.pad(speeds, (0, 4))

    def _observation(self, data: Data) -> jax.Array:
        return jnp.concatenate([data.qpos[:7], data.qvel[:7], self._places(data).ravel()])

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        tips, cylinder, goal = self._places(after)
        near, far = _length(cylinder - tips), _length(cylinder - goal)
        earned = -self.reward_near_weight * near - self.reward_dist_weight * far
        return earned - self.reward_control_weight * _square(action)


_RUNNERS = (Swimmer, HalfCheetah, Walker2d, Hopper, Ant, Humanoid)
_OTHERS = (HumanoidStandup, InvertedPendulum, InvertedDoublePendulum, Reacher, Pusher)
ROBOTS: dict[str, type[Robot]] = {letters(robot.__name__): robot for robot in _RUNNERS + _OTHERS}


def make(name: str, physics: str, typed: Mapping[str, Any]) -> Task:
    """The task of this name, with a user's options."""
    return options.read(name, ROBOTS[letters(name)], options.of_gymnasium(typed)).task()


def _within(values: jax.Array, limits: tuple[float, float]) -> jax.Array:
    return jnp.all((values > limits[0]) & (values < limits[1]))


def _finite(data: Data) -> jax.Array:
    return jnp.isfinite(data.qpos).all() & jnp.isfinite(data.qvel).all()


def _square(values: jax.Array) -> jax.Array:
    return jnp.sum(values**2)


def _length(vector: jax.Array) -> jax.Array:
    return jnp.sqrt(_square(vector))
