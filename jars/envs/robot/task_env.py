"""Runs a `Task` on a physics engine, with Brax's interface."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars import spaces
from jars._base import keys
from jars._base.types import PyTree
from jars.envs.environment import WIDEST_IN_A_KERNEL, Environment, Simulation, as_environment
from jars.envs.robot import engines, models, task_checks
from jars.envs.robot.host import Host
from jars.envs.robot.travel import Travel
from jars.errors import JarsError
from jars.kernels import one_lane
from jars.physics import randomize as randomization
from jars.physics import remainders, spatial
from jars.physics.data import Data
from jars.physics.model import naming, size, stance
from jars.physics.model import simplify as simplification
from jars.physics.randomize import Ranges, Variation

_OWN_STREAM, _NEXT_EPISODE = 0x7A5C, 0x7A5D
_FIRST = ("first_pipeline_state", "first_obs")
_USES = (
    *("observation", "initial_state", "delay", "control", "push", "done", "outcomes"),
    *("next_state", "next_state, after", "reward", "reward, after", "privileged", "mocap"),
)


class World(NamedTuple):
    """The physical state. `data` is measured from `offset`; see `Task.travel`."""

    data: Data
    offset: jax.Array  # [travel]
    variation: Variation | None  # this episode's own model, where it is randomized
    state: PyTree  # the task's own
    key: jax.Array  # [2] uint32
    waiting: jax.Array | None  # [longest delay, nu], the controls on their way, newest first
    delay: jax.Array | None  # [] int32
    offset_remainder: jax.Array  # [travel], the digits that `offset` lacks
    is_drawn: jax.Array  # [] bool, whether the episode began where the task's `start` put it

    @property
    def qpos(self) -> jax.Array:
        """In world coordinates."""
        axes = self.offset.shape[-1]
        return self.data.qpos.at[..., :axes].set(
            self.data.qpos[..., :axes] + self.offset_remainder + self.offset
        )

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
        quietly: Sequence[str] = (),
        footing: simplification.Footing | None = None,
        first_ctrl: np.ndarray | None = None,
    ) -> None:
        self.task, self.backend = task, physics
        self.mj_model = model = models.load(task.model)
        if not (task.action_size or model.nu):
            raise JarsError("the model has no actuators, so a policy has nothing to control; add some to it")
        self._rest = _at_rest(model, task.keyframe)
        if first_ctrl is not None:
            # An actuator's filter starts settled.
            owners = model.actuator_actnum == 1
            self._rest.act[model.actuator_actadr[owners]] = first_ctrl[owners]
        self._names = naming.Names(model, engines.lacking_sensors(physics, model, travels=bool(task.travel)))
        self.action_size = int(task.action_size or model.nu)
        observed, self._state_types = task_checks.check(task, model, physics, self._names, self._rest[:2])
        self._is_wide = observed > WIDEST_IN_A_KERNEL
        self._travel = Travel(model, task.travel)
        self.horizon, self.reward_shift = task.horizon, task.reward_shift
        self.dt = float(model.opt.timestep) * task.frame_skip
        bounds = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-np.inf, np.inf])
        bounds = np.tile([-1.0, 1.0], (self.action_size, 1)) if task.control else bounds
        self.action_space = spaces.Box(*map(tuple, bounds.T.tolist()))
        self.use_lanes = lanes and physics == "native"

        self._ranges = dict(randomize or {})
        randomization.check(model, self._ranges)
        if physics == "native":
            simplified = simplification.read(model, simplify, quietly=quietly, footing=footing)
            self._model = randomization.at_its_stiffest(simplified, self._ranges)
            self._engine = engines.native(self._model, task.frame_skip)
        elif physics == "mujoco":
            self._host = Host(model)
            self._engine = engines.on_mujoco(self._host, task.frame_skip)
        else:
            self._engine = engines.mjx(model, task.frame_skip)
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
        rng, own_key = jax.random.split(rng) if self._ranges else (rng, jax.random.fold_in(rng, _OWN_STREAM))
        state = self.state_at(*self.task.start(rng, self._rest.qpos, self._rest.qvel), key=own_key)
        return state.replace(pipeline_state=state.pipeline_state._replace(is_drawn=jnp.bool_(True)))

    def state_at(
        self,
        qpos: jax.Array,
        qvel: jax.Array,
        *,
        key: jax.Array | None = None,
        variation: Mapping[str, jax.Array] | None = None,
    ) -> State:
        """The state that Gymnasium's `set_state` gives.

        `key` decides the episode's own model and draws. `variation` sets any of what `randomize` would draw.
        """
        qpos, qvel = _vector("qpos", qpos, self.mj_model.nq), _vector("qvel", qvel, self.mj_model.nv)
        chosen = randomization.chosen(self.mj_model, self._ranges, variation or {})
        world, obs = self._state_at(qpos, qvel, key, chosen)
        return State(world, obs, jnp.float32(0), jnp.float32(0))

    def step(self, state: State, action: jax.Array) -> State:
        """The state after holding an action for `frame_skip` physics steps."""
        world, obs, reward, done = self._step(
            state.pipeline_state, _vector("the action", action, self.action_size)
        )
        info = self._with_fresh_start(state.info, world.key) if _FIRST[0] in state.info else state.info
        return state.replace(pipeline_state=world, obs=obs, reward=reward, done=done, info=info)

    def record(self) -> Environment:
        """This world as the rest of jars reads it."""
        task, model = self.task, self.mj_model

        def on_mujoco() -> Environment:
            return dataclasses.replace(task, model=model).environment("mujoco")

        counters = (lambda state: shortfalls(state.pipeline_state.data)) if self.backend == "native" else None
        is_too_large = self.use_lanes and not size.fits_a_kernel(self._model)
        simulation = Simulation(model, self.dt, self.backend, counters, on_mujoco, is_too_large=is_too_large)
        readers = {
            name: functools.partial(self._read, name)
            for name in ("outcomes", "privileged")
            if getattr(task, name)
        }
        return as_environment(self, simulation=simulation, **readers)

    def _with_fresh_start(self, info: dict[str, Any], key: jax.Array) -> dict[str, Any]:
        """Brax's `AutoResetWrapper` starts each episode from a state in `info`. This draws the next one."""
        renew = one_lane(self._next_start) if self.use_lanes and not self._is_wide else self._next_start
        start = renew(*(info[name] for name in _FIRST), key, jnp.equal(info.get("steps", 0), 0))
        return info | dict(zip(_FIRST, start, strict=True))

    @jax.default_matmul_precision("highest")
    def _next_start(
        self, first: World, seen: PyTree, key: jax.Array, is_due: jax.Array
    ) -> tuple[World, PyTree]:
        def drawn() -> tuple[World, PyTree]:
            own, rest = _folded(key, _NEXT_EPISODE), self._rest
            place = self.task.start(keys.threefry(_folded(own, _NEXT_EPISODE)), rest.qpos, rest.qvel)
            qpos, qvel = (
                jnp.where(first.is_drawn, jnp.asarray(new, jnp.float32), old)
                for new, old in zip(place, (first.qpos, first.qvel), strict=True)
            )
            world, observation = self._state_at(qpos, qvel, own, {})
            fresh, kept = (
                (world._replace(is_drawn=first.is_drawn), observation),
                (first._replace(key=own), seen),
            )
            # Another wrapper may have changed the observation. It must then still describe the state.
            if _form(fresh) != _form(kept):
                return kept
            is_ours = _are_close(seen, self._observation(first))
            return jax.tree.map(lambda x, y: jnp.where(is_ours, x, y).astype(y.dtype), fresh, kept)

        return jax.lax.cond(is_due, drawn, lambda: (first, seen))

    def _compiled(self, move: Callable[..., Any]) -> Callable[..., Any]:
        """`move` with the new world's observation as its second result, in a kernel as far as that pays."""
        inner = one_lane(move) if self.use_lanes and self._is_wide else move

        @jax.default_matmul_precision("highest")
        def observed(*arguments: PyTree) -> tuple[PyTree, ...]:
            world, *rest = inner(*arguments)
            return world, self._observation(world), *rest

        return jax.jit(one_lane(observed) if self.use_lanes and not self._is_wide else observed)

    @jax.default_matmul_precision("highest")
    def _place(
        self, qpos: jax.Array, qvel: jax.Array, key: jax.Array | None, chosen: dict[str, jax.Array]
    ) -> tuple[World]:
        travel = self.task.travel
        variation = None
        if chosen or (self._ranges and key is not None):
            drawn = Variation() if key is None else randomization.draw(self.mj_model, self._ranges, key)
            variation = drawn._replace(**chosen)
            if self.backend == "native":
                variation = randomization.with_weights(self._model, variation)
        data = self._engine_for(variation).forward(qpos.at[:travel].set(0.0), qvel)
        data = data._replace(act=data.act + self._rest.act, ctrl=data.ctrl + self._rest.ctrl)
        data = self._travel.with_scenery_moved(naming.named(data, self._names), qpos[:travel])
        own_key = _folded(np.zeros(2, np.uint32) if key is None else key, _OWN_STREAM)
        fine = jnp.zeros(travel, qpos.dtype)
        world = World(data, qpos[:travel], variation, None, own_key, None, None, fine, jnp.bool_(False))
        if self.task.initial_state:
            world = self._with_state(world, self.task.initial_state(_seen(world, "initial_state")))
        world = self._with_mocap(world)
        least, most = self.task.delays()
        if most:
            idle = self._control(world, jnp.zeros(self.action_size)) if self.task.control else data.ctrl
            delay = jax.random.randint(_seen(world, "delay").key, (), least, most + 1, jnp.int32)
            world = world._replace(waiting=jnp.tile(idle, (most, 1)), delay=delay)
        return (world,)

    @jax.default_matmul_precision("highest")
    def _advance(self, world: World, action: jax.Array) -> tuple[World, jax.Array, jax.Array]:
        task = self.task
        data, offset, fine = self._travel.recentred(world.data, world.offset, world.offset_remainder)
        before = world._replace(data=data, offset=offset, offset_remainder=fine)
        ctrl, waiting = self._control(before, action) if task.control else action, world.waiting
        if waiting is not None and world.delay is not None:
            line = jnp.concatenate([ctrl[None], waiting])
            ctrl, waiting = jax.lax.select_n(world.delay, *line), line[:-1]
        if task.push:
            data = _pushed(data, jnp.float32(task.push(_seen(before, "push"))))
        data = naming.named(
            self._simulate(self._engine_for(world.variation), data, ctrl, action), self._names
        )
        data = self._travel.with_scenery_moved(data, offset)
        after = before._replace(data=data, key=_folded(world.key, 0), waiting=waiting)
        if task.next_state:
            state = task.next_state(_seen(before, "next_state"), action, _seen(after, "next_state, after"))
            after = self._with_state(after, state)
        after = self._with_mocap(after)
        reward = task.reward(_seen(before, "reward"), action, _seen(after, "reward, after"))
        return after, _scalar(reward), _scalar(task.done(_seen(after, "done")))

    def _simulate(self, engine: engines.Engine, data: Data, ctrl: jax.Array, action: jax.Array) -> Data:
        """The physics of one step. A task whose action does more than `ctrl` can say replaces it."""
        return engine.step(data, ctrl)

    def _observation(self, world: World) -> PyTree:
        observation, axes = self.task.observation(_seen(world, "observation")), self.task.observed_position
        return jnp.concatenate([world.qpos[:axes], observation]) if axes else observation

    def _control(self, world: World, action: jax.Array) -> jax.Array:
        return jnp.float32(self.task.control(_seen(world, "control"), action.astype(jnp.float32)))

    def _with_state(self, world: World, state: PyTree) -> World:
        # A loop's carry keeps its types, and a plain Python number has none.
        typed = jax.tree.map(lambda like, x: jnp.asarray(x, like.dtype), self._state_types, state)
        return world._replace(state=typed)

    def _with_mocap(self, world: World) -> World:
        """The bodies' own frames move at once. What is attached to them follows in the next step."""
        if not self.task.mocap:
            return world
        data, places = world.data, jnp.float32(self.task.mocap(_seen(world, "mocap")))
        bodies = np.flatnonzero(self.mj_model.body_mocapid >= 0)
        turns = places[:, 3:] if places.shape[1] == 7 else data.mocap_quat
        turns /= jnp.linalg.norm(turns, axis=1, keepdims=True)
        data = data._replace(
            mocap_pos=places[:, :3],
            mocap_quat=turns,
            xpos=data.xpos.at[bodies].set(places[:, :3]),
            xquat=data.xquat.at[bodies].set(turns),
            xmat=data.xmat.at[bodies].set(jax.vmap(spatial.quaternion_matrix)(turns)),
        )
        return world._replace(data=data)

    def _read(self, name: str, state: State) -> PyTree:
        return getattr(self.task, name)(_seen(state.pipeline_state, name))

    def _engine_for(self, variation: Variation | None) -> engines.Engine:
        if variation is None:
            return self._engine
        if self.backend == "mujoco":
            return engines.on_mujoco(self._host, self.task.frame_skip, variation)
        return engines.native(randomization.apply(self._model, variation), self.task.frame_skip)


