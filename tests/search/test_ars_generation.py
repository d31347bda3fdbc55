"""Whole generations against ARS in float64 NumPy, written from Mania, Guy and Recht (2018)."""

import jax
import numpy as np
import pytest
from toys import Point

import jars

DIRECTIONS, STEP, NOISE, HORIZON, SHIFT = 5, 0.05, 0.1, 12, 0.25


def roll_out(weights, mean, std, visited):
    """`Point` from position 1."""
    position, velocity, total = 1.0, 0.0, 0.0
    for _ in range(HORIZON):
        visited.append([position, velocity])
        features = np.ones(2) if mean is None else (np.array(visited[-1]) - mean) / std
        velocity += 0.3 * (weights @ features)[0]
        position += 0.3 * velocity
        total += -(position**2) - SHIFT
    return total


@pytest.mark.parametrize(
    ("top", "normalize", "raw_units"),
    [
        (5, False, False),
        (2, False, True),
        (5, True, True),
        (2, True, True),
        (None, False, True),
        (2, True, False),
    ],
    ids=["V1", "V1-t", "V2", "V2-t", "basic", "V2-t in any units"],
)
def test_generations_follow_the_paper(top, normalize, raw_units):
    step_size = STEP if top else STEP / 10
    settings = {"num_directions": DIRECTIONS, "step_size": step_size, "noise_std": NOISE}
    strategy = jars.ars(num_top=top, **settings) if top else jars.basic_random_search(**settings)
    env, policy = Point(spread=0.0, start=1.0), jars.linear(clip=False)
    search = jars.policy_search(
        env, policy, strategy, horizon=HORIZON, reward_shift=SHIFT, normalize=normalize, raw_units=raw_units
    )
    state, step = search.init(jax.random.key(0)), jax.jit(search.step)

    weights, mean, std, visited = np.zeros((1, 2)), np.zeros(2), np.ones(2), []
    mean = None if normalize and not raw_units else mean
    for generation in range(3):
        state, info = step(state)
        keys = [jax.random.fold_in(state.learner.key, k) for k in range(DIRECTIONS)]
        deltas = np.array([jax.random.normal(key, (1, 2)) for key in keys], np.float64)
        returns = np.array(
            [[roll_out(weights + sign * NOISE * d, mean, std, visited) for sign in (1, -1)] for d in deltas]
        )
        best = np.argsort(-returns.max(1))[:top]
        total = sum((returns[k, 0] - returns[k, 1]) * deltas[k] for k in best)
        weights = weights + step_size / len(best) * total / (returns[best].std() if top else 1)
        if normalize:
            mean, std = np.mean(visited, 0), np.std(visited, 0)

        np.testing.assert_allclose(info.returns, returns.ravel(), rtol=2e-5)
        np.testing.assert_allclose(state.params["weights"], weights, atol=2e-6)
        np.testing.assert_allclose(state.statistics.mean, mean, atol=2e-6)
        np.testing.assert_allclose(state.statistics.variance, std**2, rtol=2e-5)
        if normalize and not raw_units and generation == 0:
            mean, std = np.zeros(2), np.sqrt(np.mean(np.square(visited), 0))
    assert 3 * info.env_steps == len(visited) == 3 * 2 * DIRECTIONS * HORIZON
