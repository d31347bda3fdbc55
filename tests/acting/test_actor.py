"""Acting, observations and actions of every kind, and starting a search from an actor."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import BlindPoint, Point, Script, whole_count

import jars
from jars import policies, spaces
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.errors import JarsError


def transparent(example, actions, classes=None, clip=True):
    """An actor whose outputs are its features."""
    controller = Controller(jars.linear(clip=clip), spaces.layout_of(example, classes), actions)
    size = controller.num_features
    return Actor(controller, {"weights": np.eye(size)}, Scaling(np.zeros(size), np.ones(size)))


def random_actor(env, policy, mean=(0.5, -1.0), scale=(2.0, 0.0)):
    controller, random = Controller.for_env(env, policy), np.random.default_rng(0)
    shapes = jax.eval_shape(controller.init, jax.random.key(0))
    params = jax.tree.map(lambda x: random.normal(size=x.shape).astype(np.float32), shapes)
    return Actor(controller, params, Scaling(np.float32(mean), np.float32(scale)))


def test_nested_observations_flatten_in_one_order_whatever_the_order_of_keys():
    image, pair = np.float32([[1, 2], [3, 4]]), (np.float32(5), np.int32(2))
    observation = {"b": {"y": pair, "x": np.bool_(True)}, "a": image}
    classes = {"b": {"y": (0, 3)}}
    actor = transparent(observation, spaces.Box((-9.0,) * 9, (9.0,) * 9), classes)
    expected = [1, 2, 3, 4, 1, 5, 0, 0, 1]
    np.testing.assert_array_equal(actor(observation), expected)
    np.testing.assert_array_equal(actor({"a": image, "b": {"x": True, "y": pair}}), expected)
    with pytest.raises(JarsError, match=r"observation\['b'\]\['x'\], which is missing"):
        actor({"a": image, "b": {"y": pair}})
    with pytest.raises(JarsError, match=r"observation\['a'\] has shape \(2, 3\)"):
        actor({**observation, "a": np.zeros((2, 3))})


def test_continuous_actions_are_clipped_to_their_own_bounds_unless_told_not_to():
    box, observations = spaces.Box((0.0, -np.inf), (2.0, 1.0)), np.float32([[[-3, -3]], [[3, 3]]])
    np.testing.assert_array_equal(transparent(np.zeros(2), box)(observations), [[[0, -3]], [[2, 1]]])
    np.testing.assert_array_equal(transparent(np.zeros(2), box, clip=False)(observations), observations)


def test_multi_discrete_actions_obey_their_mask():
    scores = np.float32([-9, 1, 3, 2, -5])
    actor = transparent({"scores": scores, "action_mask": np.ones(5)}, spaces.Discrete((2, 3)))
    masks = np.array([[1, 1, 1, 1, 1], [1, 0, 0, 1, 1]])
    np.testing.assert_array_equal(
        actor({"scores": np.tile(scores, (2, 1)), "action_mask": masks}), [[1, 0], [0, 1]]
    )


def test_actions_are_of_the_observations_kind():
    actor = random_actor(Point(), jars.linear(clip=False))
    expected = actor.params["weights"] @ [1, 0]
    for action, kind in [(actor([1.0, 7.0]), np.ndarray), (jax.jit(actor)(jnp.array([1.0, 7.0])), jax.Array)]:
        assert isinstance(action, kind)
        np.testing.assert_allclose(action, expected)
    actions, state = actor.predict(np.float32([[1, 7]] * 3), state=None, episode_start=np.ones(3, bool))
    assert state is None
    np.testing.assert_allclose(actions, [expected] * 3)


def test_predict_carries_memory_and_forgets_it_where_an_episode_starts():
    actor = random_actor(Point(), policies.recurrent(3, clip=False))
    observation = np.float32([1, 0])
    memory, first = actor.step(actor.initial_state(), observation)
    _, second = actor.step(memory, observation)
    assert abs(first - second) > 1e-2

    both = np.stack([observation] * 2)
    actions, state = actor.predict(both, state=None, episode_start=np.array([True, True]), deterministic=True)
    np.testing.assert_allclose(actions, [first, first], rtol=1e-5)
    actions, state = actor.predict(both, state=state, episode_start=np.array([False, True]))
    np.testing.assert_allclose(actions, [second, first], rtol=1e-5)
    with pytest.raises(JarsError, match="has memory"):
        actor(observation)


def test_a_search_starts_from_an_actor_and_its_statistics_move_slowly():
    env = Script(obs=lambda *_: jnp.array([1.51, -1.0]))
    start = random_actor(env, jars.linear(clip=False))
    search = jars.policy_search(env, jars.linear(), jars.ars(num_directions=2), horizon=5)
    state = search.init(jax.random.key(0), start=start)
    np.testing.assert_array_equal(state.params["weights"], start.params["weights"])
    np.testing.assert_allclose(search.policy(state).scaling, start.scaling, rtol=1e-6)

    state, _ = jax.jit(search.step)(state)
    assert whole_count(state.statistics.samples) == 101 * 4 * 5
    np.testing.assert_allclose(state.statistics.mean, [0.51, -1.0], rtol=1e-6)
    assert search.policy(state).scaling.scale[1] == 0


def test_without_normalize_the_starting_statistics_stay_frozen():
    start = random_actor(Point(), jars.linear())
    search = jars.policy_search(Point(), jars.linear(), jars.ars(num_directions=2), normalize=False)
    state, _ = jax.jit(search.step)(search.init(jax.random.key(0), start))
    np.testing.assert_allclose(search.policy(state).scaling, start.scaling, rtol=1e-6)


def _with_actions(space):
    env = Point()
    env.action_space = space
    return env


@pytest.mark.parametrize(
    ("env", "policy", "message"),
    [
        (BlindPoint(), policies.mlp(4), r"observations: shape \(2,\) there, shape \(1,\) here"),
        (_with_actions(spaces.Discrete(1)), policies.mlp(4), "actions"),
        (Point(), policies.linear(), "'mlp'.*'linear'"),
        (Point(), policies.mlp(4, activation="relu"), "'tanh'.*'relu'"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(env, policy, message):
    search = jars.policy_search(env, policy, jars.ars())
    with pytest.raises(JarsError, match=message):
        search.init(jax.random.key(0), start=random_actor(Point(), policies.mlp(4)))
    with pytest.raises(JarsError, match=r"jars\.load"):
        search.init(jax.random.key(0), start="policy.npz")
