import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax.sharding import Mesh
from toys import Point, State, fresh

import jars
from jars import spaces
from jars.goals import hindsight_search
from jars.goals.hindsight import losses

KEYS = ("observation", "achieved_goal", "desired_goal")
SMALL = {"num_directions": 4, "updates": 2, "batch_size": 8, "buffer_episodes": 12, "critic_hidden": [4]}


class Homing:
    """A point must stop within 0.1 of its goal. `order` is that of the observation's keys."""

    action_size = 2
    horizon = 12

    def __init__(self, order=KEYS, goal=None):
        self.order, self.goal = order, goal

    def seen(self, position, goal):
        values = {"observation": position[::-1], "achieved_goal": position, "desired_goal": goal}
        return {key: values[key] for key in self.order}

    def reset(self, key):
        position, goal = jax.random.uniform(key, (2, 2), minval=-1, maxval=1)
        return fresh(self.seen(position, goal if self.goal is None else jnp.array(self.goal)))

    def step(self, state, action):
        position, goal = state.obs["achieved_goal"] + 0.3 * action, state.obs["desired_goal"]
        return State(self.seen(position, goal), self.compute_reward(position, goal), state.done)

    def is_success(self, achieved, desired):
        return jnp.linalg.norm(achieved - desired) < 0.1

    def compute_reward(self, achieved, desired):
        return self.is_success(achieved, desired) - 1.0


def run(search, generations):
    chex.clear_trace_counter()
    step = jax.jit(chex.assert_max_traces(search.step, 1))
    state = jax.jit(search.init)(jax.random.key(0))
    for _ in range(generations):
        state, info = step(jax.device_get(state))
    return state, info


def success(search, generations):
    score = jax.jit(search.score, static_argnums=2)
    return score(run(search, generations)[0], jax.random.key(1), 200).outcomes["success_rate"].mean()


@pytest.mark.slow
@pytest.mark.parametrize(("relabel", "low", "high"), [("future", 0.95, 1), (None, 0, 0.1)])
def test_dqn_needs_hindsight_on_bitflip(relabel, low, high):
    policy = jars.mlp(64, activation="relu")
    search = hindsight_search(jars.make("bitflip-15"), policy, relabel=relabel, critic_hidden=[64])
    assert low <= success(search, 120) <= high


@pytest.mark.slow
def test_ddpg_learns_to_home_in():
    search = hindsight_search(Homing(), jars.mlp(32, activation="relu"), critic_hidden=[64, 64], discount=0.8)
    assert success(search, 100) >= 0.95


@pytest.mark.slow
def test_sac_learns_to_home_in_and_its_policy_is_saved_and_exported(tmp_path):
    options = {"learner": "sac", "critic_hidden": [64, 64], "discount": 0.8}
    search = hindsight_search(Homing(), jars.mlp(32, activation="relu"), **options)
    state, info = run(search, 100)
    assert search.score(state, jax.random.key(1), 200).outcomes["success_rate"].mean() >= 0.95
    assert abs(np.log(info.metrics["temperature"] / losses.FIRST_TEMPERATURE)) > 0.1

    actor = search.policy(state)
    seen = dict(zip(KEYS, np.float32(np.random.default_rng(0).uniform(-1, 1, (3, 50, 2))), strict=True))
    features = (np.hstack([seen[key] for key in sorted(KEYS)]) - actor.scaling.mean) * actor.scaling.scale
    expected = np.tanh(jax.vmap(lambda x: actor.controller.policy.apply(actor.params, (), x)[1])(features))
    for name in ("policy.npz", "policy.onnx"):
        jars.save(tmp_path / name, actor)
    inputs = {f"observation.{key}": x for key, x in seen.items()}
    exported = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], inputs)[0]
    for actions in (jars.load(tmp_path / "policy.npz")(seen), exported):
        np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_sac_refuses_a_start_whose_outputs_mean_something_else():
    ddpg, sac = (hindsight_search(Homing(), jars.linear(), learner=name, **SMALL) for name in ("ddpg", "sac"))
    key = jax.random.key(0)
    plain, squashed = (search.policy(search.init(key)) for search in (ddpg, sac))
    for search, start in (sac, plain), (ddpg, squashed):
        with pytest.raises(jars.JarsError, match="give it as the search's policy too"):
            search.init(key, start)
    with pytest.raises(jars.JarsError, match="tanh"):
        hindsight_search(Homing(), plain, learner="sac", **SMALL)
    ddpg = hindsight_search(Homing(), squashed, learner="ddpg", **SMALL)
    assert ddpg.policy(ddpg.init(key, squashed)).controller.output_map.squashes


