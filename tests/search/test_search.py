"""The generation as a JAX function."""

import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
from toys import Point, whole_count

import jars
from jars.errors import JarsError


def point_search(directions=3, **options):
    return jars.policy_search(Point(), jars.linear(), jars.ars(num_directions=directions), **options)


def test_compiles_once_and_agrees_under_scan_and_vmap():
    search = point_search()
    chex.clear_trace_counter()
    step = jax.jit(chex.assert_max_traces(search.step, n=1))

    def train(seed):
        return jax.lax.scan(lambda state, _: search.step(state), search.init(jax.random.key(seed)), length=3)

    states, infos = jax.device_get(jax.jit(jax.vmap(train))(np.arange(2)))
    for seed in range(2):
        state = search.init(jax.random.PRNGKey(seed))
        for generation in range(3):
            state, info = step(state)
            np.testing.assert_allclose(info.returns, infos.returns[seed, generation], rtol=1e-5)
        np.testing.assert_allclose(state.params["weights"], states.params["weights"][seed], atol=1e-6)
    assert (infos.returns[0] != infos.returns[1]).all()


def test_4096_policies_learn():
    search = point_search(2048, starts="paired", reward_shift=100.0)
    state = search.init(jax.random.key(0))
    step, evaluate = jax.jit(search.step), jax.jit(search.evaluate, static_argnums=2)
    before = np.asarray(evaluate(state, jax.random.key(1), 16))
    for _ in range(20):
        state, info = step(state)
    assert info.returns.shape == (4096,)
    assert whole_count(state.statistics.samples) == 20 * 4096 * 20
    # At rest and unshifted, an episode pays -20 times its start's square.
    assert -20 <= before.min() < before.max() <= 0
    assert np.mean(evaluate(state, jax.random.key(1), 16)) > before.mean() / 3


def test_memory_does_not_grow_with_the_horizon():
    def memory(horizon):
        search = point_search(64, horizon=horizon, scale_rewards=True)
        compiled = jax.jit(search.step).lower(jax.eval_shape(search.init, jax.random.key(0))).compile()
        return compiled.memory_analysis().temp_size_in_bytes + compiled.memory_analysis().output_size_in_bytes

    assert 0 < memory(1_000_000) <= memory(10)


def test_importing_loads_no_simulator_and_changes_no_setting():
    program = """
import os, sys, jax
before = dict(jax.config.values), dict(os.environ)
import jars
assert {name: jax.config.values[name] for name in before[0]} == before[0]
assert dict(os.environ) == before[1]
loaded = {"brax", "mujoco", "flax", "evosax"} & set(sys.modules)
assert not loaded, loaded
jax.config.update("jax_num_cpu_devices", 3)  # refused once a back end has started
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon"),
        ({"episodes": 1.5}, "episodes"),
        ({"action_repeat": -1}, "action_repeat"),
        ({"starts": "sharde"}, "did you mean shared"),
        ({"observation_clip": 0}, "observation_clip"),
        ({"reward_shift": float("nan")}, "reward_shift"),
        ({"reward_discount": 1.5}, "reward_discount"),
        ({"reward_clip": -1}, "reward_clip"),
        ({"horizon": 2**30}, "2\\^31"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(JarsError, match=message):
        point_search(**options)
