"""Hindsight on a Gymnasium environment, whose own methods say what a step is worth with another goal.

Those are Python, and take the step's `info`, which can hold anything. So the worker that played an episode
relabels it at once, with several goals for each step, and the buffer and the checkpoint hold only arrays.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars.envs.adapters.gym_spaces import Step, World
from jars.envs.environment import Environment
from jars.envs.robot import models
from jars.errors import JarsError, warn
from jars.goals import protocol
from jars.goals.hindsight import gym_judge, replay
from jars.goals.hindsight.gym_judge import Judge, Verdict
from jars.goals.hindsight.replay import Buffer, Picks, Places, Transitions
from jars.goals.hindsight.source import Source
from jars.goals.protocol import ACHIEVED, DESIRED
from jars.rollout.host.callback import episodes_on_host
from jars.rollout.host.worker import Recorder
from jars.rollout.segment import Recording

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


def on_host(env: Environment, horizon: int, relabel: str | None) -> Source:
    """Raises a `JarsError` that names the first part of a goal task that it lacks."""
    protocol.check_observation(env)
    assert env.host
    if relabel not in (None, *_EARLIEST):
        raise JarsError(
            f"on a Gymnasium environment relabel is {', '.join(_EARLIEST)} or none, not {relabel}"
        )
    if env.host.has_mask_apart:
        raise JarsError(f"hindsight needs {env.label}'s legal actions in observation[{spaces.ACTION_MASK!r}]")
    with models.quiet(), env.host.build() as own:
        world = World(own)
        world.reset(0)
        first = world.latest()
        world.step(world.actions.example(spaces.mask_in(first.observation)))
        in_batches = gym_judge.needs_batches(own, world.last)
        gym_judge.check_wrappers(env.label, own)
        note, record = (
            functools.partial(_note, in_batches),
            functools.partial(_recording, horizon, relabel, in_batches),
        )
        step, live = note(world)
        recorder = Recorder(note, record, record(world, first, [(step, live)], 0))
    if not math.isclose(step.reward, live.reward, rel_tol=1e-4, abs_tol=1e-6):
        warn(
            f"a step of {env.label} paid {step.reward:g}, where its compute_reward gives {live.reward:g}. "
            "Relabelling keeps the difference, which is only right if it does not depend on the goal"
        )
    if not env.host.reports_success:
        warn(f"{env.label} has no is_success in its info, so there is no success_rate")

    def any_of_them(key: jax.Array, lengths: jax.Array, at: Places) -> jax.Array:
        return jax.random.randint(key, at.row.shape, 0, GOALS_A_STEP, jnp.int32)

    return Source(
        recorder=functools.partial(episodes_on_host, env, recorder=recorder),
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


def _note(in_batches: bool, world: World) -> tuple[Step, Verdict]:
    step = world.latest()
    return step, Judge(world.env, in_batches)(step, step.own[DESIRED])


def _recording(
    horizon: int,
    relabel: str | None,
    in_batches: bool,
    world: World,
    first: Step,
    notes: list[tuple[Step, Verdict]],
    seed: int,
) -> Recording:
    """An episode from its start and its steps, padded to the horizon."""
    length, random, judge = len(notes), np.random.default_rng(seed), Judge(world.env, in_batches)
    steps, shape = [first, *(step for step, _ in notes)], (horizon, GOALS_A_STEP if relabel else 0)
    achieved_at, rewards, done = (np.zeros(shape, dtype) for dtype in (np.int32, np.float32, bool))
    for number, (step, live) in enumerate(notes if relabel else []):
        rest = judge.apart_from_the_goal(steps[number], step, live)
        achieved_at[number] = random.integers(_EARLIEST[str(relabel)](number, length), length + 1, shape[1])
        for column, place in enumerate(achieved_at[number]):
            reward, ends = judge(step, steps[place].own[ACHIEVED])
            rewards[number, column], done[number, column] = rest.reward + reward, ends or rest.ends

    last = steps[-1]
    moved = length > 0 and judge(last, first.own[ACHIEVED]).reward != judge(last, last.own[ACHIEVED]).reward
    padded = steps + [last._replace(reward=0.0)] * (horizon - length)
    return Recording(
        jax.tree.map(lambda *x: np.stack(x), *(step.observation for step in padded)),
        np.stack([step.action for step in padded[1:]]),  # type: ignore[arg-type]
        np.array([step.reward for step in padded[1:]], np.float32),  # type: ignore[arg-type]
        np.bool_(last.terminated),  # type: ignore[arg-type]
        relabels=Relabels(achieved_at, rewards, done, np.bool_(moved)),
    )
