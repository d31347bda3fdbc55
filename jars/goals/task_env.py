"""Runs a `GoalTask`. It is apart from the definition because it loads MuJoCo."""

import jax

from jars._base.types import PyTree
from jars.envs.robot.task_env import State, TaskEnv
from jars.goals import protocol


class GoalTaskEnv(TaskEnv):
    """One world of a `GoalTask`."""

    def is_success(self, achieved: PyTree, desired: PyTree) -> jax.Array:
        """Whether what was achieved counts as reaching the desired goal."""
        return self.task.is_success(achieved, desired)

    def compute_reward(self, achieved: PyTree, desired: PyTree) -> jax.Array:
        """0 at the goal, and -1 anywhere else."""
        return protocol.sparse_reward(self.is_success(achieved, desired))

    def step(self, state: State, action: jax.Array) -> State:
        """Steps the robot, and adds the goal's reward to the task's own."""
        state = super().step(state, action)
        earned = self.compute_reward(state.obs[protocol.ACHIEVED], state.obs[protocol.DESIRED])
        return state.replace(reward=state.reward + earned)
