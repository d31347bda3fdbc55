"""Several searches from different seeds, of which the best goes on."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import keys, sums
from jars._base.rows import row_of, with_row
from jars._base.types import PyTree
from jars.acting.actor import Actor
from jars.errors import JarsError, check_count
from jars.search.base import Search, SearchInfo


class RaceState(NamedTuple):
    """Every entrant's search, and how they stand."""

    entrants: PyTree  # the searches' states, stacked
    scores: jax.Array  # [entrants], recent mean returns less `level`; -inf before a turn and once out
    order: jax.Array  # [entrants] int32, from best to worst at the end of the last round
    generation: jax.Array  # [] int32, how many steps the race has taken
    params: PyTree  # the leader's
    level: jax.Array  # [], the first generation's return, where that dwarfs what members differ by


def race(search: Search, *, entrants: int, turn_iterations: int = 100, side_by_side: bool = False) -> Search:
    """Runs `search` from several seeds, and keeps the best by successive halving.

    In a round each entrant has one turn, and then the worse half drops out. The last one left goes on
    for good. They are compared by their populations' mean shifted return over about the last tenth of a
    turn, and `policy` and `evaluate` use the one that leads. A step is still one generation of one
    entrant, which has its own statistics and its own place in any schedule.

    Args:
        search: any search, such as one from `policy_search`.
        entrants: how many start. A power of two, n, takes 2n - 2 turns to settle.
        turn_iterations: generations in a turn: enough to tell a good gait from a poor one.
        side_by_side: for an accelerator, where many entrants take no longer than one. A step is then a
            generation of every entrant, none drops out, and each field of the info has a leading axis
            of entrants.

    Example:
        >>> import jax, jars
        >>> search = jars.policy_search(jars.make("lqr"), jars.linear(), jars.ars(), horizon=20)
        >>> search = jars.race(search, entrants=4, turn_iterations=10)
        >>> state, info = jax.jit(search.step)(search.init(jax.random.key(0)))
    """
    if search.autopilot:
        raise JarsError("auto is a race already, and cannot enter another", "entrants")
    check_count("entrants", entrants)
    check_count("turn_iterations", turn_iterations)
    places, kept = _turns(entrants)
    rate = min(10 / turn_iterations, 1.0)

    def init(key: jax.Array, start: Actor | None = None) -> RaceState:
        states = jax.vmap(lambda key: search.init(key, start))(keys.split(key, entrants))
        scores, order = jnp.full(entrants, -jnp.inf, jnp.float32), jnp.arange(entrants, dtype=jnp.int32)
        return RaceState(states, scores, order, jnp.int32(0), row_of(states, 0).params, jnp.float32(0))

    def level_for(state: RaceState, info: SearchInfo) -> jax.Array:
        return jnp.where(state.generation == 0, sums.level_of(info.returns), state.level).astype(jnp.float32)

    def recent_score(before: jax.Array, info: SearchInfo, level: jax.Array) -> jax.Array:
        returns = (info.returns - level) + info.remainders
        # A member that diverged counts as the worst, or blowing up would pay.
        now = jnp.where(jnp.isnan(returns), jnp.nanmin(returns), returns).mean().astype(jnp.float32)
        recent = jnp.where(jnp.isfinite(before), before + rate * (now - before), now)
        return jnp.where(jnp.isnan(recent), -jnp.inf, recent)

    def step_all(state: RaceState) -> tuple[RaceState, SearchInfo]:
        states, infos = jax.vmap(search.step)(state.entrants)
        level = level_for(state, infos)
        scores = jax.vmap(recent_score, (0, 0, None))(state.scores, infos, level)
        return _race_state(states, scores, state.order, state.generation + 1, level), infos

    def step_one(state: RaceState) -> tuple[RaceState, SearchInfo]:
        turn = jnp.minimum(state.generation // turn_iterations, len(places) - 1)
        runner = state.order[jnp.asarray(places)[turn]]
        stepped, info = search.step(row_of(state.entrants, runner))
        states = with_row(state.entrants, runner, stepped)

        level = level_for(state, info)
        scores = state.scores.at[runner].set(recent_score(state.scores[runner], info, level))

        generation = state.generation + 1
        staying = jnp.where(generation % turn_iterations == 0, jnp.asarray(kept)[turn], 0)
        order = jnp.where(staying > 0, state.order[jnp.argsort(-scores[state.order])], state.order)
        scores = jnp.where((staying > 0) & (jnp.argsort(order) >= staying), -jnp.inf, scores)
        return _race_state(states, scores, order, generation, level), info._replace(
            metrics={**info.metrics, "entrant": runner}
        )

    def figures(info: SearchInfo) -> dict[str, Any]:
        if not side_by_side:
            return search.figures(info) | {"entrant": int(info.metrics["entrant"])}
        each = [search.figures(row_of(info, entrant))["mean_return"] for entrant in range(entrants)]
        return search.figures(info) | {"entrant_returns": each}

    step = step_all if side_by_side else step_one
    return search._replace(init=init, step=step, policy=lambda x: search.policy(_leader(x)), figures=figures)


def _turns(entrants: int) -> tuple[np.ndarray, np.ndarray]:
    """For each turn, whose it is, as a place in the order, and how many stay if it ends a round (or 0)."""
    places: list[int] = []
    kept: list[int] = []
    while entrants > 1:
        places += range(entrants)
        kept += [0] * (entrants - 1) + [entrants := (entrants + 1) // 2]
    return np.array([*places, 0], np.int32), np.array([*kept, 0], np.int32)


def _race_state(
    entrants: PyTree, scores: jax.Array, order: jax.Array, generation: jax.Array, level: jax.Array
) -> RaceState:
    state = RaceState(entrants, scores, order, generation, None, level)
    return state._replace(params=_leader(state).params)


def _leader(state: RaceState) -> PyTree:
    return row_of(state.entrants, state.order[jnp.argmax(state.scores[state.order])])
