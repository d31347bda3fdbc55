"""The population spread over real CPU devices, held against one device."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh
from toys import Point, Script

import jars
from benchmarks.speed.processes import collectives
from jars import strategies
from jars._base import sums
from jars.rollout import devices
from jars.search.base import SearchInfo
from jars.settings import methods

# Ten members: three devices pad them to twelve and split a pair of twins, and so do four.
DIRECTIONS = 5


def mesh_of(count):
    return Mesh(jax.devices()[:count], ("population",))


def searching(env=None, directions=DIRECTIONS, **options):
    strategy = jars.ars(
        num_directions=directions, num_top=max(directions - 2, 1), step_size=0.1, noise_std=0.2
    )
    return jars.policy_search(env or Point(), jars.linear(), strategy, **options)


@functools.cache
def first_state(seed=0):
    return jax.jit(searching().init)(jax.random.key(seed))


def two_generations(step, state):
    state, first = step(jax.device_get(state))
    state, second = step(jax.device_get(state))
    return jax.device_get((state, first, second))


@functools.cache
def step_alone():
    return jax.jit(searching().step)


def assert_same(actual, expected):
    """Floats to rounding, and counts and keys exactly."""

    def is_info(x):
        return isinstance(x, SearchInfo)

    def leaves(tree):
        """A remainder is the last digits of its return, and means nothing alone."""
        parts = jax.tree.leaves(tree, is_leaf=is_info)
        return jax.tree.leaves(
            [
                x._replace(returns=sums.on_host(x.returns, x.remainders), remainders=None)
                if is_info(x)
                else x
                for x in parts
            ]
        )

    for got, want in zip(leaves(actual), leaves(expected), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=2e-5, atol=1e-6)
        else:
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_any_number_of_devices_gives_the_same_generations(count):
    expected = two_generations(step_alone(), first_state())
    actual = two_generations(jax.jit(searching(mesh=mesh_of(count)).step), first_state())
    assert_same(actual, expected)
    assert np.abs(actual[0].params["weights"]).min() > 1e-3
    assert actual[1].env_steps == 2 * DIRECTIONS * Point.horizon


@pytest.mark.parametrize("count", [2, 3, 4])
def test_each_device_draws_the_noise_of_its_members_bit_for_bit(count):
    ars, key = jars.ars(num_directions=DIRECTIONS), jax.random.PRNGKey(1)
    state = ars.init({"weights": np.zeros((2, 3), np.float32)})

    def draw(mesh):
        def work(members):
            return None, ars.ask(key, state, members)[0]["weights"]

        spread = functools.partial(devices.spread, work, 2 * DIRECTIONS, mesh=mesh, axis_name=None)
        return np.asarray(jax.jit(spread)()[1]).reshape(-1, 6)[: 2 * DIRECTIONS]

    np.testing.assert_array_equal(draw(mesh_of(count)), draw(None))


def test_padding_reaches_nothing_even_where_whole_devices_hold_only_padding():
    # Padding that counted would move the statistics, which differ between episodes, or bring a NaN.
    env = Script(
        obs=lambda t, draw, action: jnp.stack([draw + t, 1e3 * draw]), done=lambda t, draw, _: t > 9 * draw
    )
    options = {"horizon": 8, "episodes": 3, "scale_rewards": True, "starts": "paired", "directions": 1}
    env.use_lanes = False
    grid = Mesh(np.reshape(jax.devices(), (2, 2)), ("rows", "columns"))
    alone, spread = searching(env, **options), searching(env, mesh=grid, **options)
    state = jax.jit(alone.init)(jax.random.key(0))
    actual, expected = (two_generations(jax.jit(search.step), state) for search in (spread, alone))
    assert_same(actual, expected)
    assert actual[1].returns.shape == (2,) and actual[1].diverged == 0


def test_an_evaluation_is_spread_too():
    state, key = step_alone()(first_state())[0], jax.random.key(4)
    alone, spread = (jax.jit(searching(mesh=mesh).evaluate, static_argnums=2) for mesh in (None, mesh_of(4)))
    assert_same(spread(state, key, 7), alone(state, key, 7))
    assert "all_gather" in spread.lower(state, key, 7).as_text()


def test_only_returns_and_moments_cross_devices():
    policy, members, count, features = jars.mlp((64,)), 64, 4, 2
    env = Point()
    env.use_lanes = False
    search = jars.policy_search(env, policy, jars.ars(num_directions=members // 2), mesh=mesh_of(count))
    program = jax.jit(search.step).lower(jax.eval_shape(search.init, jax.random.key(0))).compile().as_text()
    crossing = collectives(program)
    assert [kind for kind, _ in crossing] == ["all-gather"]
    # For each member a return, its remainder and a length.
    # For each device a count, and two moments of each feature.
    assert sum(size for _, size in crossing) == 4 * (3 * members + count * (1 + 2 * features))
    # Each device holds the policies of its own members only.
    assert re.search(rf"f32\[{members // count},64", program)


def test_pmap_over_seeds():
    states = jax.tree.map(lambda *x: np.stack(x), *(first_state(seed) for seed in range(2)))
    together = jax.device_get(jax.pmap(searching().step)(states))
    for seed in range(2):
        assert_same(jax.tree.map(lambda x, seed=seed: x[seed], together), step_alone()(first_state(seed)))


def test_pmap_over_the_population():
    step = jax.pmap(searching(axis_name="devices").step, axis_name="devices")
    results = two_generations(step, jax.tree.map(lambda x: np.stack([x] * 3), first_state()))
    for device in range(3):
        own = jax.tree.map(lambda x, device=device: x[device], results)
        assert_same(own, two_generations(step_alone(), first_state()))


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(strategies.STRATEGIES) - {"ars"}))
def test_every_strategy_spreads(name):
    factory, env = strategies.STRATEGIES[name], Point()
    env.use_lanes = False
    by_directions = "num_directions" in methods.strategy(name).own
    strategy = factory(**({"num_directions": 5} if by_directions else {"population_size": 10}))
    alone, spread = (jars.policy_search(env, jars.linear(), strategy, mesh=m) for m in (None, mesh_of(3)))
    state = jax.jit(alone.init)(jax.random.key(0))
    assert_same(jax.jit(spread.step)(state), jax.jit(alone.step)(state))


def test_a_bad_mesh_is_refused():
    with pytest.raises(jars.JarsError, match="not both"):
        searching(mesh=mesh_of(2), axis_name="devices")
    with pytest.raises(jars.JarsError, match="Mesh of devices, not a list"):
        searching(mesh=jax.devices())


def test_a_mesh_with_explicit_axes_works_too():
    alone, spread = searching(), searching(mesh=jax.make_mesh((4,), ("population",)))
    state = alone.init(jax.random.key(0))
    assert_same(*(two_generations(jax.jit(search.step), state) for search in (spread, alone)))
