"""The losses against their equations in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np

import jars
from jars import spaces
from jars.actor import Controller
from jars.goals import learners
from jars.goals.replay import Transitions
from jars.normalizer import Scaling

SIZE = 64
SCALING = Scaling(np.float32([0.5, -1, 0]), np.float32([2, 1, 0.5]))


def setting(actions, make):
    random = np.random.default_rng(0)
    controller = Controller(jars.linear(), spaces.layout_of({"x": np.zeros(3)}), actions)
    learner = make(controller)
    shapes = jax.eval_shape(
        lambda key: {"policy": controller.init(key), "critic": learner.init(key)}, jax.random.key(0)
    )
    networks, targets = (
        jax.tree.map(lambda x: np.float32(random.normal(size=x.shape)), shapes) for _ in range(2)
    )
    before, after = np.float32(random.normal(size=(2, SIZE, 3)))
    return random, learner, networks, targets, before, after


def scaled(x):
    return (x - SCALING.mean) * SCALING.scale


def critic(params, x):
    first, last = params["params"]["Dense_0"], params["params"]["Dense_1"]
    return (np.maximum(x @ first["kernel"] + first["bias"], 0) @ last["kernel"] + last["bias"])[:, 0]


def backup(following):
    return 0.9 * following - 1


def test_dqn_is_double_and_dueling_over_legal_actions():
    random, learner, networks, targets, before, after = setting(
        spaces.Discrete(4), lambda c: learners.dqn(c, [5])
    )
    action, legal = random.integers(4, size=SIZE), random.random((SIZE, 4)) < 0.5
    legal[:, 0] = True

    def q(nets, x):
        advantages = scaled(x) @ nets["policy"]["weights"].T
        return critic(nets["critic"], scaled(x))[:, None] + advantages - advantages.mean(1, keepdims=True)

    best, rows = np.where(legal, q(networks, after), -np.inf).argmax(1), np.arange(SIZE)
    expected = np.mean((q(networks, before)[rows, action] - backup(q(targets, after)[rows, best])) ** 2)
    batch = Transitions({"x": before}, action, None, {"x": after, "action_mask": legal}, None)
    loss = jax.jit(lambda: learner.loss(networks, targets, SCALING, batch, backup))()
    np.testing.assert_allclose(loss, expected, rtol=1e-5)


def test_ddpg_takes_the_smaller_twin_and_its_policy_leaves_the_critics_alone():
    box = spaces.Box((0.0, -4.0), (2.0, 4.0))
    random, learner, networks, targets, before, after = setting(box, lambda c: learners.ddpg(c, [5], 0.3))
    action = np.float32(random.uniform(box.low, box.high, (SIZE, 2)))

    def unit(action):
        return (action - np.array([1, 0])) / [1, 4]

    def q(params, x, action):
        return critic(params, np.hstack([scaled(x), np.clip(unit(action), -1, 1)]))

    following, proposed = (
        scaled(x) @ n["policy"]["weights"].T for x, n in [(after, targets), (before, networks)]
    )
    target = backup(np.minimum(*(q(twin, after, following) for twin in targets["critic"])))
    errors = [q(twin, before, action) - target for twin in networks["critic"]]
    expected = sum(np.mean(error**2) for error in errors)
    expected += 0.3 * np.mean(unit(proposed) ** 2) - np.mean(q(networks["critic"][0], before, proposed))

    batch = Transitions({"x": before}, jnp.asarray(action), None, {"x": after}, None)
    loss, gradient = jax.jit(jax.value_and_grad(lambda n: learner.loss(n, targets, SCALING, batch, backup)))(
        networks
    )
    np.testing.assert_allclose(loss, expected, rtol=1e-5)
    for twin, error in zip(gradient["critic"], errors, strict=True):
        np.testing.assert_allclose(twin["params"]["Dense_1"]["bias"], 2 * error.mean(), rtol=1e-4)
