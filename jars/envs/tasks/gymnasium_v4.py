"""Gymnasium's v4 tasks, which most papers report, by how they differ from v5. Each takes fewer arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from jars.envs import options
from jars.envs.robot.task import Task
from jars.envs.tasks import gymnasium_v5 as v5
from jars.physics.data import Data


class _PaidToTheEnd:
    """The step that ends an episode earns the survival bonus too."""

    def _reward(self: Any, before: Data, action: jax.Array, after: Data) -> jax.Array:
        return super()._reward(before, action, after) + self.healthy_reward * self._done(after)  # type: ignore[misc]


class _SeesZeros:
    """A humanoid also observes the zeros of the world's body and of the free joint: 376 values in all."""

    def _observation(self, data: Data) -> jax.Array:
        bodies = [data.cinert, data.cvel, data.qfrc_actuator, data.cfrc_ext]
        return jnp.concatenate([data.qpos[2:], data.qvel, *(part.ravel() for part in bodies)])


class Hopper(_PaidToTheEnd, v5.Hopper):
    """It differs only in its last step's reward."""


@dataclass(frozen=True)
class Walker2d(_PaidToTheEnd, v5.Walker2d):
    """Its feet differ in friction."""

    xml_file: str = "walker2d.xml"


@dataclass(frozen=True)
class Ant(_PaidToTheEnd, v5.Ant):
    """By default it neither observes its contact forces nor pays for them."""

    main_body: str = "torso"
    use_contact_forces: bool = options.switch(False)

    def task(self) -> Task:
        """The task with these arguments."""
        return v5.Ant.task(self if self.use_contact_forces else replace(self, contact_cost_weight=0.0))

    def _observation(self, data: Data) -> jax.Array:
        forces = jnp.clip(data.cfrc_ext, *self.contact_force_range).ravel()
        return jnp.concatenate([data.qpos[2:], data.qvel, *[forces] * self.use_contact_forces])


@dataclass(frozen=True)
class Humanoid(_PaidToTheEnd, _SeesZeros, v5.Humanoid):
    """It pays nothing for contacts."""

    contact_cost_weight: float = 0.0


class HumanoidStandup(_SeesZeros, v5.HumanoidStandup):
    """It differs only in its observation."""


class InvertedPendulum(_PaidToTheEnd, v5.InvertedPendulum):
    """It differs only in its last step's reward."""


class InvertedDoublePendulum(_PaidToTheEnd, v5.InvertedDoublePendulum):
    """It also observes the constraint forces on its hinges."""

    def _observation(self, data: Data) -> jax.Array:
        return jnp.concatenate([super()._observation(data), jnp.clip(data.qfrc_constraint[1:], -10.0, 10.0)])


class Reacher(v5.Reacher):
    """It pays for the distance before a step, and observes it in three dimensions."""

    def _observation(self, data: Data) -> jax.Array:
        return jnp.append(super()._observation(data), self._miss(data)[2])

    def _reward(self, before: Data, action: jax.Array, after: Data) -> jax.Array:
        return super()._reward(before, action, before)


_MOVING = ("ctrl_cost_weight", "reset_noise_scale", "exclude_current_positions_from_observation")
_RUNNING = ("forward_reward_weight", *_MOVING)
_HEALTH = ("healthy_reward", "terminate_when_unhealthy", "healthy_z_range")
_CONTACTS = ("use_contact_forces", "contact_cost_weight", "contact_force_range")

# Each robot, and the arguments that it takes besides `max_episode_steps`.
ROBOTS: dict[str, tuple[type[v5.Robot], tuple[str, ...]]] = {
    "swimmer": (v5.Swimmer, _RUNNING),
    "halfcheetah": (v5.HalfCheetah, _RUNNING),
    "hopper": (Hopper, (*_RUNNING, *_HEALTH, "healthy_angle_range", "healthy_state_range")),
    "walker2d": (Walker2d, (*_RUNNING, *_HEALTH, "healthy_angle_range")),
    "ant": (Ant, ("xml_file", *_MOVING, *_HEALTH, *_CONTACTS)),
    "humanoid": (Humanoid, (*_RUNNING, *_HEALTH)),
    "humanoidstandup": (HumanoidStandup, ()),
    "inverted_pendulum": (InvertedPendulum, ()),
    "inverted_double_pendulum": (InvertedDoublePendulum, ()),
    "reacher": (Reacher, ()),
}


def make(name: str, physics: str, typed: Mapping[str, Any]) -> Task:
    """The task of this name, with a user's options."""
    robot, takes = ROBOTS[name.removesuffix("-v4")]
    return options.read(name, robot, options.of_gymnasium(typed), (*takes, "max_episode_steps")).task()
