"""Puts arrays in place of some of a model's constants, as MJX code does to give each world its own model.

As in MJX, nothing that MuJoCo's compiler derives from a field follows it, such as `body_invweight0`.
"""

import copy
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.kernels import real_numbers
from jars.physics import randomize
from jars.physics.model import pairs, support
from jars.physics.model.reader import Model, box_like, lineage
from jars.physics.smooth import actuators

NAMES = (
    *("body_mass", "body_inertia", "body_ipos", "qpos0", "dof_armature", "dof_damping", "dof_frictionloss"),
    *("geom_friction", "pair_friction", "actuator_gainprm", "actuator_biasprm", "actuator_gear"),
)


@real_numbers()
def apply(model: Model, source: mujoco.MjModel, fields: Mapping[str, jax.Array]) -> Model:
    """`model`, which was read from `source`, with one world's values of these fields."""

    def changed(record: Any, **rules: tuple[Any, ...]) -> Any:
        """Each rule is a function, and the fields that it takes."""
        return record._replace(
            **{
                name: rule(*(fields.get(x, np.float32(getattr(source, x))) for x in names))
                for name, (rule, *names) in rules.items()
                if not fields.keys().isdisjoint(names)
            }
        )

    def gear(given: jax.Array) -> jax.Array:
        return jnp.where(actuators.has_one_gear(model.actuators.varying, source.nu), given[:, 0], 1)

    damps, keep = support.is_on(source, "DAMPER"), jnp.asarray
    is_implicit = "dof_damping" in fields and support.is_on(source, "EULERDAMP", "DAMPER")
    return changed(model, qpos0=(keep, "qpos0"))._replace(
        options=model.options._replace(implicit_damping=model.options.implicit_damping or is_implicit),
        bodies=changed(
            model.bodies,
            mass=(keep, "body_mass"),
            centre=(keep, "body_ipos"),
            round_inertia=(lambda x: x[:, 1], "body_inertia"),
            extra_inertia=(lambda x: x - x[:, 1:2], "body_inertia"),
            box=(functools.partial(box_like, numpy=jnp), "body_mass", "body_inertia"),
        ),
        dofs=changed(
            model.dofs, armature=(keep, "dof_armature"), damping=(lambda x: x * damps, "dof_damping")
        ),
        rubbing=changed(model.rubbing, loss=(lambda x: x[model.rubbing.dofs], "dof_frictionloss")),
        actuators=changed(
            model.actuators,
            gear=(gear, "actuator_gear"),
            gain=(lambda x: actuators.gains(source, x), "actuator_gainprm"),
            bias=(lambda x: actuators.biases(source, x), "actuator_biasprm"),
        ),
        pairs=tuple(
            changed(x, friction=(pairs.friction_rule(source, x.geoms), "geom_friction", "pair_friction"))
            for x in model.pairs
        ),
    )


def write(
    varied: mujoco.MjModel, source: mujoco.MjModel, fields: Mapping[str, np.ndarray], data: mujoco.MjData
) -> None:
    """Puts one world's fields into `varied`, a copy of `source`, for MuJoCo C. It overwrites `data`."""
    for name in NAMES:
        setattr(varied, name, fields.get(name, getattr(source, name)))
    # MuJoCo has compiled a "simple" body to a diagonal mass matrix, so its centre has to stay.
    is_simple = source.body_simple > 0
    varied.body_ipos[is_simple] = source.body_ipos[is_simple]
    randomize.part_frames(varied, ~np.isclose(varied.body_ipos, source.body_ipos).all(1))
    varied.body_subtreemass = varied.body_mass @ lineage(source.body_parentid)
    if source.dof_simplenum.any():
        mujoco.mj_setConst(scratch := copy.copy(varied), data)
        varied.dof_M0 = scratch.dof_M0
