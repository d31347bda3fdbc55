import sys

import jax
import numpy as np
import optax
import pytest
from evosax import algorithms

from jars import strategies
from jars.errors import JarsError

START = np.array([0.5, -1.0, 2.0], np.float32)


def test_a_generation_is_evosaxs_own_with_the_sign_turned():
    strategy = strategies.evosax("Open_ES", population_size=8, noise_std=0.1, optimizer=optax.sgd(0.05))
    population, state = jax.jit(strategy.ask)(jax.random.key(0), jax.jit(strategy.init)(START))
    fitness = np.asarray(population)[:, 0]

    own = algorithms.Open_ES(8, START, optimizer=optax.sgd(0.05), std_schedule=lambda _: 0.1)
    key, tuning = jax.random.key(0), own.default_params
    expected, _ = own.tell(key, population, -fitness, own.init(key, START, tuning), tuning)
    np.testing.assert_allclose(jax.jit(strategy.tell)(state, fitness).params, expected.mean, rtol=1e-6)
    assert expected.mean[0] > START[0]


def test_settings_reach_the_constructor_and_the_params():
    plain = strategies.evosax(
        algorithms.Open_ES, population_size=8, settings={"use_antithetic_sampling": False}
    )
    wide = strategies.evosax("SimpleES", population_size=8, settings={"std_init": 100.0})

    @jax.jit
    def first_populations(key):
        return [strategy.ask(key, strategy.init(START))[0] for strategy in (plain, wide)]

    one_sided, spread = jax.device_get(first_populations(jax.random.key(0)))
    assert np.abs(one_sided.mean(0) - START).max() > 1e-3
    assert 50 < spread.std() < 200


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("SimpleES", {"settings": {"std_int": 1.0}}, "'std_int'. Its Params are std_init"),
        ("SimpleES", {"settings": {"optimiser": None}}, "unexpected keyword argument 'optimiser'"),
        ("CMA_ES", {"step_size": 0.1}, "neither step_size nor optimizer"),
        ("Open_ES", {"population_size": 7}, "must be even"),
        ("SV_CMA_ES", {}, "several solutions"),
    ],
)
def test_what_an_algorithm_cannot_take_is_named(name, arguments, message):
    with pytest.raises(JarsError, match=message):
        strategies.evosax(name, **arguments).init(START)


def test_a_missing_evosax_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "evosax", None)
    with pytest.raises(JarsError, match=r"pip install.*evosax"):
        strategies.factory("evosax:CMA_ES")
