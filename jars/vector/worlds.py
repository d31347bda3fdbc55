"""Many worlds that a caller steps with its own actions, and resets when it likes."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars import policies, spaces
from jars._base import sums
from jars._base.rows import where_rows
from jars._base.types import PyTree
from jars.acting.actor import Controller
from jars.acting.normalizer import Scaling
from jars.envs.environment import Environment
from jars.errors import JarsError, check_count, warn
from jars.rollout.batch import renewed, rollout_of
from jars.rollout.segment import Behaviour, Carry

Seed = int | Sequence[int | None] | None


class Step(NamedTuple):
    """NumPy arrays that the caller owns, with a row for each world."""

    observations: PyTree
    rewards: Any
    terminated: Any
    truncated: Any
    diverged: Any  # such a world is truncated, with a reward of 0 and the observation from before
    outcomes: dict[str, Any]
    # Of the episode so far.
    returns: Any
    lengths: Any

    @property
    def ended(self) -> np.ndarray:
        """Which worlds need a reset."""
        return self.terminated | self.truncated


class _Obedient(Controller):
    """Its parameters are its action."""

    def act(self, params: PyTree, scaling: Any, memory: PyTree, *_: Any) -> tuple[PyTree, jax.Array]:  # type: ignore[override]
        return memory, params


class Worlds:
    """A world's episodes depend on its own seed and its own actions, and not on the other worlds.

    Args:
        env: from `jars.make`.
        size: how many worlds there are.
        horizon: the most calls of `step` in an episode. The default is the task's.
        watched: a function of a world's state, which `read` will be given.
    """

    def __init__(
        self,
        env: Environment,
        size: int,
        horizon: int | None = None,
        watched: Callable[[Any], PyTree] | None = None,
    ) -> None:
        if env.host:
            raise JarsError(f"{env.label} runs outside JAX, so give it to gymnasium.make_vec directly")
        check_count("num_envs", size, most=2**24)
        check_count(
            "max_episode_steps", 1 if horizon is None else horizon, most=(2**31 - 1) // env.held_steps
        )
        self.env, self.size, self.horizon = env, size, horizon * env.held_steps if horizon else env.horizon
        self._controller = _Obedient.for_env(env, policies.linear())
        self._rollout = rollout_of(env, self._controller, watched=watched)
        self._action = env.action_space.example()
        # For each world: the two halves of its seed, and how many episodes it has begun with that.
        self._streams = np.random.default_rng().integers(0, 2**32, (size, 3), np.uint32)
        self._carry: Carry | None = None
        self._has_warned = False
        self._renew = jax.jit(self._renewed, donate_argnums=0)
        self._advance = jax.jit(self._advanced, donate_argnums=0)

    def seed(self, seed: Seed, chosen: np.ndarray | None = None) -> None:
        """As in Gymnasium, one number gives world i the seed `seed + i`, and None changes nothing."""
        if seed is None:
            return
        seeds: Any = range(int(seed), int(seed) + self.size) if isinstance(seed, numbers.Integral) else seed
        if np.ndim(seeds) != 1 or len(seeds) != self.size:
            raise JarsError(f"seed must be a whole number, or a list of {self.size} of them")
        for world, own in enumerate(seeds):
            if own is not None and (chosen is None or chosen[world]):
                check_count("seed", own, least=0, most=2**64 - 1)
                self._streams[world] = *divmod(int(own), 2**32), 0

    def reset(self, chosen: np.ndarray | None = None) -> PyTree:
        """Begins a new episode in the chosen worlds, or in all. Returns every world's observation."""
        chosen = np.ones(self.size, bool) if chosen is None else chosen
        if self._carry is None:
            if not chosen.all():
                raise JarsError("the first reset must be of all the worlds")
            shapes = jax.eval_shape(self._fresh, self._streams)
            self._carry = jax.tree.map(lambda x: jnp.array(np.zeros(x.shape, x.dtype)), shapes)
        self._carry = self._renew(self._carry, chosen.copy(), self._streams.copy())
        self._streams[:, 2] += chosen
        return jax.tree.map(np.array, self._started().world.obs)

    def step(self, actions: Any) -> Step:
        """A world whose episode has ended stays as it is."""
        actions, shape = np.asarray(actions), (self.size, *self._action.shape)
        if actions.shape != shape:
            raise JarsError(f"the actions have shape {actions.shape}, and these worlds take {shape}")
        space = self.env.action_space
        if isinstance(space, spaces.Discrete) and np.any(
            (actions < 0) | (actions >= space.choices) | (actions % 1 != 0)
        ):
            raise JarsError(f"each action must be a whole number from 0 to below {space.choices}")
        self._carry, found = self._advance(self._started(), actions.astype(self._action.dtype))
        step = jax.tree.map(np.array, found)
        if step.diverged.any() and not self._has_warned:
            self._has_warned = True
            warn("a world diverged (NaN or absurd values), so its episode was truncated; check the actions")
        return step

    def read(self, function: Callable[[Any], PyTree]) -> Callable[[], PyTree]:
        """Compiles `watched`, or the task's `privileged`. The result gives its value in every world."""
        whole = self._rollout.world
        assert whole
        compiled = jax.jit(jax.vmap(lambda carry: function(whole(carry))))
        return lambda: jax.tree.map(np.array, compiled(self._started()))

    def _started(self) -> Carry:
        if self._carry is None:
            raise JarsError("call reset first")
        return self._carry

    def _fresh(self, streams: jax.Array) -> Carry:
        def key(stream: jax.Array) -> jax.Array:
            seed = jax.random.wrap_key_data(stream[:2], impl="threefry2x32")
            return jax.random.fold_in(seed, stream[2])

        assert self._rollout.reset
        return self._rollout.reset(jax.vmap(key)(streams), jnp.full(len(streams), self.horizon, jnp.int32))

    def _renewed(self, carry: Carry, chosen: jax.Array, streams: jax.Array) -> Carry:
        return renewed(carry, chosen, lambda worlds: self._fresh(streams.at[worlds].get(mode="clip")))

    def _advanced(self, before: Carry, actions: jax.Array) -> tuple[Carry, Step]:
        assert self._rollout.advance
        ones = jnp.ones(self._controller.num_features, np.float32)
        # From a total of 0, a reward keeps all its digits.
        start = before._replace(total=jax.tree.map(jnp.zeros_like, before.total))
        carry, segment = self._rollout.advance(
            Behaviour(actions, Scaling(0 * ones, ones)), start, jnp.int32(self.env.held_steps)
        )
        diverged, rewards = segment.diverged, jnp.where(segment.diverged, 0, segment.total.value)
        carry = carry._replace(total=sums.add(before.total, rewards))
        return jax.tree.map(lambda x, old: x.astype(old.dtype), carry, before), Step(
            where_rows(diverged, before.world.obs, carry.world.obs),
            rewards,
            segment.terminated & ~diverged,
            # To Gymnasium, an episode that terminates in its last step is truncated too.
            segment.truncated | diverged | (carry.length >= carry.horizon),
            diverged,
            segment.outcomes,
            carry.total.value,
            -(-carry.length // self.env.held_steps),
        )
