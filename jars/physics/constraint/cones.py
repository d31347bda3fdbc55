"""A contact with an elliptic friction cone, as a row of the solver.

Scaled by friction, its slack is a normal part N and a tangential part of length T. Its cost is `stiffness /
2` times the squared length of that slack's projection on the cone `slope * N + T <= 0`. Inside that cone the
contact sticks, where `N >= slope * T` it is free, and in between it slides.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial

# Sliding is not quadratic, so Newton's method only nears the answer. This much of the force is near enough.
_NEAR = 2e-5
_NOISE = {"float32": 2e-6, "float64": 1e-13}


class Cone(NamedTuple):
    """One contact, with the methods of a `constraints.Row`."""

    jacobian: jax.Array  # [directions, nv]
    scale: jax.Array  # [directions]: the cone's slope, then each friction coefficient
    reference: jax.Array  # [directions]
    stiffness: jax.Array  # []

    def force(self, qacc: jax.Array) -> jax.Array:
        """As for a `Row`."""
        slack = self._slack(qacc)
        return -self.stiffness * self.scale * self._project(slack, slack)

    def cost(self, qacc: jax.Array) -> jax.Array:
        """As for a `Row`."""
        slack = self._slack(qacc)
        return self.stiffness * jnp.sum(self._project(slack, slack) ** 2) / 2

    def sides(self, qacc: jax.Array) -> jax.Array:
        """Its cost is not made of quadratic pieces, so it takes the slack itself to choose one."""
        return self._slack(qacc)

    def count_sides(self) -> int:
        """As for a `Row`. Only sticking is remembered."""
        return 0

    def marks(self, qacc: jax.Array) -> jax.Array:
        """As for a `Row`."""
        slack = self._slack(qacc)
        return (self.scale[0] * slack[0] + spatial.unit(slack[1:])[1] <= 0)[np.newaxis]

    def sides_for(self, bits: jax.Array) -> jax.Array:
        """A slack at which it sticks."""
        return -jnp.eye(len(self.scale), dtype=self.reference.dtype)[0]

    def quadratic(self, sides: jax.Array) -> tuple[jax.Array, jax.Array]:
        """As for a `Row`. The cost has degree 2, so its gradient is its Hessian times the slack."""
        scaled = self.scale[:, None] * jnp.concatenate([self.jacobian, self.reference[:, None]], 1)
        projected = jax.vmap(self._project, (None, 1), 1)(sides, scaled)
        both = (self.stiffness * scaled[:, :-1]).T @ projected
        return both[:, :-1], both[:, -1]

    def switches(self, sides: jax.Array, qacc: jax.Array) -> jax.Array:
        """As for a `Row`."""
        slack, kind = self._slack(qacc), qacc.dtype.name
        exact, size = self._project(slack, slack), self.scale * self.reference
        error = self._project(sides, slack) - exact
        allowed = _NEAR**2 * (exact @ exact) + _NOISE[kind] ** 2 * (size @ size)
        return (self.stiffness > 0) & (error @ error > allowed)

    def derivatives(self, qacc: jax.Array, step: jax.Array) -> jax.Array:
        """The slope and the curvature of its cost along a step."""
        slack, rate = self._slack(qacc), self.scale * (self.jacobian @ step)
        return self.stiffness * (jnp.stack([slack, rate]) @ self._project(slack, rate))

    def _slack(self, qacc: jax.Array) -> jax.Array:
        return self.scale * (self.jacobian @ qacc - self.reference)

    def _project(self, slack: jax.Array, vector: jax.Array) -> jax.Array:
        """The derivative of the projection at `slack`, times a vector."""
        slope, normal, (along, length) = self.scale[0], slack[0], spatial.unit(slack[1:])
        sticks = slope * normal + length <= 0
        slides = ~sticks & (normal < slope * length)
        share = jnp.where(slides, 1 / (1 + slope**2), 0)
        across = jnp.where(sticks, 1, share * slope * (slope - normal / jnp.where(slides, length, 1)))
        forward = along @ vector[1:]
        inward = share * (vector[0] - slope * forward)
        turned = across * vector[1:] - (slope * inward + jnp.where(sticks, 0, across) * forward) * along
        return jnp.concatenate([jnp.where(sticks, vector[0], inward)[np.newaxis], turned])
