"""Domain randomization: a model whose masses, friction and gears are scaled by numbers drawn in JAX."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.errors import JarsError, unknown
from jars.physics import inertia, kinematics, spatial, tendons
from jars.physics.model import Model

Ranges = Mapping[str, tuple[float, float]]

QUANTITIES = ("mass", "friction", "gear")


class Variation(NamedTuple):
    """Factors on a model's numbers. None leaves them as they are, and constant."""

    mass: jax.Array | None  # [nbody], on inertias too
    friction: jax.Array | None  # []
    gear: jax.Array | None  # [nu]
    # Constraints are softer on light bodies, so these follow from the masses.
    body_inverse_weight: jax.Array | None = None  # [nbody]
    dof_inverse_weight: jax.Array | None = None  # [nv]
    turning_inverse_weight: jax.Array | None = None  # [nbody], where there are welds
    tendon_inverse_weight: jax.Array | None = None  # [ntendon], where tendons have constraints


def checked(model: Model, ranges: Ranges) -> Model:
    """Refuses bad ranges, and returns the model with the stiffness ratio of its most slippery variation."""
    for name, bounds in ranges.items():
        if name not in QUANTITIES:
            raise unknown("quantity to randomize", name, QUANTITIES)
        try:
            low, high = map(float, bounds)
        except (TypeError, ValueError):
            low = high = math.nan
        if not 0 < low <= high < math.inf:
            raise JarsError(f"randomize {name} takes two factors with 0 < low <= high, not {bounds!r}")
    least = min(float(ranges.get("friction", (1, 1))[0]), 1)
    return model._replace(
        options=model.options._replace(stiffness_ratio=model.options.stiffness_ratio / least**2)
    )


def draw(model: Model, ranges: Ranges, key: jax.Array) -> Variation:
    """Uniform factors: one for each body's mass, one for all friction, and one for each actuator's gear."""
    shapes = model.bodies.parent.shape, (), model.actuators.gear.shape
    mass, friction, gear = (
        jax.random.uniform(part, shape, jnp.float32, *ranges[name]) if name in ranges else None
        for name, shape, part in zip(QUANTITIES, shapes, jax.random.split(key, 3), strict=True)
    )
    variation = Variation(mass, friction, gear)
    if mass is None:
        return variation
    factors = jax.tree.map(
        lambda old, new: jnp.where(old > 0, new / old, 1.0),
        _inverse_weights(model),
        _inverse_weights(apply(model, variation)),
    )
    return Variation(mass, friction, gear, *factors)


def apply(model: Model, variation: Variation) -> Model:
    """The model with one episode's variation in it."""
    mass, friction, gear, body_weight, dof_weight, turning_weight, tendon_weight = (
        1.0 if x is None else x for x in variation
    )
    bodies = model.bodies
    return model._replace(
        bodies=bodies._replace(
            mass=bodies.mass * mass,
            round_inertia=bodies.round_inertia * mass,
            extra_inertia=(bodies.extra_inertia.T * mass).T,
            inverse_weight=bodies.inverse_weight * body_weight,
            inverse_turning_weight=bodies.inverse_turning_weight * turning_weight,
        ),
        dofs=model.dofs._replace(inverse_weight=model.dofs.inverse_weight * dof_weight),
        tendons=model.tendons._replace(inverse_weight=model.tendons.inverse_weight * tendon_weight),
        actuators=model.actuators._replace(gear=model.actuators.gear * gear),
        pairs=tuple(pairs._replace(friction=pairs.friction * friction) for pairs in model.pairs),
    )


@jax.default_matmul_precision("highest")
def _inverse_weights(model: Model) -> tuple[jax.Array | None, ...]:
    """How readily things accelerate at `qpos0`, up to a constant, in the order of a `Variation`."""
    qpos = jnp.asarray(model.qpos0)
    where = kinematics.pose(model, qpos)
    paths = tendons.paths(model, where, qpos)
    mass = inertia.mass_matrix(model, where, inertia.of_bodies(model, where.rotation, where.centre))
    if model.tendons.armature.any():
        mass += tendons.mass_matrix(model, paths)
    same_joint = np.eye(len(mass), dtype=np.float32)
    inverse = jax.vmap(inertia.solve, (None, 0))(mass, same_joint.copy())
    for joint in model.joints:
        for first in {"free": (joint.dof, joint.dof + 3), "ball": (joint.dof,)}.get(joint.kind, ()):
            same_joint[first : first + 3, first : first + 3] = 1

    def mobility(jacobians: jax.Array) -> jax.Array:
        return (jacobians * (inverse @ jacobians)).sum((1, 2))

    of_bodies = spatial.motion_at(where.centre[:, None], model.bodies.dofs[..., None] * where.axes)
    constrained = (
        model.tendons.limits.tendons,
        model.tendons.rubbing.tendons,
        model.tendon_couplings.positions,
    )
    return (
        mobility(of_bodies[..., 3:]),
        jnp.diag(inverse) @ same_joint,
        mobility(of_bodies[..., :3]) if any(link.torque_scale for link in model.links) else None,
        mobility(paths.jacobian[..., None]) if any(x.size for x in constrained) else None,
    )