@pytest.mark.slow
def test_the_order_of_keys_does_not_matter():
    first, *others = (
        run(hindsight_search(Homing(order), jars.linear(), **SMALL), 2)
        for order in list(itertools.permutations(KEYS))[::5]
    )
    assert np.any(first[0].params["weights"] != 0)
    chex.assert_trees_all_equal(first, *others)


@pytest.mark.slow
def test_devices_share_the_population_and_give_the_same_buffer():
    env, mesh = jars.make("bitflip-4"), Mesh(jax.devices()[:3], ("population",))
    one, three = (run(hindsight_search(env, jars.linear(), mesh=m, **SMALL), 2)[0] for m in (None, mesh))
    chex.assert_trees_all_equal(*jax.device_get([one.collector, three.collector]))
    chex.assert_trees_all_close(*jax.device_get([one.params, three.params]), atol=1e-6)


@pytest.mark.slow
def test_a_goal_that_never_varies_is_still_seen():
    search = hindsight_search(Homing(goal=[0.5, 0.5]), jars.linear(), **SMALL)
    assert (search.policy(run(search, 1)[0]).scaling.scale > 0).all()


@pytest.mark.slow
def test_what_diverges_reaches_neither_the_buffer_nor_the_policy():
    class Cliff(Homing):
        def step(self, state, action):
            return super().step(state, jnp.where(state.obs["desired_goal"][0] > 0, jnp.nan, action))

    state, info = run(hindsight_search(Cliff(), jars.linear(), **SMALL), 1)
    assert 0 < info.diverged < 8
    np.testing.assert_array_equal(state.collector.lengths[:8] == 0, np.isnan(info.returns))
    chex.assert_tree_all_finite(state)


@pytest.mark.slow
def test_a_learner_that_diverges_is_reported_and_keeps_its_last_sound_state():
    state, info = run(hindsight_search(jars.make("bitflip-3"), jars.linear(), step_size=1e30, **SMALL), 1)
    assert info.diverged == 8
    chex.assert_tree_all_finite(state)


def changed(**attributes):
    return type("Mine", (Homing,), attributes)()


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        (Point(), {}, "has no observation, achieved_goal, desired_goal"),
        (changed(compute_reward=None), {}, r"no method compute_reward\(achieved, desired\)"),
        (changed(is_success=lambda self, a, b: a == b), {}, "must give one number"),
        (Homing(goal=[1.0]), {}, r"desired_goal is float32\[1\]"),
        (changed(action_space=spaces.Box((-np.inf,) * 2, (1.0,) * 2)), {}, "finite bounds"),
        (changed(action_space=spaces.Discrete((2, 2))), {}, "one discrete choice"),
        (Homing(), {"policy": jars.recurrent()}, "without memory"),
        (Homing(), {"relabel": "futur"}, "did you mean future"),
        (Homing(), {"learner": "sacc"}, "did you mean sac"),
        (Homing(), {"learner": "dqn"}, "dqn needs a discrete choice"),
        (changed(action_space=spaces.Discrete(2)), {"learner": "sac"}, "need continuous actions"),
        (Homing(), {"moved_rate": 2}, "moved_rate must be a number from 0 to 1"),
        (Homing(), {"relabel_rate": 4}, "relabel_rate must be a number from 0 to 1"),
        (Homing(), {"discount": 1}, "below 1"),
        (Homing(), {"buffer_episodes": 8}, "at least 32"),
    ],
)
def test_refusals(env, options, expected):
    with pytest.raises(jars.JarsError, match=expected):
        hindsight_search(env, **{"policy": jars.linear(), **options})


def test_make_gives_a_users_goal_task_its_success_rate():
    search = jars.policy_search(jars.make(Homing(goal=[0.0, 0.0])), jars.linear(), jars.ars())
    state = search.init(jax.random.key(0))
    # The features are the achieved goal, the desired one, and the observation.
    homing = state._replace(learner=state.learner._replace(params={"weights": -3 * jnp.eye(2, 6)}))
    score = jax.jit(lambda state: search.score(state, jax.random.key(0), 100).outcomes["success_rate"].mean())
    assert score(homing) == 1
    assert score(state) < 0.1