def shortfalls(data: Data) -> dict[str, jax.Array]:
    """How often in this episode the solver has stopped at its cap, and a list of contacts filled."""
    return {"solver_capped": data.unsolved, "contacts_full": data.overflowed}


class _Rest(NamedTuple):
    qpos: np.ndarray
    qvel: np.ndarray
    act: np.ndarray
    ctrl: np.ndarray


def _at_rest(model: Any, keyframe: str | None) -> _Rest:
    """The state that episodes start around. It moves the model's mocap bodies to the keyframe's places."""
    data = stance.pose(model, -1 if keyframe is None else stance.key_number(model, keyframe))
    mocap = model.body_mocapid >= 0
    model.body_pos[mocap], model.body_quat[mocap] = data.mocap_pos, data.mocap_quat
    return _Rest(*(getattr(data, name).astype(np.float32) for name in _Rest._fields))


def _form(tree: PyTree) -> Any:
    return jax.tree.structure(tree), [jnp.shape(x) for x in jax.tree.leaves(tree)]


def _are_close(a: PyTree, b: PyTree) -> jax.Array:
    """Whether two observations of one form differ by rounding alone."""
    x, y = (
        jnp.hstack([jnp.ravel(leaf) for leaf in jax.tree.leaves(tree)]).astype(jnp.float32) for tree in (a, b)
    )
    return jnp.abs(x - y).max() <= 1e-4 * jnp.abs(y).max()


def _pushed(data: Data, change: jax.Array) -> Data:
    fine = remainders.of(data)
    qvel, lost = remainders.add(data.qvel, fine.qvel, change)
    return remainders.attached(data._replace(qvel=qvel), fine._replace(qvel=lost))


def _seen(world: World, use: str) -> Data:
    """The world as a task's function gets it, with a key for that use alone."""
    return world.data._replace(state=world.state, key=keys.threefry(_folded(world.key, 1 + _USES.index(use))))


def _folded(key: jax.Array | np.ndarray, number: int) -> jax.Array:
    return keys.words(jax.random.fold_in(keys.threefry(jnp.asarray(key)), number))


def _vector(name: str, values: jax.Array, size: int) -> jax.Array:
    values = jnp.asarray(values, jnp.float32)
    if values.shape != (size,):
        raise JarsError(f"{name} has shape {values.shape}, and this model takes ({size},)")
    return values


def _scalar(value: jax.Array | bool) -> jax.Array:
    return jnp.asarray(value, jnp.float32).reshape(())
