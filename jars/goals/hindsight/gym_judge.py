"""What a Gymnasium goal environment's own methods say of a step, with its real goal or with another."""

import dataclasses
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium.wrappers import NormalizeReward

from jars.envs import checker
from jars.envs.adapters import gym_spaces
from jars.envs.adapters.gym_spaces import Step
from jars.errors import JarsError
from jars.goals.protocol import ACHIEVED, DESIRED


class Verdict(NamedTuple):
    """By `compute_reward` and `compute_terminated`."""

    reward: float
    ends: bool


@dataclasses.dataclass(frozen=True)
class Judge:
    """`(step, goal) -> Verdict`. Some methods take only batches, which is all that SB3 asks about."""

    env: gymnasium.Env
    in_batches: bool

    def __call__(self, step: Step, goal: Any) -> Verdict:
        reward = self._ask("compute_reward", step, goal, self.in_batches)
        if reward is None:
            raise JarsError(
                f"{self.name} is not a goal task: it has no compute_reward(achieved_goal, desired_goal, info)"
            )
        return Verdict(reward, bool(self._ask("compute_terminated", step, goal, False)))

    @property
    def name(self) -> str:
        """The environment's class."""
        return type(self.env.unwrapped).__name__

    def apart_from_the_goal(self, before: Step, step: Step, live: Verdict) -> Verdict:
        """What stays whatever the goal, such as a crash and its cost. `live` is from right after the step."""
        if (real := self(step, step.own[DESIRED])) != live:
            method = "compute_reward" if real.reward != live.reward else "compute_terminated"
            raise JarsError(
                f"{self.name}.{method} gave two answers for one step, so it cannot relabel: "
                "it may use only its arguments, and all else that it needs belongs in info"
            )
        # A task that draws a new goal on arrival may show it in the step that was paid for the old one.
        real = min(real, self(step, before.own[DESIRED]), key=lambda x: abs(x.reward - step.reward))
        if not step.terminated or real.ends:
            return Verdict(step.reward - real.reward, False)
        arrived = step.is_success
        if arrived is None:
            arrived = real.reward >= self(step, step.own[ACHIEVED]).reward
        return Verdict(step.reward - real.reward, not arrived)

    def _ask(self, name: str, step: Step, goal: Any, in_batches: bool) -> float | None:
        method = self.env.get_wrapper_attr(name) if self.env.has_wrapper_attr(name) else None
        goals, info = (step.own[ACHIEVED], goal), step.info
        if in_batches:
            goals, info = jax.tree.map(lambda x: np.asarray(x)[None], goals), np.array([info])
        with checker.blaming(f"{self.name}.{name}(achieved_goal, desired_goal, info)"):
            try:
                return method and float(np.reshape(method(*goals, info), ()))
            except NotImplementedError:  # as Gymnasium-Robotics' base class does
                return None


def needs_batches(env: gymnasium.Env, step: Step) -> bool:
    """Whether `compute_reward` fails on one step, and not on a batch of one."""
    errors = []
    for in_batches in (False, True):
        try:
            Judge(env, in_batches)(step, step.own[DESIRED])
            return in_batches
        except JarsError as error:
            errors.append(error)
    raise errors[0]


def check_wrappers(name: str, env: gymnasium.Env) -> None:
    """Refuses a wrapper that changes rewards or goals behind the back of `compute_reward`."""
    for layer in gym_spaces.layers(env):
        if "compute_reward" in dir(layer):
            return
        if isinstance(layer, gymnasium.RewardWrapper | NormalizeReward):
            changed = "rewards"
        elif isinstance(layer, gymnasium.ObservationWrapper) and _changes_goals(layer):
            changed = "goals"
        else:
            continue
        raise JarsError(
            f"{name}: the wrapper {type(layer).__name__} changes {changed}, but not compute_reward. "
            "Remove it, since scales and offsets do not matter here, or give it a compute_reward of its own"
        )


def _changes_goals(layer: gymnasium.ObservationWrapper) -> bool:
    inner = layer.env.observation_space.sample()
    if not (isinstance(inner, dict) and {ACHIEVED, DESIRED} <= inner.keys()):
        return False

    def goals(seen: Any) -> np.ndarray:
        return np.hstack([np.ravel(x) for x in jax.tree.leaves([seen.get(ACHIEVED), seen.get(DESIRED)])])

    old, new = goals(inner), goals(layer.observation(inner))
    return old.shape != new.shape or not np.allclose(old, new)
