import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jars import maximize, strategies
from jars.errors import JarsError


def test_finds_the_top_of_a_function_that_is_undefined_nearby():
    def f(params):
        return jnp.log(params["x"]) - params["x"] - jnp.abs(params["y"] - 2)

    found = maximize(f, {"x": 0.1, "y": 0}, strategies.snes(noise_std=1.0), generations=80)
    np.testing.assert_allclose([found.params["x"], found.params["y"], found.fitness], [1, 2, -1], atol=2e-3)
    assert found.history.shape == (80,)
    assert found.history[0] < found.history[-1] == pytest.approx(-1)


def test_a_sweep_under_vmap_equals_separate_runs():
    def run(seed, step_size, noise_std):
        strategy = strategies.ars(num_directions=3, step_size=step_size, noise_std=noise_std)
        key = jax.random.key(seed)
        return maximize(
            lambda x: -jnp.sum((x - 1) ** 4), jnp.zeros(3), strategy, generations=5, key=key
        ).params

    swept = jax.jit(jax.vmap(run))(np.array([0, 1]), np.array([0.1, 0.02]), np.array([0.05, 0.5]))
    np.testing.assert_allclose(swept[1], run(1, 0.02, 0.5), atol=1e-6)
    assert np.abs(swept[0] - swept[1]).max() > 0.05


def test_bad_input_is_named():
    with pytest.raises(JarsError, match=r"one number.*\(3,\)"):
        maximize(lambda x: x, np.zeros(3), strategies.cem())
    with pytest.raises(JarsError, match="generations"):
        maximize(jnp.sum, np.zeros(3), strategies.cem(), generations=0)
    with pytest.raises(JarsError, match="no parameters"):
        maximize(jnp.sum, {}, strategies.cem())
