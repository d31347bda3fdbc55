"""Records one episode as the poses of a MuJoCo model's bodies, for the report and for videos."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

from jars._base.types import PyTree
from jars.acting.actor import Actor
from jars.envs.adapters.gym_spaces import World as GymWorld
from jars.envs.environment import ABSURD, Environment
from jars.envs.robot import models
from jars.rollout.host.steps import Episode, World

# Quicker steps than this share a frame.
_FRAMES_A_SECOND = 30


class Motion(NamedTuple):
    """One episode as frames."""

    model: mujoco.MjModel
    poses: np.ndarray  # [frames, nbody, 7], a position and a unit quaternion
    returns: np.ndarray  # [frames], the reward so far
    seconds_a_frame: float


def record(
    env: Environment,
    actor: Actor,
    *,
    seed: int,
    horizon: int,
    action_repeat: int | None = None,
    most_seconds: float = math.inf,
) -> Motion | None:
    """Plays `actor` until the episode ends or diverges. An environment with no geometry gives None."""
    # MuJoCo C runs the same task, and has nothing to compile.
    on_mujoco = env.simulation.on_mujoco
    source = on_mujoco() if on_mujoco else env

    def film(model: mujoco.MjModel, dt: float, world: World, pose: Callable[[], np.ndarray]) -> Motion:
        stride = max(round(1 / (_FRAMES_A_SECOND * dt)), 1)
        steps = play(world, actor, seed, int(min(horizon, most_seconds / dt)), action_repeat)
        poses, returns = [], []
        with models.quiet():
            for step, (total, is_last) in enumerate(steps):
                if step % stride == 0 or is_last:
                    poses.append(pose())
                    returns.append(total)
        sound = np.logical_and.accumulate((np.abs(poses) < ABSURD).all(axis=(1, 2)))
        return Motion(model, np.array(poses)[sound], np.array(returns)[sound], dt * stride)

    if source.host:
        return _film_on_host(source.host.build, film)
    model, world = source.simulation.model, JaxWorld(source)
    if not (found := posing(model, world.example)):
        return None
    dt = float(source.simulation.dt or model.opt.timestep)
    return film(model, dt, world, lambda: found.pose(found.read(world.state)))


def play(
    world: World, actor: Actor, seed: int, horizon: int, action_repeat: int | None
) -> Iterator[tuple[float, bool]]:
    """Yields the return so far and whether the episode is over: at its start, and after each sound step.

    An action is held for as long as in training, unless `action_repeat` is given.
    """

    def decide(memory: PyTree, observation: PyTree, mask: PyTree) -> tuple[PyTree, Any]:
        return actor.step_flat(memory, observation, action_masks=mask)

    repeat, total = action_repeat or actor.origin.action_repeat, 0.0
    episode = Episode(world, actor.controller, decide, seed, horizon, repeat)
    yield total, False
    for reward in episode:
        yield (total := total + reward), episode.is_over


class JaxWorld:
    """A `World` for an environment in JAX, whose latest `state` can be read and changed."""

    mask = None

    def __init__(self, env: Environment) -> None:
        # For one episode, compiling Brax's physics takes far longer than running it.
        quickly = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
        self._reset, self._step = quickly(env.reset), quickly(env.step)
        self.example = self._reset.eval_shape(jax.random.PRNGKey(0))

    def reset(self, seed: int) -> PyTree:
        """See `World`."""
        state = self._reset(jax.random.PRNGKey(seed))
        # With its weak types left as they are, the first state would cost a second compilation of the step.
        self.state = jax.tree.map(lambda x: jax.device_put(np.asarray(x)) if x.weak_type else x, state)
        return jax.device_get(state.obs)

    def step(self, action: np.ndarray) -> tuple[PyTree, float, bool]:
        """See `World`."""
        self.state = self._step(self.state, action)
        observation, reward, done = jax.device_get((self.state.obs, self.state.reward, self.state.done))
        return observation, reward.item(), bool(done.item())

    def is_absurd(self, observation: PyTree) -> bool:
        """See `World`."""
        return not all(np.isfinite(x).all() for x in jax.tree.leaves(observation))


def _film_on_host(build: Callable[[], Any], film: Callable[..., Motion]) -> Motion | None:
    """Of the environments outside JAX, Gymnasium's MuJoCo ones have geometry."""
    with models.quiet(), contextlib.closing(build()) as own:
        inner: Any = own.unwrapped
        model, data = getattr(inner, "model", None), getattr(inner, "data", None)
        if not (isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData)):
            return None
        pose, dt = _kinematics(model), getattr(inner, "dt", model.opt.timestep)
        return film(model, dt, GymWorld(own), lambda: pose(_places(inner.data)))


class Posing(NamedTuple):
    """From an environment's state to its bodies' poses, in two parts."""

    read: Callable[[Any], PyTree]  # JAX can trace it
    pose: Callable[[PyTree], np.ndarray]


def posing(model: Any, example: Any) -> Posing | None:
    """Knows the states of a `TaskEnv`, of Brax and of Playground. None where there is no geometry."""
    if not isinstance(model, mujoco.MjModel) or not model.geom_bodyid.any():
        return None
    field = "pipeline_state" if hasattr(example, "pipeline_state") else "data"
    physics = getattr(example, field, None)
    # Under Brax's spring and positional pipelines the links are the state, and the joints only follow.
    if hasattr(physics, "x"):
        return Posing(lambda state: getattr(state, field).x, _from_links)
    if hasattr(type(physics), "qpos") or hasattr(physics, "qpos"):
        return Posing(lambda state: _places(getattr(state, field)), _kinematics(model))
    return None


def _places(world: Any) -> tuple[Any, ...]:
    data = getattr(world, "data", world)
    return world.qpos, getattr(data, "mocap_pos", None), getattr(data, "mocap_quat", None)


def _from_links(links: Any) -> np.ndarray:
    world = [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]
    return np.vstack([world, np.hstack([links.pos, links.rot])])


def _kinematics(model: mujoco.MjModel) -> Callable[[Any], np.ndarray]:
    data = mujoco.MjData(model)

    def pose(places: tuple[Any, ...]) -> np.ndarray:
        data.qpos[:], *mocap = places
        if mocap[0] is not None:
            data.mocap_pos[:], data.mocap_quat[:] = mocap
        mujoco.mj_kinematics(model, data)
        return np.hstack([data.xpos, data.xquat])

    return pose
