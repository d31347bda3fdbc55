"""The losses against their equations in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import jars
from jars import spaces
from jars.acting.actor import Controller
from jars.acting.normalizer import Scaling
from jars.goals.hindsight import losses
from jars.goals.hindsight.losses import Batch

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


def perceptron(params, x):
    first, last = params["params"]["Dense_0"], params["params"]["Dense_1"]
    return np.maximum(x @ first["kernel"] + first["bias"], 0) @ last["kernel"] + last["bias"]


def critic(params, x):
    return perceptron(params, x)[:, 0]


def backup(following):
    return 0.9 * following - 1


def test_dqn_is_double_and_dueling_over_legal_actions():
    random, learner, networks, targets, before, after = setting(
        spaces.Discrete(4), lambda c: losses.dqn(c, [5])
    )
    action, legal = random.integers(4, size=SIZE), random.random((SIZE, 4)) < 0.5
    legal[:, 0] = True

    def q(nets, x):
        advantages = scaled(x) @ nets["policy"]["weights"].T
        return critic(nets["critic"], scaled(x))[:, None] + advantages - advantages.mean(1, keepdims=True)

    best, rows = np.where(legal, q(networks, after), -np.inf).argmax(1), np.arange(SIZE)
    expected = np.mean((q(networks, before)[rows, action] - backup(q(targets, after)[rows, best])) ** 2)
    batch = Batch(scaled(before), action, scaled(after), {"action_mask": legal}, backup)
    loss = jax.jit(lambda: learner.value(networks, targets, batch, None))()
    np.testing.assert_allclose(loss, expected, rtol=1e-5)


def test_ddpg_takes_the_smaller_twin_and_its_policy_leaves_the_critics_alone():
    box = spaces.Box((0.0, -4.0), (2.0, 4.0))
    random, learner, networks, targets, before, after = setting(box, lambda c: losses.ddpg(c, [5], 0.3))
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

    batch = Batch(scaled(before), jnp.asarray(action), scaled(after), None, backup)
    loss, gradient = jax.jit(jax.value_and_grad(lambda n: learner.value(n, targets, batch, None)))(networks)
    np.testing.assert_allclose(loss, expected, rtol=1e-5)
    for twin, error in zip(gradient["critic"], errors, strict=True):
        np.testing.assert_allclose(twin["params"]["Dense_1"]["bias"], 2 * error.mean(), rtol=1e-4)


def test_sac_follows_the_equations_of_its_paper():
    """Equations 5, 9, 18 and 21 of arXiv:1812.05905."""
    box, key = spaces.Box((0.0, -4.0), (2.0, 4.0)), jax.random.key(5)
    random, learner, *both, before, after = setting(box, lambda c: losses.sac(losses.squashing(c), [5]))
    networks, targets = jax.tree.map(lambda x: 0.3 * x, both)
    taken, noise = random.uniform(-1, 1, (SIZE, 2)), np.float64(jax.random.normal(key, (2, SIZE, 2)))

    def sample(nets, x, noise):
        mean = scaled(x) @ nets["policy"]["weights"].T
        deviation = np.exp(6 * special.expit(perceptron(nets["critic"]["spread"], scaled(x)) + 1) - 5)
        drawn = mean + deviation * noise
        density = stats.norm.logpdf(drawn, mean, deviation) - np.log(1 - np.tanh(drawn) ** 2)
        return np.tanh(drawn), density.sum(1)

    def q(nets, x, action):
        return np.array([critic(twin, np.hstack([scaled(x), action])) for twin in nets["critic"]["twins"]])

    def objectives(nets):
        """Each is a function of its own parameters alone."""
        temperature = np.exp(networks["critic"]["log_temperature"])
        following, density = sample(networks, after, noise[0])
        target = backup(q(targets, after, following).min(0) - temperature * density)
        of_critics = ((q(nets, before, taken) - target) ** 2 / 2).sum(0)
        proposed, density = sample(nets, before, noise[1])
        of_policy = temperature * density - q(networks, before, proposed).min(0)
        of_temperature = -np.exp(nets["critic"]["log_temperature"]) * (
            sample(networks, before, noise[1])[1] - 2
        )
        return np.mean(of_critics + of_policy + of_temperature)

    batch = Batch(scaled(before), np.float32(taken * [1, 4] + [1, 0]), scaled(after), None, backup)
    loss, gradient = jax.jit(jax.value_and_grad(lambda n: learner.value(n, targets, batch, key)))(networks)
    np.testing.assert_allclose(loss, objectives(networks), rtol=1e-5)
    leaves, structure = jax.tree.flatten(jax.tree.map(np.float64, networks))
    for number, found in enumerate(jax.tree.leaves(gradient)):
        way = random.normal(size=found.shape)
        ends = [
            objectives(
                structure.unflatten([x + step * way if i == number else x for i, x in enumerate(leaves)])
            )
            for step in (1e-6, -1e-6)
        ]
        np.testing.assert_allclose(np.sum(found * way), (ends[0] - ends[1]) / 2e-6, rtol=1e-3, atol=1e-5)
