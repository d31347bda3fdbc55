"""MuJoCo's soft constraints: from `solref` and `solimp` to a reference acceleration and a stiffness."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

_DEFAULT_SOLREF = (0.02, 1.0)


class Softness(NamedTuple):
    """The settings of some constraints. Each field is [constraints]."""

    spring: np.ndarray
    damper: np.ndarray
    least: np.ndarray  # the impedance at first touch
    most: np.ndarray  # the impedance from a depth of `width` on
    width: np.ndarray
    midpoint: np.ndarray
    power: np.ndarray


def read(model: mujoco.MjModel, solref: np.ndarray, solimp: np.ndarray) -> Softness:
    """Turns rows of `solref` and `solimp` into a spring, a damper and an impedance curve."""
    least, most, midpoint = np.clip(solimp[:, [0, 1, 3]], mujoco.mjMINIMP, mujoco.mjMAXIMP).T
    # MuJoCo replaces a solref that is half in each format by its default.
    solref = np.where(((solref[:, :1] > 0) != (solref[:, 1:] > 0)), _DEFAULT_SOLREF, solref)
    time, ratio = solref.T
    direct = time <= 0  # then solref holds minus the stiffness and minus the damping
    if not model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_REFSAFE:
        time = np.maximum(time, 2 * model.opt.timestep)
    with np.errstate(divide="ignore", invalid="ignore"):
        spring = np.where(direct, -solref[:, 0], 1 / (time * ratio) ** 2) / most**2
        damper = np.where(direct, -solref[:, 1], 2 / time) / most
    flat = solimp[:, 2] <= mujoco.mjMINVAL
    least, most = (np.where(flat, (least + most) / 2, limit) for limit in (least, most))
    fields = (
        spring,
        damper,
        least,
        most,
        np.where(flat, 1.0, solimp[:, 2]),
        midpoint,
        np.maximum(solimp[:, 4], 1),
    )
    return Softness(*(field.astype(np.float32) for field in fields))


def response(
    soft: Softness,
    depth: jax.Array,
    velocity: jax.Array,
    inverse_weight: jax.Array,
    least: float = mujoco.mjMINVAL,
    *,
    distance: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The acceleration that a constraint asks for, and the force for each unit by which it is missed.

    `depth` is positive where the constraint is violated, and `velocity` where it is recovering. `least` is a
    floor for the compliance. The impedance follows `distance`, which by default is the depth.
    """
    x = jnp.clip((depth if distance is None else distance) / soft.width, 0.0, 1.0)
    rising = x**soft.power * soft.midpoint ** (1 - soft.power)
    levelling = 1 - (1 - x) ** soft.power * (1 - soft.midpoint) ** (1 - soft.power)
    impedance = soft.least + jnp.where(x <= soft.midpoint, rising, levelling) * (soft.most - soft.least)
    reference = soft.spring * impedance * depth - soft.damper * velocity
    return reference, impedance / jnp.maximum((1 - impedance) * inverse_weight, least)
