"""A search whose opponents are its own past selves."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jars._base import keys
from jars._base.types import PyTree
from jars.acting.actor import Actor
from jars.acting.normalizer import Scaling
from jars.envs.environment import Environment
from jars.errors import check_count, check_fraction
from jars.games import opponents
from jars.games.protocol import Game
from jars.games.versus import against, versus
from jars.policies import Policy
from jars.rollout.population import Scores, SearchInfo
from jars.search.evolution import Search, policy_search
from jars.strategies.base import Strategy


class Pool(NamedTuple):
    """The learner's past policies, in a ring buffer."""

    params: PyTree  # [pool_size, ...]
    scaling: Scaling  # [pool_size, ...]
    added: jax.Array  # [] int32, in all. The next goes in at this number modulo the size

    @property
    def filled(self) -> jax.Array:
        """How many places hold a policy."""
        return jnp.minimum(self.added, len(self.scaling.mean))


class SelfPlayState(NamedTuple):
    """The learner's search, and the pool that it plays against."""

    search: PyTree
    pool: Pool
    key: jax.Array  # [2] uint32

    @property
    def params(self) -> PyTree:
        """The learner's current parameters."""
        return self.search.params

    @property
    def generation(self) -> jax.Array:
        """How many generations the learner has had."""
        return self.search.generation


def self_play(
    game: str | Game | Environment,
    policy: Policy,
    strategy: Strategy,
    *,
    pool_size: int = 16,
    pool_every: int = 20,
    random_move_rate: float = 0.25,
    **options: Any,
) -> Search:
    """`policy_search` against a pool of the learner's past selves, which is part of the state.

    In each generation the whole population meets one of them, drawn uniformly, so that its returns can be
    compared. `evaluate` plays the random opponent, which stays the same from start to end.

    Args:
        game: as for `versus`.
        policy: such as `jars.mlp()`.
        strategy: such as `jars.strategies.openai_es(...)`.
        pool_size: how many of the latest are kept. The first is the starting policy.
        pool_every: generations between additions.
        random_move_rate: the fraction of their moves that are random instead.
        options: for `policy_search`, such as `episodes` and `starts`.

    Example:
        >>> import jax, jars, jars.games
        >>> search = jars.games.self_play("pgx:tic_tac_toe", jars.linear(), jars.ars(), episodes=4)
        >>> state, info = jax.jit(search.step)(search.init(jax.random.key(0)))
    """
    check_count("pool_size", pool_size)
    check_count("pool_every", pool_every)
    check_fraction("random_move_rate", random_move_rate)
    env = versus(game)
    yardstick = policy_search(env, policy, strategy, **options)

    def init(key: jax.Array, start: Actor | None = None) -> SelfPlayState:
        search_key, key = keys.split(key)
        state = yardstick.init(search_key, start)
        first = yardstick.policy(state)
        params, scaling = jax.tree.map(
            lambda x: jnp.repeat(x[None], pool_size, 0), (first.params, first.scaling)
        )
        return SelfPlayState(state, Pool(params, scaling, jnp.int32(1)), key)

    def step(state: SelfPlayState) -> tuple[SelfPlayState, SearchInfo]:
        pool, (key, choice_key) = state.pool, keys.split(state.key)
        past = Actor(actor(state).controller, pool.params, pool.scaling)
        choice = jax.random.randint(keys.threefry(choice_key), (), 0, pool.filled)
        rival = opponents.of(opponents.one_of(past, choice))
        # The rival's parameters are traced, so they are operands of one kernel and not its constants.
        seated = against(env, opponents.erratic(rival, random_move_rate))
        stepped, info = policy_search(seated, policy, strategy, **options).step(state.search)

        latest, due = yardstick.policy(stepped), stepped.generation % pool_every == 0
        place = jnp.where(due, pool.added % pool_size, pool_size)
        params, scaling = jax.tree.map(
            lambda all_, one: all_.at[place].set(one, mode="drop"), pool[:2], (latest.params, latest.scaling)
        )
        return SelfPlayState(stepped, Pool(params, scaling, pool.added + due), key), info

    def actor(state: SelfPlayState) -> Actor:
        return yardstick.policy(state.search)

    def score(state: SelfPlayState, key: jax.Array, episodes: int) -> Scores:
        return yardstick.score(state.search, key, episodes)

    return Search(init, step, actor, score)
