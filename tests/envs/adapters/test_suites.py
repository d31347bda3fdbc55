"""gymnax, Brax, Playground and LQR, and the configs that show them."""

import importlib.util
import json
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

import jars
from jars import train

EXAMPLES = Path(__file__).parents[3] / "configs" / "examples"

A = np.array([[1.01, 0.01, 0], [0.01, 1.01, 0.01], [0, 0.01, 1.01]])
Q, IDENTITY = 1e-3 * np.eye(3), np.eye(3)


def needs(module, extra):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs the {extra} extra")


def trained(name, folder, *flags):
    assert train.main([str(EXAMPLES / f"{name}.yaml"), "--out", str(folder), *flags]) == 0
    return json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])


def average_cost(gain):
    """Of u = gain @ x in the steady state, under unit noise."""
    assert np.abs(np.linalg.eigvals(A + gain)).max() < 1
    return np.trace(scipy.linalg.solve_discrete_lyapunov((A + gain).T, Q + gain.T @ gain))


def test_lqr_is_the_papers_system():
    env, random = jars.make("lqr"), np.random.default_rng(0)
    x, u = random.normal(0, 100, (2, 20_000, 3)).astype(np.float32)
    first = jax.vmap(env.reset)(jax.random.split(jax.random.key(0), len(x)))
    second = jax.vmap(env.step)(first._replace(obs=x), u)
    np.testing.assert_allclose(second.reward, -(1e-3 * x**2 + u**2).sum(axis=1), rtol=1e-5)
    noises = np.hstack([first.obs, second.obs - x @ A.T - u])
    np.testing.assert_allclose(noises.T @ noises / len(x), np.eye(6), atol=0.04)


def test_lqr_comes_within_a_tenth_of_the_riccati_cost(tmp_path):
    trained("lqr", tmp_path)
    gain = jars.load(tmp_path)(IDENTITY).T
    best = np.trace(scipy.linalg.solve_discrete_are(A, IDENTITY, Q, IDENTITY))
    assert best <= average_cost(gain) <= 1.1 * best


@pytest.mark.parametrize(
    "name", ["cartpole_gym", pytest.param("cartpole_gymnax", marks=needs("gymnax", "gymnax"))]
)
@pytest.mark.slow
def test_cartpole_is_solved_for_gymnasium_itself(name, tmp_path, monkeypatch):
    monkeypatch.setenv("JARS_WORKERS", "1")
    assert trained(name, tmp_path)["eval_return"] == 500
    act = jars.load(tmp_path)
    with gymnasium.make("CartPole-v1") as env:
        observation = env.reset(seed=0)[0]
        for _ in range(500):
            observation, _, fell, _, _ = env.step(act(observation))
            assert not fell


@pytest.mark.slow
@needs("Box2D", "box2d")
@pytest.mark.parametrize("name", ["bipedalwalker", "bipedalwalker_hardcore"])
def test_the_walkers_configs_start(name, tmp_path, monkeypatch):
    monkeypatch.setenv("JARS_WORKERS", "1")
    line = trained(name, tmp_path, "--iterations", "1", "--horizon", "5", "--eval-episodes", "1")
    assert line["env_steps"] == 5 * line["episodes"] and line["std_return"] > 0


@needs("gymnax", "gymnax")
def test_gymnaxs_pendulum_steps_as_gymnasiums():
    env = jars.make("gymnax:pendulum-v1")
    assert (env.horizon, env.action_space) == (200, jars.spaces.Box((-2.0,), (2.0,)))
    state = env.reset(jax.random.key(0))
    with gymnasium.make("Pendulum-v1") as own:
        own.reset()
        own.unwrapped.state = np.array([state.world.theta, state.world.theta_dot])
        observation, reward, *_ = own.step(np.float32([1.5]))
    state = env.step(state, jnp.array([1.5]))
    np.testing.assert_allclose([*state.obs, state.reward], [*observation, reward], atol=1e-5)


@needs("gymnax", "gymnax")
@pytest.mark.parametrize("name", ["Breakout-MinAtar", "MountainCarContinuous-v0", "Catch-bsuite"])
def test_gymnaxs_states_keep_their_types(name):
    search = jars.policy_search(
        jars.make(f"gymnax:{name}", lanes=False), jars.linear(), jars.ars(num_directions=2)
    )
    _, info = jax.eval_shape(lambda key: search.step(search.init(key)), jax.random.key(0))
    assert info.returns.shape == (4,)


@needs("gymnax", "gymnax")
def test_nothing_is_downloaded():
    with pytest.raises(jars.JarsError, match="downloads its data"):
        jars.make("gymnax:MNISTBandit-bsuite")


@pytest.mark.slow
def test_brax_names_give_braxs_own_environments():
    env = jars.make("brax:InvertedPendulum")
    assert (type(env.described).__module__, env.backend) == ("brax.envs.inverted_pendulum", "generalized")
    assert jars.make("brax:inverted_pendulum", physics="spring").backend == "spring"
    with pytest.raises(jars.JarsError, match="did you mean pusher"):
        jars.make("brax:pushr")
    search = jars.policy_search(jars.make("brax:fast"), jars.linear(), jars.ars(num_directions=2), horizon=5)
    assert jax.jit(search.step)(search.init(jax.random.key(0)))[1].env_steps == 20


@pytest.mark.slow
@needs("mujoco_playground", "playground")
def test_a_playground_pole_stays_up_for_a_moment():
    env = jars.make("playground:cartpole_balance")
    search = jars.policy_search(env, jars.linear(), jars.ars(num_directions=2), horizon=5)
    step = jax.jit(search.step, compiler_options={"xla_backend_optimization_level": 0})
    # The control suite pays at most 1 a step, and this pole starts upright.
    np.testing.assert_allclose(step(search.init(jax.random.key(0)))[1].returns, 4.9, atol=0.1)
    assert env.horizon == 1000
