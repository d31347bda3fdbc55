"""Every built-in task on native physics, against Gymnasium itself."""

import functools
import types

import emulator
import jax
import numpy as np
import pytest

import jars
from benchmarks.fidelity import agreement
from jars import names

SLOW = [pytest.mark.slow]
MARKS = {"ant": SLOW, "humanoid": SLOW, "pusher": SLOW}


def among(*chosen):
    return [pytest.param(x, marks=MARKS.get(x, [])) for x in chosen]


# HumanoidStandup has Humanoid's robot, and a test of its own.
@pytest.fixture(params=among(*(x for x in names.GYMNASIUM_TASKS if x != "humanoidstandup")))
def task(request):
    return prepared(request.param)


@functools.cache
def prepared(name):
    env = jars.make(name)
    search, state = agreement.briefly_trained(env)
    return types.SimpleNamespace(
        name=name, env=env, search=search, state=state, **steps_of(name, search.policy(state))
    )


def steps_of(name, policy):
    visits = agreement.visit(name, policy)
    exact = agreement.gymnasium_step(name, visits)
    # Where float32 states alone put MuJoCo past the bar, the bar is three times its own miss.
    own_miss = agreement.error(agreement.gymnasium_step(name, visits, rounded=True), exact)
    bar = 1e-3 if own_miss < 1e-3 else 3 * own_miss
    return {"visits": visits, "exact": exact, "bar": bar}


def assert_agrees(name, env, visits, exact, bar=1e-3):
    ours = agreement.jars_step(env, visits)
    assert agreement.error(ours, exact) < bar
    assert agreement.worst_error(name, visits, ours, exact) < 5 * bar


def test_the_bound_on_the_worst_states_would_notice_one():
    visits = agreement.visit("hopper", lambda observation: np.zeros(3), 200)
    exact = agreement.gymnasium_step("hopper", visits)
    wrong = exact * np.where(np.arange(200) == 77, 1.05, 1)[:, None]
    assert agreement.error(wrong, exact) == 0 and agreement.worst_error("hopper", visits, wrong, exact) > 5e-3


def test_one_step(task):
    assert_agrees(task.name, task.env, task.visits, task.exact, task.bar)
    if "pendulum" not in task.name:
        assert np.mean(task.visits.constraints > 0) > 0.02


@pytest.mark.slow
def test_one_step_of_the_humanoid_that_lies_on_the_floor():
    name = "humanoidstandup"
    assert_agrees(name, jars.make(name), **steps_of(name, jars.load(f"pretrained:{name}")))


@pytest.mark.slow
@pytest.mark.parametrize("name", among("hopper", "ant", "pusher"))
def test_one_step_by_the_cuda_kernel(name):
    """A planar robot, a free one, and an arm with an object."""
    task = prepared(name)
    with emulator.on_back_end("cuda", assemble=False):
        assert_agrees(task.name, task.env, task.visits, task.exact, task.bar)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["swimmer", "hopper", "ant"])
def test_one_step_by_vmap(name):
    """The form that a TPU runs. It is slow on a CPU, so it gets fewer robots and states."""
    env = jars.make(name, lanes=False)
    visits = agreement.visit(name, lambda observation: np.zeros(env.action_size), 300)
    assert_agrees(name, env, visits, agreement.gymnasium_step(name, visits))
    assert np.mean(visits.constraints > 0) > 0.02


@pytest.mark.parametrize("name", among("hopper", "ant", "humanoid"))
def test_a_second_step_reads_what_the_first_left_over(name):
    """Ant and Humanoid measure their speed between positions that lag the state."""
    task = prepared(name)
    (qpos, qvel, actions, _), env, expected = task.visits, agreement.oracle(task.name).unwrapped, []
    for i in range(100):
        env.reset(seed=0)
        env.set_state(qpos[i], qvel[i])
        expected.append([env.step(actions[i]), env.step(actions[i + 1])][1][1])
    state = jax.jit(jax.vmap(task.env.state_at))(np.float32(qpos[:100]), np.float32(qvel[:100]))
    step = jax.jit(jax.vmap(task.env.step))
    state = step(step(state, actions[:100]), actions[1:101])
    assert agreement.error(np.array(state.reward)[:, None], np.array(expected)[:, None]) < 1e-3


@pytest.mark.parametrize("name", among(*names.GYMNASIUM_TASKS))
def test_start_states(name):
    task = types.SimpleNamespace(
        name=name, env=jars.make(name, physics="mujoco" if "standup" in name else None)
    )
    env = agreement.oracle(task.name).unwrapped
    theirs = np.array([(env.reset(seed=seed), env.state_vector())[1] for seed in range(2000)])
    start = jax.jit(jax.vmap(task.env.reset))(jax.random.split(jax.random.key(0), 2000))
    ours = np.hstack([start.pipeline_state.qpos, start.pipeline_state.qvel])
    levels = [0.02, 0.25, 0.5, 0.75, 0.98]
    assert np.all(
        np.abs(np.quantile(ours, levels, 0) - np.quantile(theirs, levels, 0)) <= 0.3 * theirs.std(0)
    )
    for state, observation in zip(ours[:20], start.obs, strict=False):
        env.reset(seed=0)
        env.set_state(*np.split(np.float64(state), [env.model.nq]))
        np.testing.assert_allclose(observation, env._get_obs(), rtol=1e-4, atol=1e-5)
    assert task.env.horizon == agreement.oracle(task.name).spec.max_episode_steps
    np.testing.assert_allclose(task.env.action_space.high, env.action_space.high)


def test_a_trained_policy_scores_the_same_in_gymnasium(task):
    env, act, theirs = agreement.oracle(task.name, newton=False), task.search.policy(task.state), []
    # Returns have a long tail of stumbles, which a few episodes would miss.
    for seed in range(96):
        observation, total = env.reset(seed=seed)[0], 0.0
        for _ in range(200):
            observation, reward, *ends, _ = env.step(act(observation))
            total += reward
            if any(ends):
                break
        theirs.append(total)
    ours = np.asarray(jax.jit(task.search.evaluate, static_argnums=2)(task.state, jax.random.key(1), 256))
    sampling_error = 3 * np.sqrt(np.var(ours) / len(ours) + np.var(theirs) / len(theirs))
    assert abs(ours.mean() - np.mean(theirs)) <= max(0.05 * abs(ours.mean()), sampling_error)


def test_violent_actions_give_no_nan(task):
    """Short episodes, which go on past a fall. `benchmarks/fidelity/stability.py` runs whole ones."""
    reach = np.float32(task.env.action_space.high)

    def step(state, key):
        return jax.vmap(task.env.step)(state, reach * jax.random.rademacher(key, (32, len(reach)))), None

    start = jax.jit(jax.vmap(task.env.reset))(jax.random.split(jax.random.key(0), 32))
    end, _ = jax.lax.scan(step, start, jax.random.split(jax.random.key(1), 300))
    assert np.all(np.abs(end.pipeline_state.qvel) < 1e3)
    assert np.isfinite(end.obs).all()
