"""Evolution: each member of a strategy's population plays whole episodes, and its return is its fitness."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jars._base import counts, keys, sums
from jars._base.declared import COUNT, FRACTION, NUMBER, POSITIVE, SWITCH, documented, one_of, setting
from jars._base.types import PyTree
from jars.acting import factored, normalizer
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling, Statistics
from jars.envs import fingerprint
from jars.envs.environment import Env, Environment, as_environment
from jars.errors import JarsError, check_count
from jars.policies import Policy
from jars.rollout import devices
from jars.rollout.batch import Rollout, rollout_of
from jars.rollout.population import START_GROUPS, Population, Scores, scores_of
from jars.rollout.segment import Behaviour
from jars.search.base import Collected, Collector, PlaySettings, Search, SearchInfo, SearchState, compose
from jars.strategies import directions
from jars.strategies.base import Strategy, check_strategy


class EpisodeSettings(PlaySettings):
    """How the members of a strategy play their episodes."""

    reward_shift: float | None = setting(
        None, NUMBER, "taken off each reward in training (default: the task's)"
    )
    scale_rewards: bool = setting(False, SWITCH, "divide rewards by the deviation of the discounted return")
    reward_discount: float = setting(0.99, FRACTION, "the discount of that return")
    reward_clip: float | None = setting(10.0, POSITIVE, "a bound on scaled rewards", or_none=True)
    episodes: int = setting(1, COUNT, "how many episodes make up a member's return")
    starts: str = setting(
        "independent",
        one_of("starts", START_GROUPS),
        "who shares start states: independent, paired or shared",
    )


@documented(EpisodeSettings)
def policy_search(env: Env, policy: Policy | Actor, strategy: Strategy, **settings: Any) -> Search:
    """Trains `policy` in `env` by `strategy`. `step` is pure: use it under `jit`, `scan` or `vmap`.

    Args:
        env: from `jars.make`, or any object with Brax's `reset`, `step` and `action_size`.
        policy: such as `jars.linear()`. A trained policy lends its network and its way to map outputs.
        strategy: such as `jars.ars(...)`.
        **settings: those below, and three more. `eval_horizon` is the horizon of `score` and `evaluate`,
            if it differs. `mesh` has devices to spread the population over, and `axis_name` names an
            enclosing `pmap` or `shard_map` for that.

    Example:
        >>> import jax, jars
        >>> search = jars.policy_search(jars.make("swimmer"), jars.linear(), jars.ars(num_directions=4))
        >>> state, info = jax.jit(search.step)(search.init(jax.random.key(0)))
        >>> info.returns.shape
        (8,)
    """
    return WholeEpisodes.of(as_environment(env), policy, strategy, **settings).search()


@dataclasses.dataclass(frozen=True, eq=False)
class WholeEpisodes:
    """The collector for a strategy. Its state is the statistics of the return, where rewards are scaled."""

    env: Environment
    controller: Controller
    strategy: Strategy
    population: Population
    settings: EpisodeSettings
    eval_horizon: int

    @classmethod
    def of(
        cls,
        env: Environment,
        policy: Policy | Actor,
        strategy: Strategy,
        *,
        eval_horizon: int | None = None,
        mesh: Mesh | None = None,
        axis_name: str | None = None,
        **given: Any,
    ) -> "WholeEpisodes":
        """Checks the arguments of `policy_search`, and fills in the task's own."""
        check_strategy(strategy)
        settings = EpisodeSettings(**given)
        horizon = settings.horizon or env.horizon
        check_count("eval_horizon", eval_horizon := horizon if eval_horizon is None else eval_horizon)
        devices.check(mesh)
        if mesh is not None and axis_name is not None:
            raise JarsError("give either mesh or axis_name, not both")
        shift = env.reward_shift if settings.reward_shift is None else settings.reward_shift
        size, episodes = strategy.population_size, settings.episodes
        population = Population(size, horizon, episodes, settings.starts, shift, mesh, axis_name)
        if population.most_steps >= 2**31:
            raise JarsError(
                f"{size * episodes} episodes of {horizon} steps pass the limit of 2^31 a generation"
            )
        controller = Controller.for_env(env, policy, settings.observation_clip, raw_units=settings.raw_units)
        controller.check_size()
        settings = dataclasses.replace(settings, action_repeat=settings.action_repeat or env.held_steps)
        return cls(env, controller, strategy, population, settings, eval_horizon)

    def search(self, collector: Collector | None = None) -> Search:
        """The search in which the strategy learns from this collector, or from one that is built on it."""
        repeat, normalize = self.settings.action_repeat, self.settings.normalize
        origin = fingerprint.origin_of(self.env, horizon=self.eval_horizon, action_repeat=repeat)
        # It refuses settings that the environment cannot follow.
        _ = self.rollout
        return compose(
            self.controller, collector or self, _Evolution(self.strategy), origin, normalize=normalize
        )

    def varied(self, strategy: Strategy, *, normalize: bool, reward_shift: float) -> "WholeEpisodes":
        """A collector with the same rollout, for a strategy of the same population and rank."""
        settings = dataclasses.replace(self.settings, normalize=normalize)
        population = self.population._replace(reward_shift=reward_shift)
        other = dataclasses.replace(self, strategy=strategy, population=population, settings=settings)
        vars(other)["rollout"] = self.rollout
        return other

    @functools.cached_property
    def rollout(self) -> Rollout:
        """It serves training and evaluation."""
        controller, settings = self.controller, self.settings
        if self._low_rank:
            controller = dataclasses.replace(controller, policy=factored.on_offsets(controller.policy))
        return rollout_of(self.env, controller, settings.action_repeat or 1, strict=settings.strict)

    def init(self, key: jax.Array, state: SearchState) -> Statistics | None:
        """See `Collector`."""
        return normalizer.init(1) if self.settings.scale_rewards else None

    def collect(self, drawn: jax.Array, state: SearchState) -> Collected:
        """See `Collector`."""
        settings, returns, low_rank = self.settings, state.collector, self._low_rank
        behaviour = Behaviour(
            params=(keys.threefry(drawn[0]), state.learner),
            scaling=self.controller.exploring(self._for_members(state), settings.normalize),
            reward_scaling=returns
            and normalizer.reward_scaling(
                returns, self.population.reward_shift, settings.reward_clip, settings.reward_discount
            ),
            shared=low_rank and state.params,
        )
        ask = low_rank.offsets if low_rank else self.strategy.ask
        asked, results = self.population.play(
            self.rollout.episodes,
            lambda given, members: ask(given[0], given[1], members),
            behaviour,
            drawn[1],
        )
        if results.return_moments:
            returns = normalizer.update(returns, normalizer.pool(results.return_moments))
        return Collected(
            state._replace(learner=asked, collector=returns),
            results.fitness or results.returns,
            normalizer.pool(results.moments),
            SearchInfo.of(self.population, results),
        )

    def play(self, params: PyTree, scaling: Scaling, key: jax.Array, episodes: int) -> Scores:
        """See `Collector`."""
        behaviour = Behaviour(params, scaling)
        if self._low_rank:
            # As offsets of zero, it shares the kernel of training, and is not copied for each episode.
            behaviour = Behaviour(self._low_rank.no_offsets(params), scaling, shared=params)
        return scores_of(
            self.rollout.episodes, behaviour, key, episodes, self.eval_horizon, self.population.mesh
        )

    @property
    def _low_rank(self) -> directions.LowRankAsk | None:
        ask = self.strategy.ask
        return ask if isinstance(ask, directions.LowRankAsk) and not self.env.host else None

    def _for_members(self, state: SearchState) -> Statistics:
        """The second generation stands in for the paper's first: it takes no mean off.

        Blind twins mirror each other, so their mean may be the very start state. Centred on that, a policy
        with no bias would never act.
        """
        if self.settings.raw_units or not self.settings.normalize:
            return state.statistics
        # A starting policy's statistics weigh more than one generation's.
        is_new = counts.to_float(state.statistics.samples) <= self.population.most_steps
        choose = functools.partial(jnp.where, is_new & (state.generation == 1))
        return jax.tree.map(choose, normalizer.about_zero(state.statistics), state.statistics)


@dataclasses.dataclass(frozen=True)
class _Evolution:
    """A strategy as a learner."""

    strategy: Strategy

    def init(self, key: jax.Array, params: PyTree) -> PyTree:
        return self.strategy.init(params)

    def learn(self, key: jax.Array, collected: Collected, scaling: Scaling) -> tuple[PyTree, SearchInfo]:
        fitness: sums.Sum = collected.experience
        is_relative = getattr(self.strategy, "is_relative", False)
        values = sums.less(fitness, sums.level_of(fitness.value) if is_relative else 0)
        # A strategy that tries directions learns only from what differs between twins.
        pairs = values.reshape(-1, len(values) if len(values) % 2 else 2)
        info = collected.info._replace(tied=jnp.all(pairs == pairs[:, :1]))
        return self.strategy.tell(collected.state.learner, values), info
