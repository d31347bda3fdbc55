"""Two games of your own: Nim takes turns, and in Goofspiel both players move at once.

Run this file, or train either from the command line:

    python -m jars.train examples/custom_games.py:Nim --episodes 16 --opponent pool --out runs/nim
    python -m jars.eval runs/nim --opponent examples/custom_games.py:perfect_nim --episodes 100
    python -m jars.train examples/custom_games.py:Goofspiel --episodes 16
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

import jars
import jars.games


class Pile(NamedTuple):
    stones: jax.Array
    player: jax.Array  # the seat to move. Having this field makes a game turn-based
    rewards: jax.Array  # [2], by seat
    done: jax.Array


class Nim:
    """Take 1, 2 or 3 stones from a pile of 13. Whoever takes the last one wins."""

    num_actions = 3

    def reset(self, key: jax.Array) -> Pile:
        return Pile(jnp.int32(13), jnp.int32(0), jnp.zeros(2), jnp.bool_(False))

    def step(self, state: Pile, action: jax.Array) -> Pile:
        stones = state.stones - (action + 1)
        to_the_mover = jnp.where(jnp.arange(2) == state.player, 1.0, -1.0)
        return Pile(stones, 1 - state.player, jnp.where(stones == 0, to_the_mover, 0.0), stones == 0)

    def observe(self, state: Pile, seat: jax.Array) -> jax.Array:
        return jax.nn.one_hot(state.stones, 14)

    def legal(self, state: Pile, seat: jax.Array) -> jax.Array:
        return jnp.arange(3) < state.stones


def perfect_nim(key: jax.Array, seen: dict[str, jax.Array]) -> jax.Array:
    """A rule-based opponent. It leaves a multiple of 4 where it can."""
    return jnp.maximum(jnp.argmax(seen["observation"]) % 4 - 1, 0)


class Hands(NamedTuple):
    cards: jax.Array  # [2, 5] bool, those that each seat still holds
    prizes: jax.Array  # [5], in the order in which they come up
    round: jax.Array
    rewards: jax.Array
    done: jax.Array


class Goofspiel:
    """Prizes worth 1 to 5 come up in a random order. Each player bids a card, and the higher card wins it."""

    num_actions = 5

    def reset(self, key: jax.Array) -> Hands:
        draws = jax.random.uniform(key, (5,))
        prizes = jnp.sum(draws[:, None] > draws, axis=1)
        return Hands(jnp.ones((2, 5), bool), prizes, jnp.int32(0), jnp.zeros(2), jnp.bool_(False))

    def step(self, state: Hands, bids: jax.Array) -> Hands:
        rewards = (state.prizes[state.round] + 1.0) * jnp.sign(bids - bids[::-1])
        cards = state.cards & (jnp.arange(5) != bids[:, None])
        return Hands(cards, state.prizes, state.round + 1, rewards, state.round == 4)

    def observe(self, state: Hands, seat: jax.Array) -> dict[str, jax.Array]:
        prize = jax.nn.one_hot(state.prizes[state.round], 5)
        return {"prize": prize, "ours": state.cards[seat], "theirs": state.cards[1 - seat]}

    def legal(self, state: Hands, seat: jax.Array) -> jax.Array:
        return state.cards[seat]


def win_rate(game: Nim | Goofspiel) -> float:
    """Against the random opponent, after a short training."""
    strategy = jars.ars(num_directions=32, step_size=0.05, noise_std=0.1)
    search = jars.policy_search(jars.games.versus(game), jars.linear(), strategy, episodes=16)
    state, step = search.init(jax.random.key(0)), jax.jit(search.step)
    for _ in range(200):
        state, _ = step(state)
    return float(search.score(state, jax.random.key(1), 1000).outcomes["win_rate"].mean())


if __name__ == "__main__":
    print(f"Win rates: Nim {win_rate(Nim()):.2f}, Goofspiel {win_rate(Goofspiel()):.2f}")
