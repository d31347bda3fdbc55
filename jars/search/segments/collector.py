"""Keeps many worlds going. In a generation each plays one segment, with noise on the policy's outputs."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import keys, sums
from jars._base.rows import where_rows
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Controller
from jars.acting.normalizer import OffsetScaling, Scaling
from jars.envs.environment import Environment
from jars.rollout import devices
from jars.rollout.batch import Rollout, renewed, rollout_of
from jars.rollout.population import Population, Scores, scores_of
from jars.rollout.segment import Behaviour, Carry, Segment
from jars.search.base import Collected, SearchInfo, SearchState
from jars.search.segments.noise import Noise
from jars.search.segments.settings import PpoSettings

# The actions in the shortest and in the longest of the episodes that are cut short.
_SHORT_EPISODES = 48, 256


class Worlds(NamedTuple):
    """Each array has a row for each world."""

    carry: Carry
    # Of its latest whole episode, or until it has had one, of the episode so far.
    total: sums.Sum
    length: jax.Array
    outcomes: dict[str, jax.Array]
    has_finished: jax.Array


class State(NamedTuple):
    """The collector's. What a checkpoint holds under the name `worlds` may be replaced by fresh ones."""

    worlds: Worlds


class Experience(NamedTuple):
    """A generation's decisions. A decision is a step, or all the steps for which its action is held."""

    observations: PyTree  # [worlds, decisions + 1, ...]
    privileged: PyTree  # likewise, or None
    noise: jax.Array  # [worlds, decisions, outputs], as it was added to the outputs
    actions: jax.Array  # [worlds, decisions, ...]
    rewards: jax.Array  # [worlds, decisions]
    happened: jax.Array  # [worlds, decisions] bool, not after an episode's end or in a world that diverged
    doomed: jax.Array  # [worlds, decisions] bool, those that a world took before it diverged
    terminal: jax.Array  # [worlds, decisions] bool, whether nothing follows. A time limit is no such end
    scaling: OffsetScaling  # with which the policy acted


