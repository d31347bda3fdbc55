"""Hindsight's collector: perturbed members that sometimes act at random play into the replay buffer."""

import dataclasses
import functools

import jax
import jax.numpy as jnp

from jars._base import keys
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Controller
from jars.acting.normalizer import Moments, Scaling
from jars.envs.environment import Environment
from jars.goals.hindsight import explorer, replay
from jars.goals.hindsight.replay import Buffer
from jars.goals.hindsight.settings import HindsightSettings
from jars.goals.hindsight.source import Source
from jars.rollout.batch import Episodes, rollout_of
from jars.rollout.population import Population, Results, Scores, scores_of
from jars.rollout.segment import Behaviour, Segment
from jars.search.base import Collected, SearchInfo, SearchState
from jars.strategies import base


@dataclasses.dataclass(frozen=True, eq=False)
class IntoTheBuffer:
    """A `Collector` whose state is the buffer."""

    env: Environment
    controller: Controller
    population: Population
    source: Source
    spread: explorer.Spread | None  # of the learner's policy, if that is stochastic
    settings: HindsightSettings

    def init(self, key: jax.Array, state: SearchState) -> Buffer:
        """See `Collector`."""
        like = jax.eval_shape(lambda: jax.tree.map(lambda x: x[0], self._explore(key, key, state).recording))
        return replay.empty(self.settings.buffer_episodes, like)

    @jax.default_matmul_precision("highest")
    def collect(self, drawn: jax.Array, state: SearchState) -> Collected:
        """See `Collector`."""
        results = self._explore(drawn[0], drawn[1], state)
        info = SearchInfo.of(self.population, results)
        assert results.recording is not None
        buffer = replay.add(
            state.collector, results.recording, jnp.where(jnp.isnan(info.returns), 0, results.steps)
        )
        return Collected(state._replace(collector=buffer), None, self._moments(drawn[2], buffer), info)

    def play(self, params: PyTree, scaling: Scaling, key: jax.Array, episodes: int) -> Scores:
        """See `Collector`."""
        population = self.population
        return scores_of(
            self._scored, Behaviour(params, scaling), key, episodes, population.horizon, population.mesh
        )

    def _explore(self, noise_key: jax.Array, start_key: jax.Array, state: SearchState) -> Results:
        settings, networks = self.settings, state.learner.networks

        def draw(given: PyTree, members: jax.Array) -> tuple[PyTree, None]:
            key, params, std, spread = given
            spreads = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(members), *x.shape)), spread)
            return (base.antithetic_population(key, params, std, members), spreads), None

        def episodes(behaviour: Behaviour, keys: jax.Array, horizons: jax.Array) -> Segment:
            plan = functools.partial(
                explorer.plan, self.controller, self.population.horizon, settings.random_action_rate
            )
            plans, starts = jax.vmap(plan)(behaviour.params[0], behaviour.params[1], keys)
            return self._recorded(behaviour._replace(params=plans), starts, horizons)

        std = jnp.float32(base.value_at(settings.noise_std, state.generation))
        given = (
            keys.threefry(noise_key),
            networks["policy"],
            std,
            self.spread and networks["critic"]["spread"],
        )
        behaviour = Behaviour(given, self.controller.exploring(state.statistics, settings.normalize))
        return self.population.play(episodes, draw, behaviour, start_key)[1]

    def _moments(self, key: jax.Array, buffer: Buffer) -> Moments:
        """Of relabelled observations: a real goal that never varies would normalize all goals to 0."""
        picks = self.source.pick(key, buffer, self.population.most_steps, self.settings)
        features = jax.vmap(self.controller.features)(self.source.read(buffer, picks).before)
        features = features if self.controller.units is None else features / self.controller.units
        samples = jnp.full(len(features), buffer.lengths.any(), jnp.int32)
        return normalizer.pool(Moments(samples, features, jnp.zeros_like(features)))

    # On the host, each of these has worker processes of its own.
    @functools.cached_property
    def _recorded(self) -> Episodes:
        return self.source.recorder(explorer.erratic(self.controller, self.spread))

    @functools.cached_property
    def _scored(self) -> Episodes:
        return rollout_of(self.env, self.controller, one_policy=True).episodes
