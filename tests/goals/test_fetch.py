"""The Fetch tasks against Gymnasium-Robotics' own."""

import functools

import jax
import numpy as np
import pytest
from scipy import stats

import jars
from benchmarks.harness import in_gymnasium
from jars import names

KEYS = ("observation", "achieved_goal", "desired_goal")
CARRIED = ("qpos", "qvel", "qacc_warmstart")


def scripted(task, seen, random):
    """Noisy actions that go for the object and then for the goal, which push, grip and lift it."""
    grip, thing, goal = seen["observation"][:3], seen["achieved_goal"], seen["desired_goal"]
    near = np.linalg.norm((thing - grip)[:2]) < 0.02
    if task == "fetch_pick_and_place":
        holds = near and abs(thing - grip)[2] < 0.015
        shut = holds and seen["observation"][9:11].sum() < 0.055
        way = goal - thing if shut else thing - grip + [0, 0, 0.06 * (not near)]
        return np.float32([*(12 * way + random.normal(0, 0.05, 3)), -1 if holds else 1])
    way = goal - grip if task == "fetch_reach" else thing - grip
    return np.float32(np.append(12 * way, 0) + random.normal(0, 0.4, 4))


@functools.cache
def played(task, episodes=4):
    """Steps of their environment: what each began with, its action, and what it gave."""
    env, random, steps = in_gymnasium.fetch(task), np.random.default_rng(0), []
    for seed in range(episodes):
        seen, over = env.reset(seed=seed)[0], False
        while not over:
            data, action = env.unwrapped.data, scripted(task, seen, random)
            wrist = data.body("robot0:gripper_link")
            before = [
                np.array(x) for x in (*(getattr(data, name) for name in CARRIED), wrist.xpos, wrist.xquat)
            ]
            seen, reward, terminated, over, info = env.step(action)
            assert not terminated
            steps.append((before, action, seen, reward, info["is_success"]))
    return jax.tree.map(lambda *x: np.float32(x), *steps)


def stepped(env, before, action, goal):
    state = env.reset(jax.random.PRNGKey(0))
    data, wrist = state.pipeline_state.data, env.mj_model.body("robot0:gripper_link").id
    poses = {"xpos": data.xpos.at[wrist].set(before[3]), "xquat": data.xquat.at[wrist].set(before[4])}
    data = data._replace(**dict(zip(CARRIED, before, strict=False)), **poses)
    state = env.step(
        state.replace(pipeline_state=state.pipeline_state._replace(data=data, state=goal)), action
    )
    return state.obs, state.reward, state.done, env.outcomes(state)["success_rate"]


@pytest.mark.parametrize(
    ("task", "physics"),
    [
        *((task, "mujoco") for task in names.FETCH_TASKS),
        # Between them, these have the arm, the fingers, the box and the puck.
        *(
            pytest.param(task, "native", marks=pytest.mark.slow)
            for task in ("fetch_slide", "fetch_pick_and_place")
        ),
    ],
)
def test_each_step_is_theirs(task, physics):
    before, actions, seen, rewards, successes = played(task)
    env = jars.make(task, physics=physics)
    assert len(actions) == 4 * env.horizon and np.abs(actions).max() > 1
    assert np.ptp(seen["achieved_goal"].reshape(4, -1, 3), axis=1).max(1).min() > 0.02, "nothing moved"
    ours, *rest = jax.jit(jax.vmap(functools.partial(stepped, env)))(before, actions, seen["desired_goal"])
    errors = np.hstack([np.abs(ours[key] - seen[key]) for key in KEYS]).max(1)
    if task == "fetch_slide":
        # The puck lies flat and wobbles on contact points that rounding decides, in MuJoCo itself too.
        assert np.quantile(errors, 0.85) < 1e-3
        np.testing.assert_allclose(ours["observation"][:, :9], seen["observation"][:, :9], atol=5e-3)
    else:
        assert np.quantile(errors, 0.99) < 1e-3
    np.testing.assert_array_equal(rest, [rewards, np.zeros_like(rewards), successes])


@pytest.mark.parametrize("task", names.FETCH_TASKS)
def test_episodes_start_as_theirs_do(task):
    env, count = in_gymnasium.fetch(task), 600
    theirs = [env.reset(seed=seed)[0] for seed in range(count)]
    keys = jax.random.split(jax.random.PRNGKey(0), count)
    ours = jax.jit(jax.vmap(jars.make(task, physics="mujoco").reset))(keys).obs

    def columns(seen):
        apart = np.linalg.norm((seen["achieved_goal"] - seen["observation"][:, :3])[:, :2], axis=1)
        return np.column_stack([*(seen[key] for key in KEYS), apart]).T

    for a, b in zip(columns(ours), columns(jax.tree.map(lambda *x: np.float32(x), *theirs)), strict=True):
        if np.ptp(b) < 1e-6:
            np.testing.assert_allclose(a, b, atol=1e-6)
        else:
            assert stats.ks_2samp(a, b).pvalue > 1e-3
            np.testing.assert_allclose([a.min(), a.max()], [b.min(), b.max()], atol=0.05 * np.ptp(b))


def test_the_dense_reward_and_their_name_for_the_task():
    env = jars.make("FetchPush-v4", physics="mujoco", reward_type="dense", max_episode_steps=7)
    goals = np.random.default_rng(0).normal(size=(2, 5, 3))
    theirs = in_gymnasium.fetch("fetch_push", reward_type="dense").unwrapped.compute_reward(*goals, {})
    np.testing.assert_allclose(jax.vmap(env.compute_reward)(*goals), theirs, rtol=1e-5)
    assert env.horizon == 7
    with pytest.raises(jars.JarsError, match="did you mean dense"):
        jars.make("fetch_push", reward_type="dens")


def test_without_the_extra_it_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(jars.JarsError, match=r"pip install .*\[fetch\]"):
        jars.make("fetch_reach")
