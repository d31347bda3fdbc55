"""From observation to action: normalization, the network and the action space, put together."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jars import policies, spaces
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.normalizer import OffsetScaling, Scaling, Statistics
from jars.envs.environment import Env, as_environment
from jars.envs.origin import Origin
from jars.errors import JarsError
from jars.policies import Policy
from jars.spaces.maps import EnvSpaces, OutputMap

MOST_PARAMETERS = 250_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Controller:
    """A policy fitted to an environment: all of acting that training does not change."""

    policy: Policy
    layout: spaces.Layout
    actions: spaces.ActionSpace
    observation_clip: float | None = None  # the bound on normalized features
    output_map: OutputMap = dataclasses.field(default_factory=OutputMap)
    env_spaces: EnvSpaces | None = None
    mask: str | None = None  # where training had legal actions from: "observation" or "apart"
    units: np.ndarray | None = None  # in which the statistics count the features, if some are huge
    raw_units: bool = False  # it is trained by the ARS paper's rules, under which units matter

    @classmethod
    def for_env(
        cls,
        env: Env,
        policy: "Policy | Actor | Controller",
        observation_clip: float | None = None,
        *,
        raw_units: bool = False,
    ) -> "Controller":
        """Fits a policy to an environment. One that has been fitted before keeps its map of outputs."""
        if isinstance(before := policy.controller if isinstance(policy, Actor) else policy, Controller):
            fitted = cls.for_env(env, before.policy, observation_clip, raw_units=raw_units)
            return dataclasses.replace(fitted, output_map=before.output_map)
        if not isinstance(policy, Policy):
            raise JarsError(f"a policy is what a factory returns, such as jars.linear(), and not {policy!r}")
        env = as_environment(env)
        observation = env.example_observation()
        actions, layout = env.action_space, spaces.layout_of(observation, env.observation_classes)
        mask = "apart" if env.host and env.host.has_mask_apart else None
        if isinstance(actions, spaces.Discrete) and spaces.mask_in(observation) is not None:
            mask = "observation"
        output_map = OutputMap.fitted(
            actions, integers=bool(env.env_spaces and env.env_spaces.has_integers), raw_units=raw_units
        )
        units = normalizer.units_for(layout, env.host.observed if env.host else [])
        return cls(
            policy, layout, actions, observation_clip, output_map, env.env_spaces, mask, units, raw_units
        )

    @property
    def num_features(self) -> int:
        """The length of the vector that the network reads."""
        return sum(field.size for field in self.layout)

    @functools.cached_property
    def num_parameters(self) -> int:
        """How many numbers the network has. None is allocated."""
        shapes = jax.eval_shape(lambda: self.init(jax.random.PRNGKey(0)))
        return sum(leaf.size for leaf in jax.tree.leaves(shapes))

    def init(self, key: jax.Array) -> PyTree:
        """Draws the network's first parameters."""
        return self.policy.init(key, self.num_features, self.actions.outputs)

    def check_size(self) -> None:
        """Refuses observations, actions or parameters past their limits, before any is allocated."""
        spaces.check_size("the observation", self.num_features)
        spaces.check_size("the action", self.actions.outputs)
        if (size := self.num_parameters) > MOST_PARAMETERS:
            raise JarsError(f"the policy has {size:,} parameters, and the limit is {MOST_PARAMETERS:,}")

    def scaling(self, statistics: Statistics) -> Scaling:
        """Freezes a search's statistics into what the policy needs."""
        mean, scale = normalizer.scaling(statistics, raw_units=self.raw_units)
        return Scaling(mean, scale) if self.units is None else Scaling(mean * self.units, scale / self.units)

    def exploring(self, statistics: Statistics, normalize: bool) -> Scaling | OffsetScaling:
        """The `scaling` of a generation's members."""
        frozen = self.scaling(statistics)
        return normalizer.blind_at_first(frozen, statistics) if normalize and not self.raw_units else frozen

    def statistics(self, scaling: Scaling, samples: int) -> Statistics:
        """The inverse of `scaling`, with the weight of `samples` observations."""
        if self.units is not None:
            scaling = Scaling(scaling.mean / self.units, scaling.scale * self.units)
        return normalizer.from_scaling(scaling, samples)

    def adopt(self, actor: "Actor") -> PyTree:
        """The parameters with which this acts as another actor does. How each clips may differ."""
        if not isinstance(actor, Actor):
            raise JarsError(
                f"start must come from jars.load or search.policy, not be a {type(actor).__name__}"
            )
        if policies.has_room(self.policy, actor.controller.policy, actor.controller.actions.outputs):
            controller = dataclasses.replace(actor.controller, policy=self.policy)
            actor = Actor(controller, policies.deepened(self.policy, actor.params), actor.scaling)
        theirs = actor.controller._describe(actor.params)
        ours = self._describe(jax.eval_shape(self.init, jax.random.PRNGKey(0)))
        for aspect, value in ours.items():
            if theirs[aspect] != value:
                raise JarsError(
                    f"the starting policy differs in its {aspect}: {theirs[aspect]} there, {value} here"
                )
        params, theirs_map = jax.tree.map(jnp.array, actor.params), actor.controller.output_map
        if theirs_map == self.output_map:
            return params
        change = self.output_map.change_from(theirs_map, self.actions.outputs)
        if change is None or (params := policies.with_outputs_changed(self.policy, params, *change)) is None:
            raise JarsError(
                "the starting policy maps its outputs to actions in another way than this search does: "
                "give it as the search's policy too, as in jars.policy_search(env, start, strategy)"
            )
        return params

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

    def normalized(self, scaling: Scaling | OffsetScaling, observation: PyTree) -> jax.Array:
        """The vector that the network reads for one observation."""
        features, bound = (self.features(observation) - scaling.mean) * scaling.scale, self.observation_clip
        features = features + scaling.offset if isinstance(scaling, OffsetScaling) else features
        return features if bound is None else jnp.clip(features, -bound, bound)

    def act(
        self,
        params: PyTree,
        scaling: Scaling | OffsetScaling,
        memory: PyTree,
        observation: PyTree,
        mask: PyTree = None,
    ) -> tuple[PyTree, jax.Array]:
        """One step in one world: the new memory and the action. A `mask` stands in for the observation's."""
        features = self.normalized(scaling, observation)
        with jax.default_matmul_precision("highest"):
            memory, outputs = self.policy.apply(params, memory, features)
        mask = spaces.mask_in(observation) if mask is None else mask
        if mask is None and self.mask == "observation":
            raise JarsError(
                f"this policy was trained with observation[{spaces.ACTION_MASK!r}], which is missing: "
                "without it, it would play illegal moves"
            )
        outputs = self.output_map.stretch(outputs)
        outputs = jnp.round(outputs) if self.output_map.rounds else outputs
        clip = self.policy.clip or self.output_map.rounds
        return memory, self.actions.action(outputs, {spaces.ACTION_MASK: mask}, clip)

    def must_let_go(self, action: Any, observation: PyTree, mask: PyTree = None, numpy: Any = jnp) -> Any:
        """Whether an action that is being repeated has become illegal."""
        mask = spaces.mask_in(observation) if mask is None else mask
        if mask is None or not isinstance(self.actions, spaces.Discrete):
            return False
        return ~self.actions.allows(action, mask, numpy)

    @functools.cached_property
    def _compiled(self) -> Callable[..., tuple[PyTree, jax.Array]]:
        @functools.partial(jax.jit, static_argnums=0)
        def act(batch_axes: int, *args: Any) -> tuple[PyTree, jax.Array]:
            function: Callable[..., tuple[PyTree, jax.Array]] = self.act
            for _ in range(batch_axes):
                function = jax.vmap(function, in_axes=(None, None, 0, 0, 0))
            return function(*args)

        return act


