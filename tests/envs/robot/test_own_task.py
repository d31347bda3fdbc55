"""A user's own `Task`, in the corners that the built-in ones do not reach."""

import jax
import mujoco
import numpy as np
import pytest

import jars

CART = """<mujoco><worldbody>
  <site name="goal" pos="5 0 0"/>
  <body>
    <joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/><site name="nose" pos="0.1 0 0"/>
  </body>
</worldbody><actuator><motor joint="x" {}/></actuator></mujoco>"""

CROSSED = """<mujoco><worldbody>
  <geom type="capsule" size="0.05" fromto="-1 0 0 1 0 0"/>
  <body>
    <joint name="free" type="slide" axis="1 2 3"/><geom type="capsule" size="0.05" fromto="0 -1 0 0 1 0"/>
  </body>
</worldbody><actuator><motor joint="free"/></actuator></mujoco>"""

PUSH = np.ones(1, np.float32)


def make(model, physics="native", **fields):
    fields = {"observation": lambda data: data.qvel, "reward": lambda *_: 0.0} | fields
    return jars.make(jars.Task(model=model, **fields), physics=physics)


@pytest.mark.parametrize("physics", ["native", "mujoco"])
def test_far_from_the_origin_a_step_is_resolved_and_the_scenery_stays_behind(physics):
    env = make(
        CART.format(""),
        physics,
        travel=1,
        observation=lambda data: data.site_xpos[0] - data.site_xpos[1],
        reward=lambda before, action, after: (after.xpos[1, 0] - before.xpos[1, 0]) / 0.002,
    )
    state = env.state_at([3000.0], [0.5])
    np.testing.assert_allclose(state.obs, [-2995.1, 0, 0])
    for _ in range(3):
        state = env.step(state, 0 * PUSH)
    assert state.reward == pytest.approx(0.5, rel=1e-5)
    assert state.pipeline_state.qpos[0] == pytest.approx(3000.003, abs=5e-4)
    np.testing.assert_allclose(state.obs, [-2995.102, 0, 0], atol=5e-4)


def test_capsules_whose_axes_cross_part_as_in_mujoco():
    env = make(CROSSED)
    data = mujoco.MjData(env.mj_model)
    mujoco.mj_step(env.mj_model, data)
    np.testing.assert_allclose(env.step(env.state_at([0.0], [0.0]), 0 * PUSH).obs, data.qvel, rtol=1e-4)


@pytest.mark.slow
def test_mjx_stands_in_for_pgs_and_reads_contact_forces():
    ball = """<mujoco><option solver="PGS"/><worldbody><geom type="plane" size="1 1 1"/>
      <body><joint name="z" type="slide"/><geom size="0.1" condim="1" priority="1"/></body>
    </worldbody><actuator><motor joint="z"/></actuator></mujoco>"""
    forces = []
    for physics in "mjx", "mujoco":
        env = make(ball, physics, observation=lambda data: data.cfrc_ext[1])
        forces.append(env.step(env.state_at([0.099], [0.0]), PUSH).obs)
    assert forces[1][5] > 10
    np.testing.assert_allclose(*forces, rtol=1e-3, atol=1e-4)


def test_a_world_that_blows_up_in_mujoco_counts_as_diverged(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    env = make(CART.format('gear="1e12"'), "mujoco", frame_skip=3)
    assert np.isnan(env.step(env.reset(jax.random.key(0)), PUSH).obs).all()
    assert list(tmp_path.iterdir()) == []
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("physics", ["native", "mjx", "mujoco"])
def test_no_physics_drops_an_actuators_delay(physics):
    with pytest.raises(jars.JarsError, match="delays"):
        make(CART.format('delay="0.01" nsample="8"'), physics)


def test_a_reward_that_is_not_one_number():
    with pytest.raises(jars.JarsError, match="reward"):
        env = make(CART.format(""), reward=lambda before, action, after: after.xpos)
        env.step(env.reset(jax.random.key(0)), PUSH)
