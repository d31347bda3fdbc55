"""Gymnasium's v5 MuJoCo tasks: observation, reward, reset and termination, with Gymnasium's arguments."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.robot import models
from jars.envs.robot.task import Task, noisy_start
from jars.envs.tasks import traveller
from jars.errors import JarsError, unknown, warn
from jars.physics.data import Data

Range = tuple[float, float]
Reward = Callable[[Data, jax.Array, Data], jax.Array]


def swimmer(
    *,
    xml_file: str = "swimmer.xml",
    frame_skip: int = 4,
    forward_reward_weight: float = 1.0,
    ctrl_cost_weight: float = 1e-4,
    reset_noise_scale: float = 0.1,
    exclude_current_positions_from_observation: bool = True,
) -> Task:
    """Swimmer-v5: three links swim forward through a viscous fluid."""
    model = _model(xml_file)
    return traveller.task(
        model,
        axes=2,
        hides_position=exclude_current_positions_from_observation,
        frame_skip=frame_skip,
        start=noisy_start(reset_noise_scale, reset_noise_scale),
        observation=lambda data: jnp.concatenate([data.qpos[2:], data.qvel]),
        reward=_running(model, frame_skip, forward_reward_weight, ctrl_cost_weight),
    )


def halfcheetah(
    *,
    xml_file: str = "half_cheetah.xml",
    frame_skip: int = 5,
    forward_reward_weight: float = 1.0,
    ctrl_cost_weight: float = 0.1,
    reset_noise_scale: float = 0.1,
    exclude_current_positions_from_observation: bool = True,
) -> Task:
    """HalfCheetah-v5: a planar two-legged robot runs forward, and cannot fall."""
    model = _model(xml_file)
    return traveller.task(
        model,
        axes=1,
        hides_position=exclude_current_positions_from_observation,
        frame_skip=frame_skip,
        start=noisy_start(reset_noise_scale, reset_noise_scale, normal_velocity=True),
        observation=lambda data: jnp.concatenate([data.qpos[1:], data.qvel]),
        reward=_running(model, frame_skip, forward_reward_weight, ctrl_cost_weight),
    )


def hopper(
    *,
    xml_file: str = "hopper.xml",
    frame_skip: int = 4,
    forward_reward_weight: float = 1.0,
    ctrl_cost_weight: float = 1e-3,
    healthy_reward: float = 1.0,
    terminate_when_unhealthy: bool = True,
    healthy_state_range: Range = (-100.0, 100.0),
    healthy_z_range: Range = (0.7, math.inf),
    healthy_angle_range: Range = (-0.2, 0.2),
    reset_noise_scale: float = 5e-3,
    exclude_current_positions_from_observation: bool = True,
) -> Task:
    """Hopper-v5: a planar leg hops forward until it falls."""
    model = _model(xml_file)
    running = _running(model, frame_skip, forward_reward_weight, ctrl_cost_weight)

    def healthy(data: Data) -> jax.Array:
        bounded = _within(jnp.concatenate([data.qpos[2:], data.qvel]), healthy_state_range)
        return bounded & _within(data.qpos[1], healthy_z_range) & _within(data.qpos[2], healthy_angle_range)

    return traveller.task(
        model,
        axes=1,
        hides_position=exclude_current_positions_from_observation,
        frame_skip=frame_skip,
        start=noisy_start(reset_noise_scale, reset_noise_scale),
        observation=_planar_observation,
        **_surviving(running, healthy, healthy_reward, terminate_when_unhealthy),
    )


def walker2d(
    *,
    xml_file: str = "walker2d_v5.xml",
    frame_skip: int = 4,
    forward_reward_weight: float = 1.0,
    ctrl_cost_weight: float = 1e-3,
    healthy_reward: float = 1.0,
    terminate_when_unhealthy: bool = True,
    healthy_z_range: Range = (0.8, 2.0),
    healthy_angle_range: Range = (-1.0, 1.0),
    reset_noise_scale: float = 5e-3,
    exclude_current_positions_from_observation: bool = True,
) -> Task:
    """Walker2d-v5: a planar biped walks forward until it falls."""
    model = _model(xml_file)
    running = _running(model, frame_skip, forward_reward_weight, ctrl_cost_weight)

    def healthy(data: Data) -> jax.Array:
        return _within(data.qpos[1], healthy_z_range) & _within(data.qpos[2], healthy_angle_range)

    return traveller.task(
        model,
        axes=1,
        hides_position=exclude_current_positions_from_observation,
        frame_skip=frame_skip,
        start=noisy_start(reset_noise_scale, reset_noise_scale),
        observation=_planar_observation,
        **_surviving(running, healthy, healthy_reward, terminate_when_unhealthy),
    )


def ant(
    *,
    xml_file: str = "ant.xml",
    frame_skip: int = 5,
    forward_reward_weight: float = 1.0,
    ctrl_cost_weight: float = 0.5,
    contact_cost_weight: float = 5e-4,
    healthy_reward: float = 1.0,
    main_body: int | str = 1,
    terminate_when_unhealthy: bool = True,
    healthy_z_range: Range = (0.2, 1.0),
    contact_force_range: Range = (-1.0, 1.0),
    reset_noise_scale: float = 0.1,
    exclude_current_positions_from_observation: bool = True,
    include_cfrc_ext_in_observation: bool = True,
) -> Task:
    """Ant-v5: a quadruped walks along x, while its torso stays at a healthy height."""
    model = _model(xml_file)
    body = _body(model, main_body)
    running = _running(
        model, frame_skip, forward_reward_weight, ctrl_cost_weight, lambda data: data.xpos[body, 0]
    )
    # No force acts on the world's own body, but its zeros are clipped and paid for too.
    idle_cost = 6 * float(np.clip(0, *contact_force_range)) ** 2

    def healthy(data: Data) -> jax.Array:
        return _finite(data) & (data.qpos[2] >= healthy_z_range[0]) & (data.qpos[2] <= healthy_z_range[1])

    def forces(data: Data) -> jax.Array:
        return jnp.clip(data.cfrc_ext[1:], *contact_force_range).ravel()

    def observation(data: Data) -> jax.Array:
        return jnp.concatenate([data.qpos[2:], data.qvel, *[forces(data)] * include_cfrc_ext_in_observation])

    def cost(data: Data) -> jax.Array:
        squares = _square(forces(data))
        return contact_cost_weight * (squares + idle_cost if idle_cost else squares)

    return traveller.task(
        model,
        axes=2,
        hides_position=exclude_current_positions_from_observation,
        frame_skip=frame_skip,
        start=noisy_start(reset_noise_scale, reset_noise_scale, normal_velocity=True),
        observation=observation,
        **_surviving(running, healthy, healthy_reward, terminate_when_unhealthy, cost),
    )


def humanoid(
    *,
    xml_file: str = "humanoid.xml",
    frame_skip: int = 5,
    forward_reward_weight: float = 1.25,
    ctrl_cost_weight: float = 0.1,
    contact_cost_weight: float = 5e-7,
    contact_cost_range: Range = (-math.inf, 10.0),
    healthy_reward: float = 5.0,
    terminate_when_unhealthy: bool = True,
    healthy_z_range: Range = (1.0, 2.0),
    reset_noise_scale: float = 0.01,
    exclude_current_positions_from_observation: bool = True,
    include_cinert_in_observation: bool = True,
    include_cvel_in_observation: bool = True,
    include_qfrc_actuator_in_observation: bool = True,
    include_cfrc_ext_in_observation: bool = True,
) -> Task:
    """Humanoid-v5: a humanoid walks along x until it falls."""
    model = _model(xml_file)
    # The centre of all the model's mass. Where that is one robot's, the robot's own is already known.
    whole = int(model.body_subtreemass[1] == model.body_subtreemass[0])
    running = _running(
        model, frame_skip, forward_reward_weight, ctrl_cost_weight, lambda data: data.subtree_com[whole, 0]
    )
    return traveller.task(
        model,
        axes=2,
        hides_position=exclude_current_positions_from_observation,
        frame_skip=frame_skip,
        start=noisy_start(reset_noise_scale, reset_noise_scale),
        observation=_humanoid_observation(
            include_cinert_in_observation,
            include_cvel_in_observation,
            include_qfrc_actuator_in_observation,
            include_cfrc_ext_in_observation,
        ),
        **_surviving(
            running,
            lambda data: _within(data.qpos[2], healthy_z_range),
            healthy_reward,
            terminate_when_unhealthy,
            lambda data: jnp.clip(contact_cost_weight * _square(data.cfrc_ext), *contact_cost_range),
        ),
    )


def humanoidstandup(
    *,
    xml_file: str = "humanoidstandup.xml",
    frame_skip: int = 5,
    uph_cost_weight: float = 1.0,
    ctrl_cost_weight: float = 0.1,
    impact_cost_weight: float = 5e-7,
    impact_cost_range: Range = (-math.inf, 10.0),
    reset_noise_scale: float = 0.01,
    exclude_current_positions_from_observation: bool = True,
    include_cinert_in_observation: bool = True,
    include_cvel_in_observation: bool = True,
    include_qfrc_actuator_in_observation: bool = True,
    include_cfrc_ext_in_observation: bool = True,
) -> Task:
    """HumanoidStandup-v5: a humanoid that lies on the floor is paid for its height."""
    model = _model(xml_file)
    if uph_cost_weight != 1:
        warn("uph_cost_weight has no effect: Gymnasium leaves it out of the reward, and so does jars")

    def reward(before: Data, action: jax.Array, after: Data) -> jax.Array:
        impact = jnp.clip(impact_cost_weight * _square(after.cfrc_ext), *impact_cost_range)
        return after.qpos[2] / model.opt.timestep - ctrl_cost_weight * _square(action) - impact + 1.0

    return traveller.task(
        model,
        axes=2,
        hides_position=exclude_current_positions_from_observation,
        frame_skip=frame_skip,
        start=noisy_start(reset_noise_scale, reset_noise_scale),
        observation=_humanoid_observation(
            include_cinert_in_observation,
            include_cvel_in_observation,
            include_qfrc_actuator_in_observation,
            include_cfrc_ext_in_observation,
        ),
        reward=reward,
    )


def inverted_pendulum(
    *, xml_file: str = "inverted_pendulum.xml", frame_skip: int = 2, reset_noise_scale: float = 0.01
) -> Task:
    """InvertedPendulum-v5: a cart balances a pole."""

    def upright(data: Data) -> jax.Array:
        return _finite(data) & (jnp.abs(data.qpos[1]) <= 0.2)

    return Task(
        model=_model(xml_file),
        frame_skip=frame_skip,
        start=noisy_start(reset_noise_scale, reset_noise_scale),
        observation=lambda data: jnp.concatenate([data.qpos, data.qvel]),
        reward=lambda before, action, after: upright(after).astype(jnp.float32),
        done=lambda data: ~upright(data),
    )


def inverted_double_pendulum(
    *,
    xml_file: str = "inverted_double_pendulum.xml",
    frame_skip: int = 5,
    healthy_reward: float = 10.0,
    reset_noise_scale: float = 0.1,
) -> Task:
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
        return healthy_reward * ~fallen(after) - distance_cost - speed_cost

    return Task(
        model=_model(xml_file),
        frame_skip=frame_skip,
        start=noisy_start(reset_noise_scale, reset_noise_scale, normal_velocity=True),
        observation=observation,
        reward=reward,
        done=fallen,
    )


def reacher(
    *,
    xml_file: str = "reacher.xml",
    frame_skip: int = 2,
    reward_dist_weight: float = 1.0,
    reward_control_weight: float = 1.0,
) -> Task:
    """Reacher-v5: a planar arm brings its tip to a target."""
    model = _model(xml_file)
    fingertip, target = _body(model, "fingertip"), _body(model, "target")

    def miss(data: Data) -> jax.Array:
        return data.xpos[fingertip] - data.xpos[target]

    def start(key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        arm_key, goal_key = jax.random.split(key)
        angles, speeds = noisy_start(0.1, 0.005)(arm_key, qpos[:-2], qvel[:-2])
        area, turn = jax.random.uniform(goal_key, (2,), qpos.dtype)
        goal = 0.2 * jnp.sqrt(area) * jnp.stack([jnp.cos(2 * np.pi * turn), jnp.sin(2 * np.pi * turn)])
        return jnp.concatenate([angles, goal]), jnp.concatenate([speeds, qvel[-2:]])

    def observation(data: Data) -> jax.Array:
        angles = data.qpos[:2]
        return jnp.concatenate(
            [jnp.cos(angles), jnp.sin(angles), data.qpos[2:], data.qvel[:2], miss(data)[:2]]
        )

    def reward(before: Data, action: jax.Array, after: Data) -> jax.Array:
        return -reward_dist_weight * _length(miss(after)) - reward_control_weight * _square(action)

    return Task(
        model=model, frame_skip=frame_skip, horizon=50, start=start, observation=observation, reward=reward
    )


def pusher(
    *,
    xml_file: str = "pusher_v5.xml",
    frame_skip: int = 5,
    reward_near_weight: float = 0.5,
    reward_dist_weight: float = 1.0,
    reward_control_weight: float = 0.1,
) -> Task:
    """Pusher-v5: an arm of seven joints pushes a cylinder across a table to a goal."""
    model = _model(xml_file)
    bodies = np.array([_body(model, name) for name in ("tips_arm", "object", "goal")])

    def start(key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            key, own = jax.random.split(key)
            return key, jax.random.uniform(own, (2,), qpos.dtype, np.array([-0.3, -0.2]), np.array([0, 0.2]))

        key, place = jax.lax.while_loop(lambda x: _length(x[1]) <= 0.17, lambda x: draw(x[0]), draw(key))
        speeds = jax.random.uniform(key, (len(qvel) - 4,), qvel.dtype, -0.005, 0.005)
        return jnp.concatenate([qpos[:-4], place, jnp.zeros_like(place)]), jnp.pad(speeds, (0, 4))

    def reward(before: Data, action: jax.Array, after: Data) -> jax.Array:
        tips, cylinder, goal = after.xpos[bodies]
        near, far = _length(cylinder - tips), _length(cylinder - goal)
        return -reward_near_weight * near - reward_dist_weight * far - reward_control_weight * _square(action)

    return Task(
        model=model,
        frame_skip=frame_skip,
        horizon=100,
        start=start,
        observation=lambda data: jnp.concatenate([data.qpos[:7], data.qvel[:7], data.xpos[bodies].ravel()]),
        reward=reward,
    )


def _running(
    model: mujoco.MjModel,
    frame_skip: int,
    weight: float,
    control_cost: float,
    position: Callable[[Data], jax.Array] = lambda data: data.qpos[0],
) -> Reward:
    """Forward speed, less the cost of the action as it was given."""
    seconds = float(model.opt.timestep) * frame_skip
    return lambda before, action, after: (
        (weight * position(after) - weight * position(before)) / seconds - control_cost * _square(action)
    )


def _surviving(
    running: Reward,
    healthy: Callable[[Data], jax.Array],
    bonus: float,
    ends: bool,
    cost: Callable[[Data], jax.Array] | None = None,
) -> dict[str, Any]:
    """The fields of a task that pays a bonus while its robot is healthy."""

    def reward(before: Data, action: jax.Array, after: Data) -> jax.Array:
        earned = running(before, action, after) + bonus * healthy(after)
        return earned - cost(after) if cost else earned

    return {"reward": reward, "reward_shift": bonus, "done": lambda data: ~healthy(data) & ends}


def _planar_observation(data: Data) -> jax.Array:
    return jnp.concatenate([data.qpos[1:], jnp.clip(data.qvel, -10.0, 10.0)])


def _humanoid_observation(*included: bool) -> Callable[[Data], jax.Array]:
    def observation(data: Data) -> jax.Array:
        parts = [data.cinert[1:], data.cvel[1:], data.qfrc_actuator[6:], data.cfrc_ext[1:]]
        kept = (part.ravel() for part, is_in in zip(parts, included, strict=True) if is_in)
        return jnp.concatenate([data.qpos[2:], data.qvel, *kept])

    return observation


def _within(values: jax.Array, bounds: Range) -> jax.Array:
    return jnp.all((values > bounds[0]) & (values < bounds[1]))


def _finite(data: Data) -> jax.Array:
    return jnp.isfinite(data.qpos).all() & jnp.isfinite(data.qvel).all()


def _square(values: jax.Array) -> jax.Array:
    return jnp.sum(values**2)


def _length(vector: jax.Array) -> jax.Array:
    return jnp.sqrt(_square(vector))


def _body(model: mujoco.MjModel, body: int | str) -> int:
    names = [model.body(number).name for number in range(model.nbody)]
    if isinstance(body, str):
        if body not in names:
            raise unknown("body", body, filter(None, names))
        return names.index(body)
    if not 0 <= body < model.nbody:
        raise JarsError(f"there is no body {body}: the model has 0 to {model.nbody - 1}")
    return body


def _model(file: str) -> mujoco.MjModel:
    return models.load(models.gymnasium_file(file))
