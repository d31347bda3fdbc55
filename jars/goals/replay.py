"""A replay buffer of whole episodes on the device, which relabels goals as it is read.

An episode has a row of its own, and a new one replaces the oldest row whole. So "later in the same episode"
is always a later column of that row, however often the buffer has wrapped.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars.envs.spec import spec_of
from jars.goals.protocol import ACHIEVED, DESIRED, GoalEnv
from jars.rollout import Recording
from jars.types import PyTree


class Buffer(NamedTuple):
    """The latest episodes, as a ring of rows."""

    episodes: Recording  # [rows, ...]
    lengths: jax.Array  # [rows] int32, the transitions in each; 0 where there are none to learn from
    next_row: jax.Array  # [] int32


class Places(NamedTuple):
    """Observations in the buffer. A transition goes by the observation before it."""

    row: jax.Array  # [n] int32
    step: jax.Array  # [n] int32


class Picks(NamedTuple):
    """A batch of transitions to read, and the goal that each is to have."""

    transitions: Places
    goals: Places  # whose achieved goal stands in for the desired one
    relabelled: jax.Array  # [n] bool, whether it does


class Transitions(NamedTuple):
    """A batch of steps to learn from."""

    before: PyTree
    action: jax.Array
    reward: jax.Array
    after: PyTree
    done: jax.Array  # bool: nothing follows `after`. Running out of time does not count


def empty(rows: int, like: Recording) -> Buffer:
    """A buffer with room for `rows` episodes shaped like this one."""
    episodes = jax.tree.map(lambda x: jnp.zeros((rows, *x.shape), x.dtype), like)
    return Buffer(episodes, jnp.zeros(rows, jnp.int32), jnp.int32(0))


def add(buffer: Buffer, episodes: Recording, lengths: jax.Array) -> Buffer:
    """Stores episodes, no more than there are rows. One of length 0 may hold anything, NaN too."""
    capacity = len(buffer.lengths)
    rows = (buffer.next_row + jnp.arange(len(lengths), dtype=jnp.int32)) % capacity
    kept = jnp.where(lengths > 0, rows, capacity)
    stored = jax.tree.map(lambda all_, new: all_.at[kept].set(new, mode="drop"), buffer.episodes, episodes)
    return Buffer(stored, buffer.lengths.at[rows].set(lengths), (rows[-1] + 1) % capacity)


def pick(key: jax.Array, buffer: Buffer, count: int, rule: str | None, rate: float | jax.Array) -> Picks:
    """Transitions drawn uniformly, of which a fraction `rate` get a goal by one of `RULES`."""
    transition_key, goal_key, rate_key = jax.random.split(key, 3)
    at = _anywhere(transition_key, buffer.lengths, count)
    if rule is None:
        return Picks(at, at, jnp.zeros(count, bool))
    return Picks(at, RULES[rule](goal_key, buffer.lengths, at), jax.random.uniform(rate_key, (count,)) < rate)


def read(buffer: Buffer, picks: Picks, env: GoalEnv) -> Transitions:
    """The picked transitions as they would have been with their new goals."""
    episodes = buffer.episodes

    def observed(row: jax.Array, step: jax.Array) -> PyTree:
        return jax.tree.map(lambda x: x[row, step], episodes.observations)

    def one(pick: Picks) -> Transitions:
        row, step = pick.transitions
        before, after = observed(row, step), observed(row, step + 1)
        achieved, real, new = after[ACHIEVED], after[DESIRED], observed(*pick.goals)[ACHIEVED]

        def relabel(observation: PyTree) -> PyTree:
            goal = jax.tree.map(lambda a, b: jnp.where(pick.relabelled, a, b), new, observation[DESIRED])
            return {**observation, DESIRED: goal}

        before, after = relabel(before), relabel(after)
        # What the goal does not decide, such as a control cost, stays as it was.
        rest = episodes.rewards[row, step] - env.compute_reward(achieved, real)
        reward = rest + env.compute_reward(achieved, after[DESIRED])
        done = episodes.done[row] & (step + 1 == buffer.lengths[row])
        # An end that the real goal caused says nothing about another goal.
        was, now = (jnp.bool_(env.is_success(achieved, goal)) for goal in (real, after[DESIRED]))
        done = (done & ~was) | (now & bool(spec_of(env).goal.ends_on_success))
        return Transitions(before, episodes.actions[row, step], reward.astype(jnp.float32), after, done)

    return jax.vmap(one)(picks)


def _anywhere(key: jax.Array, lengths: jax.Array, count: int) -> Places:
    ends = jnp.cumsum(lengths, dtype=jnp.int32)
    number = jax.random.randint(key, (count,), 0, ends[-1], jnp.int32)
    row = jnp.minimum(jnp.searchsorted(ends, number, side="right"), len(lengths) - 1)
    return Places(row, number - (ends - lengths)[row])


def _final(key: jax.Array, lengths: jax.Array, at: Places) -> Places:
    return Places(at.row, lengths[at.row])


def _future(key: jax.Array, lengths: jax.Array, at: Places) -> Places:
    return Places(at.row, 1 + jax.random.randint(key, at.row.shape, at.step, lengths[at.row], jnp.int32))


def _episode(key: jax.Array, lengths: jax.Array, at: Places) -> Places:
    return _future(key, lengths, at._replace(step=jnp.zeros_like(at.step)))


def _random(key: jax.Array, lengths: jax.Array, at: Places) -> Places:
    row, step = _anywhere(key, lengths, len(at.row))
    return Places(row, step + 1)


# (key, lengths, transitions) -> where their new goals were achieved. Each was the result of some step.
RULES: dict[str, Callable[[jax.Array, jax.Array, Places], Places]] = {
    "final": _final,
    "future": _future,
    "episode": _episode,
    "random": _random,
}
