"""Gymnasium's v5 MuJoCo tasks with their default arguments: observation, reward, reset and termination."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.robot import models
from jars.envs.robot.task import Task, noisy_start
from jars.physics.data import Data

Reward = Callable[[Data, jax.Array, Data], jax.Array]


def swimmer() -> Task:
    """Swimmer-v5: three links swim forward through a viscous fluid."""
    model = _model("swimmer.xml")
    return Task(
        model=model,
        frame_skip=4,
        travel=2,
        start=noisy_start(0.1, 0.1),
        observation=lambda data: jnp.concatenate([data.qpos[2:], data.qvel]),
        reward=_running(model, 4, control_cost=1e-4),
    )


def halfcheetah() -> Task:
    """HalfCheetah-v5: a planar two-legged robot runs forward, and cannot fall."""
    model = _model("half_cheetah.xml")
    return Task(
        model=model,
        frame_skip=5,
        travel=1,
        start=noisy_start(0.1, 0.1, normal_velocity=True),
        observation=lambda data: jnp.concatenate([data.qpos[1:], data.qvel]),
        reward=_running(model, 5, control_cost=0.1),
    )


def hopper() -> Task:
    """Hopper-v5: a planar leg hops forward until it falls."""

    def healthy(data: Data) -> jax.Array:
        bounded = jnp.all(jnp.abs(jnp.concatenate([data.qpos[2:], data.qvel])) < 100)
        return bounded & (data.qpos[1] > 0.7) & (jnp.abs(data.qpos[2]) < 0.2)

    return _planar_walker(_model("hopper.xml"), healthy)


def walker2d() -> Task:
    """Walker2d-v5: a planar biped walks forward until it falls."""

    def healthy(data: Data) -> jax.Array:
        return (data.qpos[1] > 0.8) & (data.qpos[1] < 2.0) & (jnp.abs(data.qpos[2]) < 1.0)

    return _planar_walker(_model("walker2d_v5.xml"), healthy)


def ant() -> Task:
    """Ant-v5: a quadruped walks along x, while its torso stays at a healthy height."""
    model = _model("ant.xml")
    running = _running(model, 5, control_cost=0.5, position=lambda data: data.xpos[1, 0])

    def healthy(data: Data) -> jax.Array:
        return _finite(data) & (data.qpos[2] >= 0.2) & (data.qpos[2] <= 1.0)

    def forces(data: Data) -> jax.Array:
        return jnp.clip(data.cfrc_ext[1:], -1.0, 1.0).ravel()

    def reward(before: Data, action: jax.Array, after: Data) -> jax.Array:
        return running(before, action, after) + healthy(after) - 5e-4 * _square(forces(after))

    return Task(
        model=model,
        frame_skip=5,
        travel=2,
        reward_shift=1.0,
        start=noisy_start(0.1, 0.1, normal_velocity=True),
        observation=lambda data: jnp.concatenate([data.qpos[2:], data.qvel, forces(data)]),
        reward=reward,
        done=lambda data: ~healthy(data),
    )


def humanoid() -> Task:
    """Humanoid-v5: a humanoid walks along x until it falls."""
    model = _model("humanoid.xml")
    running = _running(model, 5, control_cost=0.1, position=lambda data: 1.25 * data.subtree_com[1, 0])

    def healthy(data: Data) -> jax.Array:
        return (data.qpos[2] > 1.0) & (data.qpos[2] < 2.0)

    def reward(before: Data, action: jax.Array, after: Data) -> jax.Array:
        return running(before, action, after) + 5.0 * healthy(after) - _impact_cost(after)

    return Task(
        model=model,
        frame_skip=5,
        travel=2,
        reward_shift=5.0,
        observation=_humanoid_observation,
        reward=reward,
        done=lambda data: ~healthy(data),
    )


def humanoidstandup() -> Task:
    """HumanoidStandup-v5: a humanoid that lies on the floor is paid for its height."""
    model = _model("humanoidstandup.xml")

    def reward(before: Data, action: jax.Array, after: Data) -> jax.Array:
        return after.qpos[2] / model.opt.timestep - 0.1 * _square(action) - _impact_cost(after) + 1.0

    return Task(model=model, frame_skip=5, travel=2, observation=_humanoid_observation, reward=reward)


def inverted_pendulum() -> Task:
    """InvertedPendulum-v5: a cart balances a pole."""

    def upright(data: Data) -> jax.Array:
        return _finite(data) & (jnp.abs(data.qpos[1]) <= 0.2)

    return Task(
        model=_model("inverted_pendulum.xml"),
        frame_skip=2,
        observation=lambda data: jnp.concatenate([data.qpos, data.qvel]),
        reward=lambda before, action, after: upright(after).astype(jnp.float32),
        done=lambda data: ~upright(data),
    )


def inverted_double_pendulum() -> Task:
    """InvertedDoublePendulum-v5: a cart balances one pole on top of another."""

    def fallen(data: Data) -> jax.Array:
        return data.site_xpos[0, 2] <= 1.0

    def observation(data: Data) -> jax.Array:
        bounded = jnp.clip(jnp.concatenate([data.qvel, data.qfrc_constraint[:1]]), -10.0, 10.0)
        return jnp.concatenate([data.qpos[:1], jnp.sin(data.qpos[1:]), jnp.cos(data.qpos[1:]), bounded])

    def reward(before: Data, action: jax.Array, after: Data) -> jax.Array:
        x, _, height = after.site_xpos[0]
        distance_cost = 0.01 * x**2 + (height - 2.0) ** 2
        speed_cost = 1e-3 * after.qvel[1] ** 2 + 5e-3 * after.qvel[2] ** 2
        return 10.0 * ~fallen(after) - distance_cost - speed_cost

    return Task(
        model=_model("inverted_double_pendulum.xml"),
        frame_skip=5,
        start=noisy_start(0.1, 0.1, normal_velocity=True),
        observation=observation,
        reward=reward,
        done=fallen,
    )


def reacher() -> Task:
    """Reacher-v5: a planar arm brings its tip to a target."""
    model = _model("reacher.xml")
    fingertip, target = model.body("fingertip").id, model.body("target").id

    def miss(data: Data) -> jax.Array:
        return data.xpos[fingertip] - data.xpos[target]

    def start(key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        arm_key, goal_key = jax.random.split(key)
        angles, speeds = noisy_start(0.1, 0.005)(arm_key, qpos[:2], qvel[:2])
        area, turn = jax.random.uniform(goal_key, (2,), qpos.dtype)
        goal = 0.2 * jnp.sqrt(area) * jnp.stack([jnp.cos(2 * np.pi * turn), jnp.sin(2 * np.pi * turn)])
        return jnp.concatenate([angles, goal]), jnp.concatenate([speeds, qvel[2:]])

    def observation(data: Data) -> jax.Array:
        angles = data.qpos[:2]
        return jnp.concatenate(
            [jnp.cos(angles), jnp.sin(angles), data.qpos[2:], data.qvel[:2], miss(data)[:2]]
        )

    return Task(
        model=model,
        frame_skip=2,
        horizon=50,
        start=start,
        observation=observation,
        reward=lambda before, action, after: -jnp.sqrt(_square(miss(after))) - _square(action),
    )


def _planar_walker(model: mujoco.MjModel, healthy: Callable[[Data], jax.Array]) -> Task:
    running = _running(model, 4, control_cost=1e-3)
    return Task(
        model=model,
        frame_skip=4,
        travel=1,
        reward_shift=1.0,
        start=noisy_start(0.005, 0.005),
        observation=lambda data: jnp.concatenate([data.qpos[1:], jnp.clip(data.qvel, -10.0, 10.0)]),
        reward=lambda before, action, after: running(before, action, after) + healthy(after),
        done=lambda data: ~healthy(data),
    )


def _running(
    model: mujoco.MjModel,
    frame_skip: int,
    control_cost: float,
    position: Callable[[Data], jax.Array] = lambda data: data.qpos[0],
) -> Reward:
    """Forward speed, less the cost of the action as it was given."""
    seconds = float(model.opt.timestep) * frame_skip
    return lambda before, action, after: (
        (position(after) - position(before)) / seconds - control_cost * _square(action)
    )


def _humanoid_observation(data: Data) -> jax.Array:
    bodies = [data.cinert[1:], data.cvel[1:], data.qfrc_actuator[6:], data.cfrc_ext[1:]]
    return jnp.concatenate([data.qpos[2:], data.qvel, *(part.ravel() for part in bodies)])


def _impact_cost(data: Data) -> jax.Array:
    return jnp.minimum(5e-7 * _square(data.cfrc_ext), 10.0)


def _finite(data: Data) -> jax.Array:
    return jnp.isfinite(data.qpos).all() & jnp.isfinite(data.qvel).all()


def _square(values: jax.Array) -> jax.Array:
    return jnp.sum(values**2)


def _model(file: str) -> mujoco.MjModel:
    return models.load(models.gymnasium_file(file))
