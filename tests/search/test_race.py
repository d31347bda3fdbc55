"""Successive halving, against the same searches run one by one."""

import jax
import numpy as np
import pytest
from toys import Point, Script

import jars


def searching(env):
    return jars.policy_search(env, jars.linear(), jars.ars(num_directions=3, step_size=0.2), horizon=10)


@pytest.mark.parametrize("entrants", [1, 4, 5])
def test_it_equals_successive_halving_by_hand(entrants):
    search, turn, key = searching(Point()), 3, jax.random.key(entrants)
    race = jars.race(search, entrants=entrants, turn_iterations=turn)
    step, race_step = jax.jit(search.step), jax.jit(race.step)
    states, state = [search.init(key) for key in jax.random.split(key, entrants)], race.init(key)

    def take_turn(entrant):
        nonlocal state
        for _ in range(turn):
            (states[entrant], expected), (state, info) = step(states[entrant]), race_step(state)
            np.testing.assert_allclose(info.returns, expected.returns, rtol=1e-4)
        return float(expected.returns.mean())

    left = list(range(entrants))
    while len(left) > 1:
        scores = {entrant: take_turn(entrant) for entrant in left}
        left = sorted(left, key=scores.get, reverse=True)[: (len(left) + 1) // 2]
    for _ in range(2):
        take_turn(left[0])

    winner, observation = states[left[0]], np.float32([0.02, -0.01])
    np.testing.assert_allclose(state.params["weights"], winner.params["weights"], rtol=1e-4)
    np.testing.assert_allclose(race.policy(state)(observation), search.policy(winner)(observation), rtol=1e-4)
    np.testing.assert_allclose(race.evaluate(state, key, 2), search.evaluate(winner, key, 2), rtol=1e-4)
    assert race_step._cache_size() == 1


@pytest.mark.parametrize("mesh", [None, jax.sharding.Mesh(jax.devices(), "population")])
def test_side_by_side_it_equals_the_best_of_the_searches_alone(mesh):
    strategy, key = jars.ars(num_directions=3, step_size=0.2), jax.random.key(0)
    search, spread = (
        jars.policy_search(Point(), jars.linear(), strategy, horizon=10, mesh=x) for x in (None, mesh)
    )
    race = jars.race(spread, entrants=5, turn_iterations=3, side_by_side=True)
    step, race_step = jax.jit(search.step), jax.jit(race.step)
    states, state, leaders = [search.init(key) for key in jax.random.split(key, 5)], race.init(key), set()
    for _ in range(6):
        (states, infos), (state, info) = zip(*map(step, states), strict=True), race_step(state)
        np.testing.assert_allclose(info.returns, [x.returns for x in infos], rtol=1e-4)
        np.testing.assert_array_equal(info.env_steps, [x.env_steps for x in infos])
        leaders.add(leader := np.argmax([x.returns.mean() for x in infos]))
        np.testing.assert_allclose(state.params["weights"], states[leader].params["weights"], rtol=1e-4)
    assert len(leaders) > 1


def test_an_entrant_that_diverges_loses():
    env = Script(reward=lambda t, draw, action: jax.numpy.where(draw < 0.5, np.nan, -1.0))
    search = jars.policy_search(env, jars.linear(), jars.ars(num_directions=1), horizon=2, starts="shared")
    race = jars.race(search, entrants=8, turn_iterations=1)
    state, infos = jax.lax.scan(lambda state, _: race.step(state), race.init(jax.random.key(0)), length=8)
    diverged = np.asarray(infos.diverged) > 0
    assert 0 < diverged.sum() < 8
    assert list(diverged[np.asarray(state.order)]) == sorted(diverged)


@pytest.mark.parametrize("name", ["entrants", "turn_iterations"])
def test_a_count_below_one_is_refused(name):
    with pytest.raises(jars.JarsError, match=name):
        jars.race(searching(Point()), **{"entrants": 2, name: 0})
