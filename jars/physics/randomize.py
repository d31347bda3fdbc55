"""Domain randomization: a model whose masses, friction, gains and so on vary by numbers drawn in JAX."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.errors import JarsError, unknown
from jars.kernels import real_numbers
from jars.physics import spatial
from jars.physics.model import stance
from jars.physics.model.reader import Model
from jars.physics.smooth import inertia, kinematics, tendons

Ranges = Mapping[str, tuple[float, float]]

QUANTITIES = ("mass", "friction", "gear", "damping", "armature", "dry_friction", "gain", "centre_of_mass")


class Variation(NamedTuple):
    """Factors on a model's numbers. None leaves them as they are, and constant."""

    mass: jax.Array | None = None  # [nbody], on inertias too
    friction: jax.Array | None = None  # []
    gear: jax.Array | None = None  # [nu]
    damping: jax.Array | None = None  # [nv]
    armature: jax.Array | None = None  # [nv]
    dry_friction: jax.Array | None = None  # [nv]
    gain: jax.Array | None = None  # [nu], on the bias too, so that a servo keeps its target
    centre_of_mass: jax.Array | None = None  # [nbody, 3], no factor but an offset, in each body's frame
    # Constraints are softer on light bodies, so the native physics needs these, which follow from the above.
    body_inverse_weight: jax.Array | None = None  # [nbody]
    dof_inverse_weight: jax.Array | None = None  # [nv]
    turning_inverse_weight: jax.Array | None = None  # [nbody], where there are welds
    tendon_inverse_weight: jax.Array | None = None  # [ntendon], where tendons have constraints


def check(model: mujoco.MjModel, ranges: Ranges) -> None:
    """Refuses bad ranges, and those that would change nothing."""
    scaled = {
        "damping": model.dof_damping,
        "armature": model.dof_armature,
        "dry_friction": model.dof_frictionloss,
        "centre_of_mass": _shiftable(model),
    }
    for name, bounds in ranges.items():
        if name not in QUANTITIES:
            raise unknown("quantity to randomize", name, QUANTITIES)
        try:
            # jars' own tasks may give an array of bounds, with one for each body.
            low, high = (x if isinstance(x, np.ndarray) else np.array(float(x)) for x in bounds)
        except (TypeError, ValueError):
            low = high = np.array(math.nan)
        is_a_range = np.all(np.isfinite(low) & np.isfinite(high) & (low <= high))
        if name == "centre_of_mass":
            if not is_a_range:
                raise JarsError(f"randomize {name} takes two offsets in metres, low <= high, not {bounds!r}")
        elif not (is_a_range and low.min() > 0):
            raise JarsError(f"randomize {name} takes two factors with 0 < low <= high, not {bounds!r}")
        if not np.any(scaled.get(name, 1)):
            raise JarsError(f"randomize {name} would change nothing, for this model has none to vary")


def at_its_stiffest(model: Model, ranges: Ranges) -> Model:
    """The model with the stiffness ratio of its most slippery variation."""
    least = min(float(ranges.get("friction", (1, 1))[0]), 1)
    return model._replace(
        options=model.options._replace(stiffness_ratio=model.options.stiffness_ratio / least**2)
    )


@real_numbers()
def draw(model: mujoco.MjModel, ranges: Ranges, key: jax.Array) -> Variation:
    """Uniform numbers: one for all friction, and else one for each body, actuator or degree of freedom."""
    shapes = _shapes(model)
    # Stored runs drew the first three from a split in three.
    parts = [*jax.random.split(key, 3), *(jax.random.fold_in(key, i) for i in range(3, len(shapes)))]
    drawn = {
        name: jax.random.uniform(part, shape, jnp.float32, *ranges[name])
        for name, shape, part in zip(QUANTITIES, shapes, parts, strict=True)
        if name in ranges
    }
    if "centre_of_mass" in drawn:
        drawn["centre_of_mass"] *= _shiftable(model)[:, None]
    return Variation(**drawn)


