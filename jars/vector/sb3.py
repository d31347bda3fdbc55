"""Stable-Baselines3's `VecEnv`, which SBX takes too."""

import time
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jars._base.rows import row_of
from jars._base.types import PyTree
from jars.errors import JarsError
from jars.vector.gym import vector_env

try:
    from stable_baselines3.common import vec_env
except ImportError:
    raise JarsError("jars.vector.sb3 needs Stable-Baselines3: pip install stable-baselines3") from None

_Indices = int | Sequence[int] | None


class VecEnv(vec_env.VecEnv):
    """Takes the arguments of `jars.vector_env`, but for `autoreset_mode`.

    The `info` of an episode's last step has `terminal_observation`, `TimeLimit.truncated`, the task's
    outcomes, and `episode` as from a `Monitor`.
    """

    def __init__(self, task: Any, num_envs: int = 1, **options: Any) -> None:
        self._gym = own = vector_env(task, num_envs, autoreset_mode="Disabled", **options)
        super().__init__(num_envs, own.single_observation_space, own.single_action_space)
        self.metadata, self._began, reward = own.metadata, time.monotonic(), own.worlds.env.compute_reward
        self._rewards = reward and jax.jit(jax.vmap(reward))

    def reset(self) -> PyTree:
        """Resets every world, with the seeds from `seed` if it has just been called."""
        self._gym.worlds.seed(self._seeds)
        self._reset_seeds()
        return self._gym.worlds.reset()

    def step_async(self, actions: np.ndarray) -> None:
        """Keeps the actions for `step_wait`."""
        self._actions = actions

    def step_wait(self) -> tuple[PyTree, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """One step of every world. Those that end are reset at once."""
        step = self._gym.worlds.step(self._actions)
        ended, infos = step.ended, [dict[str, Any]() for _ in range(self.num_envs)]
        for world in np.flatnonzero(ended).tolist():
            own = row_of(step, world)
            infos[world] = (
                {"diverged": True} if own.diverged else {k: float(x) for k, x in own.outcomes.items()}
            )
            infos[world] |= {
                "terminal_observation": own.observations,
                "TimeLimit.truncated": not own.terminated,
                "episode": {
                    "r": float(own.returns),
                    "l": int(own.lengths),
                    "t": time.monotonic() - self._began,
                },
            }
            if "success_rate" in infos[world]:
                infos[world]["is_success"] = infos[world]["success_rate"] > 0
        return self._gym.worlds.reset(ended) if ended.any() else step.observations, step.rewards, ended, infos

    def close(self) -> None:
        """There is nothing to release."""

    def get_images(self) -> Sequence[np.ndarray | None]:
        """A picture of each world."""
        return self._gym.render() or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: _Indices = None) -> list[Any]:
        """An attribute of the task, which all worlds share."""
        owner = self._gym if attr_name in ("render_mode", "metadata", "spec") else self._gym.worlds.env
        return [getattr(owner, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: _Indices = None) -> None:
        """Refused, since the task has been compiled."""
        raise JarsError(f"the task is compiled, so {attr_name} cannot change: make a new VecEnv")

    def env_method(self, method_name: str, *arguments: Any, indices: _Indices = None, **_: Any) -> list[Any]:
        """A world is no Python object, and has only a goal task's `compute_reward`, for hindsight."""
        if method_name == "compute_reward" and self._rewards:
            return [np.array(self._rewards(*arguments[:2])) for _ in self._get_indices(indices)]
        raise JarsError(f"a world of jars is no Python object, so it has no {method_name}")

    def env_is_wrapped(self, wrapper_class: type, indices: _Indices = None) -> list[bool]:
        """Only a `Monitor` counts, since `episode` is reported as it would."""
        return [wrapper_class.__name__ == "Monitor" for _ in self._get_indices(indices)]
