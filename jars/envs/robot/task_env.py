"""Runs a `Task` on a physics engine, with Brax's interface."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars.envs import checker
from jars.envs.robot import engines, models
from jars.envs.robot.travel import Travel
from jars.envs.spec import WIDEST_IN_A_KERNEL
from jars.errors import JarsError
from jars.kernels import one_lane
from jars.physics import dynamics, exchange, naming
from jars.physics import randomize as randomization
from jars.physics import simplify as simplification
from jars.physics.data import Data
from jars.physics.randomize import Ranges, Variation
from jars.types import PyTree


class World(NamedTuple):
    """The physical state. `data` is measured from `offset`; see `Task.travel`."""

    data: Data
    offset: jax.Array  # [travel]
    variation: Variation | None  # this episode's own model, where it is randomized

    @property
    def qpos(self) -> jax.Array:
        """In world coordinates."""
        return self.data.qpos.at[..., : self.offset.shape[-1]].add(self.offset)

    @property
    def qvel(self) -> jax.Array:
        """The joints' velocities."""
        return self.data.qvel


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class State:
    """The fields of Brax's `State`, so that its wrappers and trainers take it."""

    pipeline_state: World
    obs: PyTree
    reward: jax.Array
    done: jax.Array  # 0.0 or 1.0
    metrics: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    info: dict[str, Any] = dataclasses.field(default_factory=dict)

    def replace(self, **changes: Any) -> "State":
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)


class TaskEnv:
    """One world of a `Task`. On native physics, `jax.vmap(env.step)` runs as a lane kernel."""

    def __init__(
        self,
        task: Any,
        physics: str,
        *,
        lanes: bool = True,
        randomize: Ranges | None = None,
        simplify: str | Sequence[str] = (),
    ) -> None:
        self.task, self.backend = task, physics
        self.mj_model = model = models.load(task.model)
        if model.nu == 0:
            raise JarsError("the model has no actuators, so a policy has nothing to control; add some to it")
        self._names = naming.Names(model, engines.lacking_sensors(physics, model, travels=bool(task.travel)))
        self._is_wide = _check_functions(task, model, physics, self._names) > WIDEST_IN_A_KERNEL
        self._travel = Travel(model, task.travel)
        self.horizon, self.reward_shift = task.horizon, task.reward_shift
        self.dt = float(model.opt.timestep) * task.frame_skip
        self.action_size = int(model.nu)
        bounds = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-np.inf, np.inf])
        self.action_space = spaces.Box(*map(tuple, bounds.T.tolist()))
        self.use_lanes = lanes and physics == "native"

        self._ranges = dict(randomize or {})
        if physics == "native":
            self._model = randomization.checked(simplification.read(model, simplify), self._ranges)
            self._engine = engines.native(self._model, task.frame_skip)
        else:
            self._engine = {"mjx": engines.mjx, "mujoco": engines.host}[physics](model, task.frame_skip)
        self._state_at, self._step = self._compiled(self._place), self._compiled(self._advance)

    @functools.cached_property
    def observation_size(self) -> PyTree:
        """An observation's length, or a tree of lengths and shapes, as in Brax."""
        observation = jax.eval_shape(self.reset, jax.random.PRNGKey(0)).obs
        return jax.tree.map(lambda x: x.shape[0] if x.ndim == 1 else x.shape, observation)

    @property
    def unwrapped(self) -> "TaskEnv":
        """The environment itself. Brax's wrappers ask for it."""
        return self

    def reset(self, rng: jax.Array) -> State:
        """The first state of an episode."""
        qpos, qvel = self.mj_model.qpos0.astype(np.float32), np.zeros(self.mj_model.nv, np.float32)
        rng, model_key = jax.random.split(rng) if self._ranges else (rng, None)
        return self.state_at(*self.task.start(rng, qpos, qvel), key=model_key)

    def state_at(self, qpos: jax.Array, qvel: jax.Array, *, key: jax.Array | None = None) -> State:
        """The state that Gymnasium's `set_state` gives. A randomized task draws its model from `key`."""
        qpos, qvel = _vector("qpos", qpos, self.mj_model.nq), _vector("qvel", qvel, self.mj_model.nv)
        world, obs = self._state_at(qpos, qvel, key)
        return State(world, obs, jnp.float32(0), jnp.float32(0))

    def step(self, state: State, action: jax.Array) -> State:
        """The state after holding an action for `frame_skip` physics steps."""
        world, obs, reward, done = self._step(
            state.pipeline_state, _vector("the action", action, self.action_size)
        )
        return state.replace(pipeline_state=world, obs=obs, reward=reward, done=done)

    def shortfalls(self, state: State) -> dict[str, jax.Array]:
        """How often in this episode the solver has stopped at its cap, and a list of contacts filled."""
        data = state.pipeline_state.data
        return {"solver_capped": data.unsolved, "contacts_full": data.overflowed}

    def _compiled(self, move: Callable[..., Any]) -> Callable[..., Any]:
        """`move` with the new world's observation as its second result, in a kernel as far as that pays."""
        inner = one_lane(move) if self.use_lanes and self._is_wide else move

        @jax.default_matmul_precision("highest")
        def observed(*arguments: PyTree) -> tuple[PyTree, ...]:
            world, *rest = inner(*arguments)
            return world, self.task.observation(world.data), *rest

        return jax.jit(one_lane(observed) if self.use_lanes and not self._is_wide else observed)

    @jax.default_matmul_precision("highest")
    def _place(self, qpos: jax.Array, qvel: jax.Array, key: jax.Array | None) -> tuple[World]:
        travel = self.task.travel
        variation = (
            randomization.draw(self._model, self._ranges, key) if self._ranges and key is not None else None
        )
        data = self._engine_for(variation).forward(qpos.at[:travel].set(0.0), qvel)
        data = self._travel.with_scenery_moved(naming.named(data, self._names), qpos[:travel])
        return (World(data, qpos[:travel], variation),)

    @jax.default_matmul_precision("highest")
    def _advance(self, world: World, action: jax.Array) -> tuple[World, jax.Array, jax.Array]:
        task, (before, offset) = self.task, self._travel.recentred(world.data, world.offset)
        after = self._travel.with_scenery_moved(
            naming.named(self._engine_for(world.variation).step(before, action), self._names), offset
        )
        reward, done = _scalar(task.reward(before, action, after)), _scalar(task.done(after))
        return World(after, offset, world.variation), reward, done

    def _engine_for(self, variation: Variation | None) -> engines.Engine:
        if variation is None:
            return self._engine
        return engines.native(randomization.apply(self._model, variation), self.task.frame_skip)


