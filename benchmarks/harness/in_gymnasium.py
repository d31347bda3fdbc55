"""Gymnasium's own version of each task, and a policy's returns in it."""

from types import SimpleNamespace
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
    if task in names.FETCH_TASKS:
        return fetch(task)
    name = task.removesuffix("-v1")
    with models.quiet():
        if name == task:
            return gymnasium.make(id_of(task))
        env = gymnasium.make(id_of(f"{name}-v4"), **({"use_contact_forces": True} if name == "ant" else {}))
    model = names.built_in(task).model
    env.unwrapped.model, env.unwrapped.data = model, mujoco.MjData(model)
    return _OldHumanoidCosts(env) if name == "humanoid" else env


def fetch(task: str, **options: Any) -> gymnasium.Env:
    """Gymnasium-Robotics' own v4 task."""
    with models.quiet():
        from gymnasium_robotics.utils import mujoco_utils

        # It looks for a NumPy integer among these enums, which on MuJoCo 3.17 equal only plain ones.
        plain = SimpleNamespace(**{name: int(x) for name, x in mujoco.mjtJoint.__members__.items()})
        mujoco_utils.mujoco = SimpleNamespace(**vars(mujoco) | {"mjtJoint": plain})
        return gymnasium.make(id_of(f"{task}-v4"), **options)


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


def success_rate(env: gymnasium.Env, policy: Any, episodes: int, first_seed: int = 10_000) -> float:
    """The share of fresh episodes that end in success. The policy has Stable-Baselines3's `predict`."""
    successes = 0
    for episode in range(episodes):
        observation, over = env.reset(seed=first_seed + episode)[0], False
        while not over:
            observation, _, *ends, info = env.step(policy.predict(observation, deterministic=True)[0])
            over = any(ends)
        successes += bool(info["is_success"])
    return successes / episodes
