"""Runs a population: each device draws its own members, plays their episodes, and shares the results."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jars._base import keys, sums
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Moments, OffsetScaling, Scaling, Statistics
from jars.envs.environment import Environment
from jars.errors import check_count
from jars.rollout import devices
from jars.rollout import episodes as rollout

# Members with the same number start their episodes from the same states.
START_GROUPS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "independent": lambda member: member,
    "paired": lambda member: member // 2,
    "shared": jnp.zeros_like,
}

# A starting policy's statistics count as this many full generations. With no weight, the first generation
# would replace them and so change how the policy acts; with all of it they could never follow a new gait.
START_GENERATIONS = 100


class SearchInfo(NamedTuple):
    """What one generation reports."""

    returns: jax.Array  # [population], shifted but never scaled; NaN for a member that diverged
    lengths: jax.Array  # [population], the mean length of a member's episodes
    env_steps: jax.Array  # [] int32, in this generation, none after an episode's end
    diverged: jax.Array  # [] int32, how many members did
    metrics: dict[str, jax.Array]  # other numbers to log, such as the means of the environment's outcomes
    remainders: jax.Array | None = None  # [population], what float32 leaves out of `returns`


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scores:
    """Of each episode of an evaluation, NaN where it diverged. It unpacks to `returns, outcomes`."""

    returns: jax.Array  # [episodes], unshifted
    outcomes: dict[str, jax.Array]  # [episodes] each; see `Env`
    remainders: jax.Array | None = None  # [episodes], what float32 leaves out of `returns`

    def __iter__(self) -> Iterator[Any]:
        return iter((self.returns, self.outcomes))


class Results(NamedTuple):
    """How a population did. The moments have a row for each device, and the rest one for each member."""

    returns: jax.Array
    remainders: jax.Array
    steps: jax.Array
    fitness: Any  # a `Sum`, for the strategy; until the devices have shared it, None if it is the return
    outcomes: dict[str, jax.Array]
    recording: rollout.Recording | None
    moments: Moments
    return_moments: Moments | None


class Population(NamedTuple):
    """How many members a generation has, and how their episodes are played."""

    size: int
    horizon: int
    episodes: int = 1
    starts: str = "independent"
    reward_shift: float = 0.0
    mesh: Mesh | None = None
    axis_name: str | None = None

    def first_policy(
        self, controller: Controller, key: jax.Array, start: Actor | None
    ) -> tuple[PyTree, Statistics]:
        """The parameters and statistics that a search starts from: new ones, or those of `start`."""
        if start is None:
            return controller.init(keys.threefry(key)), normalizer.init(controller.num_features)
        samples = START_GENERATIONS * self.size * self.episodes * self.horizon
        return controller.adopt(start), controller.statistics(start.scaling, samples)

    def play(
        self,
        draw: Callable,
        run: rollout.Evaluate,
        centre: PyTree,
        scaling: Scaling | OffsetScaling,
        key: jax.Array,
        /,
        **options: PyTree,
    ) -> tuple[PyTree, Results]:
        """Plays every member, and returns what `draw` carried along with the results.

        Args:
            draw: `(*centre, members' numbers) -> (their parameters, anything that all devices agree on)`.
            run: plays a batch of episodes with the generation's frozen `scaling`, and any `options`.
            centre: the arrays that `draw` needs.
            key: decides the start states.
        """

        def on_device(members: jax.Array, shared: PyTree) -> tuple[PyTree, Results]:
            centre, scaling, key, options = shared
            params, carried = draw(*centre, jnp.minimum(members, self.size - 1))
            groups = START_GROUPS[self.starts](members)[:, None] * self.episodes + jnp.arange(self.episodes)
            played = run(
                jax.tree.map(lambda x: jnp.repeat(x, self.episodes, axis=0), params),
                scaling,
                jax.vmap(jax.random.fold_in, (None, 0))(keys.threefry(key), groups.ravel()),
                jnp.repeat(jnp.where(members < self.size, jnp.int32(self.horizon), 0), self.episodes),
                **options,
            )
            return carried, self._summarize(played)

        # In one form, so that training and evaluation share a kernel.
        scaling = OffsetScaling(*scaling, jnp.float32(0)) if isinstance(scaling, Scaling) else scaling
        shared = centre, scaling, keys.words(key), options
        carried, results = devices.spread(
            on_device, self.size, shared, mesh=self.mesh, axis_name=self.axis_name
        )
        by_member = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: self.size], results[:-2])
        results = Results._make((*by_member, *results[-2:]))
        # A reward of -inf is reported as divergence, but to a strategy it is the worst there is.
        returns, worst = results.returns, jnp.isneginf(results.returns)
        fitness = results.fitness or sums.Sum(returns, results.remainders)
        fitness = fitness._replace(value=jnp.where(worst, returns, fitness.value))
        return carried, results._replace(returns=jnp.where(worst, jnp.nan, returns), fitness=fitness)

    def report(self, results: Results, **metrics: jax.Array) -> SearchInfo:
        """A generation's info, with any further metrics."""
        returns, steps = results.returns, results.steps
        outcomes = dict(results.outcomes)
        for name in filter(outcomes.__contains__, rollout.SHORTFALLS):
            metrics[name] = jnp.nansum(outcomes.pop(name)) * self.episodes
        means = {f"population_{name}": jnp.nanmean(values) for name, values in outcomes.items()}
        lengths, diverged = steps.astype(jnp.float32) / self.episodes, jnp.isnan(returns).sum(dtype=jnp.int32)
        return SearchInfo(
            returns, lengths, steps.sum(dtype=jnp.int32), diverged, means | metrics, results.remainders
        )

    @staticmethod
    def scores(results: Results, *, shortfalls: bool = False) -> Scores:
        """Each member's return and outcomes. `shortfalls` adds the physics' own to the outcomes."""
        kept = {k: v for k, v in results.outcomes.items() if shortfalls or k not in rollout.SHORTFALLS}
        return Scores(results.returns, kept, results.remainders)

    def _summarize(self, played: rollout.Episode) -> Results:
        """From episodes to members. One episode that diverges takes its member's others with it."""
        episodes = self.episodes
        rewards, steps, diverged = (x.reshape(-1, episodes) for x in played[:3])
        diverged = diverged.any(1)
        keep = ~jnp.repeat(diverged, episodes)

        def by_member(totals: sums.Sum) -> sums.Sum:
            totals = jax.tree.map(lambda x: x.reshape(-1, episodes), totals)
            value, remainder = sums.mean(totals)
            return sums.Sum(jnp.where(diverged, jnp.nan, value), jnp.where(diverged, 0, remainder))

        totals = sums.Sum(
            played.total_reward,
            jnp.zeros_like(played.total_reward) if played.remainder is None else played.remainder,
        )
        if isinstance(self.reward_shift, jax.Array) or self.reward_shift:
            totals = sums.add_product(totals, -self.reward_shift, played.steps)
        returns, remainders = by_member(totals)
        fitness = return_moments = None
        if played.scaled is not None:
            fitness = by_member(played.scaled.total)
            return_moments = normalizer.pool(played.scaled.moments, keep)
        returns = jnp.where(jnp.isneginf(rewards).any(1), -jnp.inf, returns)
        moments = normalizer.pool(played.moments, keep)
        # A shortfall of the physics may be why a member diverged, so it still counts.
        outcomes = {
            name: jnp.where(
                diverged & (name not in rollout.SHORTFALLS), jnp.nan, x.reshape(-1, episodes).mean(1)
            )
            for name, x in (played.outcomes or {}).items()
        }
        steps = steps.sum(1, dtype=jnp.int32)
        return Results(
            returns, remainders, steps, fitness, outcomes, played.recording, moments, return_moments
        )


def evaluator_for(env: Environment, controller: Controller, **options: Any) -> rollout.Evaluate:
    """How a batch of episodes runs: in JAX, in worker processes, or in the environment's own way."""
    if env.host:
        # It loads Gymnasium.
        from jars.rollout.host.evaluator import evaluator

        return evaluator(env, controller, **options)
    return rollout.evaluator(env, controller, **options)


def scores_of(
    run: rollout.Evaluate,
    actor: Actor,
    key: jax.Array,
    episodes: int,
    horizon: int,
    mesh: Mesh | None = None,
    *,
    shortfalls: bool = False,
    **options: PyTree,
) -> Scores:
    """Plays episodes of one unperturbed policy. `shortfalls` adds the physics' own to the outcomes."""
    check_count("episodes", episodes)

    def draw(params: PyTree, numbers: jax.Array) -> tuple[PyTree, None]:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (len(numbers), *x.shape)), params), None

    copies = Population(episodes, horizon, mesh=mesh)
    _, results = copies.play(draw, run, (actor.params,), actor.scaling, key, **options)
    return copies.scores(results, shortfalls=shortfalls)