def chosen(model: mujoco.MjModel, ranges: Ranges, values: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    """Numbers to stand in for draws, in their shapes. One number serves for all bodies or actuators."""
    shapes, found = dict(zip(QUANTITIES, _shapes(model), strict=True)), {}
    for name, value in values.items():
        if name not in shapes:
            raise unknown("quantity to vary", name, QUANTITIES)
        if name not in ranges:
            raise JarsError(
                f"{name} is a constant of this environment: make it with a range for that in randomize"
            )
        if (given := jnp.asarray(value, jnp.float32)).shape not in ((), shapes[name]):
            raise JarsError(
                f"a variation of {name} has shape {given.shape}, and this model takes {shapes[name]}"
            )
        found[name] = jnp.broadcast_to(given, shapes[name])
    if "centre_of_mass" in found:
        found["centre_of_mass"] *= _shiftable(model)[:, None]
    return found


@real_numbers()
def with_weights(model: Model, variation: Variation) -> Variation:
    """A drawn variation, with what follows from it for the native physics."""
    if variation.mass is variation.armature is variation.centre_of_mass is None:
        return variation
    factors = jax.tree.map(
        lambda old, new: jnp.where(old > 0, new / old, 1.0),
        _inverse_weights(model),
        _inverse_weights(apply(model, variation)),
    )
    return Variation(*variation[: len(QUANTITIES)], *factors)


def write(varied: mujoco.MjModel, model: mujoco.MjModel, variation: Variation, data: mujoco.MjData) -> None:
    """Puts a variation of `model` into `varied`, a copy of it, for MuJoCo C. It overwrites `data`."""
    fields = {
        "mass": ("body_mass", "body_inertia"),
        "friction": ("geom_friction", "pair_friction"),
        "gear": ("actuator_gear",),
        "damping": ("dof_damping",),
        "armature": ("dof_armature",),
        "dry_friction": ("dof_frictionloss",),
        "gain": ("actuator_gainprm", "actuator_biasprm"),
    }
    for quantity, names in fields.items():
        for name in names if (factor := getattr(variation, quantity)) is not None else ():
            setattr(varied, name, (getattr(model, name).T * factor).T)
    if variation.centre_of_mass is not None:
        varied.body_ipos = model.body_ipos + variation.centre_of_mass
        part_frames(varied, _shiftable(model))
    mujoco.mj_setConst(varied, data)


def part_frames(model: mujoco.MjModel, moved: np.ndarray) -> None:
    """Keeps MuJoCo from taking another frame for the inertial one, in bodies whose centre has moved."""
    model.body_sameframe[moved] = 0
    model.geom_sameframe[moved[model.geom_bodyid]] = model.site_sameframe[moved[model.site_bodyid]] = 0


def _shapes(model: mujoco.MjModel) -> tuple[tuple[int, ...], ...]:
    bodies, motors, dofs = (model.nbody,), (model.nu,), (model.nv,)
    return bodies, (), motors, dofs, dofs, dofs, motors, (model.nbody, 3)


def _shiftable(model: mujoco.MjModel) -> np.ndarray:
    """MuJoCo compiles a "simple" body to a diagonal mass matrix, so its centre has to stay."""
    return (model.body_mass > 0) & (model.body_simple == 0) & stance.moves(model)


@real_numbers()
def apply(model: Model, variation: Variation) -> Model:
    """The model with one episode's variation in it."""
    mass, friction, gear, damping, armature, dry, gain, _, *weights = (
        1.0 if x is None else x for x in variation
    )
    body_weight, dof_weight, turning_weight, tendon_weight = weights
    shift = 0.0 if variation.centre_of_mass is None else variation.centre_of_mass
    dry = dry if variation.dry_friction is None else variation.dry_friction[model.rubbing.dofs]
    dofs, motors = model.dofs, model.actuators
    bodies = model.bodies
    return model._replace(
        bodies=bodies._replace(
            mass=bodies.mass * mass,
            centre=bodies.centre + shift,
            round_inertia=bodies.round_inertia * mass,
            extra_inertia=(bodies.extra_inertia.T * mass).T,
            inverse_weight=bodies.inverse_weight * body_weight,
            inverse_turning_weight=bodies.inverse_turning_weight * turning_weight,
        ),
        dofs=dofs._replace(
            damping=dofs.damping * damping,
            armature=dofs.armature * armature,
            inverse_weight=dofs.inverse_weight * dof_weight,
        ),
        rubbing=model.rubbing._replace(loss=model.rubbing.loss * dry),
        tendons=model.tendons._replace(inverse_weight=model.tendons.inverse_weight * tendon_weight),
        actuators=motors._replace(
            gear=motors.gear * gear, gain=(motors.gain.T * gain).T, bias=(motors.bias.T * gain).T
        ),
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
