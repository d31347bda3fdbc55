"""Hindsight on a Gymnasium environment, whose own methods say what a step is worth with another goal.

Those are Python, and take the step's `info`, which can hold anything. So the worker that played an episode
relabels it at once, with several goals for each step, and the buffer and the checkpoint hold only arrays.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars.envs import checker
from jars.envs.adapters import gym_spaces
from jars.envs.adapters.gym_spaces import Step, World
from jars.envs.robot import models
from jars.envs.spec import spec_of
from jars.errors import JarsError, warn
from jars.goals import protocol, replay
from jars.goals.protocol import ACHIEVED, DESIRED
from jars.goals.replay import Buffer, Picks, Places, Transitions
from jars.goals.source import Source
from jars.host.evaluator import evaluator
from jars.host.worker import Recorder
from jars.rollout import Recording

# Twice the paper's k, for a step is read many times over.
GOALS_A_STEP = 8

# (a step, the episode's length) -> the earliest observation whose achieved goal may stand in.
_EARLIEST: dict[str, Callable[[int, int], int]] = {
    "final": lambda step, length: length,
    "future": lambda step, length: step + 1,
    "episode": lambda step, length: 1,
}


class Relabels(NamedTuple):
    """Other goals for each step of an episode. All but `moved` are [horizon, goals]."""

    achieved_at: Any  # int32, the observation that holds the goal
    rewards: Any
    done: Any
    moved: Any  # [] bool, see `Source`


def on_host(env: Any, horizon: int, relabel: str | None) -> Source:
    """For a `GymEnv`. Raises a `JarsError` that names the first part of a goal task that it lacks."""
    protocol.check_observation(env, env.name)
    if relabel not in (None, *_EARLIEST):
        raise JarsError(
            f"on a Gymnasium environment relabel is {', '.join(_EARLIEST)} or none, not {relabel}"
        )
    if spec_of(env).has_mask_apart:
        raise JarsError(f"hindsight needs {env.name}'s legal actions in observation[{spaces.ACTION_MASK!r}]")
    with models.quiet(), env.build() as own:
        world = World(own)
        world.reset(0)
        first = world.latest()
        world.step(world.actions.example(spaces.mask_in(first.observation)))
        record = functools.partial(_recording, horizon, relabel)
        recorder = Recorder(record, record(world, [first, world.latest()], 0))
        changing = [x for x in gym_spaces.layers(own) if isinstance(x, gymnasium.RewardWrapper)]
    if changing:
        raise JarsError(
            f"{env.name}: the wrapper {type(changing[0]).__name__} changes rewards, but not those that "
            "compute_reward gives for other goals. Remove it: their scale and offset do not matter here"
        )
    if not env.reports_success:
        warn(f"{env.name} has no is_success in its info, so there is no success_rate")

    def any_of_them(key: jax.Array, lengths: jax.Array, at: Places) -> jax.Array:
        return jax.random.randint(key, at.row.shape, 0, GOALS_A_STEP, jnp.int32)

    return Source(
        recorder=functools.partial(evaluator, env, recorder=recorder),
        evaluator=functools.partial(evaluator, env),
        rule=any_of_them if relabel else None,
        read=functools.partial(_read, bool(relabel)),
        moved=lambda buffer: buffer.episodes.relabels.moved,
        # Relabelled steps reach their goals often enough to show the range of rewards.
        at_goal=lambda batch: batch,
    )


def _read(is_relabelled: bool, buffer: Buffer, picks: Picks) -> Transitions:
    def one(pick: Picks) -> Transitions:
        real = replay.transition(buffer, pick.transitions)
        if not is_relabelled:
            return real
        row, step = pick.transitions
        achieved_at, reward, done = (x[row, step, pick.goals] for x in buffer.episodes.relabels[:3])
        other = replay.with_goal(buffer, real, Places(row, achieved_at))._replace(reward=reward, done=done)
        return jax.tree.map(functools.partial(jnp.where, pick.relabelled), other, real)

    return jax.vmap(one)(picks)


def _recording(horizon: int, relabel: str | None, world: World, steps: list[Step], seed: int) -> Recording:
    """An episode from its start and its steps, padded to the horizon."""
    length, random, judge = len(steps) - 1, np.random.default_rng(seed), _Judge(world.env)
    shape = horizon, GOALS_A_STEP if relabel else 0
    achieved_at, rewards, done = (np.zeros(shape, dtype) for dtype in (np.int32, np.float32, bool))
    for number, step in enumerate(steps[1:]):
        real_reward, real_end = judge(step, step.own[DESIRED])
        # What the goal does not decide, such as a crash and its cost, stays as it was.
        rest, ends_anyway = step.reward - real_reward, step.terminated and not (real_end or step.is_success)
        if relabel:
            achieved_at[number] = random.integers(_EARLIEST[relabel](number, length), length + 1, shape[1])
        for column, place in enumerate(achieved_at[number]):
            reward, ends = judge(step, steps[place].own[ACHIEVED])
            rewards[number, column], done[number, column] = rest + reward, ends or ends_anyway

    last = steps[-1]
    moved = length > 0 and judge(last, steps[0].own[ACHIEVED])[0] != judge(last, last.own[ACHIEVED])[0]
    padded = steps + [last._replace(reward=0.0)] * (horizon - length)
    return Recording(
        jax.tree.map(lambda *x: np.stack(x), *(step.observation for step in padded)),
        np.stack([step.action for step in padded[1:]]),
        np.array([step.reward for step in padded[1:]], np.float32),
        np.bool_(last.terminated),  # type: ignore[arg-type]
        Relabels(achieved_at, rewards, done, np.bool_(moved)),
    )


class _Judge:
    """`(step, goal) -> (its reward, whether it ends the episode)`, by the environment's own methods."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._name = type(env.unwrapped).__name__
        self._reward, self._terminated = (
            env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
            for name in ("compute_reward", "compute_terminated")
        )

    def __call__(self, step: Step, goal: Any) -> tuple[float, bool]:
        reward = self._ask("compute_reward", self._reward, step, goal)
        if reward is None:
            raise JarsError(
                f"{self._name} is not a goal task: "
                "it has no compute_reward(achieved_goal, desired_goal, info)"
            )
        return reward, bool(self._ask("compute_terminated", self._terminated, step, goal))

    def _ask(self, name: str, method: Any, step: Step, goal: Any) -> float | None:
        with checker.blaming(f"{self._name}.{name}(achieved_goal, desired_goal, info)"):
            try:
                return method and float(np.reshape(method(step.own[ACHIEVED], goal, step.info), ()))
            except NotImplementedError:  # as Gymnasium-Robotics' base class does
                return None
