"""A replay buffer of whole episodes on the device, which relabels goals as it is read.

An episode has a row of its own, and a new one replaces the oldest row whole. So "later in the same episode"
is always a later column of that row, however often the buffer has wrapped.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars._base.types import PyTree
from jars.envs.environment import Environment
from jars.goals.protocol import ACHIEVED, DESIRED
from jars.rollout.segment import Recording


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
    goals: PyTree  # from a `Rule`; for `read`, the `Places` whose achieved goals stand in
    relabelled: jax.Array  # [n] bool, whether they do


class Transitions(NamedTuple):
    """A batch of steps to learn from."""

    before: PyTree
    action: jax.Array
    reward: jax.Array
    after: PyTree
    done: jax.Array  # bool: nothing follows `after`. Running out of time does not count


# (key, lengths, transitions) -> their new goals.
Rule = Callable[[jax.Array, jax.Array, Places], PyTree]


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


def pick(
    key: jax.Array,
    buffer: Buffer,
    count: int,
    rule: Rule | None,
    rate: float | jax.Array,
    favoured: tuple[jax.Array, float | jax.Array] | None = None,
) -> Picks:
    """Transitions drawn uniformly, of which a fraction `rate` get a goal by `rule`.

    `favoured` marks some rows, and gives the fraction of transitions that are drawn from those alone.
    """
    transition_key, goal_key, rate_key = jax.random.split(key, 3)
    at = _anywhere(transition_key, buffer.lengths, count)
    if favoured is not None:
        lengths, keys = buffer.lengths * favoured[0], jax.random.split(jax.random.fold_in(transition_key, 1))
        chosen = lengths.any() & (jax.random.uniform(keys[0], (count,)) < favoured[1])
        at = jax.tree.map(functools.partial(jnp.where, chosen), _anywhere(keys[1], lengths, count), at)
    if rule is None:
        return Picks(at, at, jnp.zeros(count, bool))
    return Picks(at, rule(goal_key, buffer.lengths, at), jax.random.uniform(rate_key, (count,)) < rate)


def transition(buffer: Buffer, at: Places) -> Transitions:
    """One step as it happened."""
    episodes, (row, step) = buffer.episodes, at
    before, after = (
        dict(jax.tree.map(lambda x, i=i: x[row, i], episodes.observations)) for i in (step, step + 1)
    )
    done = episodes.done[row] & (step + 1 == buffer.lengths[row])
    return Transitions(before, episodes.actions[row, step], episodes.rewards[row, step], after, done)


def with_goal(buffer: Buffer, step: Transitions, achieved_at: Places) -> Transitions:
    """One step whose observations desire what was achieved at a place. Its reward and its end are stale."""
    goal = {DESIRED: jax.tree.map(lambda x: x[*achieved_at], buffer.episodes.observations[ACHIEVED])}
    return step._replace(before={**step.before, **goal}, after={**step.after, **goal})


def read(buffer: Buffer, picks: Picks, env: Environment) -> Transitions:
    """The picked transitions as they would have been with their new goals."""

    def one(pick: Picks) -> Transitions:
        real = transition(buffer, pick.transitions)
        other = with_goal(buffer, real, pick.goals)
        step = jax.tree.map(functools.partial(jnp.where, pick.relabelled), other, real)
        achieved, goals = real.after[ACHIEVED], (real.after[DESIRED], step.after[DESIRED])
        # What the goal does not decide, such as a control cost, stays as it was.
        reward = real.reward - env.compute_reward(achieved, goals[0]) + env.compute_reward(achieved, goals[1])
        # An end that the real goal caused says nothing about another goal.
        was, now = (jnp.bool_(env.is_success(achieved, goal)) for goal in goals)
        done = (real.done & ~was) | (now & bool(env.ends_on_success))
        return step._replace(reward=reward.astype(jnp.float32), done=done)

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


# Each gives the places where new goals were achieved, which are results of steps.
RULES: dict[str, Rule] = {
    "final": _final,
    "future": _future,
    "episode": _episode,
    "random": _random,
}
