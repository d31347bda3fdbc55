"""From observation to action: normalization, the network and the action space, put together."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jars import spaces
from jars.envs.spec import spec_of
from jars.errors import JarsError
from jars.normalizer import Scaling
from jars.policies import Policy
from jars.types import Env, PyTree


@dataclasses.dataclass(frozen=True, eq=False)
class Controller:
    """A policy fitted to an environment: all of acting that training does not change."""

    policy: Policy
    layout: spaces.Layout
    actions: spaces.ActionSpace
    observation_clip: float | None = None  # the bound on normalized features

    @classmethod
    def for_env(cls, env: Env, policy: Policy, observation_clip: float | None = None) -> "Controller":
        """Fits a policy to an environment's observations and actions."""
        observation = jax.eval_shape(lambda: env.reset(jax.random.PRNGKey(0)).obs)
        spec = spec_of(env)
        return cls(
            policy,
            spaces.layout_of(observation, spec.observation_classes),
            spec.action_space,
            observation_clip,
        )

    @property
    def num_features(self) -> int:
        """The length of the vector that the network reads."""
        return sum(field.size for field in self.layout)

    def init(self, key: jax.Array) -> PyTree:
        """Draws the network's first parameters."""
        return self.policy.init(key, self.num_features, self.actions.outputs)

    def adopt(self, actor: "Actor") -> PyTree:
        """A copy of another actor's parameters, if they mean the same here. How each clips may differ."""
        if not isinstance(actor, Actor):
            raise JarsError(
                f"start must come from jars.load or search.policy, not be a {type(actor).__name__}"
            )
        theirs = actor.controller._describe(actor.params)
        ours = self._describe(jax.eval_shape(self.init, jax.random.PRNGKey(0)))
        for aspect, value in ours.items():
            if theirs[aspect] != value:
                raise JarsError(
                    f"the starting policy differs in its {aspect}: {theirs[aspect]} there, {value} here"
                )
        return jax.tree.map(jnp.array, actor.params)

    def _describe(self, params: PyTree) -> dict[str, Any]:
        actions = self.actions
        return {
            "observations": ", ".join(map(str, self.layout)),
            "actions": f"shape ({actions.outputs},)" if isinstance(actions, spaces.Box) else actions,
            "network": {name: value for name, value in self.policy.recipe.items() if name != "clip"},
            "parameters": jax.tree.map(jnp.shape, params),
        }

    def features(self, observation: PyTree) -> jax.Array:
        """Flattens one observation into a vector, before normalization."""
        return spaces.features_of(self.layout, observation)

    def normalized(self, scaling: Scaling, observation: PyTree) -> jax.Array:
        """The vector that the network reads for one observation."""
        features, bound = (self.features(observation) - scaling.mean) * scaling.scale, self.observation_clip
        return features if bound is None else jnp.clip(features, -bound, bound)

    def act(
        self, params: PyTree, scaling: Scaling, memory: PyTree, observation: PyTree
    ) -> tuple[PyTree, jax.Array]:
        """One step in one world: the new memory and the action."""
        features = self.normalized(scaling, observation)
        with jax.default_matmul_precision("highest"):
            memory, outputs = self.policy.apply(params, memory, features)
        return memory, self.actions.action(outputs, observation, self.policy.clip)

    @functools.cached_property
    def _compiled(self) -> Callable[..., tuple[PyTree, jax.Array]]:
        @functools.partial(jax.jit, static_argnums=0)
        def act(batch_axes: int, *args: Any) -> tuple[PyTree, jax.Array]:
            function: Callable[..., tuple[PyTree, jax.Array]] = self.act
            for _ in range(batch_axes):
                function = jax.vmap(function, in_axes=(None, None, 0, 0))
            return function(*args)

        return act


@dataclasses.dataclass(frozen=True, eq=False)
class Actor:
    """A trained policy with its frozen statistics: `action = actor(observation)`.

    Observations may have leading batch axes. NumPy observations give NumPy actions, and JAX ones
    give JAX actions, also under `jit` and `vmap`.
    """

    controller: Controller
    params: PyTree
    scaling: Scaling

    def __call__(self, observation: PyTree) -> Any:
        if jax.tree.leaves(self.initial_state()):
            raise JarsError("this policy has memory: use initial_state() and step(state, observation)")
        return self.step(self.initial_state(), observation)[1]

    def initial_state(self) -> PyTree:
        """The memory at the start of an episode."""
        return self.controller.policy.initial_state()

    def step(self, state: PyTree, observation: PyTree) -> tuple[PyTree, Any]:
        """The next memory and the action."""
        field = self.controller.layout[0]
        if not field.path and isinstance(observation, list | tuple):
            observation = np.asarray(observation)
        first = spaces.select(observation, field.path)
        batch = np.shape(first)[: max(np.ndim(first) - len(field.shape), 0)]
        if batch:
            state = jax.tree.map(
                lambda now, start: jnp.broadcast_to(now, batch + start.shape), state, self.initial_state()
            )
        state, action = self.controller._compiled(len(batch), self.params, self.scaling, state, observation)
        on_host = not isinstance(first, jax.Array) and not isinstance(action, jax.core.Tracer)
        return state, np.array(action)[()] if on_host else action

    def predict(
        self,
        observation: PyTree,
        state: PyTree = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
    ) -> tuple[Any, PyTree]:
        """The action and the next memory, as Stable-Baselines3's `evaluate_policy` expects.

        Args:
            observation: one, or a batch.
            state: the memory that the last call returned. It is None at first, and for a policy without any.
            episode_start: true for each world whose memory should start afresh.
            deterministic: ignored, because these policies always are.
        """
        start = self.initial_state()
        if not jax.tree.leaves(start):
            return self(observation), None
        if state is None:
            state = start
        elif episode_start is not None:
            state = jax.tree.map(functools.partial(_restart, episode_start), state, start)
        state, action = self.step(state, observation)
        return action, state


def _restart(where: ArrayLike, memory: jax.Array, start: jax.Array) -> jax.Array:
    batch = memory.shape[: memory.ndim - start.ndim]
    return jnp.where(jnp.asarray(where, bool).reshape(batch + (1,) * start.ndim), start, memory)
