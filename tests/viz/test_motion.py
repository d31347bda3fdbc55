import dataclasses
import functools

import gymnasium
import jax
import mujoco
import numpy as np
import pytest
from gyms import Masked

import jars
from jars.envs.adapters.gym_spaces import World
from jars.viz import motion, scenes


def test_the_recording_follows_newtons_law(ball):
    recorded = motion.record(*ball, seed=0, horizon=20)
    times = 0.04 * np.arange(21)
    assert recorded.seconds_a_frame == pytest.approx(0.04)
    np.testing.assert_allclose(recorded.poses[:, 1, 0], times**2 / 2, atol=1e-6)
    np.testing.assert_array_equal(recorded.returns, np.arange(21))


@pytest.mark.parametrize(
    ("change", "frames"),
    [
        ({"done": lambda data: data.qvel[0] > 0.18}, 6),
        ({"reward": lambda before, action, after: jax.numpy.log(0.18 - after.qvel[0])}, 5),
    ],
    ids=["done", "diverged"],
)
def test_the_recording_ends_with_the_episode(ball, change, frames):
    env = jars.make(dataclasses.replace(ball[0].task, **change), physics="mujoco")
    assert len(motion.record(env, ball[1], seed=0, horizon=20).poses) == frames


def test_an_action_is_held_when_it_is_repeated(ball):
    env, actor = ball
    braking = dataclasses.replace(actor, params={**actor.params, "weights": actor.params["weights"] - 1})
    braking = dataclasses.replace(braking, origin=braking.origin._replace(action_repeat=10))
    held = motion.record(env, braking, seed=0, horizon=10)
    assert held.poses[-1, 1, 0] == pytest.approx(0.4**2 / 2, abs=1e-6)


@pytest.mark.parametrize("where", ["observation", "info"])
def test_a_playback_keeps_to_the_mask_and_to_the_environments_own_spaces(constant_actor, where):
    own = Masked(gymnasium.spaces.Discrete(4, start=2), where)
    steps = motion.play(World(own), constant_actor(jars.make(own), 0), 0, 6, 3)
    assert list(steps)[-1] == (6, True)


def test_a_gymnasium_robot_is_recorded_as_gymnasium_steps_it(constant_actor):
    env = jars.make("gym:HalfCheetah-v5")
    recorded = motion.record(env, constant_actor(env, 0.5), seed=3, horizon=5)
    with gymnasium.make("HalfCheetah-v5") as own:
        own.reset(seed=3)
        total = sum(own.step(np.full(6, 0.5, np.float32))[1] for _ in range(5))
        mujoco.mj_forward(own.unwrapped.model, own.unwrapped.data)
        np.testing.assert_allclose(recorded.poses[-1, :, :3], own.unwrapped.data.xpos)
    assert recorded.returns[-1] == pytest.approx(total)


@pytest.mark.slow
def test_a_brax_robot_is_recorded_on_its_own_physics(constant_actor):
    env = jars.make("inverted_pendulum", physics="spring")
    recorded = motion.record(env, constant_actor(env, 0.05), seed=3, horizon=3)
    quickly = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    state, step = quickly(env.reset)(jax.random.PRNGKey(3)), quickly(env.step)
    for _ in range(3):
        state = step(state, np.full(1, 0.05, np.float32))
    np.testing.assert_allclose(recorded.poses[-1, 1:, :3], state.pipeline_state.x.pos, atol=1e-5)
    np.testing.assert_allclose(recorded.poses[-1, 1:, 3:], state.pipeline_state.x.rot, atol=1e-5)


def test_every_kind_of_geom_is_placed_where_mujoco_puts_it():
    model = mujoco.MjModel.from_xml_string("""
    <mujoco>
      <asset><mesh name="corner" vertex="0 0 0  .3 0 0  0 .2 0  0 0 .1"/></asset>
      <worldbody><body pos="1 2 3" euler="20 40 60"><freejoint/>
        <geom type="sphere" size=".1" pos=".5 0 0"/>
        <geom type="capsule" size=".1 .3" pos="0 .5 0" euler="30 0 10"/>
        <geom type="box" size=".1 .2 .3" pos="0 0 .5" euler="0 50 10"/>
        <geom type="cylinder" size=".1 .3" euler="70 0 10"/>
        <geom type="ellipsoid" size=".1 .2 .3" euler="0 10 80"/>
        <geom type="mesh" mesh="corner" euler="10 10 10"/>
        <geom size="1" rgba="1 1 1 0"/>
        <geom size="1" group="3"/>
      </body></worldbody>
    </mujoco>""")
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    poses = np.hstack([data.xpos, data.xquat])
    scene = scenes.scene_of(motion.Motion(model, poses[None], np.zeros(1), 0.04))

    assert len(scene.shapes) == 6
    for geom, shape in enumerate(scene.shapes):
        local = (scenes.place(shape, poses) - data.geom_xpos[geom]) @ data.geom_xmat[geom].reshape(3, 3)
        centre, half = model.geom_aabb[geom].reshape(2, 3)
        np.testing.assert_allclose(local.max(axis=0) + shape.radius, centre + half, atol=1e-6)
        np.testing.assert_allclose(local.min(axis=0) - shape.radius, centre - half, atol=1e-6)
