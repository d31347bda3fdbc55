"""`jars.Scorer`, against episodes that are played one step at a time."""

import jax
import numpy as np
import pytest
import tiny

import jars


class Still(tiny.Marked):
    def reset(self, key):
        return super().reset(key)._replace(obs=jax.numpy.array([0.5, -1.0]))


def test_each_vector_scores_what_its_policy_earns():
    env, score = Still(), jars.Scorer(Still(), jars.mlp(3), episodes=2)
    vectors = score.start + np.random.default_rng(0).normal(size=(5, score.start.size))
    returns, outcomes = score(vectors, jax.random.key(0))
    for vector, found, last in zip(vectors, returns, *outcomes.values(), strict=True):
        act, state, total = score.policy(vector), env.reset(jax.random.key(0)), 0
        for _ in range(env.horizon):
            state = env.step(state, act(state.obs))
            total += state.reward
            if state.done:
                break
        np.testing.assert_allclose([found, last], [total, state.obs[0]], rtol=1e-4, atol=1e-5)
    assert isinstance(returns, np.ndarray) and len(set(returns)) > 2


def test_a_trained_policy_keeps_its_normalization_and_all_rows_share_their_starts():
    search = jars.policy_search(tiny.Slide(), jars.linear(), jars.ars(num_directions=2))
    trained = search.policy(jax.jit(search.step)(search.init(jax.random.key(0)))[0])
    score = jars.Scorer(tiny.Slide(), trained)
    np.testing.assert_array_equal(score.policy(score.start)(np.ones(2) / 9), trained(np.ones(2) / 9))
    first, second = (score([score.start] * 3, jax.random.key(seed)).returns for seed in (0, 1))
    assert len(set(first)) == 1 and first[0] != second[0]
    with pytest.raises(jars.JarsError, match=r"shape \[batch, 2\], not \[2\]"):
        score(score.start, jax.random.key(0))
    with pytest.raises(jars.JarsError, match="differs in its observations"):
        jars.Scorer(tiny.Clock(), trained)
