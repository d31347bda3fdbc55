"""Three tasks that played no part in choosing the settings of `auto`. Each says itself what success is.

jars train benchmarks/learning/new_tasks.py:drone
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

import jars
from jars.physics import Data


def _uniform_start(reach: list[float]) -> Callable[..., tuple[jax.Array, jax.Array]]:
    """At rest, with each joint within its own reach of the model's pose."""

    def start(key: jax.Array, qpos: jax.Array, qvel: jax.Array) -> tuple[jax.Array, jax.Array]:
        return qpos + jnp.array(reach) * jax.random.uniform(key, qpos.shape, minval=-1, maxval=1), qvel

    return start


def _off_course(data: Data) -> jax.Array:
    return jnp.linalg.norm(data.qpos[:2])


# A drone in a plane is let go at any angle, and must come to hover at the origin.
drone = jars.Task(
    model="""<mujoco><option timestep="0.01"/><worldbody><body>
      <joint type="slide" axis="1 0 0" damping="0.1"/><joint type="slide" axis="0 0 1" damping="0.1"/>
      <joint axis="0 1 0" damping="0.002"/><geom type="box" size="0.2 0.05 0.02" mass="0.8" contype="0"/>
      <site name="left" pos="-0.2 0 0"/><site name="right" pos="0.2 0 0"/>
    </body></worldbody><actuator>
      <motor site="left" gear="0 0 1 0 0 0" ctrlrange="0 10"/>
      <motor site="right" gear="0 0 1 0 0 0" ctrlrange="0 10"/>
    </actuator></mujoco>""",
    start=_uniform_start([2.0, 2.0, jnp.pi]),
    observation=lambda data: jnp.r_[data.qpos[:2], jnp.sin(data.qpos[2]), jnp.cos(data.qpos[2]), data.qvel],
    reward=lambda before, action, after: 1 / (1 + _off_course(after)) - 1e-4 * after.qvel[2] ** 2,
    outcomes=lambda data: {"success_rate": (_off_course(data) < 0.1) & (jnp.linalg.norm(data.qvel) < 0.5)},
    frame_skip=2,
    horizon=300,
)


def _load_off(data: Data) -> jax.Array:
    return jnp.abs(data.site("load").xpos[0])


# A crane carries a load on a cable of two links, and must bring it to rest over the origin.
crane = jars.Task(
    model="""<mujoco><option timestep="0.005"/><default><geom contype="0"/></default><worldbody>
      <body pos="0 0 2"><joint name="rail" type="slide" axis="1 0 0" damping="1"/><geom size="0.1" mass="3"/>
        <body><joint axis="0 1 0"/><geom type="capsule" size="0.01" fromto="0 0 0 0 0 -0.8" mass="0.3"/>
          <body pos="0 0 -0.8"><joint axis="0 1 0"/><geom size="0.08" pos="0 0 -0.5" mass="2"/>
            <site name="load" pos="0 0 -0.5"/></body></body></body>
    </worldbody><actuator><motor joint="rail" gear="20" ctrlrange="-1 1"/></actuator></mujoco>""",
    start=_uniform_start([3.0, 0.4, 0.4]),
    observation=lambda data: jnp.r_[data.qpos, data.qvel],
    reward=lambda before, action, after: -_load_off(after) - 0.05 * jnp.abs(after.qvel).sum(),
    outcomes=lambda data: {"success_rate": (_load_off(data) < 0.05) & (jnp.abs(data.qvel).max() < 0.2)},
    frame_skip=8,
    horizon=250,
)


def _ball_off(data: Data) -> jax.Array:
    return jnp.linalg.norm(data.body("ball").xpos[:2] - data.state)


def _has_dropped(data: Data) -> jax.Array:
    return data.body("ball").xpos[2] < -0.2


# A tray with two servos must roll a ball to a point that differs in each episode, and not drop it.
tray = jars.Task(
    model="""<mujoco><option timestep="0.005" integrator="implicitfast"/><worldbody>
      <body><joint name="x" axis="1 0 0" damping="2"/><joint name="y" axis="0 1 0" damping="2"/>
        <geom type="box" size="0.3 0.3 0.01" mass="0.5"/></body>
      <body name="ball" pos="0 0 0.04"><freejoint/><geom size="0.03" mass="0.1"/></body>
    </worldbody><actuator>
      <position joint="x" kp="30" ctrlrange="-0.3 0.3"/><position joint="y" kp="30" ctrlrange="-0.3 0.3"/>
    </actuator></mujoco>""",
    start=_uniform_start([0, 0, 0.2, 0.2, 0, 0, 0, 0, 0]),
    initial_state=lambda data: jax.random.uniform(data.key, (2,), minval=-0.22, maxval=0.22),
    observation=lambda data: jnp.r_[data.qpos[:4], data.qvel[:4], data.state],
    reward=lambda before, action, after: jnp.exp(-10 * _ball_off(after)),
    done=_has_dropped,
    outcomes=lambda data: {"success_rate": (_ball_off(data) < 0.02) & ~_has_dropped(data)},
    frame_skip=4,
    horizon=250,
)
