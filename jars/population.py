"""Runs a population: each device draws its own members, plays their episodes, and shares the results."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jars import devices, keys, normalizer, rollout
from jars.actor import Actor, Controller
from jars.envs.spec import spec_of
from jars.errors import check_count
from jars.normalizer import Moments, Scaling, Statistics
from jars.types import Env, PyTree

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


class Scores(NamedTuple):
    """Of each episode of an evaluation, NaN where it diverged."""

    returns: jax.Array  # [episodes], unshifted
    outcomes: dict[str, jax.Array]  # [episodes] each; see `Env`

    @classmethod
    def of(cls, played: rollout.Episode) -> "Scores":
        """The scores of a batch of episodes."""
        scores = cls(played.total_reward, played.outcomes or {})
        return jax.tree.map(lambda x: jnp.where(played.diverged, jnp.nan, x), scores)


class Results(NamedTuple):
    """How a population did. The moments have a row for each device, and the rest one for each member."""

    returns: jax.Array
    steps: jax.Array
    fitness: Any  # what the strategy is told; until the devices have shared it, None if it is the return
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
        scaling: Scaling,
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

        shared = centre, scaling, keys.words(key), options
        carried, results = devices.spread(
            on_device, self.size, shared, mesh=self.mesh, axis_name=self.axis_name
        )
        by_member = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: self.size], results[:5])
        results = Results._make((*by_member, *results[5:]))
        # A reward of -inf is reported as divergence, but to a strategy it is the worst there is.
        returns, worst = results.returns, jnp.isneginf(results.returns)
        fitness = returns if results.fitness is None else jnp.where(worst, returns, results.fitness)
        return carried, results._replace(returns=jnp.where(worst, jnp.nan, returns), fitness=fitness)

    def report(self, results: Results, **metrics: jax.Array) -> SearchInfo:
        """A generation's info, with any further metrics."""
        returns, steps = results.returns, results.steps
        outcomes = dict(results.outcomes)
        for name in filter(outcomes.__contains__, rollout.SHORTFALLS):
            metrics[name] = jnp.nansum(outcomes.pop(name)) * self.episodes
        means = {f"population_{name}": jnp.nanmean(values) for name, values in outcomes.items()}
        lengths, diverged = steps.astype(jnp.float32) / self.episodes, jnp.isnan(returns).sum(dtype=jnp.int32)
        return SearchInfo(returns, lengths, steps.sum(dtype=jnp.int32), diverged, means | metrics)

    @staticmethod
    def scores(results: Results, *, shortfalls: bool = False) -> Scores:
        """Each member's return and outcomes. `shortfalls` adds the physics' own to the outcomes."""
        kept = {k: v for k, v in results.outcomes.items() if shortfalls or k not in rollout.SHORTFALLS}
        return Scores(results.returns, kept)

    def _summarize(self, played: rollout.Episode) -> Results:
        """From episodes to members. One episode that diverges takes its member's others with it."""
        episodes = self.episodes
        rewards, steps, diverged = (x.reshape(-1, episodes) for x in played[:3])
        diverged = diverged.any(1)
        keep = ~jnp.repeat(diverged, episodes)
        shifted = rewards - self.reward_shift * steps.astype(jnp.float32)
        returns = jnp.where(diverged, jnp.nan, shifted.mean(1))
        fitness = return_moments = None
        if played.scaled is not None:
            fitness = jnp.where(diverged, jnp.nan, played.scaled.total.reshape(-1, episodes).mean(1))
            return_moments = normalizer.pool(played.scaled.moments, keep)
        returns = jnp.where(jnp.isneginf(rewards).any(1), -jnp.inf, returns)
        moments = normalizer.pool(played.moments, keep)
        outcomes = jax.tree.map(lambda x: x.reshape(-1, episodes).mean(1), Scores.of(played).outcomes)
        steps = steps.sum(1, dtype=jnp.int32)
        return Results(returns, steps, fitness, outcomes, played.recording, moments, return_moments)


def evaluator_for(env: Env, controller: Controller, **options: Any) -> rollout.Evaluate:
    """How a batch of episodes runs: in JAX, in worker processes, or in the environment's own way."""
    spec = spec_of(env)
    if spec.build is not None:
        # It loads Gymnasium.
        from jars.host.evaluator import evaluator

        return evaluator(env, controller, **options)
    return (spec.evaluator or functools.partial(rollout.evaluator, env))(controller, **options)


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
