"""An episode that is cut into segments equals the whole episode."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Point, Script

import jars
from jars.acting import normalizer
from jars.acting.actor import Controller
from jars.acting.normalizer import RewardScaling, Scaling
from jars.envs.environment import as_environment
from jars.rollout.batch import rollout_of
from jars.rollout.segment import Behaviour, Player

WORLDS, HORIZON = 19, 37
CUTS = (1, 7, 0, 16, 16, 5)


class Fenced(Point):
    def step(self, state, action):
        state = super().step(state, action)
        return state._replace(done=jnp.float32(jnp.abs(state.obs[0]) > 4))

    def outcomes(self, state):
        return {"distance": state.obs[0]}


def arguments(env, policy, *, spread=0.3, **more):
    controller, random = Controller.for_env(env, policy), np.random.default_rng(0)
    shapes = jax.eval_shape(controller.init, jax.random.key(0))
    params = jax.tree.map(lambda x: np.float32(spread * random.normal(size=(WORLDS, *x.shape))), shapes)
    behaviour = Behaviour(params, normalizer.scaling(normalizer.init(controller.num_features)), **more)
    horizons = np.int32([0, 1, 8, *[HORIZON] * (WORLDS - 3)])
    return controller, behaviour, jax.random.split(jax.random.PRNGKey(1), WORLDS), horizons


def in_segments(rollout, behaviour, keys, horizons, cuts=CUTS):
    carry, advance, segments = jax.jit(rollout.reset)(keys, horizons), jax.jit(rollout.advance), []
    for steps in cuts:
        carry, segment = advance(behaviour, carry, np.int32(steps))
        segments.append(jax.device_get(segment))
    return carry, segments


def assert_equals_the_whole(whole, segments, tolerance):
    last, played = segments[-1], whole.steps > 0
    for name in ("length", "terminated", "truncated", "diverged"):
        np.testing.assert_array_equal(getattr(last, name), getattr(whole, name), name)
    chex.assert_trees_all_close(
        (last.total.value, last.outcomes), (whole.total.value, whole.outcomes), rtol=tolerance
    )
    added = jax.tree.map(lambda *x: sum(x), *((x.steps, x.shortfalls) for x in segments))
    chex.assert_trees_all_equal(
        *(jax.tree.map(lambda x: x[played], each) for each in (added, (whole.steps, whole.shortfalls)))
    )
    pooled = jax.vmap(normalizer.pool)(
        jax.tree.map(lambda *x: np.stack(x, 1), *(x.moments for x in segments))
    )
    for ours, theirs in zip(pooled, whole.moments, strict=True):
        np.testing.assert_allclose(ours[played], theirs[played], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("lanes", [True, False])
def test_memory_held_actions_and_scaled_rewards_carry_over(lanes):
    env, rewards = jars.make(Fenced(), lanes=lanes), RewardScaling(*np.float32([0.1, 2.0, 1.5, 0.9]))
    controller, *given = arguments(env, jars.recurrent(3), reward_scaling=rewards)
    rollout = rollout_of(env, controller, action_repeat=3, strict=lanes)
    whole, (_, segments) = jax.device_get(jax.jit(rollout.episodes)(*given)), in_segments(rollout, *given)
    assert_equals_the_whole(whole, segments, 1e-6)
    assert whole.terminated.any() and whole.truncated.any() and (whole.terminated != whole.truncated).all()
    np.testing.assert_array_equal(whole.length[whole.truncated], given[-1][whole.truncated])
    np.testing.assert_allclose(sum(x.scaled.total.value for x in segments), whole.scaled.total.value, 1e-5)
    np.testing.assert_allclose(segments[-1].scaled.discounted, whole.scaled.discounted, 1e-5)


def test_recordings_join_up():
    env = as_environment(Fenced())
    controller, *given = arguments(env, jars.linear())
    whole = jax.jit(rollout_of(env, controller, recorded_steps=40).episodes)(*given)
    _, segments = in_segments(rollout_of(env, controller, recorded_steps=8), *given, cuts=[8] * 5)
    assert_equals_the_whole(whole, segments, 1e-5)
    rewards = np.hstack([x.recording.rewards for x in segments])
    seen = np.hstack([x.recording.observations[:, 1:] for x in segments])
    chex.assert_trees_all_close(
        (rewards, seen), (whole.recording.rewards, whole.recording.observations[:, 1:]), rtol=1e-5
    )


def test_a_slow_blow_up_is_measured_from_the_episodes_start():
    env = as_environment(Script(obs=lambda t, draw, action: jnp.full(1, 3.0**t)))
    controller, *given = arguments(env, jars.linear())
    _, segments = in_segments(rollout_of(env, controller), *given, cuts=[2] * 18)
    assert segments[-1].diverged[3:].all() and not segments[-1].truncated[3:].any()
    np.testing.assert_array_equal(segments[-1].length[3:], np.ceil(np.log(1e10) / np.log(3)))


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("hopper", {"randomize": {"mass": (0.8, 1.2)}}),
        pytest.param(
            "go1", {"troubles": 0, "action_delay": (0, 2), "push": 1, "noise": 1}, marks=pytest.mark.slow
        ),
    ],
)
def test_a_robot_carries_only_what_a_step_reads_and_loses_no_bit(task, options):
    env = jars.make(task, **options)
    controller, *given = arguments(env, jars.linear(), spread=0.1)
    rollout = rollout_of(env, controller, strict=True)
    whole, (carry, segments) = jax.device_get(jax.jit(rollout.episodes)(*given)), in_segments(rollout, *given)
    assert_equals_the_whole(whole, segments, 0)
    data = carry.world.pipeline_state.data
    assert data.qpos.shape == (WORLDS, env.mj_model.nq) and data.cinert is None


def test_the_solvers_counts_are_those_of_each_segment():
    counting = Script(obs=lambda t, draw, action: t[None])
    env = as_environment(counting)
    env.simulation = env.simulation._replace(shortfalls=lambda world: {"solver_capped": 1 + 2 * world.obs[0]})
    controller, *given = arguments(env, jars.linear())
    _, segments = in_segments(rollout_of(env, controller), *given, cuts=(3, 4))
    assert [x.shortfalls["solver_capped"][-1] for x in segments] == [7, 8]


def test_the_host_says_that_it_cannot_be_continued():
    env = jars.make("gym:CartPole-v1")
    rollout = rollout_of(env, Controller.for_env(env, jars.linear()))
    assert rollout.advance is None


def test_gymnaxs_own_clock_truncates():
    env = jars.make("gymnax:Pendulum-v1")
    controller = Controller.for_env(env, jars.linear())
    behaviour = Behaviour(controller.init(jax.random.key(0)), Scaling(np.zeros(3), np.ones(3)))
    played = jax.jit(Player(env, controller).episode)(behaviour, jax.random.PRNGKey(0), 1000)
    assert (played.length, played.terminated, played.truncated) == (200, False, True)
