"""The rules of the race: how the entrants stand, whose turn is next, and who takes over whose policy."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

NOBODY = -1
# With these shares of a budget used, the leader starts to cool, and the finisher takes over.
_COOLING, _FINISHING = 0.7, 0.9
_COLDEST = 0.1
# A turn is this share of the work so far, within these bounds.
_TURN, _TURNS = 1 / 40, (0.25, 3.0)
# Every entrant gets this much work, and this share of the total, whatever it promises.
_LEAST_FOR_EACH = 1.0, 0.015
# The averages weigh a score by these powers of the entrant's work, so they centre on 8/9 and 2/3 of it.
_RECENT, _EARLIER = 8, 2
# As shares of the leader's score: what counts as a gain, and by how much a scout must lead PPO to pass on.
_GAIN, _GAIN_FROM_BEHIND, _LEAD = 0.01, 0.05, 0.1


class Standings(NamedTuple):
    """Scores are mean returns, less that of the first evaluation that did not diverge."""

    # For each entrant.
    work: jax.Array  # since it began, or took over another's policy
    recent: jax.Array  # an average of its scores
    earlier: jax.Array  # a slower one
    error: jax.Array  # the standard error of its last score
    mark: jax.Array  # `recent` at its last gain
    last_turn: jax.Array  # `total` at the end of that
    is_scored: jax.Array  # bool, whether it has had an evaluation, and most of its last did not diverge
    is_out: jax.Array  # bool
    line: jax.Array  # int32, with a bit for each entrant that has worked on its policy

    total: jax.Array  # the work of all turns that have ended
    last_gain: jax.Array  # `total` then
    owed: jax.Array  # the work that PPO has a claim to
    inherited: jax.Array  # the score of the last policy that PPO took over
    is_finishing: jax.Array  # bool
    used: jax.Array  # the share of the budget, from the start of cooling on, and 0 before

    # The turn under way.
    runner: jax.Array  # int32
    giver: jax.Array  # int32, whose policy the runner is about to take over, or NOBODY
    done: jax.Array
    length: jax.Array

    @property
    def leader(self) -> jax.Array:
        """Who has the best policy."""
        return jnp.where(
            self.is_scored.any(), _best(self.recent, self.is_scored), jnp.argmax(self.work).astype(jnp.int32)
        )

    @property
    def heat(self) -> jax.Array:
        """The share of its step size that the runner is to use."""
        is_finisher = self.runner == len(self.work) - 1
        first, last = jnp.where(is_finisher, jnp.array([_FINISHING, 1]), jnp.array([_COOLING, _FINISHING]))
        return jnp.clip(1 - (1 - _COLDEST) * (self.used - first) / (last - first), _COLDEST, 1)

    def having_used(self, share: float) -> "Standings":
        """Until the end is near, the budget makes no difference, and so neither does the clock."""
        return self._replace(used=jnp.float32(share if share > _COOLING else 0))


@dataclasses.dataclass(frozen=True)
class Rules:
    """The scouts have the first numbers. PPO comes next if it takes part, and the finisher is last."""

    scouts: int
    has_ppo: bool
    evaluation: float  # the work of one
    claim: float  # PPO's, for each unit of work that the scouts get. It triples while PPO leads
    patience: float  # the least work to wait for a gain

    def start(self) -> Standings:
        """The first turn is a single generation, whose score is the zero of all others."""
        zeros, zero = jnp.zeros(self._size, jnp.float32), jnp.float32(0)
        return Standings(
            **dict.fromkeys(("work", "recent", "earlier", "error", "mark", "last_turn"), zeros),
            **dict.fromkeys(("is_scored", "is_out"), jnp.zeros(self._size, bool)),
            line=1 << jnp.arange(self._size, dtype=jnp.int32),
            **dict.fromkeys(("total", "last_gain", "owed", "inherited", "used", "done", "length"), zero),
            is_finishing=jnp.bool_(False),
            runner=jnp.int32(self.scouts if self.has_ppo else 0),
            giver=jnp.int32(NOBODY),
        )

    def after_turn(self, standings: Standings, returns: jax.Array) -> Standings:
        """Takes the returns of the runner's evaluation, NaN where it diverged, and begins the next turn."""
        now = self._scored(standings, returns)
        promise = self._promise(now)
        runner, giver = self._next(now, promise)
        now = jax.tree.map(
            lambda a, b: jnp.where(giver == NOBODY, a, b), now, self._passed(now, giver, runner)
        )
        # PPO has most of the turns, so its own are long enough to make their evaluations cheap.
        least = self.evaluation * jnp.where(self._is_ppo[runner], 12, 3)
        length = jnp.maximum(jnp.clip(_TURN * now.total, *_TURNS), least).astype(jnp.float32)
        return now._replace(runner=runner, giver=giver, done=jnp.float32(0), length=length)

    def settled(self, standings: Standings) -> jax.Array:
        """How much is used of a budget whose cooling starts when patience with a lack of gains runs out."""
        wait = jnp.maximum(self.patience, standings.last_gain / 2)
        return _COOLING * (standings.total + standings.done) / (standings.last_gain + wait)

    def _scored(self, old: Standings, returns: jax.Array) -> Standings:
        has_diverged = jnp.isnan(returns)
        # An episode that diverged counts as the worst, or blowing up would pay.
        returns = jnp.where(has_diverged, returns.min(initial=0, where=~has_diverged), returns)
        who, total, score = old.runner, old.total + old.done, returns.mean()
        work = old.work[who] + old.done
        kept = jnp.where(old.is_scored[who], old.work[who] / work, 0)
        recent = score + (old.recent[who] - score) * kept**_RECENT
        # Where it started counts as a turn of its own, so that the first turn shows a gain.
        earlier = score + (old.earlier[who] - score) * jnp.where(kept > 0, kept, 0.5) ** _EARLIER
        claim = self.claim * jnp.where(self._is_ppo[old.leader] & (work > _LEAST_FOR_EACH[0]), 3, 1)
        new = old._replace(
            work=old.work.at[who].set(work),
            recent=old.recent.at[who].set(recent),
            earlier=old.earlier.at[who].set(earlier),
            error=old.error.at[who].set(returns.std() / len(returns) ** 0.5),
            is_scored=old.is_scored.at[who].set(has_diverged.mean() <= 0.25),
            last_turn=old.last_turn.at[who].set(total),
            total=total,
            owed=jnp.maximum(old.owed + old.done * jnp.where(self._is_ppo[who], -1, claim), 0),
            is_finishing=old.is_finishing & (old.used >= _FINISHING),
        )
        least = jnp.where(who == new.leader, _GAIN, _GAIN_FROM_BEHIND) * jnp.abs(new.recent[new.leader])
        has_gained = recent > old.mark[who] + least
        # PPO starts slowly and goes furthest, so its gains count even from behind. Those of cooling do not.
        counts = has_gained & (self._is_ppo[who] | (who == new.leader)) & (old.used == 0)
        return new._replace(
            mark=jnp.where(has_gained, old.mark.at[who].set(recent), old.mark),
            last_gain=jnp.where(counts, total, old.last_gain),
        )

    def _promise(self, now: Standings) -> jax.Array:
        """Where each would stand after all the work ahead, if every doubling of its work gained as much."""
        ahead = now.total * jnp.where(now.used > 0, 1 / now.used - 1, 1)
        slope = jnp.maximum(now.recent - now.earlier, 0) / jnp.log(8 / 9 / (2 / 3))
        return now.recent + slope * jnp.log((1 + ahead / jnp.maximum(now.work, 1e-9)) / (8 / 9))

    def _next(self, now: Standings, promise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The runner and the giver."""
        numbers, finisher = jnp.arange(self._size), self._size - 1
        racing = ~now.is_out & ((numbers < finisher) | now.is_finishing)
        is_open = now.used == 0
        is_stalled = now.total - now.last_gain > now.total / 4 + 1
        is_neglected = racing & (now.work < _LEAST_FOR_EACH[0] + _LEAST_FOR_EACH[1] * now.total)
        # With no gain in sight, the others get their chance.
        waiting = is_open & (is_neglected | is_stalled & racing)
        best = _best(jnp.where(now.is_scored, promise, promise.min() - 1), racing)
        runner = jnp.where(waiting.any(), _best(-now.last_turn, waiting), best)

        giver = jnp.int32(NOBODY)
        if self.has_ppo:
            ppo, scout = self.scouts, _best(now.recent, (numbers < self.scouts) & now.is_scored)
            runner = jnp.where(is_open & (now.owed > 0) & racing[ppo], ppo, runner)
            found = now.recent[scout]
            lead = jnp.maximum(_LEAD * found, 3 * jnp.hypot(now.error[scout], now.error[ppo]))
            is_ahead = now.is_scored[scout] & ((found > promise[ppo] + lead) | ~now.is_scored[ppo])
            is_news = is_ahead & (found >= 1.3 * now.inherited)
            # PPO loses ground before it gains any, so it starts again at most once as the work doubles.
            is_due = is_open & (runner == ppo) & (now.work[ppo] > now.total / 4)
            is_due &= ~(racing & (now.work < _LEAST_FOR_EACH[0]))[:ppo].any()
            giver = jnp.where(is_due & is_news, scout, giver)
        finishes = (now.used >= _FINISHING) & ~now.is_finishing & ~now.is_out[finisher]
        return jnp.where(finishes, finisher, runner), jnp.where(finishes, now.leader, giver)

    def _passed(self, now: Standings, giver: jax.Array, taker: jax.Array) -> Standings:
        score, is_ppo = now.recent[giver], self._is_ppo[taker]
        return now._replace(
            **{name: getattr(now, name).at[taker].set(score) for name in ("recent", "earlier", "mark")},
            work=now.work.at[taker].set(0),
            is_scored=now.is_scored.at[taker].set(False),
            line=now.line.at[taker].set(now.line[giver] | 1 << taker),
            inherited=jnp.where(is_ppo, score, now.inherited),
            last_gain=jnp.where(is_ppo, now.total, now.last_gain),
            is_finishing=~is_ppo,
        )

    @property
    def _size(self) -> int:
        return self.scouts + self.has_ppo + 1

    @property
    def _is_ppo(self) -> jax.Array:
        return (jnp.arange(self._size) == self.scouts) & self.has_ppo


def _best(values: jax.Array, allowed: jax.Array) -> jax.Array:
    return jnp.argmax(jnp.where(allowed, values, -jnp.inf)).astype(jnp.int32)
