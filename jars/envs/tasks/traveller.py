"""The task of a robot that runs along the floor, and may observe where it is."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from jars.envs.environment import Environment
from jars.envs.robot import travel
from jars.envs.robot.task import Task
from jars.envs.robot.task_env import TaskEnv, World


def task(model: mujoco.MjModel, *, axes: int, hides_position: bool, **fields: Any) -> Task:
    """Unless it hides them, the task puts the first `axes` of `qpos` in front of its `observation`."""
    # A user's own model may have terrain, and is then simulated where it stands.
    fields |= {"model": model, "travel": 0 if travel.unmet_need(model, axes) else axes}
    return Task(**fields) if hides_position else _Located(axes=axes, **fields)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Located(Task):
    """A task's own functions see positions from where the step began, so only its environment has these."""

    axes: int

    def environment(self, physics: str, **options: Any) -> Environment:
        return _LocatedEnv(self, physics, **options).record()


class _LocatedEnv(TaskEnv):
    def _observation(self, world: World) -> jax.Array:
        return jnp.concatenate([world.qpos[: self.task.axes], super()._observation(world)])
