"""`lanes` gives the values and the types that `vmap` gives, under each of JAX's transformations."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import jars
from jars.kernels import UnsupportedError, lanes
from jars.kernels.scalar.primitives import RULES

X = np.arange(16, dtype=np.float32).reshape(4, 4) / 7


def f(x):
    return jnp.sin(x) * x.sum()


def sharded(x, *spec):
    return jax.device_put(x, NamedSharding(jax.make_mesh((2,), ("p",)), P(*spec)))


def by_shard(function, spec=("p",)):
    mesh = jax.sharding.Mesh(jax.devices()[:2], ("p",))
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P(*spec), out_specs=P(*spec)))


def twice(function):
    return lambda x: lax.scan(lambda x, _: (function(x), None), x, length=2)[0]


def empty(batch, dtype):
    def reductions(e):
        return e.max(initial=dtype(1)), e.min(initial=dtype(0)), e.sum(), e.prod(), e.all(), e.any()

    return batch(reductions)(np.zeros((4, 0), dtype))


IN_A_KERNEL = {
    **{f"empty {x.__name__}": lambda b, x=x: empty(b, x) for x in (np.float32, np.int32, np.uint8, np.bool_)},
    "sharded": lambda b: jax.jit(twice(b(f)))(sharded(X, "p")),
    "sharded second axis": lambda b: jax.jit(b(f, 1, 1))(sharded(X, None, "p")),
    "sharded within a world": lambda b: jax.jit(b(jnp.sin))(sharded(X, None, "p")),
    "sharded outside": lambda b: jax.jit(jax.vmap(b(jnp.sin)))(sharded(X, "p")),
    "shard_map": lambda b: by_shard(twice(b(f)))(X),
    "jacfwd outside": lambda b: jax.jacfwd(lambda x: b(lambda v: (f(v), v.argmax()))(x), has_aux=True)(X),
    "jacfwd inside": lambda b: b(jax.jacfwd(lambda v: (f(v), v > 1), has_aux=True))(X),
    "jacfwd of a constant": lambda b: jax.jacfwd(
        lambda x: jnp.sqrt(b(lambda v: (v, jnp.floor(v[0] / 9)))(x)[1]) + x[:, 0]
    )(X),
    "symbolic batch": lambda b: jax.export.export(jax.jit(b(f)))(
        jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 4"), np.float32)
    ).call(X),
}
BY_FALLING_BACK = {
    "unmapped result": lambda b: b(lambda v, w: (v, 2 * w), (0, None), (0, None))(X, X),
    "concrete argument": lambda b: b(lambda v, n: v[: int(n)], (0, None))(X, np.array(2)),
    "argument as a shape": lambda b: b(lambda v, n: v[:n] * jnp.ones(n), (0, None))(X, np.array(2)),
    "sharded inside": lambda b: jax.jit(jax.vmap(b(jnp.sin)))(sharded(X, None, "p")),
}


def strictly(*arguments):
    return lanes(*arguments, strict=True)


def assert_same(ours, theirs):
    for actual, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert not np.isnan(actual).any()
        assert str(jax.typeof(actual)) == str(jax.typeof(expected))
        np.testing.assert_allclose(np.float64(actual), np.float64(expected), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", IN_A_KERNEL)
def test_in_a_kernel(name):
    assert_same(IN_A_KERNEL[name](strictly), IN_A_KERNEL[name](jax.vmap))


@pytest.mark.parametrize("name", BY_FALLING_BACK)
def test_by_falling_back_with_one_line(name, caplog):
    with caplog.at_level(logging.WARNING, "jars.kernels"):
        assert_same(BY_FALLING_BACK[name](lanes), BY_FALLING_BACK[name](jax.vmap))
    assert len(caplog.records) == 1
    with pytest.raises(UnsupportedError):
        BY_FALLING_BACK[name](strictly)


def test_a_fault_in_the_compiler_falls_back_too(monkeypatch, caplog, tmp_path):
    monkeypatch.setenv("JARS_CACHE_DIR", str(tmp_path))
    monkeypatch.setitem(RULES, "cbrt", lambda: None)
    assert_same(jax.jit(lanes(lambda x: jnp.cbrt(x + 1.25)))(X), jnp.cbrt(X + 1.25))
    assert "failed to compile" in caplog.text


@pytest.mark.parametrize("task", ["inverted_pendulum", pytest.param("hopper", marks=pytest.mark.slow)])
def test_physics_and_a_search_run_under_the_defaults_of_shard_map(task):
    env, keys = jars.make(task), jax.random.split(jax.random.PRNGKey(0), 4)
    step = jax.vmap(lambda key: env.step(env.reset(key), jnp.ones(env.action_size)).obs)
    assert_same(by_shard(step)(keys), jax.jit(step)(keys))

    alone, spread = (
        jars.policy_search(env, jars.linear(), jars.ars(num_directions=3), horizon=5, axis_name=name)
        for name in (None, "p")
    )
    state = alone.init(jax.random.key(0))
    assert_same(by_shard(spread.step, ())(state), jax.jit(alone.step)(state))


def test_cones_run_under_the_defaults_of_shard_map():
    text = """<mujoco><option cone="elliptic"/><worldbody><geom type="plane" size="1 1 1"/>
      <body pos="0 0 0.099"><joint name="x" type="slide" axis="1 0 0"/><joint type="slide"/><geom size="0.1"/>
      </body></worldbody><actuator><motor joint="x" gear="90"/></actuator></mujoco>"""
    env = jars.make(jars.Task(model=text, observation=lambda d: d.qvel, reward=lambda *_: 0.0, frame_skip=2))
    step = jax.vmap(lambda action: env.step(env.reset(jax.random.PRNGKey(0)), action).obs)
    actions = np.float32([[0], [0.1], [0.5], [-1]])
    assert_same(by_shard(step)(actions), jax.jit(step)(actions))


@pytest.mark.slow
def test_jacfwd_of_a_step_in_contact_equals_differences():
    env = jars.make("hopper")
    state = env.state_at(np.array([0, 1.2, 0, -0.1, -0.1, 0]), np.zeros(6))
    step, action = jax.jit(lambda action: env.step(state, action).obs), np.float32([0.1, -0.2, 0.3])
    assert np.abs(state.pipeline_state.data.qfrc_constraint).max() > 1
    differences = np.transpose([(step(action + d) - step(action - d)) / 0.02 for d in np.eye(3) / 100])
    np.testing.assert_allclose(jax.jit(jax.jacfwd(step))(action), differences, atol=2e-3)
