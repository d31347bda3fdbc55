"""The parts of the search over segments, against their equations in NumPy and against SciPy."""

import types

import jax
import numpy as np
import pytest
from scipy import special, stats
from toys import Point

import jars
from jars import spaces
from jars.acting.actor import Controller
from jars.search.segments import soap, value
from jars.search.segments.noise import Choice, Gumbel, noise_for


def test_advantages_are_discounted_sums_of_errors_and_only_a_true_end_is_worth_nothing():
    random, level, discount, trace = np.random.default_rng(0), 30.0, 0.9, 0.7
    values, rewards = level + random.normal(size=(3, 6)), random.normal(size=(3, 5))
    # The first goes on, the second terminates, and the third meets its time limit.
    lengths, ends = [5, 3, 3], [False, True, False]
    expected = np.zeros((3, 5))
    for world, (length, ends_here) in enumerate(zip(lengths, ends, strict=True)):
        following = [*values[world, 1:length], 0 if ends_here else values[world, length]]
        errors = rewards[world, :length] + discount * np.array(following) - values[world, :length]
        for step in range(length):
            expected[world, step] = errors[step:] @ (discount * trace) ** np.arange(length - step)

    happened = np.arange(5) < np.array(lengths)[:, None]
    terminal = (np.arange(5) == 2) & np.array(ends)[:, None]
    played = types.SimpleNamespace(rewards=rewards, happened=happened, terminal=terminal)
    np.testing.assert_allclose(
        value.advantages(values - level, level, played, discount, trace), expected, atol=1e-4
    )


@pytest.mark.parametrize(("inputs", "axis"), [(5, 0), (5, 1), (130, 0)])
def test_soap_is_adam_in_the_eigenbasis_of_each_block_of_inputs(inputs, axis):
    gradients, blocks = np.random.default_rng(1).normal(size=(4, inputs, 90)), -(-inputs // 128)
    expected = []
    for part in np.split(gradients, blocks, axis=1):
        momentum, squares, covariance, basis = 0, 0, 0, np.eye(part.shape[1])
        for t, gradient in enumerate(part, 1):
            momentum, covariance = 0.9 * momentum + 0.1 * gradient, 0.99 * covariance + gradient @ gradient.T
            squares = 0.99 * squares + 0.01 * (basis.T @ gradient) ** 2
            step = basis @ (basis.T @ momentum / (1 - 0.9**t) / np.sqrt(squares / (1 - 0.99**t)))
            for _ in range(2 if t == 2 else 0):
                order = np.argsort(-np.diag(basis.T @ covariance @ basis))
                basis, squares = np.linalg.qr(covariance @ basis[:, order])[0], squares[order]
        expected.append(step)

    optimizer, gradients = soap.Soap(axis), np.float32(gradients.swapaxes(1, 1 + axis))
    state = optimizer.init(gradients[0])
    for t, gradient in enumerate(gradients, 1):
        step, state = jax.jit(optimizer.direction)(gradient, state)
        state = soap.with_new_bases(state) if t == 2 else state
    np.testing.assert_allclose(step.swapaxes(0, axis), np.vstack(expected), atol=2e-3)


def test_soaps_basis_becomes_the_eigenvectors():
    random = np.random.default_rng(2)
    gradient = np.linalg.qr(random.normal(size=(6, 6)))[0] * 0.5 ** np.arange(6)
    optimizer = soap.Soap(0)
    state = optimizer.direction(np.float32(gradient), optimizer.init(np.float32(gradient)))[1]
    for _ in range(6):
        state = jax.jit(soap.with_new_bases)(state)
    exact = np.linalg.eigh(gradient @ gradient.T)[1][:, ::-1]
    np.testing.assert_allclose(np.abs(exact.T @ state.leaves[0].basis[0]), np.eye(6), atol=1e-3)


def test_gaussian_noise_has_the_normal_density_and_its_divergence():
    noise = noise_for(Controller.for_env(Point(), jars.linear()), 0.5)
    old, new = Choice(np.float32([0.2]), np.log([0.5]), None), Choice(np.float32([-0.1]), np.log([0.3]), None)
    before, after, taken = stats.norm(0.2, 0.5), stats.norm(-0.1, 0.3), np.float32([0.7])
    change = noise.log_likelihood(new, taken) - noise.log_likelihood(old, taken)
    assert change == pytest.approx(after.logpdf(0.7) - before.logpdf(0.7), 1e-5)
    assert noise.divergence(old, new) == pytest.approx(
        before.expect(lambda x: before.logpdf(x) - after.logpdf(x)), 1e-5
    )
    assert noise.draw(jax.random.key(0), noise.init(), (20_000,)).std() == pytest.approx(0.5, 0.02)


def test_noisy_choices_follow_the_softmax_of_the_legal_outputs():
    space, outputs, legal = spaces.Discrete((3, 2)), np.float32([0.5, 9, -0.3, 0, 1]), np.arange(5) != 1
    noise, choice = Gumbel(space), Choice(outputs, None, legal)
    drawn = noise.draw(jax.random.key(0), None, (20_000,))
    actions = jax.vmap(lambda x: space.action(outputs + x, {"action_mask": legal}, True))(drawn)
    taken = jax.vmap(noise.taken, (None, 0, 0))(outputs, drawn, actions)
    chances = np.r_[special.softmax([0.5, -np.inf, -0.3]), special.softmax([0, 1])]
    np.testing.assert_allclose(taken.mean(0), chances, atol=0.01)
    assert np.exp(noise.log_likelihood(choice, taken[0])) == pytest.approx(chances[taken[0]].prod(), 1e-5)
    uniform = stats.entropy(chances[[0, 2]], [1, 1]) + stats.entropy(chances[3:], [1, 1])
    assert noise.divergence(choice, choice._replace(outputs=np.zeros(5))) == pytest.approx(uniform, 1e-4)
