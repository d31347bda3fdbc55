"""Gymnasium's v4 tasks, which most papers report, by how they differ from v5. Each takes fewer arguments."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jars.envs.robot.task import Task
from jars.envs.tasks import gymnasium_v5 as v5
from jars.physics.data import Data

Factory = Callable[..., Task]

_EVERY_RUNNERS = ("ctrl_cost_weight", "reset_noise_scale", "exclude_current_positions_from_observation")
_RUNNING = ("forward_reward_weight", *_EVERY_RUNNERS)
_HEALTH = ("healthy_reward", "terminate_when_unhealthy", "healthy_z_range")


def _taking(later: Factory, *names: str) -> Callable[[Factory], Factory]:
    """Spells out a factory's `**options` as these arguments of its v5 task."""

    def spelt_out(factory: Factory) -> Factory:
        own = [x for x in inspect.signature(factory).parameters.values() if x.kind is x.KEYWORD_ONLY]
        shared = [inspect.signature(later).parameters[name] for name in names]
        factory.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
        return factory

    return spelt_out


@_taking(v5.swimmer, *_RUNNING)
def swimmer(**options: Any) -> Task:
    """Swimmer-v4 is Swimmer-v5."""
    return v5.swimmer(**options)


@_taking(v5.halfcheetah, *_RUNNING)
def halfcheetah(**options: Any) -> Task:
    """HalfCheetah-v4 is HalfCheetah-v5."""
    return v5.halfcheetah(**options)


@_taking(v5.hopper, *_RUNNING, *_HEALTH, "healthy_state_range", "healthy_angle_range")
def hopper(**options: Any) -> Task:
    """Hopper-v4."""
    return paid_on_the_last_step(v5.hopper(**options))


@_taking(v5.walker2d, *_RUNNING, *_HEALTH, "healthy_angle_range")
def walker2d(**options: Any) -> Task:
    """Walker2d-v4, whose feet differ in friction."""
    return paid_on_the_last_step(v5.walker2d(xml_file="walker2d.xml", **options))


@_taking(v5.ant, *_EVERY_RUNNERS, *_HEALTH, "xml_file", "contact_cost_weight")
def ant(
    *, use_contact_forces: bool = False, contact_force_range: v5.Range = (-1.0, 1.0), **options: Any
) -> Task:
    """Ant-v4, which by default neither observes its contact forces nor pays for them."""

    def observation(data: Data) -> jax.Array:
        forces = jnp.clip(data.cfrc_ext, *contact_force_range).ravel()
        return jnp.concatenate([data.qpos[2:], data.qvel, *[forces] * use_contact_forces])

    options |= {} if use_contact_forces else {"contact_cost_weight": 0.0}
    task = v5.ant(main_body="torso", contact_force_range=contact_force_range, **options)
    return dataclasses.replace(paid_on_the_last_step(task), observation=observation)


@_taking(v5.humanoid, *_RUNNING, *_HEALTH)
def humanoid(**options: Any) -> Task:
    """Humanoid-v4, which pays nothing for contacts."""
    task = paid_on_the_last_step(v5.humanoid(contact_cost_weight=0.0, **options))
    return dataclasses.replace(task, observation=humanoid_observation)


def humanoidstandup() -> Task:
    """HumanoidStandup-v4."""
    return dataclasses.replace(v5.humanoidstandup(), observation=humanoid_observation)


def inverted_pendulum() -> Task:
    """InvertedPendulum-v4."""
    return paid_on_the_last_step(v5.inverted_pendulum(), 1.0)


def inverted_double_pendulum() -> Task:
    """InvertedDoublePendulum-v4, which also observes the constraint forces on its hinges."""
    task = paid_on_the_last_step(v5.inverted_double_pendulum(), 10.0)

    def observation(data: Data) -> jax.Array:
        return jnp.concatenate([task.observation(data), jnp.clip(data.qfrc_constraint[1:], -10.0, 10.0)])

    return dataclasses.replace(task, observation=observation)


def reacher() -> Task:
    """Reacher-v4, which pays for the distance before a step, and observes it in three dimensions."""
    task = v5.reacher()

    def observation(data: Data) -> jax.Array:
        return jnp.append(task.observation(data), (data.body("fingertip").xpos - data.body("target").xpos)[2])

    return dataclasses.replace(
        task,
        observation=observation,
        reward=lambda before, action, after: task.reward(before, action, before),
    )


def paid_on_the_last_step(task: Task, bonus: float | None = None) -> Task:
    """Before v5, the step that ends an episode earned the survival bonus too: by default the shift."""

    def reward(before: Data, action: jax.Array, after: Data) -> jax.Array:
        return task.reward(before, action, after) + (bonus or task.reward_shift) * task.done(after)

    return dataclasses.replace(task, reward=reward)


def humanoid_observation(data: Data) -> jax.Array:
    """Before v5 it had the zeros of the world's body and of the free joint: 376 values in all."""
    bodies = [data.cinert, data.cvel, data.qfrc_actuator, data.cfrc_ext]
    return jnp.concatenate([data.qpos[2:], data.qvel, *(part.ravel() for part in bodies)])
