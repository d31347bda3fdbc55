"""A Flax policy's file loads and exports without its module, and acts as Flax does."""

import json
import warnings

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest

import jars
from jars import spaces
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling

ACTIVATIONS = (
    nn.relu,
    nn.gelu,
    nn.elu,
    nn.swish,
    nn.softplus,
    nn.leaky_relu,
    nn.hard_tanh,
    nn.softmax,
    nn.selu,
)


class Layers(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=True)(nn.LayerNorm()(nn.Dense(4)(x)))
        parts = [f(x) for f in ACTIVATIONS] + [
            nn.gelu(x, approximate=False),
            x[::-2] ** 3,
            jnp.ones(2),
            x.max()[None],
        ]
        return nn.Dense(2)(jnp.concatenate(parts)) * x[0] / 20


class Attention(nn.Module):
    @nn.compact
    def __call__(self, x):
        tokens = nn.MultiHeadDotProductAttention(2, qkv_features=4)(x.reshape(3, 2))
        return nn.Dense(2)(tokens.T.at[1].set(0.5).ravel()[np.array([2, 0, 4])])


class Memory(nn.Module):
    def initialize_carry(self, key, shape):
        return jnp.full(3, 0.5), jnp.zeros(3)

    @nn.compact
    def __call__(self, carry, x):
        carry, x = nn.OptimizedLSTMCell(3)(carry, x)
        return carry, nn.Dense(2)(x)


def actor_of(module):
    return actor_with(jars.policies.flax(module, clip=False))


def actor_with(policy):
    controller, random = (
        Controller(policy, (spaces.Field((), (6,)),), spaces.Box((-1.0,) * 2, (1.0,) * 2)),
        np.random.default_rng(0),
    )
    shapes = jax.eval_shape(controller.init, jax.random.key(0))
    params = jax.tree.map(lambda x: np.float32(random.normal(0, 0.7, x.shape)), shapes)
    return Actor(controller, params, Scaling(*np.float32(random.uniform(0.5, 2, (2, 6)))))


def nnx_layers():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    return nnx.Sequential(nnx.Linear(6, 4, rngs=nnx.Rngs(0)), nnx.tanh, nnx.Linear(4, 2, rngs=nnx.Rngs(1)))


MODULES = {"layers": Layers, "attention": Attention, "memory": Memory, "nnx": nnx_layers}


@pytest.mark.parametrize("name", MODULES)
def test_a_flax_policy_acts_the_same_from_its_file_and_from_onnx(jars_command, tmp_path, name):
    actor = actor_of(MODULES[name]())
    jars.save(tmp_path / "policy.npz", actor)
    jars_command("export", tmp_path / "policy.npz", tmp_path / "policy.onnx")
    onnx.checker.check_model(tmp_path / "policy.onnx", full_check=True)
    loaded, session = (
        jars.load(tmp_path / "policy.npz"),
        onnxruntime.InferenceSession(tmp_path / "policy.onnx"),
    )
    jax.tree.map(np.testing.assert_array_equal, loaded.params, actor.params)

    first = json.loads(session.get_modelmeta().custom_metadata_map.get("initial_state", "[]"))
    own, theirs, inputs = (
        actor.initial_state(),
        loaded.initial_state(),
        {"state": np.float32([first] * 9)} if first else {},
    )
    for observations in np.float32(np.random.default_rng(1).normal(1, 1, (3, 9, 6))):
        (own, expected), (theirs, found) = actor.step(own, observations), loaded.step(theirs, observations)
        exported, *state = session.run(None, inputs | {"observation": observations})
        inputs = dict(zip(["state"], state, strict=False))
        np.testing.assert_allclose([found, exported], [expected, expected], rtol=1e-4, atol=1e-5)
        assert np.ptp(expected, axis=0).min() > 1e-3


def test_a_flax_network_that_cannot_be_recorded_is_still_saved(tmp_path):
    module = nn.Sequential([nn.Dense(2), jnp.sort])
    actor = actor_of(module)
    with pytest.warns(UserWarning, match="only with policy=, for the network uses JAX's sort"):
        jars.save(tmp_path / "policy.npz", actor)
    np.testing.assert_array_equal(jars.load(tmp_path / "policy.npz", module)(np.ones(6)), actor(np.ones(6)))
    with pytest.raises(jars.JarsError, match="policy=module"):
        jars.load(tmp_path / "policy.npz")
    with pytest.raises(jars.JarsError, match="cannot be exported, for the network uses JAX's sort"):
        jars.save(tmp_path / "policy.onnx", actor)


def test_other_code_that_fits_the_parameters_is_refused(tmp_path):
    def with_statistics(mean):
        nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
        norm = nnx.BatchNorm(6, use_running_average=True, rngs=nnx.Rngs(0))
        norm.mean[...] += mean
        return nnx.Sequential(norm, nnx.Linear(6, 2, rngs=nnx.Rngs(0)))

    sorters = [nn.Sequential([nn.Dense(2), activation, jnp.sort]) for activation in (nn.tanh, nn.relu)]
    for trained, other in sorters, (with_statistics(1), with_statistics(0)):
        with warnings.catch_warnings(action="ignore"):
            jars.save(tmp_path / "policy.npz", actor_of(trained))
        jars.load(tmp_path, trained)
        with pytest.raises(jars.JarsError, match="another network than this one"):
            jars.load(tmp_path, other)


@pytest.mark.parametrize(
    "policy",
    [
        jars.linear()._replace(clip=False),
        jars.mlp(3)._replace(apply=jars.mlp(3, activation="relu").apply),
        jars.policies.recurrent(3)._replace(initial_state=lambda: jnp.ones(3)),
    ],
)
def test_a_built_in_policy_with_a_part_replaced_loads_as_it_was(tmp_path, policy):
    actor = actor_with(policy)
    jars.save(tmp_path / "policy.npz", actor)
    seen = np.float32(np.random.default_rng(1).normal(1, 1, (20, 6)))
    found, expected = (x.step(x.initial_state(), seen)[1] for x in (jars.load(tmp_path), actor))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_flax_policy_is_scored_from_the_command_line_but_trains_on_only_in_python(jars_command, tmp_path):
    search = jars.policy_search(jars.make("lqr"), jars.policies.flax(nn.Dense(3)), jars.ars(), horizon=3)
    state = search.init(jax.random.key(0))
    jars.save(tmp_path / "policy.npz", search.policy(state))
    found = json.loads(jars_command("eval", tmp_path, "--episodes", 2, "--json").out)["returns"]
    np.testing.assert_allclose(found, search.evaluate(state, jax.random.key(0), 2), rtol=1e-5)
    assert "in Python" in jars_command("train", "lqr", "--init-from", tmp_path, status=2).err


@pytest.mark.parametrize(
    "node", [["system", ["features"], None], ["tanh", ["9"], None], ["tanh", ["features"], None]]
)
def test_a_damaged_flax_network_is_refused(tmp_path, node):
    jars.save(path := tmp_path / "policy.npz", actor_of(nn.Dense(2)))
    arrays = dict(np.load(path))
    header = json.loads(str(arrays["header"]))
    header["network"]["nodes"][-1] = node
    np.savez(path, **arrays | {"header": json.dumps(header)})
    with pytest.raises(jars.JarsError, match="damaged"):
        jars.load(path)
