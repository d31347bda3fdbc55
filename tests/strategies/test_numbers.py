"""Fitness and parameters at the edges of what floats hold, and JAX's other random generators."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import Point

import jars
from jars import strategies
from jars.errors import JarsWarning

NAMES = ["ars", "openai_es", "pgpe", "snes", "cma_es", "cem"]


def told(name, fitness_of):
    """The step of one generation, with fitness from the host."""
    strategy = strategies.factory(name)()
    population, state = strategy.ask(jax.random.key(0), strategy.init(np.zeros(2)))
    return np.asarray(strategy.tell(state, fitness_of(np.float64(population))).params)


@pytest.mark.parametrize("name", NAMES)
def test_a_step_is_the_same_at_any_offset_and_scale(name):
    expected = told(name, lambda x: x @ [1, 2])
    changes = [lambda f: f + 1e9, lambda f: list(f * 1e200), lambda f: f * 1e-200]
    for change in (*changes, lambda f: np.float32(f * 1e36), lambda f: np.float32(f * 1e-30)):
        np.testing.assert_allclose(
            told(name, lambda x, change=change: change(x @ [1, 2])), expected, rtol=1e-3
        )


@pytest.mark.parametrize("name", [*NAMES, "basic_random_search", "evosax:SNES"])
@pytest.mark.parametrize("worst", [-np.inf, np.finfo(np.float32).min])
def test_the_worst_fitness_repels(name, worst):
    step = told(name, lambda x: np.float32(np.where(x[:, 0] > 0.01, worst, 5.0)))
    assert -1 < step[0] < 0 and abs(step[1]) < 1.01 * abs(step[0])


def test_a_start_whose_fitness_is_huge_converges():
    found = jars.maximize(lambda x: -1e20 * jnp.sum((x - 1) ** 2), jnp.zeros(2), strategies.cma_es())
    np.testing.assert_allclose(found.params, 1, atol=1e-4)
    assert found.history[0] < -1e20


def test_a_search_step_calls_nothing_on_the_host():
    search = jars.policy_search(Point(), jars.linear(), jars.ars())
    assert not jax.make_jaxpr(search.step)(jax.eval_shape(search.init, jax.random.key(0))).effects


def test_a_search_that_cannot_move_says_so():
    with pytest.warns(JarsWarning, match="below the precision of a float32 parameter of 1e.08"):
        jars.maximize(lambda x: -jnp.abs(x[1] - 1), jnp.array([1e8, 0]), jars.ars(), generations=2)
    with pytest.warns(JarsWarning, match="all members tied"):
        jars.maximize(lambda x: jnp.floor(x + 0.5), 0.0, jars.ars(), generations=2)
    with warnings.catch_warnings(action="error", category=JarsWarning):
        assert jars.maximize(lambda x: jnp.minimum(x, 0.1), 0.0, jars.ars(), generations=50).params > 0.1


@pytest.mark.parametrize(
    ("f", "start", "strategy", "message"),
    [
        (lambda x: np.linalg.norm(x), np.ones(2), jars.ars(), r"to NumPy.*test_numbers.py, line"),
        (lambda x: (x, x), 0.0, jars.ars(), "one number, and returns tuple"),
        (jnp.sum, np.zeros(0), jars.ars(), "no parameters"),
        (jnp.sum, {"f": "tanh"}, jars.ars(), r"params\['f'\] is a str"),
        (jnp.sum, np.ones(2, complex), jars.ars(), "complex128"),
        (jnp.sum, np.nan, jars.ars(), "holds NaN"),
        (jnp.sum, 0.0, jars.ars, r"not ars without \(\)"),
        (0.0, jnp.sum, jars.ars(), "is the function"),
    ],
)
def test_bad_arguments_of_maximize_are_named(f, start, strategy, message):
    with pytest.raises(jars.JarsError, match=message):
        jars.maximize(f, start, strategy)


@pytest.mark.parametrize("generator", ["rbg", "unsafe_rbg"])
@pytest.mark.slow
def test_a_generation_is_the_same_under_any_generator(generator):
    def generation(key):
        search = jars.policy_search(
            Point(), jars.mlp(2), jars.ars(num_directions=3), starts="paired", strict=True
        )
        state, info = jax.jit(lambda key: search.step(search.init(key)))(key)
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves((state.params, info.returns))])

    expected = generation(jax.random.key(3))
    np.testing.assert_array_equal(generation(jax.random.key(3, impl=generator)), expected)
    with jax.default_prng_impl(generator):
        np.testing.assert_allclose(generation(jax.random.PRNGKey(3)), expected, rtol=1e-5)
        for name in (*NAMES, "evosax:SNES"):
            strategy = strategies.factory(name)()
            state = strategy.init(np.zeros(2))
            whole, part = (
                strategy.ask(jax.random.key(1), state, rows)[0] for rows in (None, np.array([5, 2]))
            )
            np.testing.assert_allclose(part, whole[np.array([5, 2])], rtol=1e-5)


@pytest.mark.parametrize("odd", [-1e9, 1e9])
def test_float64_keeps_the_order_beside_penalties_or_a_bonus(odd):
    def fitness(x):
        return np.where(np.arange(64) < (40 if odd < 0 else 1), odd, x[:, 0])

    np.testing.assert_array_equal(told("cma_es", fitness), told("cma_es", lambda x: np.float32(fitness(x))))


def test_the_noise_may_differ_between_parameters():
    found = jars.maximize(
        lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(2), jars.ars(noise_std=jnp.array([0.1, 0.05]))
    )
    np.testing.assert_allclose(found.params, 1, atol=0.1)


def test_tell_can_be_exported_and_mapped():
    strategy, fitness = strategies.snes(), jnp.arange(64.0)
    state = strategy.init(np.zeros(2))
    tell = jax.jit(lambda fitness: strategy.tell(state, fitness).params)
    for other in (jax.export.export(tell)(fitness).call(fitness), jax.vmap(tell)(fitness[None])[0]):
        np.testing.assert_allclose(other, tell(fitness), rtol=1e-5)
