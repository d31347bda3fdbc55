"""Constraints along one step of the solver, as its searches see them.

A search asks for the cost's slope at many shares of the step, so all else is worked out once. Each
evaluation then also has the same rounding.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jars._base.types import PyTree
from jars.physics import active
from jars.physics.constraint.cones import Cone
from jars.physics.constraint.constraints import TIE, Friction, Group, Row, add_over


class _Edges(NamedTuple):
    """A `Row` or a `Friction`. Each edge's force is `push - share * fall`, within its bounds."""

    push: jax.Array  # [edges]
    fall: jax.Array  # [edges]
    rate: jax.Array  # [edges], the step's acceleration along each
    stiffness: jax.Array  # []
    loss: Any  # [], the bound to either side for dry friction. With None, a force is at least 0

    def derivatives(self, share: jax.Array) -> jax.Array:
        wanted = self.push - share * self.fall
        terms = -self._bounded(wanted), self._if_free(wanted, self.fall, 0)
        return jnp.stack([x @ self.rate for x in terms])

    def rise(self, share: jax.Array) -> jax.Array:
        wanted = jnp.stack([self.push, self.push - share * self.fall])
        before, after = (force := self._bounded(wanted)) * (wanted - force / 2)
        return (after - before).sum() / jnp.where(self.stiffness > 0, self.stiffness, 1)

    def switches(self) -> jax.Array:
        wanted = self.push - self.fall
        assumed = self._if_free(self.push, wanted, self._bounded(self.push))
        noise = TIE[wanted.dtype.name] * jnp.abs(self.push)
        return jnp.any(jnp.abs(assumed - self._bounded(wanted)) > noise)

    def _bounded(self, force: jax.Array) -> jax.Array:
        """NaN stays NaN. `jnp.clip` would take twice the work to see to that."""
        least = 0 if self.loss is None else -self.loss
        force = jnp.where(force < least, least, force)
        return force if self.loss is None else jnp.where(force > self.loss, self.loss, force)

    def _if_free(self, force: jax.Array, yes: jax.Array, no: Any) -> jax.Array:
        return jnp.where(force > 0 if self.loss is None else jnp.abs(force) < self.loss, yes, no)


class _Slider(NamedTuple):
    """A `Cone` with one joint, whose acceleration is the share of the step."""

    cone: Cone

    def derivatives(self, share: jax.Array) -> jax.Array:
        return self.cone.derivatives(share[None], jnp.ones(1, share.dtype))

    def rise(self, share: jax.Array) -> jax.Array:
        return self.cone.cost(share[None]) - self.cone.cost(jnp.zeros(1, share.dtype))

    def switches(self) -> jax.Array:
        start = jnp.zeros(1, self.cone.reference.dtype)
        return self.cone.switches(self.cone.sides(start), start + 1)


def of(groups: list[Group], qacc: jax.Array, step: jax.Array) -> list[Group]:
    """Some groups along a step from `qacc`."""
    return [Group(active.map_active(_along, (qacc, step), x.rows, x.active), x.active) for x in groups]


def switches(groups: list[Group]) -> jax.Array:
    """Whether any of these has another piece of its cost at the step's end than at its start."""
    return add_over(groups, lambda _, row: row.switches(), jnp.bool_(False), None)


class Line(NamedTuple):
    """The whole cost along a step."""

    slope: jax.Array  # this and the next are without the constraints
    curvature: jax.Array
    groups: list[Group]  # along the step already, unless there is a `through`
    through: Any = None  # `qacc` and the step. A short search takes less memory if it does not keep its rows

    @classmethod
    def of(
        cls, mass: jax.Array, force: jax.Array, groups: list[Group], qacc: jax.Array, step: jax.Array
    ) -> "Line":
        """From `qacc` along `step`."""
        push = mass @ step
        return cls(push @ qacc - force @ step, push @ step, groups)

    def derivatives(self, share: jax.Array) -> jax.Array:
        """The slope and the curvature."""

        def of_row(shared: PyTree, row: PyTree) -> jax.Array:
            share, through = shared
            return (_along(through, row) if through else row).derivatives(share)

        smooth = jnp.stack([self.slope + share * self.curvature, self.curvature])
        return add_over(self.groups, of_row, smooth, (share, self.through))

    def rises(self, shares: jax.Array) -> jax.Array:
        """The cost at each of some shares, less that at the start."""
        smooth = shares * (self.slope + shares * self.curvature / 2)
        return add_over(self.groups, lambda shares, row: jax.vmap(row.rise)(shares), smooth, shares)


def _along(line: tuple[jax.Array, jax.Array], row: Row | Friction | Cone) -> PyTree:
    qacc, step = line
    if isinstance(row, Cone):
        reference = row.reference - row.jacobian @ qacc
        return _Slider(row._replace(jacobian=row.jacobian @ step[:, None], reference=reference))
    rate = row.along_edges(step)
    push, loss = row.stiffness * (row.reference - row.along_edges(qacc)), getattr(row, "loss", None)
    return _Edges(push, row.stiffness * rate, rate, row.stiffness, loss)
