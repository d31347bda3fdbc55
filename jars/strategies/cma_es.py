"""The covariance matrix adaptation evolution strategy. Symbols follow Hansen's tutorial (2016)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import keys
from jars._base.declared import factory
from jars._base.types import PyTree
from jars.strategies import base
from jars.strategies.base import Strategy
from jars.strategies.fitness import usable_fitness


class CmaState(NamedTuple):
    """The mean, the step size, the covariance and the evolution paths of CMA-ES."""

    params: PyTree
    std: jax.Array  # [], the global step size sigma
    covariance: jax.Array  # [parameters, parameters], or its diagonal
    root: jax.Array  # likewise; root @ root.T is the covariance
    std_path: jax.Array  # [parameters]
    covariance_path: jax.Array  # [parameters]
    key: jax.Array  # of the last `ask`; `tell` redraws the noise from it
    updates: jax.Array  # [] int32


class Form(NamedTuple):
    """How the covariance is held."""

    identity: Callable[[jax.Array], jax.Array]  # flat parameters -> covariance
    shape: Callable[[jax.Array, jax.Array], jax.Array]  # (root, standard normal rows) -> steps
    scatter: Callable[[jax.Array, jax.Array], jax.Array]  # (weights, rows) -> sum of weighted outer products
    root: Callable[[jax.Array], jax.Array]  # has NaN unless the covariance is positive definite
    speedup: Callable[[int], float]  # number of parameters -> a factor on the covariance's learning rates


_FULL = Form(
    identity=lambda centre: jnp.eye(centre.size, dtype=centre.dtype),
    shape=lambda root, rows: jnp.matmul(rows, root.T, precision="highest"),
    scatter=lambda weights, rows: jnp.matmul(rows.T * weights[None], rows, precision="highest"),
    root=jnp.linalg.cholesky,
    speedup=lambda n: 1.0,
)


@factory(base.SampleSettings)
def cma_es(settings: base.SampleSettings) -> Strategy:
    """CMA-ES with negative weights and the default constants of Hansen's tutorial (2016).

    Members are drawn from N(params, std^2 C). The mean moves to a weighted mean of the better half, C
    learns from the steps of all members and from the mean's path, and `std` from that path's length.
    For n parameters the state has 2 n^2 numbers, and a generation takes about n^3 / 3 operations.

    Departures from the tutorial: C is factored by Cholesky's method (Krause, Arbones and Igel 2016), ties
    share their mean weight, a diverged member gets none, and there are no restarts. Its population of
    4 + 3 log(n) suits exact fitness, and the default here is larger.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> found = jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), jars.strategies.cma_es())
        >>> bool(found.fitness > -1e-6)
        True
    """
    return adapt_covariance(_FULL, settings)


class _Constants(NamedTuple):
    weights: np.ndarray  # [population], best first; the positive ones sum to 1
    c_sigma: float
    d_sigma: float
    c_c: float
    c_1: float
    c_mu: float
    expected_length: float  # of a standard normal vector


def _constants(n: int, size: int, speedup: float) -> _Constants:
    """Table 1 of the tutorial."""
    raw = math.log((size + 1) / 2) - np.log(np.arange(1, size + 1))
    good, bad = raw[: size // 2], raw[size // 2 :]
    mu_eff, bad_mu_eff = (float(part.sum() ** 2 / (part**2).sum()) for part in (good, bad))
    c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
    c_1 = speedup * 2 / ((n + 1.3) ** 2 + mu_eff)
    c_mu = min(1 - c_1, speedup * 2 * (0.25 + mu_eff + 1 / mu_eff - 2) / ((n + 2) ** 2 + mu_eff))
    bad_sum = min(1 + c_1 / c_mu, 1 + 2 * bad_mu_eff / (mu_eff + 2), (1 - c_1 - c_mu) / (n * c_mu))
    return _Constants(
        weights=np.concatenate([good / good.sum(), -bad_sum * bad / bad.sum()]),
        c_sigma=c_sigma,
        d_sigma=1 + 2 * max(0, math.sqrt((mu_eff - 1) / (n + 1)) - 1) + c_sigma,
        c_c=(4 + mu_eff / n) / (n + 4 + 2 * mu_eff / n),
        c_1=c_1,
        c_mu=c_mu,
        expected_length=math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n**2)),
    )


def adapt_covariance(form: Form, settings: base.SampleSettings) -> Strategy:
    """CMA-ES over a covariance of the given form."""
    size, noise_std = settings.population_size, settings.noise_std

    def init(params: PyTree) -> CmaState:
        params = base.as_floats(params, noise_std)
        centre, _ = base.flatten(params)
        matrices = (form.identity(centre), form.identity(centre))
        paths = (jnp.zeros_like(centre), jnp.zeros_like(centre))
        std = jnp.asarray(noise_std, centre.dtype)
        return CmaState(params, std, *matrices, *paths, base.no_key(), jnp.int32(0))

    def ask(key: jax.Array, state: CmaState, members: jax.Array | None = None) -> tuple[PyTree, CmaState]:
        key = keys.words(key)
        centre, unflatten = base.flatten(state.params)
        samples = base.noise(key, jnp.arange(size) if members is None else members, centre)
        population = jax.vmap(unflatten)(centre + state.std * form.shape(state.root, samples))
        return population, state._replace(key=key)

    def tell(state: CmaState, fitness: jax.Array) -> CmaState:
        fitness, usable = usable_fitness(fitness, size)
        centre, unflatten = base.flatten(state.params)
        n = centre.size
        c = _constants(n, size, form.speedup(n))
        samples = base.noise(state.key, jnp.arange(size), centre)
        steps = form.shape(state.root, samples)

        # Ties and diverged members change the weights, so their sum and mu_eff are taken afresh.
        table = jnp.asarray(c.weights, centre.dtype)
        good, bad = (base.by_rank(fitness, usable, part) for part in (table.clip(min=0), table.clip(max=0)))
        good = good / jnp.maximum(good.sum(), 1e-6)
        mu_eff = 1 / jnp.maximum((good**2).sum(), 1 / size)
        step = base.weighted_sum(good, steps)

        std_path = _extend(state.std_path, c.c_sigma, mu_eff, base.weighted_sum(good, samples))
        length = jnp.linalg.norm(std_path) / c.expected_length
        std = state.std * jnp.exp(c.c_sigma / c.d_sigma * (length - 1))
        steady = length / jnp.sqrt(1 - (1 - c.c_sigma) ** (2.0 * (state.updates + 1))) < 1.4 + 2 / (n + 1)
        path = _extend(state.covariance_path, c.c_c, mu_eff, jnp.where(steady, step, 0))

        kept = 1 + jnp.where(steady, 0, c.c_1 * c.c_c * (2 - c.c_c)) - c.c_1 - c.c_mu * (1 + bad.sum())
        rates = jnp.append(c.c_mu * (good + bad * n / (samples**2).sum(1)), c.c_1)
        covariance = kept * state.covariance + form.scatter(rates, jnp.vstack([steps, path]))
        root = form.root(covariance)
        # Rounding can cost a very thin covariance its definiteness. The last sound one then stays.
        sound = jnp.isfinite(root).all()
        matrices = (jnp.where(sound, covariance, state.covariance), jnp.where(sound, root, state.root))

        params = unflatten(centre + state.std * step)
        moved = CmaState(params, std, *matrices, std_path, path, state.key, state.updates + 1)
        return base.if_informative(fitness, usable, moved, state)

    return Strategy(init, ask, tell, size, is_relative=True)


def _extend(path: jax.Array, rate: float, mu_eff: jax.Array, step: jax.Array) -> jax.Array:
    """A fading sum of steps, scaled so that under random selection it is distributed as one sample."""
    return (1 - rate) * path + jnp.sqrt(rate * (2 - rate) * mu_eff) * step
