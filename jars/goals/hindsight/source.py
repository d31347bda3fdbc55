"""Where hindsight's episodes come from, and who says what their steps are worth with other goals."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax

from jars._base import keys
from jars.acting.actor import Controller
from jars.envs.environment import Environment
from jars.goals.hindsight import replay
from jars.goals.hindsight.replay import Buffer, Picks, Transitions
from jars.goals.hindsight.settings import HindsightSettings
from jars.goals.protocol import ACHIEVED, DESIRED
from jars.rollout.batch import Episodes, rollout_of


class Source(NamedTuple):
    """All that hindsight needs of a goal environment."""

    recorder: Callable[[Controller], Episodes]  # plays a batch of episodes, with their recordings
    rule: replay.Rule | None  # picks new goals, in the form that `read` takes
    read: Callable[[Buffer, Picks], Transitions]
    moved: Callable[[Buffer], jax.Array]  # [rows]: whether each episode's end misses its start as a goal
    at_goal: Callable[[Transitions], Transitions]  # with the rewards and ends of steps that reach their goals

    def pick(self, key: jax.Array, buffer: Buffer, count: int, settings: HindsightSettings) -> Picks:
        """Draws transitions, and other goals for some."""
        is_even = isinstance(settings.moved_rate, int | float) and not settings.moved_rate
        favoured = None if is_even else (self.moved(buffer), settings.moved_rate)
        return replay.pick(keys.threefry(key), buffer, count, self.rule, settings.relabel_rate, favoured)


def in_jax(env: Environment, horizon: int, relabel: str | None) -> Source:
    """For an environment that JAX can trace. Its rewards are worked out anew whenever a step is read."""

    def recorder(controller: Controller) -> Episodes:
        # The policy is large, so only the environment's own step is a kernel.
        return rollout_of(env.replace(use_lanes=False), controller, recorded_steps=horizon).episodes

    def moved(buffer: Buffer) -> jax.Array:
        achieved = buffer.episodes.observations[ACHIEVED]
        first, last = (jax.tree.map(lambda x, step=step: x[:, step], achieved) for step in (0, -1))
        return jax.vmap(env.is_success)(last, first) == 0

    def at_goal(batch: Transitions) -> Transitions:
        achieved, reward_for = batch.after[ACHIEVED], jax.vmap(env.compute_reward)
        reward = batch.reward - reward_for(achieved, batch.after[DESIRED]) + reward_for(achieved, achieved)
        return batch._replace(reward=reward, done=batch.done | bool(env.ends_on_success))

    rule, read = replay.RULES[relabel] if relabel else None, functools.partial(replay.read, env=env)
    return Source(recorder, rule, read, moved, at_goal)
