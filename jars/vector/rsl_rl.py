"""The `VecEnv` of rsl_rl."""

from typing import Any

import jax
import numpy as np

from jars import spaces
from jars._base.types import PyTree
from jars.errors import JarsError
from jars.vector.gym import environment
from jars.vector.worlds import Worlds

try:
    import rsl_rl.env
    import torch
    from tensordict import TensorDict
except ImportError:
    raise JarsError("jars.vector.rsl_rl needs rsl_rl: pip install rsl-rl-lib") from None


class VecEnv(rsl_rl.env.VecEnv):
    """Its observations are the flat group "policy", and "privileged" too if the task has such.

    Args:
        task, num_envs, max_episode_steps, options: as for `jars.vector_env`.
        seed: of the worlds. They are reset at once, since rsl_rl never asks for that.
        device: where PyTorch is to hold the tensors.
    """

    def __init__(
        self,
        task: Any,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        seed: int | None = None,
        device: str = "cpu",
        **options: Any,
    ) -> None:
        env = environment(task, options)
        if not isinstance(env.action_space, spaces.Box):
            raise JarsError(f"rsl_rl needs continuous actions, and those of {env.label} are discrete")
        self._worlds = worlds = Worlds(env, num_envs, max_episode_steps)
        self._privileged = env.privileged and worlds.read(env.privileged)
        self.num_envs, self.num_actions, self.device = num_envs, env.action_size, device
        self.cfg: dict[str, Any] = {}
        self.max_episode_length = -(-worlds.horizon // env.held_steps)
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=device)
        worlds.seed(seed)
        self._observations = self._groups(worlds.reset())

    def get_observations(self) -> TensorDict:
        """Those of the latest step or reset."""
        return self._observations

    def step(self, actions: torch.Tensor) -> tuple[TensorDict, torch.Tensor, torch.Tensor, dict[str, Any]]:
        """One step of every world. Those that end are reset at once."""
        space: Any = self._worlds.env.action_space
        # Its policy's noise has no bounds.
        step = self._worlds.step(actions.detach().cpu().numpy().clip(space.low, space.high))
        # It staggers the worlds' first episodes by writing to this buffer.
        self.episode_length_buf += 1
        ended = step.ended | (self.episode_length_buf >= self.max_episode_length).cpu().numpy()
        dones = self._tensor(ended)
        extras = {"time_outs": self._tensor(ended & ~step.terminated)}
        self.episode_length_buf[dones] = 0
        if step.outcomes and (sound := ended & ~step.diverged).any():
            extras["log"] = {name: self._tensor(values[sound]) for name, values in step.outcomes.items()}
        final, diverged = self._groups(step.observations), self._tensor(step.diverged)
        if step.diverged.any():
            final[diverged] = self._observations[diverged]
        self._observations = extras["final_obs"] = final
        if ended.any():
            self._observations = self._groups(self._worlds.reset(ended))
        return self._observations, self._tensor(step.rewards), dones, extras

    def _groups(self, observations: PyTree) -> TensorDict:
        groups = {"policy": observations, "privileged": self._privileged and self._privileged()}
        flat = {
            name: self._tensor(np.hstack([x.reshape(self.num_envs, -1) for x in leaves], dtype=np.float32))
            for name, group in groups.items()
            if (leaves := jax.tree.leaves(group))
        }
        return TensorDict(flat, batch_size=[self.num_envs], device=self.device)

    def _tensor(self, array: np.ndarray) -> Any:
        return torch.from_numpy(array).to(self.device)
