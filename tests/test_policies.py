import json

import cloudpickle
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import BlindPoint, Cue, Point

import jars
from jars import policies, strategies
from jars.errors import JarsError

FEATURES = np.float32([0.5, -1.0, 2.0])


def nnx_layer():
    """Flax lags behind JAX, and this part of it may then not import."""
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    return nnx.Sequential(nnx.Linear(2, 1, rngs=nnx.Rngs(0)), jnp.tanh)


def random_params(policy):
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: policy.init(jax.random.key(0), 3, 2))
    return jax.tree.map(lambda x: random.normal(size=x.shape).astype(np.float32), shapes)


def trained(env, policy, generations, strategy=None):
    """The mean return before and after training, and the actor."""
    strategy = strategy or jars.ars(num_directions=16, step_size=0.05, noise_std=0.1)
    search = jars.policy_search(env, policy, strategy, starts="shared", episodes=4, strict=True)
    state, step = jax.jit(search.init)(jax.random.key(0)), jax.jit(search.step)
    score = jax.jit(lambda state: search.evaluate(state, jax.random.key(1), 32).mean())
    before = score(state)
    for _ in range(generations):
        state, _ = step(state)
    return float(before), float(score(state)), search.policy(state)


@pytest.mark.parametrize(
    ("activation", "function"),
    [("tanh", np.tanh), ("relu", lambda x: x.clip(0)), ("swish", lambda x: x / (1 + np.exp(-x)))],
)
def test_mlp_equals_numpy(activation, function):
    policy = policies.mlp([4, 5], activation=activation)
    params, values = random_params(policy), np.float64(FEATURES)
    for layer in (params["hidden0"], params["hidden1"]):
        values = function(layer["weights"] @ values + layer["bias"])
    expected = params["output"]["weights"] @ values + params["output"]["bias"]
    np.testing.assert_allclose(jax.jit(policy.apply)(params, (), FEATURES)[1], expected, rtol=1e-5)


def test_recurrent_equals_flaxs_gru():
    policy = policies.recurrent(4)
    params, memory = random_params(policy), np.float32([0.1, -0.5, 0.9, 0.0])
    cell = {}
    for gate, rows in zip("rzn", np.arange(12).reshape(3, 4), strict=True):
        cell[f"i{gate}"] = {
            "kernel": params["input"]["weights"][rows].T,
            "bias": params["input"]["bias"][rows],
        }
        cell[f"h{gate}"] = {"kernel": params["memory"]["weights"][rows].T}
    cell["hn"]["bias"] = np.zeros(4, np.float32)
    expected, _ = jax.jit(nn.GRUCell(4).apply)({"params": cell}, memory, FEATURES)
    memory, outputs = jax.jit(policy.apply)(params, memory, FEATURES)
    np.testing.assert_allclose(memory, expected, atol=1e-6)
    last = params["output"]
    np.testing.assert_allclose(
        outputs, last["weights"] @ np.append(FEATURES, expected) + last["bias"], atol=1e-5
    )


@pytest.mark.parametrize(
    "policy", [policies.linear(bias=True), policies.mlp(4), policies.recurrent(2, clip=False)]
)
def test_a_recipe_survives_json(policy):
    arguments = json.loads(json.dumps(policy.recipe))
    rebuilt = policies.POLICIES[arguments.pop("name")](**arguments)
    assert (rebuilt.recipe, rebuilt.clip) == (policy.recipe, policy.clip)
    assert jax.tree.map(np.shape, random_params(rebuilt)) == jax.tree.map(np.shape, random_params(policy))


def test_memory_solves_a_task_that_no_linear_policy_can():
    gains = np.linspace(-20, 20, 4001)[:, None]
    position, velocity, returns = np.linspace(-1, 1, 21) + 0 * gains, 0, 0
    at_rest = -BlindPoint.horizon * np.mean(position**2)
    for _ in range(BlindPoint.horizon):
        velocity += 0.3 * np.clip(gains * position, -1, 1)
        position = position + 0.3 * velocity
        returns -= np.mean(position**2, axis=1)

    before, after, _ = trained(BlindPoint(), policies.recurrent(4), 300, strategies.sep_cma_es(noise_std=0.1))
    share_of_cost_left, best_linear_share = after / before, returns.max() / at_rest
    assert share_of_cost_left < 0.1 < best_linear_share / 3


def test_discrete_choices_are_learned_within_the_legal_ones():
    _, after, actor = trained(Cue(), policies.mlp(6), 40)
    assert after == Cue.horizon
    assert actor({"cue": 2, "action_mask": np.array([1, 1, 1, 0])}) == 2
    assert actor({"cue": 2, "action_mask": np.array([1, 0, 0, 0])}) == 0


class WithBatchNorm(nn.Module):
    @nn.compact
    def __call__(self, features):
        return nn.Dense(1)(nn.tanh(nn.BatchNorm(use_running_average=True)(nn.Dense(4)(features))))


class WithMemory(nn.Module):
    def initialize_carry(self, key, input_shape):
        return jnp.zeros(2), jnp.zeros(2)

    @nn.compact
    def __call__(self, carry, features):
        carry, hidden = nn.LSTMCell(2, recurrent_kernel_init=nn.initializers.zeros)(carry, features)
        return carry, nn.Dense(1)(jnp.concatenate([hidden, features]))


@pytest.mark.parametrize("kind", ["linen", "recurrent", "nnx"])
def test_a_flax_module_trains_and_acts_as_flax_would(kind):
    module = {
        "linen": WithBatchNorm,
        "recurrent": WithMemory,
        "nnx": nnx_layer,
    }[kind]()
    _, after, actor = trained(Point(), policies.flax(module, clip=False), 200)
    assert after > -1.5  # staying at rest pays -6.7

    observation = np.float32([0.3, -0.2])
    features = (observation - actor.scaling.mean) * actor.scaling.scale
    if kind == "linen":
        moments = {"BatchNorm_0": {"mean": np.zeros(4), "var": np.ones(4)}}
        expected = jax.jit(module.apply)({"params": actor.params, "batch_stats": moments}, features)
    elif kind == "recurrent":
        expected = jax.jit(module.apply)({"params": actor.params}, actor.initial_state(), features)[1]
    else:
        bias, kernel = map(np.asarray, jax.tree.leaves(actor.params))
        expected = np.tanh(np.asarray(features) @ kernel + bias)
    np.testing.assert_allclose(actor.step(actor.initial_state(), observation)[1], expected, atol=1e-6)

    # Worker processes get their policy this way.
    sent = cloudpickle.loads(cloudpickle.dumps(policies.flax(module)))
    outputs = jax.jit(sent.apply)(actor.params, sent.initial_state(), features)[1]
    np.testing.assert_allclose(outputs, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: policies.mlp([8, 0]), "width"),
        (lambda: policies.mlp("64"), "width"),
        (lambda: policies.mlp(activation="tan"), "did you mean tanh"),
        (lambda: policies.recurrent((4, 4)), "hidden"),
        (lambda: policies.flax(nn.Dense), "instance"),
        (lambda: random_params(policies.flax(nn.Dense(5))), r"shape \(5,\).*need \(2,\)"),
        (lambda: random_params(policies.flax(nnx_layer())), "fails on a vector of 3"),
    ],
)
def test_bad_networks_are_named(build, message):
    with pytest.raises(JarsError, match=message):
        build()
