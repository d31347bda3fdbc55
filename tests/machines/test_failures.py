"""What fails inside a compiled function reaches its user as one line."""

import jax
import jax.numpy as jnp
import pytest

from jars.errors import JarsError
from jars.runs import failures


@pytest.mark.parametrize("sound_calls", [0, 2])
@pytest.mark.parametrize(
    ("error", "expected", "is_logged"),
    [
        (JarsError("a worker died"), "^a worker died$", False),
        (KeyError("gearbox"), r"^simulate raised KeyError: 'gearbox' \(test_failures.py, line \d+\)$", True),
    ],
)
def test_an_error_in_a_callback(caplog, error, expected, is_logged, sound_calls):
    def simulate(x):
        if x == sound_calls:
            raise error
        return x

    step = jax.jit(lambda x: jax.pure_callback(simulate, x, x) + 1)
    with pytest.raises(JarsError, match=expected), failures.explained():
        for x in range(3):
            jax.device_get(step(x))
    assert bool(caplog.records) == is_logged


def test_an_earlier_callback_is_not_blamed_for_another_error():
    with pytest.raises(jax.errors.JaxRuntimeError):
        jax.device_get(jax.jit(lambda x: jax.pure_callback(lambda x: {}["gearbox"], x, x))(0))
    with pytest.raises(ValueError, match=r"^another$"), failures.explained():
        raise ValueError("another")


def test_too_little_memory():
    with pytest.raises(JarsError, match="out of memory; run fewer episodes"), failures.explained():
        jax.device_get(jax.jit(lambda x: jnp.full(2**50, x))(1.0))
