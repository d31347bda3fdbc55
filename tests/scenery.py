"""Fixtures for the tests of pictures."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jars
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling

# A red ball on a rail with no friction: under a force of 1 it has gone t^2 / 2 after t seconds.
BALL = """
<mujoco>
  <option timestep="0.01" integrator="RK4"/>
  <worldbody>
    <geom type="plane" size="5 5 1" contype="0" conaffinity="0"/>
    <body pos="0 0 0.3">
      <joint name="x" type="slide" axis="1 0 0"/>
      <geom type="sphere" size="0.2" mass="1" rgba="1 0 0 1"/>
    </body>
  </worldbody>
  <actuator><motor joint="x"/></actuator>
</mujoco>
"""


@pytest.fixture(scope="session")
def constant_actor():
    def make(env, action):
        controller = Controller.for_env(env, jars.linear(bias=True))
        params = controller.init(jax.random.key(0))
        size = controller.num_features
        params["bias"] = params["bias"] + np.float32(action)
        return Actor(controller, params, Scaling(jnp.zeros(size), jnp.ones(size)))

    return make


@pytest.fixture(scope="session")
def ball(constant_actor):
    """The environment, and an actor that pushes with a force of 1. Each step takes 0.04 s and earns 1."""
    task = jars.Task(
        model=BALL,
        observation=lambda data: data.qvel,
        reward=lambda before, action, after: 1.0,
        start=lambda key, qpos, qvel: (qpos, qvel),
        frame_skip=4,
        horizon=20,
        travel=1,
    )
    env = jars.make(task, physics="mujoco")
    return env, constant_actor(env, 1.0)
