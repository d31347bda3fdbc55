"""A search whose opponents are its own past selves."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jars._base import declared, keys
from jars._base.declared import COUNT, FRACTION, Settings, setting
from jars._base.types import PyTree
from jars.acting.actor import Actor
from jars.acting.normalizer import Scaling
from jars.envs.environment import Environment
from jars.games import opponents
from jars.games.protocol import Game
from jars.games.versus import against, versus
from jars.policies import Policy
from jars.search.base import Collected, Search, SearchState
from jars.search.evolution import WholeEpisodes
from jars.strategies.base import Strategy


class PoolSettings(Settings):
    """How self-play keeps its opponents."""

    pool_size: int = setting(16, COUNT, "how many of the latest are kept; the first is the starting policy")
    pool_every: int = setting(20, COUNT, "generations between additions")
    random_move_rate: float = setting(0.25, FRACTION, "the fraction of their moves that are random instead")


class Pool(NamedTuple):
    """The learner's past policies, in a ring buffer."""

    params: PyTree  # [pool_size, ...]
    scaling: Scaling  # [pool_size, ...]
    added: jax.Array  # [] int32, in all. The next goes in at this number modulo the size

    @property
    def filled(self) -> jax.Array:
        """How many places hold a policy."""
        return jnp.minimum(self.added, len(self.scaling.mean))


class _State(NamedTuple):
    pool: Pool
    key: jax.Array  # [2] uint32, for the choice of a rival
    episodes: PyTree  # the state of `WholeEpisodes`


@declared.documented(PoolSettings)
def self_play(
    game: str | Game | Environment, policy: Policy | Actor, strategy: Strategy, **settings: Any
) -> Search:
    """`policy_search` against a pool of the learner's past selves, which is part of the state.

    In each generation the whole population meets one of them, drawn uniformly, so that its returns can be
    compared. `evaluate` plays the random opponent, which stays the same from start to end.

    Args:
        game: as for `versus`.
        policy: such as `jars.mlp()`.
        strategy: such as `jars.strategies.openai_es(...)`.
        **settings: those below, and those of `policy_search`, such as `episodes` and `starts`.

    Example:
        >>> import jax, jars, jars.games
        >>> search = jars.games.self_play("pgx:tic_tac_toe", jars.linear(), jars.ars(), episodes=4)
        >>> state, info = jax.jit(search.step)(search.init(jax.random.key(0)))
    """
    own = PoolSettings(
        **{name: settings.pop(name) for name in declared.fields(PoolSettings) & settings.keys()}
    )
    episodes = WholeEpisodes.of(versus(game), policy, strategy, **settings)
    return episodes.search(_AgainstThePool(episodes, own))


class _AgainstThePool:
    """A collector that seats a past policy opposite the members, and then has `episodes` play them."""

    def __init__(self, episodes: WholeEpisodes, settings: PoolSettings) -> None:
        self._episodes, self._settings = episodes, settings
        self.population, self.play = episodes.population, episodes.play

    def init(self, key: jax.Array, state: SearchState) -> _State:
        params, scaling = jax.tree.map(
            lambda x: jnp.repeat(x[None], self._settings.pool_size, 0), self._latest(state)
        )
        return _State(Pool(params, scaling, jnp.int32(1)), key, self._episodes.init(key, state))

    def collect(self, drawn: jax.Array, state: SearchState) -> Collected:
        episodes, own = self._episodes, state.collector
        pool, (key, choice_key) = self._with_latest(own.pool, state), keys.split(own.key)
        choice = jax.random.randint(keys.threefry(choice_key), (), 0, pool.filled)
        rival = opponents.of(opponents.one_of(Actor(episodes.controller, pool.params, pool.scaling), choice))
        # The rival's parameters are traced, so they are operands of one kernel and not its constants.
        seated = against(episodes.env, opponents.erratic(rival, self._settings.random_move_rate))
        collected = dataclasses.replace(episodes, env=seated).collect(
            drawn, state._replace(collector=own.episodes)
        )
        own = _State(pool, key, collected.state.collector)
        return collected._replace(state=collected.state._replace(collector=own))

    def _with_latest(self, pool: Pool, state: SearchState) -> Pool:
        size, is_due = self._settings.pool_size, pool.added <= state.generation // self._settings.pool_every
        place = jnp.where(is_due, pool.added % size, size)
        params, scaling = jax.tree.map(
            lambda all_, one: all_.at[place].set(one, mode="drop"), pool[:2], self._latest(state)
        )
        return Pool(params, scaling, pool.added + is_due)

    def _latest(self, state: SearchState) -> tuple[PyTree, Scaling]:
        return state.params, self._episodes.controller.scaling(state.statistics)