def _check_functions(task: Any, model: Any, physics: str, names: naming.Names) -> int:
    """Traces each function alone, so that a fault is told by its name. Returns the observation's size."""
    data, action = engines.shapes_of_data(model), jax.ShapeDtypeStruct((model.nu,), np.float32)
    data = naming.named(dynamics.without_unknown(model, data) if physics == "native" else data, names)
    lacking = dict.fromkeys(names.lacking.values())
    rest = model.qpos0.astype(np.float32), np.zeros(model.nv, np.float32)

    def trace(name: str, arguments: str, *examples: PyTree) -> PyTree:
        call, function = f"the task's {name}({arguments})", getattr(task, name)
        if not callable(function):
            raise JarsError(f"{call} must be a function, not a {type(function).__name__}")
        try:
            result = checker.trace(call, function, *examples, fixed=rest if name == "start" else ())
            if lacking and None in jax.tree.leaves(result, is_leaf=lambda x: x is None):
                raise JarsError(f"{call} gives None")
            return result
        except JarsError as error:
            if isinstance(error.__cause__, AttributeError) and isinstance(error.__cause__.obj, Data):
                raise JarsError(f"{error}; data has only {', '.join(exchange.GIVEN)}") from error.__cause__
            if lacking and "None" in str(error):
                raise JarsError(
                    f"{error}; data.sensordata is None, because {physics} physics lacks these sensors: "
                    f"{', '.join(lacking)}. Read the others as data.sensor(NAME).data"
                ) from error.__cause__
            raise

    start = trace("start", "key, qpos, qvel", jax.random.PRNGKey(0))
    if not isinstance(start, tuple | list) or len(start) != 2:
        raise JarsError("the task's start(key, qpos, qvel) must return the pair (qpos, qvel)")
    if not (size := sum(leaf.size for leaf in jax.tree.leaves(trace("observation", "data", data)))):
        raise JarsError("the task's observation(data) is empty, so a policy has nothing to act on")
    results = {"reward": trace("reward", "before, action, after", data, action, data)}
    for name, result in (results | {"done": trace("done", "data", data)}).items():
        if not hasattr(result, "shape"):
            raise JarsError(f"the task's {name} must be one number, and is a {type(result).__name__}")
        if result.size != 1:
            raise JarsError(f"the task's {name} must be one number, and has shape {result.shape}")
    return size


def _vector(name: str, values: jax.Array, size: int) -> jax.Array:
    values = jnp.asarray(values, jnp.float32)
    if values.shape != (size,):
        raise JarsError(f"{name} has shape {values.shape}, and this model takes ({size},)")
    return values


def _scalar(value: jax.Array | bool) -> jax.Array:
    return jnp.asarray(value, jnp.float32).reshape(())
