"""The same tasks on MJX and MuJoCo C, the 2018 tasks, and Brax's own environments."""

import os
from pathlib import Path

import emulator
import jax
import numpy as np
import pytest

import jars
from benchmarks.fidelity import agreement, published
from benchmarks.harness import in_gymnasium
from jars import names
from jars.envs import foreign
from jars.kernels import lanes

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("task", "physics"),
    [
        ("hopper", "mujoco"),
        ("ant", "mujoco"),
        ("reacher", "mujoco"),
        pytest.param("hopper", "mjx", marks=slow),
    ],
)
def test_one_step_agrees_with_gymnasium(task, physics):
    env = jars.make(task, physics=physics)
    visits = agreement.visit(task, lambda observation: np.zeros(env.action_size), 100)
    ours, exact = agreement.jars_step(env, visits), agreement.gymnasium_step(task, visits)
    assert agreement.error(ours, exact) < 1e-3 and agreement.worst_error(task, visits, ours, exact) < 5e-3


@pytest.mark.parametrize("task", names.PAPER_TASKS)
def test_the_2018_tasks_are_v4_on_the_old_model(task):
    env, rng = jars.make(task, physics="mujoco"), np.random.default_rng(0)
    wrapped = in_gymnasium.make(task)
    theirs = wrapped.unwrapped
    wrapped.reset(seed=0)
    rtol = 1e-4 if task == "humanoid-v1" else 1e-7  # it alone observes forces, in hundreds of newtons
    for _ in range(100):
        state = env.state_at(theirs.data.qpos, theirs.data.qvel)
        theirs.set_state(*(np.float64(np.float32(x)) for x in (theirs.data.qpos, theirs.data.qvel)))
        action = np.float32(rng.uniform(-1.2, 1.2, env.action_size))
        state, (observation, reward, terminated, *_) = env.step(state, action), wrapped.step(action)
        np.testing.assert_allclose(
            [*state.obs, state.reward, state.done], [*observation, reward, terminated], rtol=rtol, atol=1e-4
        )


def test_the_2018_humanoid_has_the_old_masses():
    model = jars.make("humanoid-v1", physics="mujoco").mj_model
    np.testing.assert_allclose(
        [model.body(name).mass[0] for name in ("torso", "left_thigh")], [8.322, 4.526], atol=5e-4
    )


# Measured in MuJoCo 3.17 with Gymnasium's v4 tasks, changed as docs/reference/tasks.md says.
PUBLISHED = {
    "swimmer": 354,
    "hopper": 3908,
    "halfcheetah": 6532,
    "walker2d": 11372,
    "ant": 4981,
    "humanoid": 11582,
}


@pytest.mark.parametrize(
    "task", [pytest.param(task, marks={"ant": slow, "humanoid": slow}.get(task, ())) for task in PUBLISHED]
)
def test_the_published_policies_score_as_in_mujoco(task):
    if "JARS_ARS_POLICIES" not in os.environ:
        pytest.skip("set JARS_ARS_POLICIES to the ARS authors' trained_policies folder")
    score = published.score(Path(os.environ["JARS_ARS_POLICIES"]), task, "native", 64)
    assert score == pytest.approx(PUBLISHED[task], rel=0.03)


@pytest.mark.parametrize("back_end", emulator.BACK_ENDS)
@pytest.mark.parametrize(
    ("name", "physics"), [("hopper", "spring"), pytest.param("reacher", "positional", marks=slow)]
)
def test_brax_runs_through_the_kernel_as_under_vmap(name, physics, back_end):
    env = jars.make(name, physics=physics)
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 40, env.action_size))
    with emulator.on_back_end(back_end):
        state = jax.jit(lanes(env.reset, strict=True))(jax.random.split(jax.random.PRNGKey(0), 40))
        step = jax.jit(lanes(env.step, strict=True))
        for action in actions[1:]:
            state = step(state, action)
        ours = step(state, actions[0])
    theirs = jax.jit(jax.vmap(env.step))(state, actions[0])
    results = [np.column_stack([x.obs, x.reward, x.done]) for x in (ours, theirs)]
    assert agreement.error(*results) < 1e-3 and agreement.errors(*results).max() < 5e-3


@pytest.mark.parametrize("physics", ["spring", pytest.param("generalized", marks=slow)])
def test_training_on_brax_improves(physics):
    env = jars.make("inverted_pendulum", physics=physics)
    strategy = jars.ars(num_directions=8, step_size=0.1, noise_std=0.1)
    search = jars.policy_search(env, jars.linear(), strategy, horizon=200, strict=physics == "spring")
    _, info = jax.lax.scan(lambda state, _: search.step(state), search.init(jax.random.key(0)), length=40)
    assert info.returns[-1].mean() > 1.5 * info.returns[0].mean()


def test_braxs_wrappers_take_a_native_task():
    with foreign.hushed():
        from brax.envs import training

    env = training.wrap(jars.make("inverted_pendulum"), episode_length=30)
    start = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), 8))
    push = np.ones((8, 1), np.float32)
    assert "jars_lanes" in jax.jit(env.step).lower(start, push).as_text()
    _, (done, observations) = jax.lax.scan(
        lambda s, _: ((s := env.step(s, push)), (s.done, s.obs)), start, length=20
    )
    step, world = np.argwhere(done)[0]
    # A new start, from within the task's noise.
    assert np.abs(observations[step, world]).max() <= 0.01
    assert np.all(observations[step, world] != start.obs[world])


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("HalfCheetah-v5", "halfcheetah"),
        ("half_cheetah", "halfcheetah"),
        ("Hopper-v1", "hopper-v1"),
        ("InvertedPendulum", "inverted_pendulum"),
    ],
)
def test_names_as_people_type_them(typed, name):
    assert names.task_name(typed) == name


def test_each_episode_draws_its_own_model():
    env = jars.make("inverted_pendulum", randomize={"mass": (0.5, 2), "gear": (0.9, 1.1)})
    start = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), 64))
    end = jax.jit(jax.vmap(env.step, (0, None)))(start, np.ones(1, np.float32))
    gained, cart = (end.obs - start.obs)[:, 2], start.pipeline_state.variation.mass[:, 1]
    assert np.corrcoef(gained, 1 / cart)[0, 1] > 0.95


@pytest.mark.parametrize(
    ("ranges", "cause"),
    [({"mas": (1, 2)}, "did you mean mass"), ({"gear": (2, 1)}, "low <= high"), ({"gear": 2}, "two factors")],
)
def test_bad_ranges(ranges, cause):
    with pytest.raises(jars.JarsError, match=cause):
        jars.make("hopper", randomize=ranges)


@slow
def test_braxs_swimmer_runs_or_is_refused_in_one_line():
    try:
        env = jars.make("swimmer", physics="generalized")
    except jars.JarsError as error:
        assert "use native physics" in str(error)
    else:
        assert jax.eval_shape(lambda: env.step(env.reset(jax.random.PRNGKey(0)), np.zeros(2))).obs.shape == (
            8,
        )