@dataclasses.dataclass(frozen=True, eq=False)
class Ongoing:
    """A `Collector`. The learner's state has `params`, and `noise` for the parameters of its noise."""

    env: Environment
    controller: Controller
    noise: Noise
    population: Population  # a member is a world, and its horizon is a segment's steps
    horizon: int
    action_repeat: int
    settings: PpoSettings

    def init(self, key: jax.Array, state: SearchState) -> State:
        """The first episodes are cut short at random, so that at any time the worlds are of all ages."""
        size, (start_key, age_key) = self.population.size, keys.split(key)
        horizons = jax.random.randint(keys.threefry(age_key), (size,), 0, self._horizons, jnp.int32) + 1
        carry = self._reset(start_key, jnp.arange(size), horizons)
        read = self.env.outcomes or (lambda world: {})
        names = jax.eval_shape(lambda: read(self.env.reset(keys.threefry(start_key))))
        outcomes = {name: jnp.zeros(size, jnp.float32) for name in names}
        return State(Worlds(carry, carry.total, carry.length, outcomes, jnp.zeros(size, bool)))

    def collect(self, drawn: jax.Array, state: SearchState) -> Collected:
        """See `Collector`."""
        old, size = state.collector.worlds, self.population.size
        noise = self.noise.draw(
            keys.threefry(drawn[0]), state.learner.noise, (size, self.settings.segment_length)
        )
        scaling = normalizer.with_offset(self.controller.exploring(state.statistics, self.settings.normalize))
        carry, segment = self._spread(Behaviour(noise, scaling, shared=state.params), old.carry)

        is_whole = segment.terminated | (segment.truncated & (carry.horizon == self.horizon))
        now = segment.total, segment.length, segment.outcomes
        total, length, outcomes = where_rows(
            ~segment.diverged & (is_whole | ~old.has_finished), now, (old.total, old.length, old.outcomes)
        )
        is_over = segment.terminated | segment.truncated | segment.diverged
        worlds = Worlds(
            self._renewed(drawn[1], carry, is_over), total, length, outcomes, old.has_finished | is_whole
        )
        return Collected(
            state._replace(collector=State(worlds)),
            self._experience(segment, noise, scaling),
            normalizer.pool(segment.moments, ~segment.diverged),
            _info(worlds, segment, is_over, int((self._horizons == self.horizon).sum())),
        )

    def play(self, params: PyTree, scaling: Scaling, key: jax.Array, episodes: int) -> Scores:
        """See `Collector`. It plays segments too, and so needs no kernel of its own."""

        def whole(behaviour: Behaviour, starts: jax.Array, horizons: jax.Array) -> Segment:
            def further(now: tuple[Carry, Segment]) -> tuple[Carry, Segment]:
                carry, segment = self._advance(behaviour, now[0])
                shortfalls = jax.tree.map(jnp.add, segment.shortfalls, now[1].shortfalls)
                return carry, segment._replace(recording=None, shortfalls=shortfalls, steps=segment.length)

            def is_running(now: tuple[Carry, Segment]) -> jax.Array:
                return ~(now[1].terminated | now[1].truncated | now[1].diverged).all()

            assert self._rollout.reset
            carry = self._rollout.reset(starts, horizons)
            nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(self._advance, behaviour, carry)[1])
            return jax.lax.while_loop(is_running, further, (carry, nothing._replace(recording=None)))[1]

        quiet = jnp.zeros((self.settings.segment_length, self.controller.actions.outputs), jnp.float32)
        behaviour = Behaviour(quiet, scaling, shared=params)
        return scores_of(whole, behaviour, key, episodes, self.horizon, self.population.mesh)

    def _spread(self, behaviour: Behaviour, carry: Carry) -> tuple[Carry, Segment]:
        size = self.population.size

        def share(worlds: jax.Array, behaviour: Behaviour, carry: Carry) -> tuple[None, PyTree]:
            noise, carry = jax.tree.map(lambda x: x[jnp.minimum(worlds, size - 1)], (behaviour.params, carry))
            return None, self._advance(behaviour._replace(params=noise), carry)

        shares = devices.spread(share, size, behaviour, carry, mesh=self.population.mesh, axis_name=None)[1]
        return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])[:size], shares)

    def _advance(self, behaviour: Behaviour, carry: Carry) -> tuple[Carry, Segment]:
        assert self._rollout.advance
        carry = carry._replace(memory=jnp.zeros_like(carry.memory))
        return self._rollout.advance(behaviour, carry, jnp.int32(self.population.horizon))

    def _reset(self, key: jax.Array, worlds: jax.Array, horizons: jax.Array) -> Carry:
        assert self._rollout.reset
        return self._rollout.reset(
            jax.vmap(jax.random.fold_in, (None, 0))(keys.threefry(key), worlds), horizons
        )

    def _renewed(self, key: jax.Array, carry: Carry, is_over: jax.Array) -> Carry:
        def fresh(worlds: jax.Array) -> Carry:
            return self._reset(key, worlds, jnp.take(self._horizons, worlds, mode="clip"))

        return renewed(carry, is_over, fresh)

    def _experience(self, segment: Segment, noise: jax.Array, scaling: OffsetScaling) -> Experience:
        assert segment.recording is not None
        repeat, steps = self.action_repeat, segment.steps[:, None]
        recording, diverged = segment.recording, segment.diverged[:, None]

        def at_decisions(x: jax.Array) -> jax.Array:
            is_void = diverged & (jnp.arange(x.shape[1]) >= steps)
            return where_rows(is_void, jnp.zeros_like(x), x)[:, ::repeat]

        observations, privileged, actions = jax.tree.map(
            at_decisions, (recording.observations, recording.privileged, recording.actions)
        )
        begun = repeat * jnp.arange(self.settings.segment_length)
        happened, doomed = (begun < steps) & ~diverged, (begun < steps) & diverged
        terminal = happened & segment.terminated[:, None] & (begun + repeat >= steps)
        rewards = jnp.where(diverged, 0, recording.rewards).reshape(len(noise), -1, repeat).sum(2)
        return Experience(
            observations, privileged, noise, actions, rewards, happened, doomed, terminal, scaling
        )

    @functools.cached_property
    def _horizons(self) -> np.ndarray:
        """Of each world, from the longest down.

        Most of a long episode may teach nothing, as when a robot has fallen or has reached its goal. The
        value stands for what a short episode leaves out, so cutting it changes only what is practised.
        """
        size, segment = self.population.size, self.settings.segment_length
        actions = np.geomspace(*_SHORT_EPISODES[::-1], int(size * self.settings.short_share))
        short = np.minimum(np.ceil(actions.round(6) / segment) * segment * self.action_repeat, self.horizon)
        return np.concatenate([np.full(size - len(short), self.horizon), short]).astype(np.int32)

    @functools.cached_property
    def _rollout(self) -> Rollout:
        """Its policy takes the shared parameters and a world's noise, and its memory counts decisions."""
        policy = self.controller.policy

        def apply(pair: PyTree, decision: jax.Array, features: jax.Array) -> tuple[jax.Array, jax.Array]:
            outputs = policy.apply(pair[0], policy.initial_state(), features)[1]
            return decision + 1, outputs + pair[1][decision]

        noisy = policy._replace(initial_state=lambda: jnp.int32(0), apply=apply)
        controller, steps = dataclasses.replace(self.controller, policy=noisy), self.population.horizon
        return rollout_of(
            self.env, controller, self.action_repeat, recorded_steps=steps, strict=self.settings.strict
        )


def _info(worlds: Worlds, segment: Segment, is_over: jax.Array, whole: int) -> SearchInfo:
    """Only the first `whole` worlds play episodes to their end, and so have returns to report."""
    metrics = {f"population_{name}": values[:whole].mean() for name, values in worlds.outcomes.items()}
    metrics |= {name: jnp.nansum(counts).astype(jnp.int32) for name, counts in segment.shortfalls.items()}
    return SearchInfo(
        returns=jnp.where(segment.diverged, jnp.nan, worlds.total.value)[:whole],
        lengths=worlds.length[:whole].astype(jnp.float32),
        env_steps=segment.steps.sum(dtype=jnp.int32),
        diverged=segment.diverged.sum(dtype=jnp.int32),
        metrics=metrics,
        remainders=worlds.total.remainder[:whole],
        episodes=is_over.sum(dtype=jnp.int32),
    )
