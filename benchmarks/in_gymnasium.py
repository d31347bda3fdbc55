"""Gymnasium's own version of each task, and a policy's returns in it."""

from typing import Any

import gymnasium
import mujoco
import numpy as np

from jars import names
from jars.envs.robot import models


def id_of(task: str) -> str:
    """Gymnasium's name for a v5 or a v4 task."""
    ids = {name.lower(): name for name in gymnasium.registry}
    return ids[task.replace("_", "") + "-v5" * ("-" not in task)]


def make(task: str) -> gymnasium.Env:
    """For `NAME-v1`, which Gymnasium has dropped, it is the v4 task on the model of 2018."""
    name = task.removesuffix("-v1")
    with models.quiet():
        if name == task:
            return gymnasium.make(id_of(task))
        env = gymnasium.make(id_of(f"{name}-v4"), **({"use_contact_forces": True} if name == "ant" else {}))
    model = names.built_in(task).model
    env.unwrapped.model, env.unwrapped.data = model, mujoco.MjData(model)
    return _OldHumanoidCosts(env) if name == "humanoid" else env


class _OldHumanoidCosts(gymnasium.Wrapper):
    """The control cost is on the clipped action, and v4 forgets to charge for contacts."""

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        observation, reward, *rest = self.env.step(np.clip(action, -0.4, 0.4))
        return observation, reward - min(5e-7 * np.square(self.unwrapped.data.cfrc_ext).sum(), 10), *rest


def returns(task: str, actor: Any, episodes: int, first_seed: int = 10_000) -> np.ndarray:
    """On start states that no training has seen."""
    env, totals = make(task), np.zeros(episodes)
    for episode in range(episodes):
        observation, memory, over = env.reset(seed=first_seed + episode)[0], actor.initial_state(), False
        while not over:
            memory, action = actor.step(memory, observation)
            observation, reward, *ends, _ = env.step(action)
            totals[episode] += reward
            over = any(ends)
    return totals
