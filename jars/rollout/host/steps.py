"""An episode stepped from Python, as worker processes and videos do. It is the twin of `Player`."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from jars._base.types import PyTree
from jars.acting.actor import Controller
from jars.envs.environment import ABSURD


class World(Protocol):
    """One world that is stepped from Python."""

    mask: PyTree  # the legal actions, where the observation lacks them

    def reset(self, seed: int) -> PyTree:
        """Starts an episode, and returns its first observation."""

    def step(self, action: Any) -> tuple[PyTree, float, bool]:
        """The observation, the reward, and whether the episode is over."""

    def is_absurd(self, observation: PyTree) -> bool:
        """Whether an observation shows that the world has diverged."""


# (memory, observation, mask) -> (memory, action)
Decide = Callable[[PyTree, PyTree, PyTree], tuple[PyTree, Any]]


class Episode:
    """Resets a world. Iterating over it plays the episode, and gives the reward of each sound step.

    Attributes:
        length: the steps so far, with one that diverged.
        reward: that of the latest step.
        is_over, diverged: whether the episode has ended, and whether by NaN, infinite or absurd values.
    """

    def __init__(
        self,
        world: World,
        controller: Controller,
        decide: Decide,
        seed: int,
        horizon: int,
        action_repeat: int,
    ) -> None:
        self._world, self._controller, self._decide = world, controller, decide
        self._horizon, self._action_repeat, self._first = horizon, action_repeat, world.reset(seed)
        self.length, self.reward, self.diverged = 0, 0.0, world.is_absurd(self._first)
        self.is_over = self.diverged or not horizon

    def __iter__(self) -> Iterator[float]:
        world, controller = self._world, self._controller
        observation, memory, action = self._first, controller.policy.initial_state(), None
        while not self.is_over:
            mask = world.mask if controller.mask == "apart" else None
            if self.length % self._action_repeat == 0 or controller.must_let_go(
                action, observation, mask, np
            ):
                memory, action = self._decide(memory, observation, mask)
                # An environment may refuse such an action by an exception, which would end the whole run.
                if not np.isfinite(action := np.asarray(action)).all():
                    self.is_over = self.diverged = True
                    return
            observation, self.reward, done = world.step(action)
            self.length += 1
            self.diverged = not abs(self.reward) < ABSURD or world.is_absurd(observation)
            self.is_over = done or self.diverged or self.length == self._horizon
            if not self.diverged:
                yield self.reward
