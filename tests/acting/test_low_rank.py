"""Low-rank noise gives the gradient that full noise does, and the episodes of members formed in full."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from toys import Point

import jars
from jars.acting import factored
from jars.strategies import Strategy, openai_es


def random_like(shapes, seed):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: np.float32(rng.normal(size=np.shape(x))), shapes)


PARAMS = random_like({"wide": np.ones((6, 9)), "thin": np.ones((2, 5)), "bias": np.ones(6)}, 0)


@pytest.mark.parametrize("rank", [1, 3])
def test_members_are_twins_about_the_centre_with_noise_of_that_rank_and_deviation(rank):
    strategy = jars.ars(num_directions=4000, noise_std=0.5, rank=rank)
    ask, state = jax.jit(strategy.ask), strategy.init(PARAMS)
    members, _ = ask(jax.random.key(0), state)
    offsets = jax.tree.map(lambda x, centre: np.asarray(x) - centre, members, PARAMS)
    assert set(np.linalg.matrix_rank(offsets["wide"][:50], tol=1e-4)) == {rank}
    flat = np.hstack([x.reshape(8000, -1) for x in offsets.values()])
    np.testing.assert_allclose(flat[::2], -flat[1::2], atol=1e-5)
    np.testing.assert_allclose(flat.T @ flat / 8000, 0.25 * np.eye(70), atol=0.05)
    some, _ = ask(jax.random.key(0), state, np.array([7, 2]))
    np.testing.assert_allclose(some["wide"], members["wide"][np.array([7, 2])], atol=1e-6)


@pytest.mark.parametrize("factory", [jars.ars, openai_es])
def test_the_update_estimates_the_gradient_that_full_noise_does(factory):

    best = random_like(PARAMS, 1)

    def fitness(params):
        return -sum(jnp.sum((params[name] - best[name]) ** 2) for name in best)

    @jax.jit(static_argnums=0)
    def update(rank):
        strategy = factory(num_directions=20_000, noise_std=0.01, optimizer=optax.sgd(1.0), rank=rank)
        members, state = strategy.ask(jax.random.key(0), strategy.init(PARAMS))
        moved = strategy.tell(state, jax.vmap(fitness)(members)).params
        return jnp.concatenate([(moved[name] - PARAMS[name]).ravel() for name in best])

    # 70 parameters and 20,000 directions leave an error of sqrt(70 / 20,000), or 6%.
    exact = np.concatenate([(best[name] - PARAMS[name]).ravel() for name in best])
    full = update(None)
    for found in full, update(1), update(4):
        assert np.linalg.norm(found / np.linalg.norm(found) - exact / np.linalg.norm(exact)) < 0.1
        assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(full), rel=0.05)


def flax_policy():
    nn = pytest.importorskip("flax.linen")
    return jars.policies.flax(nn.Sequential([nn.Dense(7), nn.LayerNorm(), nn.tanh, nn.Dense(4)]))


def unusual_policy():
    def apply(params, memory, x):
        w = params["weights"]
        rows = jnp.stack([x, x**2])
        return memory, jax.jit(lambda w: x @ w.T)(w) + (w @ rows.T)[:, 1] + (rows @ w.T)[1] + jnp.sin(w).sum(
            1
        )

    return jars.linear()._replace(apply=apply)


@pytest.mark.parametrize(
    "make", [lambda: jars.mlp((8, 2)), jars.policies.recurrent, flax_policy, unusual_policy]
)
def test_a_policy_acts_on_offsets_as_on_the_whole_member(make):
    policy, strategy = make(), jars.ars(num_directions=2, noise_std=0.3, rank=2)
    centre = random_like(jax.eval_shape(lambda: policy.init(jax.random.key(0), 5, 4)), 2)
    inputs = random_like((policy.initial_state(), np.ones(5)), 3)

    @jax.jit
    def both(centre):
        arguments = jax.random.key(0), strategy.init(centre)
        members, offsets = (ask(*arguments)[0] for ask in (strategy.ask, strategy.ask.offsets))
        return (
            jax.vmap(lambda member: policy.apply(member, *inputs))(members),
            jax.vmap(lambda own: factored.on_offsets(policy).apply((centre, own), *inputs))(offsets),
        )

    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), *both(centre))


def test_a_search_and_its_scores_equal_those_of_whole_members():
    strategy = openai_es(num_directions=5, noise_std=0.1, rank=1)
    whole = Strategy(strategy.init, lambda *x: strategy.ask(*x), *strategy[2:])

    def trained(strategy, **options):
        search = jars.policy_search(Point(), jars.mlp((50, 50)), strategy, strict=True, **options)
        state, info = jax.jit(search.step)(jax.jit(search.init)(jax.random.key(0)))
        return info.returns, jax.jit(search.evaluate, static_argnums=2)(state, jax.random.key(1), 3)

    mesh = jax.sharding.Mesh(jax.devices()[:2], ("members",))
    for found, expected in zip(trained(strategy, mesh=mesh), trained(whole), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_no_member_of_a_million_parameters_is_ever_formed():
    strategy = openai_es(num_directions=512, rank=1)
    search = jars.policy_search(Point(), jars.mlp((1000, 1000)), strategy)
    state = jax.eval_shape(search.init, jax.random.key(0))

    def sizes(jaxpr):
        for equation in jaxpr.eqns:
            yield from (variable.aval.size for variable in equation.outvars)
            for inner in equation.params.values():
                yield from sizes(getattr(inner, "jaxpr", inner)) if hasattr(inner, "eqns") else ()

    for function in search.step, lambda state: search.score(state, jax.random.key(0), 32):
        assert max(sizes(jax.make_jaxpr(function)(state).jaxpr)) < 8e6
