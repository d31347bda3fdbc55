"""Runs a `GoalTask`. It is apart from the definition because it loads MuJoCo."""

from typing import Any

import jax

from jars.envs.task_env import State, TaskEnv
from jars.goals import protocol
from jars.goals.task import GoalTask
from jars.types import PyTree


class GoalTaskEnv(TaskEnv):
    outcomes = protocol.outcomes

    def __init__(self, task: GoalTask, physics: str, **options: Any) -> None:
        super().__init__(task, physics, **options)
        self._is_success = task.is_success

    def is_success(self, achieved: PyTree, desired: PyTree) -> jax.Array:
        return self._is_success(achieved, desired)

    def compute_reward(self, achieved: PyTree, desired: PyTree) -> jax.Array:
        return protocol.sparse_reward(self.is_success(achieved, desired))

    def step(self, state: State, action: jax.Array) -> State:
        state = super().step(state, action)
        earned = self.compute_reward(state.obs[protocol.ACHIEVED], state.obs[protocol.DESIRED])
        return state.replace(reward=state.reward + earned)
