"""Who sits in the other seat."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars import spaces
from jars._base.types import PyTree
from jars.acting.actor import Actor
from jars.errors import JarsError

# (key, {"observation": ..., "action_mask": ...}) -> action
Rule = Callable[[jax.Array, PyTree], jax.Array]


class Opponent(NamedTuple):
    """A player as pure functions, which may keep a memory through a game."""

    start: Callable[[jax.Array], PyTree]  # key -> its memory at the start of a game
    act: Callable[
        [PyTree, jax.Array, PyTree], tuple[PyTree, jax.Array]
    ]  # (memory, key, view) -> (memory, action)


def random_move(key: jax.Array, view: PyTree) -> jax.Array:
    """Uniform over the legal actions, from one random number."""
    counted = jnp.cumsum(view[spaces.ACTION_MASK], dtype=jnp.int32)
    place = (jax.random.uniform(key, dtype=jnp.float32) * counted[-1]).astype(jnp.int32)
    return jnp.argmax(counted > jnp.minimum(place, counted[-1] - 1)).astype(jnp.int32)


def of(player: "str | Rule | Actor | Opponent") -> Opponent:
    """The opponent that "random", a rule or a trained policy stands for."""
    if isinstance(player, Opponent):
        return player
    if isinstance(player, Actor):
        first = player.initial_state
        act = functools.partial(player.controller.act, player.params, player.scaling)
        return Opponent(lambda key: first(), lambda memory, key, view: act(memory, view))
    if isinstance(player, str) and player == "random":
        player = random_move
    if not callable(player):
        raise JarsError(f'an opponent is "random", a function or a policy from jars.load, not {player!r}')
    return Opponent(lambda key: (), lambda memory, key, view: (memory, player(key, view)))


def erratic(opponent: Opponent, random_rate: float | jax.Array) -> Opponent:
    """Plays a fraction of its moves at random. Two fixed policies would only ever play two games."""

    def act(memory: PyTree, key: jax.Array, view: PyTree) -> tuple[PyTree, jax.Array]:
        own_key, when_key, what_key = jax.random.split(key, 3)
        memory, action = opponent.act(memory, own_key, view)
        at_random = jax.random.uniform(when_key) < random_rate
        return memory, jnp.where(at_random, random_move(what_key, view), action)

    return Opponent(opponent.start, act)


def any_of(stacked: Actor, count: int | jax.Array) -> Opponent:
    """For each game, one of the first `count` policies along the leading axis of `stacked`."""

    def start(key: jax.Array) -> PyTree:
        return jax.random.randint(key, (), 0, count), stacked.initial_state()

    def act(memory: PyTree, key: jax.Array, view: PyTree) -> tuple[PyTree, jax.Array]:
        index, own = memory
        own, action = of(one_of(stacked, index)).act(own, key, view)
        return (index, own), action

    return Opponent(start, act)


def one_of(stacked: Actor, index: jax.Array) -> Actor:
    """The policy at an index along the leading axis of `stacked`."""
    return Actor(stacked.controller, *jax.tree.map(lambda x: x[index], (stacked.params, stacked.scaling)))
