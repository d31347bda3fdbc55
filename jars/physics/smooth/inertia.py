"""Spatial inertias, the joint-space mass matrix, and how to solve with matrices like it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.model.reader import Model
from jars.physics.smooth import kinematics
from jars.physics.smooth.kinematics import Pose


class Inertia(NamedTuple):
    """Of some bodies, about one point."""

    mass: jax.Array  # [n]
    moment: jax.Array  # [n, 3], the mass times its centre
    rotational: jax.Array  # [n, 3, 3]

    def times(self, motion: jax.Array) -> jax.Array:
        """The momentum of each body at a spatial velocity, or the force for an acceleration. [n, 6]"""
        angular, linear = motion[:, :3], motion[:, 3:]
        return spatial.join(
            spatial.rotate(self.rotational, angular) + jnp.cross(self.moment, linear),
            self.mass[:, None] * linear + jnp.cross(angular, self.moment),
        )


def of_bodies(model: Model, rotation: jax.Array, centre: jax.Array) -> Inertia:
    """Each body's inertia, about the point from which `centre` is measured."""
    bodies, identity = model.bodies, np.eye(3, dtype=np.float32)
    axes, moment = rotation @ bodies.principal_axes, bodies.mass[:, None] * centre
    shaped = (axes * bodies.extra_inertia[:, None, :]) @ axes.mT
    products = moment[:, :, None] * centre[:, None, :]
    # Each diagonal entry sums the other two squares: the whole less its own would lose digits.
    diagonal = bodies.round_inertia[:, None] + (moment * centre) @ (1 - identity)
    rotational = shaped + diagonal[:, None] * identity - products * (1 - identity)
    return Inertia(jnp.asarray(bodies.mass), moment, symmetric(rotational))


def mass_matrix(model: Model, where: Pose, bodies: Inertia) -> jax.Array:
    """By the composite rigid body algorithm. [nv, nv]"""
    composite = Inertia(*(kinematics.subtree_sums(model, field)[model.dofs.body] for field in bodies))
    lower = (composite.times(where.axes) @ where.axes.T) * model.dofs.ancestors
    return symmetric(lower + spatial.diagonal(model.dofs.armature))


def symmetric(matrix: jax.Array) -> jax.Array:
    """Mirrors the lower triangle, so that the upper one is never computed."""
    return jnp.where(np.tri(matrix.shape[-1], dtype=bool), matrix, matrix.mT)


class Factors(NamedTuple):
    """A positive definite matrix as U D U', where U is upper triangular with ones on its diagonal."""

    columns: list[jax.Array]  # of U, above the diagonal
    inverse: jax.Array  # [n], of D

    @jax.jit
    def towards_root(self, vector: jax.Array) -> jax.Array:
        """The inverse of U, times a vector."""
        done = []
        for column in reversed(self.columns):
            done.append(vector[-1])
            vector = vector[:-1] - column * vector[-1]
        return jnp.stack(done[::-1])

    @jax.jit
    def towards_leaves(self, vector: jax.Array) -> jax.Array:
        """The inverse of U', times a vector."""
        solution = vector[:0]
        for column, value in zip(self.columns, vector, strict=True):
            solution = jnp.append(solution, value - column @ solution)
        return solution


@jax.jit
def factorize(matrix: jax.Array) -> Factors:
    """Reads only the lower triangle.

    Elimination goes from the last row, so from the leaves of the tree to its root. That way the zeros
    between limbs never fill in, and the lane compiler drops them.
    """
    columns, inverses = [], []
    for last in reversed(range(len(matrix))):
        inverses.append(1 / matrix[last, last])
        columns.append(matrix[last, :last] * inverses[-1])
        matrix = matrix[:last, :last] - columns[-1][:, None] * matrix[last, :last]
    return Factors(columns[::-1], jnp.stack(inverses[::-1]))


@jax.jit
def solve(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    """Solves a positive definite system, of which only the lower triangle is read."""
    factors = factorize(matrix)
    return factors.towards_leaves(factors.inverse * factors.towards_root(vector))
