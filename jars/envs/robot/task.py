"""A task: a MuJoCo model and a few functions. It is written once, and runs on any MuJoCo-like physics."""

import dataclasses
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Union

import jax
import jax.numpy as jnp
import numpy as np

from jars._base.types import PyTree
from jars.envs.environment import Environment
from jars.errors import JarsError, check_count
from jars.physics.data import Data

if TYPE_CHECKING:
    import mujoco

Start = Callable[[jax.Array, np.ndarray, np.ndarray], tuple[jax.Array, jax.Array]]

_LONGEST_DELAY = 32


def noisy_start(position: float, velocity: float, *, normal_velocity: bool = False) -> Start:
    """Starts within `position` of the model's pose, at speeds within (or of deviation) `velocity`."""

    def start(key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        first, second = jax.random.split(key)
        offsets = jax.random.uniform(first, qpos.shape, qpos.dtype, -position, position)
        if normal_velocity:
            return qpos + offsets, qvel + velocity * jax.random.normal(second, qvel.shape, qvel.dtype)
        return qpos + offsets, qvel + jax.random.uniform(second, qvel.shape, qvel.dtype, -velocity, velocity)

    return start


def draw_outside(key: jax.Array, low: Any, high: Any, radius: float) -> tuple[jax.Array, jax.Array]:
    """A new key, and a uniform point of a rectangle less a disc round the origin."""

    def draw(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        key, own = jax.random.split(carry[0])
        return key, jax.random.uniform(own, (2,), jnp.float32, low, high)

    return jax.lax.while_loop(
        lambda x: jnp.linalg.norm(x[1]) <= radius, draw, (key, jnp.zeros(2, jnp.float32))
    )


def delay_range(delay: Any) -> tuple[int, int]:
    """The least and the most steps of an `action_delay`."""
    bounds = tuple(delay) if isinstance(delay, tuple | list) else (delay, delay)
    for bound in bounds:
        check_count("action_delay", bound, least=0)
    if len(bounds) != 2 or not bounds[0] <= bounds[1] <= _LONGEST_DELAY:
        raise JarsError(
            f"action_delay is a number of steps or (low, high), up to {_LONGEST_DELAY}, not {delay!r}"
        )
    return bounds[0], bounds[1]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Task:
    """A robot and what it is asked to do. Pass it to `jars.make`.

    The functions are JAX functions of one world. `data` has the fields of `jars.physics.data.Data`.
    Among them are `data.state`, the task's own, and `data.key`, a random key that is new in each call.

    Attributes:
        model: the path of an MJCF, URDF or MJB file, MJCF or URDF text, a `mujoco.MjSpec` or a
            `mujoco.MjModel`. The task keeps a copy, so later changes to yours do not reach it.
        observation: `data -> observation`.
        reward: `(data before, action, data after) -> reward`.
        done: `data -> whether the episode ends`. Default: never.
        start: `(key, the model's qpos, zero qvel) -> (qpos, qvel)`. Default: noise of 0.01 on both.
        keyframe: the name of a keyframe, whose `qpos` and `qvel` `start` then gets.
        initial_state: `data -> the task's own state` at the start of an episode: any tree of arrays.
        next_state: `(data before, action, data after) -> its next value`, ahead of `reward`.
        control: `(data, action) -> ctrl`. Actions then lie from -1 to 1. Default: the action is `ctrl`.
        action_size: the length of an action for `control`. Default: the number of actuators.
        action_delay: by how many steps a control comes late, or a range that each episode draws from.
        push: `data -> a change in qvel`, before each step.
        mocap: `data -> the places of the mocap bodies`, of shape [nmocap, 3], or [nmocap, 7] with
            quaternions. It moves them at the start and after each step.
        outcomes: `last data -> {name: number}`, which evaluations report.
        privileged: `data -> more observations`, which the value of `ppo_search` sees and no policy does.
        frame_skip: physics steps in one step of the task.
        horizon: the default length of an episode.
        reward_shift: the default shift in training: the survival bonus, if there is one.
        travel: how many leading entries of `qpos` are the robot's x (1), or x and y (2), on an endless
            floor. Your functions then see positions measured from where the step began, so that a
            difference of positions keeps its digits however far the robot has run.
        observed_position: how many leading entries of `qpos` go in front of the observation, which must be a
            vector. They are measured from the world's origin, also with `travel`.
    """

    model: Union[str, os.PathLike[str], "mujoco.MjModel", "mujoco.MjSpec"]
    observation: Callable[[Data], PyTree]
    reward: Callable[[Data, jax.Array, Data], jax.Array]
    done: Callable[[Data], jax.Array | bool] = lambda data: False
    start: Start = dataclasses.field(default_factory=lambda: noisy_start(0.01, 0.01))
    frame_skip: int = 1
    horizon: int = 1000
    reward_shift: float = 0.0
    travel: int = 0
    observed_position: int = 0
    keyframe: str | None = None
    initial_state: Callable[[Data], PyTree] | None = None
    next_state: Callable[[Data, jax.Array, Data], PyTree] | None = None
    control: Callable[[Data, jax.Array], jax.Array] | None = None
    action_size: int | None = None
    action_delay: int | tuple[int, int] = 0
    push: Callable[[Data], jax.Array] | None = None
    mocap: Callable[[Data], jax.Array] | None = None
    outcomes: Callable[[Data], dict[str, jax.Array]] | None = None
    privileged: Callable[[Data], PyTree] | None = None

    def __post_init__(self) -> None:
        check_count("frame_skip", self.frame_skip)
        check_count("horizon", self.horizon)
        check_count("observed_position", self.observed_position, least=0)
        if self.travel not in (0, 1, 2):
            raise JarsError(f"travel must be 0, 1 or 2, not {self.travel!r}")
        if self.next_state and not self.initial_state:
            raise JarsError("a task with a next_state needs an initial_state")
        if self.action_size is not None:
            check_count("action_size", self.action_size)
            if not self.control:
                raise JarsError("a task with an action_size needs a control(data, action) that gives ctrl")
        delay_range(self.action_delay)
        if not isinstance(self.model, str | os.PathLike):
            from jars.envs.robot import models

            object.__setattr__(self, "model", models.load(self.model))

    def delays(self) -> tuple[int, int]:
        """The least and the most steps by which a control comes late."""
        return delay_range(self.action_delay)

    def environment(self, physics: str, **options: Any) -> Environment:
        """What `jars.make` builds."""
        from jars.envs.robot.task_env import TaskEnv

        return TaskEnv(self, physics, **options).record()
