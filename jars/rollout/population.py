"""Runs a population: each device draws its own members, plays their episodes, and shares the results."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jars._base import keys, sums
from jars._base.sums import Sum
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.normalizer import Moments
from jars.errors import check_count
from jars.rollout import devices
from jars.rollout.batch import Episodes
from jars.rollout.segment import Behaviour, Recording, Segment

# Members with the same number start their episodes from the same states.
START_GROUPS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "independent": lambda member: member,
    "paired": lambda member: member // 2,
    "shared": jnp.zeros_like,
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scores:
    """Of each episode of an evaluation, NaN where it diverged. It unpacks to `returns, outcomes`."""

    returns: jax.Array  # [episodes], unshifted
    outcomes: dict[str, jax.Array]  # [episodes] each
    remainders: jax.Array | None = None  # [episodes], what float32 leaves out of `returns`
    shortfalls: dict[str, jax.Array] = dataclasses.field(default_factory=dict)  # [episodes] each
    lengths: jax.Array | None = None  # [episodes] int32

    def __iter__(self) -> Iterator[Any]:
        return iter((self.returns, self.outcomes))


class Results(NamedTuple):
    """How a population did. The moments have a row for each device, and the rest one for each member."""

    returns: Sum  # shifted; NaN where a member diverged, or -inf if it was by a reward of -inf
    fitness: Sum | None  # the same of scaled rewards, where they are scaled
    steps: jax.Array
    outcomes: dict[str, jax.Array]
    shortfalls: dict[str, jax.Array]
    recording: Recording | None
    moments: Moments
    return_moments: Moments | None

    def scores(self) -> Scores:
        """Each member's return and outcomes."""
        value, remainder = self.returns
        return Scores(
            jnp.where(jnp.isneginf(value), jnp.nan, value),
            self.outcomes,
            remainder,
            self.shortfalls,
            self.steps,
        )


class Population(NamedTuple):
    """How many members a generation has, and how their episodes are played."""

    size: int
    horizon: int
    episodes: int = 1
    starts: str = "independent"
    reward_shift: float = 0.0
    mesh: Mesh | None = None
    axis_name: str | None = None

    @property
    def most_steps(self) -> int:
        """In one generation."""
        return self.size * self.episodes * self.horizon

    def play(
        self,
        episodes: Episodes,
        draw: Callable[..., tuple[PyTree, PyTree]],
        behaviour: Behaviour,
        key: jax.Array,
    ) -> tuple[PyTree, Results]:
        """Plays every member, and returns what `draw` carried along with the results.

        Args:
            episodes: plays a batch of episodes.
            draw: `(behaviour.params, members' numbers) -> (their parameters, what all devices agree on)`.
            behaviour: that of every member, but that its `params` are what `draw` needs.
            key: decides the start states.
        """

        def on_device(members: jax.Array, behaviour: Behaviour, key: jax.Array) -> tuple[PyTree, Results]:
            params, carried = draw(behaviour.params, jnp.minimum(members, self.size - 1))
            groups = START_GROUPS[self.starts](members)[:, None] * self.episodes + jnp.arange(self.episodes)
            played = episodes(
                behaviour._replace(
                    params=jax.tree.map(lambda x: jnp.repeat(x, self.episodes, axis=0), params)
                ),
                jax.vmap(jax.random.fold_in, (None, 0))(keys.threefry(key), groups.ravel()),
                jnp.repeat(jnp.where(members < self.size, jnp.int32(self.horizon), 0), self.episodes),
            )
            return carried, self._summarize(played)

        behaviour = behaviour._replace(scaling=normalizer.with_offset(behaviour.scaling))
        carried, results = devices.spread(
            on_device, self.size, behaviour, keys.words(key), mesh=self.mesh, axis_name=self.axis_name
        )
        by_member = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[: self.size], results[:-2])
        return carried, Results._make((*by_member, *results[-2:]))

    def _summarize(self, played: Segment) -> Results:
        """From episodes to members. One episode that diverges takes its member's others with it."""

        def by_member(tree: PyTree) -> PyTree:
            return jax.tree.map(lambda x: x.reshape(-1, self.episodes), tree)

        diverged = by_member(played.diverged).any(1)
        # A reward of -inf is reported as divergence, but to a strategy it is the worst there is.
        failed = jnp.where(jnp.isneginf(by_member(played.total.value)).any(1), -jnp.inf, jnp.nan)

        def mean(totals: Sum) -> Sum:
            value, remainder = sums.mean(by_member(totals))
            return Sum(jnp.where(diverged, failed, value), jnp.where(diverged, 0, remainder))

        totals, scaled, keep = played.total, played.scaled, ~jnp.repeat(diverged, self.episodes)
        if isinstance(self.reward_shift, jax.Array) or self.reward_shift:
            totals = sums.add_product(totals, -self.reward_shift, played.steps)
        return Results(
            returns=mean(totals),
            fitness=scaled and mean(scaled.total),
            steps=by_member(played.steps).sum(1, dtype=jnp.int32),
            outcomes=jax.tree.map(
                lambda x: jnp.where(diverged, jnp.nan, x.mean(1)), by_member(played.outcomes)
            ),
            # A shortfall of the physics may be why a member diverged, so it still counts.
            shortfalls=jax.tree.map(lambda x: jnp.nansum(x, 1), by_member(played.shortfalls)),
            recording=played.recording,
            moments=normalizer.pool(played.moments, keep),
            return_moments=scaled and normalizer.pool(scaled.moments, keep),
        )


def scores_of(
    play: Episodes,
    behaviour: Behaviour,
    key: jax.Array,
    episodes: int,
    horizon: int,
    mesh: Mesh | None = None,
) -> Scores:
    """Plays episodes of one policy."""
    check_count("episodes", episodes)

    def copies(params: PyTree, numbers: jax.Array) -> tuple[PyTree, None]:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (len(numbers), *x.shape)), params), None

    return Population(episodes, horizon, mesh=mesh).play(play, copies, behaviour, key)[1].scores()
