"""Hindsight's learner: gradient steps on relabelled batches from the replay buffer."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jars._base import keys
from jars._base.types import PyTree
from jars.acting.actor import Controller
from jars.acting.normalizer import Scaling
from jars.goals.hindsight import targets
from jars.goals.hindsight.losses import Batch, Loss
from jars.goals.hindsight.replay import Buffer, Picks
from jars.goals.hindsight.settings import HindsightSettings
from jars.goals.hindsight.source import Source
from jars.search.base import Collected, SearchInfo
from jars.strategies import base


class Learning(NamedTuple):
    """What an update changes."""

    networks: PyTree  # {"policy": ..., "critic": ...}
    targets: PyTree  # their slow copies
    optimizer: optax.OptState
    reward_range: jax.Array  # [2], see `targets`

    @property
    def params(self) -> PyTree:
        """The policy's."""
        return self.networks["policy"]


@dataclasses.dataclass(frozen=True)
class FromTheBuffer:
    """A `Learner` for the collector `IntoTheBuffer`."""

    controller: Controller
    loss: Loss
    source: Source
    settings: HindsightSettings

    def init(self, key: jax.Array, params: PyTree) -> Learning:
        """See `Learner`."""
        networks = {"policy": params, "critic": self.loss.init(keys.threefry(key))}
        return Learning(
            networks, jax.tree.map(jnp.copy, networks), self._adam.init(networks), targets.no_range()
        )

    @jax.default_matmul_precision("highest")
    def learn(self, key: jax.Array, collected: Collected, scaling: Scaling) -> tuple[Learning, SearchInfo]:
        """See `Learner`."""
        (old, buffer), info = collected.state[:2], collected.info
        updates, size = self.settings.updates, self.settings.batch_size
        picks = self.source.pick(key, buffer, updates * size, self.settings)
        picks = jax.tree.map(lambda x: x.reshape(updates, size), picks)
        # `pick` takes the key's first few numbers.
        noise_keys = jax.random.split(jax.random.fold_in(keys.threefry(key), 2**16), updates)
        new, losses = jax.lax.scan(functools.partial(self._update, buffer, scaling), old, (picks, noise_keys))
        sound = buffer.lengths.any() & jnp.isfinite(base.flatten(new)[0]).all()
        new = jax.tree.map(functools.partial(jnp.where, sound), new, old)
        # A discrete policy of NaNs would go on choosing, so a learner that diverges takes everyone with it.
        return new, info._replace(
            returns=jnp.where(sound, info.returns, jnp.nan),
            diverged=jnp.where(sound, info.diverged, len(info.returns)),
            metrics={**info.metrics, "loss": losses.mean(), **self.loss.metrics(new.networks)},
        )

    def _update(
        self, buffer: Buffer, scaling: Scaling, old: Learning, drawn: tuple[Picks, jax.Array]
    ) -> tuple[Learning, jax.Array]:
        batch, key, discount = self.source.read(buffer, drawn[0]), drawn[1], self.settings.discount
        reward_range = targets.widened(old.reward_range, discount, batch, self.source.at_goal(batch))
        backup = functools.partial(targets.backup, reward_range, batch, discount)
        normalized = jax.vmap(functools.partial(self.controller.normalized, scaling))
        read = Batch(normalized(batch.before), batch.action, normalized(batch.after), batch.after, backup)
        loss, gradient = jax.value_and_grad(self.loss.value)(old.networks, old.targets, read, key)
        changes, optimizer = self._adam.update(gradient, old.optimizer)
        networks = optax.apply_updates(old.networks, changes)
        followers = optax.incremental_update(networks, old.targets, self.settings.target_rate)
        return Learning(networks, followers, optimizer, reward_range), loss

    @property
    def _adam(self) -> optax.GradientTransformation:
        return optax.adam(
            lambda update: base.value_at(self.settings.step_size, update // self.settings.updates)
        )
