"""A task that moves a mocap body."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jars
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.viz import motion

MODEL = """<mujoco><option gravity="0 0 0"/><worldbody>
  <body name="paddle" mocap="true"><geom size=".1"/></body>
  <body pos=".3 0 0"><joint name="x" type="slide" axis="1 0 0" damping="200"/><geom size=".1"/></body>
</worldbody><actuator><motor joint="x"/></actuator></mujoco>"""

TASK = jars.Task(
    model=MODEL,
    observation=lambda data: data.body("paddle").xpos,
    reward=lambda *_: 0.0,
    initial_state=lambda data: jnp.float32(0.02),
    next_state=lambda before, action, after: before.state + 0.01,
    mocap=lambda data: jnp.array([[data.state, 0, 0]]),
    frame_skip=10,
)


@pytest.mark.parametrize("physics", ["native", "mujoco"])
def test_it_pushes_what_is_in_its_way(physics):
    env = jars.make(TASK, physics=physics)
    state, step = env.reset(jax.random.PRNGKey(0)), jax.jit(env.step)
    assert state.obs[0] == pytest.approx(0.02)
    for _ in range(30):
        state = step(state, np.zeros(1))
    assert state.obs[0] == pytest.approx(0.32) and state.pipeline_state.qpos[0] == pytest.approx(
        0.2, abs=0.03
    )


def test_a_video_shows_it_where_it_is():
    env = jars.make(dataclasses.replace(TASK, mocap=lambda data: jnp.array([[0, data.state, 1, 0, 0, 0, 2]])))
    controller = Controller.for_env(env, jars.linear())
    actor = Actor(controller, controller.init(jax.random.key(0)), Scaling(np.zeros(3), np.ones(3)))
    poses = motion.record(env, actor, seed=0, horizon=4).poses[:, 1]
    np.testing.assert_allclose(poses[[0, -1]], [[0, y, 1, 0, 0, 0, 1] for y in (0.02, 0.06)], atol=1e-6)


def test_a_wrong_shape_or_model_is_named():
    with pytest.raises(jars.JarsError, match=r"mocap gives shape \(3,\)"):
        jars.make(dataclasses.replace(TASK, mocap=lambda data: jnp.zeros(3)))
    with pytest.raises(jars.JarsError, match="needs a <body mocap"):
        jars.make(dataclasses.replace(TASK, model=MODEL.replace('mocap="true"', "")))
