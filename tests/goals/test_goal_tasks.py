import jax
import mujoco
import numpy as np
import pytest

import jars

KEYS = jax.random.split(jax.random.PRNGKey(0), 500)


def test_bitflip_flips_one_bit_and_ends_at_its_goal():
    env = jars.make("BitFlip_3")
    state, step = jax.jit(jax.vmap(env.reset))(KEYS), jax.jit(jax.vmap(env.step))
    bits, goal = (np.array(state.obs[key]) for key in ("achieved_goal", "desired_goal"))
    assert len(np.unique(np.hstack([bits, goal]), axis=0)) == 8 * 7
    for action in np.random.default_rng(0).integers(3, size=(3, 500)):
        state = step(state, action)
        bits[np.arange(500), action] ^= True
        np.testing.assert_array_equal(state.obs["observation"], bits)
        np.testing.assert_array_equal(state.done, (bits == goal).all(1))
        np.testing.assert_array_equal(state.reward, (bits == goal).all(1) - 1)
    assert (env.horizon, jars.make("bitflip").horizon) == (3, 20)


@pytest.mark.parametrize(("task", "tolerance"), [("reach", 0.03), ("push", 0.05)])
def test_a_robot_moves_as_in_mujoco_and_is_paid_only_at_its_goal(task, tolerance):
    env = jars.make(task)
    state, step = jax.jit(jax.vmap(env.reset))(KEYS), jax.jit(jax.vmap(env.step))
    first, random = state.obs, np.random.default_rng(0)
    assert np.mean(jax.vmap(env.is_success)(first["achieved_goal"], first["desired_goal"])) < 0.01

    model, data, successes = env.mj_model, mujoco.MjData(env.mj_model), 0
    for _ in range(20):
        action = random.uniform(-1, 1, (500, env.action_size))
        if task == "push":
            action = np.clip(0.3 * action + 10 * np.asarray(state.obs["observation"][:, 2:4]), -1, 1)
        before, state = jax.device_get(state.pipeline_state.data), step(state, np.float32(action))
        after = jax.device_get(state.pipeline_state.data)
        for world in range(20):
            mujoco.mj_resetData(model, data)
            data.qpos[:], data.qvel[:], data.ctrl[:] = before.qpos[world], before.qvel[world], action[world]
            mujoco.mj_step(model, data, nstep=4)
            np.testing.assert_allclose(after.qpos[world], data.qpos, atol=1e-5)
            np.testing.assert_allclose(after.qvel[world], data.qvel, atol=1e-3)
        near = np.linalg.norm(state.obs["achieved_goal"] - state.obs["desired_goal"], axis=1) < tolerance
        np.testing.assert_array_equal(state.reward, near - 1)
        successes += near.sum()
    assert successes
    np.testing.assert_array_equal(state.obs["desired_goal"], first["desired_goal"])


@pytest.mark.parametrize(
    ("task", "physics", "expected"),
    [
        ("bitflip-0", "native", "from 1 to 1,000 bits"),
        ("bitflip-8", "mjx", "brings its own physics"),
        ("push", "spring", "not on spring"),
    ],
)
def test_refusals(task, physics, expected):
    with pytest.raises(jars.JarsError, match=expected):
        jars.make(task, physics=physics)
