"""CMA-ES with a diagonal covariance."""

import jax.numpy as jnp

from jars._base.declared import factory
from jars.strategies import base
from jars.strategies.base import Strategy
from jars.strategies.cma_es import Form, adapt_covariance

_DIAGONAL = Form(
    identity=jnp.ones_like,
    shape=lambda root, rows: rows * root[None],
    scatter=lambda weights, rows: base.weighted_sum(weights, rows**2),
    root=jnp.sqrt,
    speedup=lambda n: (n + 2) / 3,
)


@factory(base.SampleSettings)
def sep_cma_es(settings: base.SampleSettings) -> Strategy:
    """Separable CMA-ES (Ros and Hansen 2008): `cma_es` in time and memory linear in the n parameters.

    It keeps the diagonal of the covariance alone, and learns it (n + 2) / 3 times as fast. Departure from
    the paper: the other constants, and the negative weights, are those of `cma_es`.

    Example:
        >>> import jax.numpy as jnp, jars
        >>> strategy = jars.strategies.sep_cma_es()
        >>> bool(jars.maximize(lambda x: -jnp.sum((x - 1) ** 2), jnp.zeros(3), strategy).fitness > -1e-6)
        True
    """
    return adapt_covariance(_DIAGONAL, settings)