@dataclasses.dataclass(frozen=True, eq=False)
class Actor:
    """A trained policy with its frozen statistics: `action = actor(observation)`.

    Observations may have leading batch axes. NumPy observations give NumPy actions, and JAX ones
    give JAX actions, also under `jit` and `vmap`. Observations and actions are those of the
    environment's own spaces.
    """

    controller: Controller
    params: PyTree
    scaling: Scaling
    origin: Origin = Origin()  # noqa: RUF009

    def __call__(self, observation: PyTree) -> Any:
        if jax.tree.leaves(self.initial_state()):
            raise JarsError("this policy has memory: use initial_state() and step(state, observation)")
        return self.step(self.initial_state(), observation)[1]

    def initial_state(self) -> PyTree:
        """The memory at the start of an episode."""
        return self.controller.policy.initial_state()

    def step(self, state: PyTree, observation: PyTree, *, action_masks: PyTree = None) -> tuple[PyTree, Any]:
        """The next memory and the action. `action_masks` is as for `predict`."""
        controller = self.controller
        if (own := controller.env_spaces) is None:
            return self.step_flat(state, observation, action_masks=action_masks)
        observation = own.observation(observation, controller.layout)
        state, action = self.step_flat(state, observation, action_masks=action_masks)
        return state, own.action(action, controller.actions)

    def step_flat(
        self, state: PyTree, observation: PyTree, *, action_masks: PyTree = None
    ) -> tuple[PyTree, Any]:
        """`step` as in training, where actions are flat and all integers count from 0."""
        field = self.controller.layout[0]
        if not field.path and isinstance(observation, list | tuple):
            observation = np.asarray(observation)
        if isinstance(action_masks, list) and not np.ndim(jax.tree.leaves(action_masks)[0]):
            action_masks = np.asarray(action_masks)
        self._check(observation, action_masks)
        first = spaces.select(observation, field.path)
        batch = np.shape(first)[: max(np.ndim(first) - len(field.shape), 0)]
        if batch:
            state = jax.tree.map(
                lambda now, start: jnp.broadcast_to(now, batch + start.shape), state, self.initial_state()
            )
        arguments = self.params, self.scaling, state, observation, action_masks
        state, action = self.controller._compiled(len(batch), *arguments)
        on_host = not isinstance(first, jax.Array) and not isinstance(action, jax.core.Tracer)
        return state, np.array(action)[()] if on_host else action

    def predict(
        self,
        observation: PyTree,
        state: PyTree = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        action_masks: PyTree = None,
    ) -> tuple[Any, PyTree]:
        """The action, in the environment's own space, and the next memory, as in Stable-Baselines3.

        Args:
            observation: one as the environment gives it, or a batch.
            state: the memory that the last call returned. It is None at first, and for a policy without any.
            episode_start: true for each world whose memory should start afresh.
            deterministic: ignored, because these policies always are.
            action_masks: the legal actions, where the observation does not hold them.
        """
        start = self.initial_state()
        if state is None or not jax.tree.leaves(start):
            state = start
        elif episode_start is not None:
            state = jax.tree.map(functools.partial(_restart, episode_start), state, start)
        state, action = self.step(state, observation, action_masks=action_masks)
        return action, state if jax.tree.leaves(start) else None

    def _check(self, observation: PyTree, mask: PyTree) -> None:
        """Notices a caller that would get other actions than those of training."""
        controller = self.controller
        if controller.mask == "apart" and mask is None and spaces.mask_in(observation) is None:
            raise JarsError(
                "this policy was trained with an action mask, and would play illegal moves without one: "
                "give action_masks= to predict or step"
            )
        # An environment in JAX declares no space, and may mean "none" by an integer outside its classes.
        for field in filter(lambda field: field.classes and controller.env_spaces, controller.layout):
            value = spaces.select(observation, field.path)
            if not isinstance(value, jax.Array) and not 0 <= np.min(value) <= np.max(value) < field.classes:
                raise JarsError(
                    f"{spaces.name_of(field.path)} is outside the space that the policy was trained on"
                )


def _restart(where: ArrayLike, memory: jax.Array, start: jax.Array) -> jax.Array:
    batch = memory.shape[: memory.ndim - start.ndim]
    return jnp.where(jnp.asarray(where, bool).reshape(batch + (1,) * start.ndim), start, memory)
