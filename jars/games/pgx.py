"""The two-player games of Pgx."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jars.envs import foreign
from jars.errors import JarsError, among


class PgxState(NamedTuple):
    """Pgx's own state, with the players numbered by seat."""

    inner: Any
    first: jax.Array  # Pgx's number for whoever moved first, which it draws at random. That is seat 0
    key: jax.Array

    @property
    def player(self) -> jax.Array:
        """The seat to move."""
        return (self.inner.current_player != self.first).astype(jnp.int32)

    @property
    def rewards(self) -> jax.Array:
        """What the last move paid to seats 0 and 1."""
        return jnp.where(self.first == 0, self.inner.rewards, self.inner.rewards[::-1])

    @property
    def done(self) -> jax.Array:
        """Whether the game is over."""
        return self.inner.terminated | self.inner.truncated


class PgxGame:
    """Pgx shows a position only to the player to move, and only that player's view is ever acted on."""

    def __init__(self, name: str) -> None:
        pgx = foreign.imported("pgx", f"pgx:{name}", "pgx")
        name = among("Pgx game", name, pgx.available_envs())
        self._env = pgx.make(name)
        if self._env.num_players != 2:
            raise JarsError(f"pgx:{name} is for {self._env.num_players}, and jars plays games of two players")
        self.num_actions = jax.eval_shape(self._env.init, jax.random.PRNGKey(0)).legal_action_mask.size

    def reset(self, key: jax.Array) -> PgxState:
        """The opening position."""
        key, start_key = jax.random.split(key)
        # Pgx's code mixes integer types that are the same only outside JAX's 64-bit mode.
        with jax.enable_x64(False):
            inner = self._env.init(start_key)
        return PgxState(inner, inner.current_player, key)

    def step(self, state: PgxState, action: jax.Array) -> PgxState:
        """The position after the player to move takes an action."""
        key, chance_key = jax.random.split(state.key)
        with jax.enable_x64(False):
            return PgxState(self._env.step(state.inner, action, chance_key), state.first, key)

    def observe(self, state: PgxState, seat: jax.Array) -> jax.Array:
        """The position as the player to move sees it."""
        return state.inner.observation

    def legal(self, state: PgxState, seat: jax.Array) -> jax.Array:
        """A flag for each action that the player to move may take."""
        return state.inner.legal_action_mask
