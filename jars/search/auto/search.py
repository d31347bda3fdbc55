"""`jars.auto`: runs the entrants' generations in the turns that the rules give them."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jars import policies
from jars._base import declared, keys
from jars._base.declared import POSITIVE, setting
from jars._base.rows import row_of, with_row
from jars._base.types import PyTree
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.envs import fingerprint
from jars.envs.environment import Env, Environment, as_environment
from jars.envs.origin import Origin
from jars.policies import Policy
from jars.search.auto import entrants, work
from jars.search.auto.entrants import Team
from jars.search.auto.standings import NOBODY, Rules, Standings
from jars.search.base import Autopilot, PlaySettings, Search, SearchInfo, SearchState, Stage, figures_of

# The episodes that score a turn.
_EPISODES, _EPISODES_ON_THE_HOST = 32, 8
# Cheaper generations are run several at a time, since the loop around a step has a cost of its own.
_LEAST_WORK = 0.02
# With a dearer step, PPO has more of the budget: evolution needs as many steps as ever.
_CHEAP_STEP = 2e-6
# For one action, the work to wait for a gain. It grows with the square root of their number.
_PATIENCE = 20.0


class AutoSettings(PlaySettings):
    """What `auto` takes."""

    observation_clip: float | None = setting(
        5.0, POSITIVE, "a bound on normalized observations", or_none=True
    )


class AutoState(NamedTuple):
    """Everything that one generation of the race hands to the next."""

    teams: tuple[SearchState, ...]  # each with a row for each of its entrants
    policies: tuple[PyTree, Scaling]  # a row for each entrant, all in the network that is saved
    standings: Standings
    level: jax.Array  # [], the first evaluation's return that is known, or until then NaN
    key: jax.Array  # [2] uint32
    generation: jax.Array  # [] int32
    params: PyTree  # the leader's
    scaling: Scaling  # likewise


def network_for(env: Environment) -> Policy:
    """The policy that `auto` trains unless it is given one. Evolution alone does better with a small one."""
    return policies.mlp(entrants.SMALL_NETWORK if env.host else (64, 64), activation="swish")


@declared.documented(AutoSettings)
def auto(
    env: Env, policy: Policy | Actor | None = None, *, mesh: Mesh | None = None, **settings: Any
) -> Search:
    """A search that needs no tuning: it races PPO against ARS at several scales of noise.

    The entrants take turns, and most go to the one whose evaluations promise most. Where ARS has found a
    better policy than PPO is heading for, PPO goes on from that. Near the end of a budget the leader's steps
    shrink, and ARS with fine noise finishes its policy. Given no budget, `jars.fit` ends the race when it no
    longer gains, and after five minutes at most.

    Args:
        env: from `jars.make`, or with Brax's interface. On the host, only ARS races.
        policy: by default a perceptron with two layers of 64 swish units, or on the host one of 32.
        mesh: devices to spread each entrant's worlds over.

    Example:
        >>> import jars
        >>> search = jars.auto(jars.make("lqr"))
        >>> search.controller.policy.recipe["hidden"]
        (64, 64)
    """
    env, own = as_environment(env), AutoSettings(**settings)
    controller = Controller.for_env(
        env, network_for(env) if policy is None else policy, own.observation_clip, raw_units=own.raw_units
    )
    teams, horizon = entrants.teams_for(env, controller, own, mesh), own.horizon or env.horizon
    episode, episodes = horizon * teams[-1].step_work, _EPISODES_ON_THE_HOST if env.host else _EPISODES
    rules = Rules(
        scouts=len(teams[0].entrants),
        has_ppo=len(teams) == 3,
        evaluation=episodes * episode,
        claim=1 + work.of_a_step(env) / _CHEAP_STEP,
        patience=_PATIENCE * controller.actions.outputs**0.5,
    )
    origin = fingerprint.origin_of(env, horizon=horizon, action_repeat=own.action_repeat or env.held_steps)
    race = _Race(teams, rules, controller, origin, episodes)

    # The loop keeps the policy with the best evaluation, so where episodes are cheap, luck is given no say.
    eval_episodes = 32 * min(max(int(0.1 / (32 * episode)), 1), 8)
    main = teams[-2]
    eval_every = min(max(math.ceil(25 * eval_episodes * episode / main.work(main.most_steps)), 10), 200)
    autopilot = Autopilot(race.having_used, race.stages, eval_every, eval_episodes)
    return Search(race.init, race.step, race.policy, race.play, race.figures, controller, autopilot)


@dataclasses.dataclass(frozen=True, eq=False)
class _Race:
    """The functions of the `Search`."""

    teams: list[Team]
    rules: Rules
    controller: Controller
    origin: Origin
    episodes: int

    def init(self, key: jax.Array, start: Actor | None = None) -> AutoState:
        key, *own = keys.split(key, len(self.teams) + 1)

        def begin(team: Team, key: jax.Array) -> tuple[SearchState, tuple[PyTree, Scaling]]:
            # A trained policy does not fit the scouts' small network.
            fits = team.search.controller.policy is self.controller.policy
            state = team.search.init(key, start if fits else None)
            return state, self._policy_of(team, state)

        states, rows = zip(
            *(
                jax.vmap(functools.partial(begin, team))(keys.split(key, len(team.entrants)))
                for team, key in zip(self.teams, own, strict=True)
            ),
            strict=True,
        )
        stacked, standings = jax.tree.map(lambda *x: jnp.concatenate(x), *rows), self.rules.start()
        first = row_of(stacked, standings.leader)
        return AutoState(states, stacked, standings, jnp.float32(jnp.nan), key, jnp.int32(0), *first)

    def step(self, state: AutoState) -> tuple[AutoState, SearchInfo]:
        old, runner = state.standings, state.standings.runner
        branches = [functools.partial(self._run, number) for number in range(len(self.teams))]
        team = jnp.array([number for number, _ in self._seats])[runner]
        states, policy, info, done, has_failed = jax.lax.switch(team, branches, state)
        stacked = with_row(state.policies, runner, policy)
        # One entrant's noise may blow up an environment that the others can learn in.
        is_out = old.is_out.at[runner].set(has_failed)
        standings = old._replace(done=old.done + done, giver=jnp.int32(NOBODY), is_out=is_out)

        def end_turn() -> tuple[Standings, jax.Array]:
            returns, level = self._returns(state, policy)
            return self.rules.after_turn(standings, returns), level

        is_over = (standings.done >= standings.length) | has_failed
        standings, level = jax.lax.cond(is_over, end_turn, lambda: (standings, state.level))
        leader = standings.leader
        own = {"entrant": runner, "stages": standings.line[leader], "settled": self.rules.settled(standings)}
        is_hopeless = has_failed & ((state.generation == 0) | is_out[:-1].all())
        return (
            AutoState(
                states, stacked, standings, level, state.key, state.generation + 1, *row_of(stacked, leader)
            ),
            info._replace(metrics=info.metrics | own, is_hopeless=is_hopeless),
        )

    def policy(self, state: AutoState) -> Actor:
        return Actor(self.controller, state.params, state.scaling, self.origin)

    @property
    def play(self) -> Any:
        return self.teams[-1].search.play

    def figures(self, info: SearchInfo) -> dict[str, Any]:
        figures, bits = figures_of(info), int(info.metrics["stages"])
        # Only PPO has these.
        figures = {
            name: x for name, x in figures.items() if x is not None or name not in ("loss", "kl", "noise_std")
        }
        stages = [number for number in range(len(self._seats)) if bits >> number & 1]
        return figures | {"entrant": int(info.metrics["entrant"]), "stages": stages}

    def having_used(self, state: AutoState, share: float) -> AutoState:
        return state._replace(standings=state.standings.having_used(share))

    def stages(self, state: AutoState, line: Mapping[str, Any]) -> list[Stage]:
        def stage(team: int, place: int) -> Stage:
            name, settings = self.teams[team].entrants[place]
            return Stage(name, settings | {"iterations": max(int(state.teams[team].generation[place]), 1)})

        return [stage(*self._seats[number]) for number in line["stages"]]

    def _run(self, number: int, state: AutoState) -> tuple[PyTree, ...]:
        """Some generations of the runner, who is in this team. All teams give the same shapes."""
        team, standings = self.teams[number], state.standings
        place = standings.runner - self._seats.index((number, 0))
        own = row_of(state.teams[number], place)
        if number:
            taken = team.having_taken(own, *row_of(state.policies, standings.giver))
            own = jax.tree.map(functools.partial(jnp.where, standings.giver == NOBODY), own, taken)
        own, infos = self._generations[number](own, place, standings.heat)
        states = list(state.teams)
        states[number] = with_row(states[number], place, own)
        done = team.work(infos.env_steps.astype(jnp.float32)).sum()
        has_failed = jnp.isnan(infos.returns).all(1).any()
        return tuple(states), self._policy_of(team, own), self._alike(state, team, infos), done, has_failed

    @functools.cached_property
    def _seats(self) -> list[tuple[int, int]]:
        """Each entrant's team, and its place in that."""
        return [(number, place) for number, x in enumerate(self.teams) for place in range(len(x.entrants))]

    @functools.cached_property
    def _generations(self) -> list[Any]:
        """For each team. Under `jit`, each is traced once."""

        def several(team: Team, state: SearchState, *how: jax.Array) -> tuple[SearchState, SearchInfo]:
            count = max(int(_LEAST_WORK / team.work(team.most_steps)), 1)
            return jax.lax.scan(lambda state, _: team.step(state, *how), state, length=count)

        return [jax.jit(functools.partial(several, team)) for team in self.teams]

    def _alike(self, state: AutoState, team: Team, infos: SearchInfo) -> SearchInfo:
        """The counts of all these generations and the rest of the last, in PPO's shapes if it races."""
        how = state.standings.runner, state.standings.heat
        like = jax.eval_shape(self._generations[-2], row_of(state.teams[-2], 0), *how)[1]

        def merged(x: jax.Array, like: Any) -> jax.Array:
            return x.sum(0, dtype=jnp.int32) if x.dtype == np.int32 else jnp.resize(x[-1], like.shape[1:])

        unknown = {name: jnp.full(1, jnp.nan, jnp.float32) for name in like.metrics}
        infos = infos._replace(
            returns=infos.returns + team.reward_shift * infos.lengths,
            metrics=unknown | infos.metrics,
            tied=None,
            is_hopeless=None,
        )
        return jax.tree.map(merged, infos, like._replace(tied=None, is_hopeless=None))

    def _returns(self, state: AutoState, policy: tuple[PyTree, Scaling]) -> tuple[jax.Array, jax.Array]:
        """Those of an evaluation less the level, and the level. All have the same starts, so luck cancels."""
        scores = self.play(*policy, state.key, self.episodes)
        level = jnp.where(jnp.isnan(state.level), jnp.nanmean(scores.returns), state.level)
        return (scores.returns - level) + scores.remainders, level

    def _policy_of(self, team: Team, state: SearchState) -> tuple[PyTree, Scaling]:
        actor = team.search.policy(state)
        return self.controller.adopt(actor), actor.scaling
