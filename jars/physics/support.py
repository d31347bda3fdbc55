"""What the native engine does not simulate. A model that uses any of it is refused, never approximated."""

from collections.abc import Callable, Iterable

import mujoco
import numpy as np

from jars.errors import JarsError

_Off, _On = mujoco.mjtDisableBit, mujoco.mjtEnableBit

# Flags that the engine honours, or that do not change the motion of a model it accepts.
_KNOWN_DISABLED = (
    *("CONTACT", "LIMIT", "GRAVITY", "FILTERPARENT", "REFSAFE", "EULERDAMP", "WARMSTART", "SENSOR"),
    *("MIDPHASE", "AUTORESET", "NATIVECCD", "MULTICCD", "ISLAND", "EQUALITY", "FRICTIONLOSS"),
)
_KNOWN_ENABLED = ("ENERGY", "FWDINV", "INVDISCRETE")

# A feature is in use where any of these model fields is not zero.
_FIELDS = {
    "equality constraints": ["neq"],
    "explicit contact pairs": ["npair"],
    "flexes": ["nflex"],
    "plugins": ["nplugin"],
    "mocap bodies": ["nmocap"],
    "gravity compensation": ["body_gravcomp"],
    "joint friction loss": ["dof_frictionloss"],
    "polynomial stiffness or damping": ["jnt_stiffnesspoly", "dof_dampingpoly"],
    "ellipsoid fluid forces": ["geom_fluid"],
    "adhesive geoms": ["geom_adhesion"],
    "geom surface velocity": ["geom_surfacevel"],
    "actuator dynamics": ["na", "actuator_dyntype"],
    "actuator delays": ["actuator_delay"],
    "actuator armature or damping": ["actuator_armature", "actuator_damping", "actuator_dampingpoly"],
    "tendons that exert force": [
        *("tendon_limited", "tendon_stiffness", "tendon_damping", "tendon_frictionloss", "tendon_armature"),
        *("tendon_stiffnesspoly", "tendon_dampingpoly"),
    ],
}


def refuse(features: Iterable[str]) -> None:
    """Raises if there are any."""
    if names := list(dict.fromkeys(features)):
        raise JarsError(
            f"native physics does not support {', '.join(names)}; "
            'use --physics mjx (physics="mjx"), or mujoco for what MJX lacks too'
        )


def unsupported(model: mujoco.MjModel) -> list[str]:
    """All but the contacts, which `pairs` checks."""
    found = [name for name, fields in _FIELDS.items() if any(np.any(getattr(model, f, 0)) for f in fields)]
    return found + [name for check in _CHECKS for name in check(model)]


def enum_name(kind: type, value: int) -> str:
    """A value of one of MuJoCo's enums as MJCF spells it, such as "hinge"."""
    return kind(value).name.split("_", 1)[1].lower()


def _options(model: mujoco.MjModel) -> Iterable[str]:
    options = model.opt
    if (integrator := enum_name(mujoco.mjtIntegrator, options.integrator)) not in ("euler", "rk4"):
        yield f"the {integrator} integrator"
    if options.cone != mujoco.mjtCone.mjCONE_PYRAMIDAL:
        yield "elliptic friction cones"
    if options.noslip_iterations:
        yield "the noslip solver"
    if options.disableactuator:
        yield "disabled actuator groups"
    flags = [
        (_Off, options.disableflags, _KNOWN_DISABLED, "off"),
        (_On, options.enableflags, _KNOWN_ENABLED, "on"),
    ]
    for kind, value, known, setting in flags:
        for name, bit in kind.__members__.items():
            if "_" in name and value & int(bit) and name.split("_", 1)[1] not in known:
                yield f"the {enum_name(kind, int(bit))} flag turned {setting}"


def _actuators(model: mujoco.MjModel) -> Iterable[str]:
    for index in range(len(model.actuator_trntype)):
        transmission = enum_name(mujoco.mjtTrn, model.actuator_trntype[index])
        if transmission not in ("joint", "jointinparent"):
            yield f"actuators with a {transmission} transmission"
        elif (joint := enum_name(mujoco.mjtJoint, model.jnt_type[model.actuator_trnid[index, 0]])) in (
            "ball",
            "free",
        ):
            yield f"actuators on {joint} joints"
        gain = enum_name(mujoco.mjtGain, model.actuator_gaintype[index])
        bias = enum_name(mujoco.mjtBias, model.actuator_biastype[index])
        yield from (f"{kind} actuators" for kind in (gain, bias) if kind not in ("fixed", "none", "affine"))


def _bodies(model: mujoco.MjModel) -> Iterable[str]:
    if model.nv == 0:
        yield "models without joints"
    if np.any((model.geom_type == mujoco.mjtGeom.mjGEOM_MESH) & (model.geom_contype != 0)):
        yield "mesh geoms that may collide"
    if any(np.any(np.ptp(np.sign(solref), axis=1) == 2) for solref in (model.jnt_solref, model.geom_solref)):
        yield "solref with mixed signs"
    two_sided = model.jnt_limited & (model.jnt_type != mujoco.mjtJoint.mjJNT_BALL)
    if np.any(two_sided & (np.ptp(model.jnt_range, axis=1) < 2 * model.jnt_margin)):
        yield "joint margins that overlap"


_CHECKS: tuple[Callable[[mujoco.MjModel], Iterable[str]], ...] = (_options, _actuators, _bodies)
