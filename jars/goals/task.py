"""A goal task on MuJoCo-like physics."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jars._base.types import PyTree
from jars.envs.environment import Environment
from jars.envs.robot.task import Task
from jars.goals import protocol
from jars.physics.data import Data


@dataclasses.dataclass(frozen=True, kw_only=True)
class GoalTask(Task):
    """A `jars.Task` whose observation is a dictionary of "observation", "achieved_goal" and "desired_goal".

    Each step costs 1 unless it ends at the goal. To draw the goal anew for each episode, and to see it in
    videos, give it joints of its own that `start` sets.

    Attributes:
        is_success: `(achieved, desired) -> whether that counts as reaching the goal`.
        reward: added to that cost. It must not depend on the goal. Default: nothing.
    """

    is_success: Callable[[PyTree, PyTree], jax.Array]
    reward: Callable[[Data, jax.Array, Data], jax.Array] = lambda before, action, after: jnp.float32(0)

    def compute_reward(self, achieved: PyTree, desired: PyTree) -> jax.Array:
        """0 at the goal, and -1 anywhere else."""
        return protocol.sparse_reward(self.is_success(achieved, desired))

    def environment(self, physics: str, **options: Any) -> Environment:
        """Builds and checks the environment that `jars.make` returns."""
        return self._with_goals(super().environment(physics, **options))

    def _with_goals(self, robot: Environment) -> Environment:
        def step(state: Any, action: jax.Array) -> Any:
            state = robot.step(state, action)
            earned = self.compute_reward(state.obs[protocol.ACHIEVED], state.obs[protocol.DESIRED])
            return state.replace(reward=state.reward + earned)

        return protocol.adopt(
            robot.replace(step=step, is_success=self.is_success, compute_reward=self.compute_reward)
        )
