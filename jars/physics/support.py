"""Names the features that a model uses, so that each engine can take only those that it gets right."""

import functools
from collections.abc import Callable, Iterable

import mujoco
import numpy as np

from jars.errors import JarsError

_Off, _On = mujoco.mjtDisableBit, mujoco.mjtEnableBit

# Flags that every engine honours, or that do not change a motion.
_HARMLESS_OFF = (
    *("CONTACT", "LIMIT", "GRAVITY", "FILTERPARENT", "REFSAFE", "EULERDAMP", "WARMSTART", "SENSOR"),
    *("MIDPHASE", "AUTORESET", "NATIVECCD", "MULTICCD", "ISLAND", "EQUALITY", "FRICTIONLOSS", "CONSTRAINT"),
)
_HARMLESS_ON = ("ENERGY", "FWDINV", "INVDISCRETE")

# A feature is in use where any of these model fields is not zero.
_FIELDS = {
    "flexes": ["nflex"],
    "plugins": ["nplugin"],
    "gravity compensation by actuators": ["jnt_actgravcomp"],
    "polynomial stiffness or damping": [
        *("jnt_stiffnesspoly", "dof_dampingpoly", "tendon_stiffnesspoly", "tendon_dampingpoly"),
    ],
    "ellipsoid fluid forces": ["geom_fluid"],
    "adhesive geoms": ["geom_adhesion", "pair_adhesion"],
    "geom surface velocity": ["geom_surfacevel"],
    "actuator delays": ["actuator_delay"],
    "actuator armature or damping": ["actuator_armature", "actuator_damping", "actuator_dampingpoly"],
    "tendons that exert force": [
        *("tendon_limited", "tendon_stiffness", "tendon_damping", "tendon_frictionloss", "tendon_armature"),
    ],
    "tendon limits on actuator force": ["tendon_actfrclimited"],
}

# What MJX is known to get right, beyond all that the native engine does. It refuses some more by itself.
_MJX_TAKES = (
    *(f"{kind} equality constraints" for kind in ("connect", "weld", "tendon")),
    *(f"actuators with a {kind} transmission" for kind in ("site", "spatial tendon")),
    *(f"actuators on {kind} joints" for kind in ("ball", "free")),
    *(f"the {name} flag turned off" for name in ("clampctrl", "actuation")),
    *("gravity compensation by actuators", "tendons that exert force", "tendon limits on actuator force"),
    *("muscle actuators", "elliptic friction cones", "joint margins that overlap"),
)


def check_native(model: mujoco.MjModel, of_contacts: Iterable[str]) -> None:
    """Refuses a model by the names of all that the native engine lacks for it."""
    if lacking := list(dict.fromkeys([*features(model), *of_contacts])):
        way_out = "--physics mujoco" if wrong_in_mjx(model) else '--physics mjx (physics="mjx"), or mujoco'
        raise JarsError(f"native physics does not support {', '.join(lacking)}; use {way_out}")


def wrong_in_mjx(model: mujoco.MjModel) -> list[str]:
    """The model's features that MJX ignores or is not known to simulate as MuJoCo does."""
    wrong = [name for name in dict.fromkeys(features(model)) if name not in _MJX_TAKES]
    solrefs = np.vstack([model.geom_solref, model.jnt_solref, model.pair_solref, model.dof_solref])
    wrong += ["a solref with mixed signs"] * bool(np.any((solrefs[:, 0] > 0) != (solrefs[:, 1] > 0)))
    return wrong + ["actearly"] * bool(model.actuator_actearly.any())


def features(model: mujoco.MjModel) -> list[str]:
    """What a model uses that the native engine lacks, but for its contacts, which `pairs` checks."""
    found = [name for name, fields in _FIELDS.items() if any(np.any(getattr(model, f, 0)) for f in fields)]
    return found + [name for check in _CHECKS for name in check(model)]


def enum_name(kind: type, value: int) -> str:
    """A value of one of MuJoCo's enums as MJCF spells it, such as "hinge"."""
    return kind(value).name.split("_", 1)[1].lower()


def is_on(model: mujoco.MjModel, *flags: str) -> bool:
    """Whether none of these flags is disabled."""
    return not any(model.opt.disableflags & getattr(_Off, f"mjDSBL_{flag}") for flag in flags)


def _options(model: mujoco.MjModel) -> Iterable[str]:
    options = model.opt
    integrator = enum_name(mujoco.mjtIntegrator, options.integrator)
    if integrator not in ("euler", "rk4", "implicitfast"):
        yield f"the {integrator} integrator"
    if integrator == "implicitfast" and (options.density or options.viscosity):
        yield "fluid forces under the implicitfast integrator"
    if integrator == "implicitfast" and any(map(functools.partial(_tumbles, model), range(model.nbody))):
        yield "loose bodies that are neither balls nor cubes under the implicitfast integrator"
    if options.cone != mujoco.mjtCone.mjCONE_PYRAMIDAL:
        yield "elliptic friction cones"
    if options.noslip_iterations:
        yield "the noslip solver"
    if options.disableactuator:
        yield "disabled actuator groups"
    flags = [
        (_Off, options.disableflags, _HARMLESS_OFF, "off"),
        (_On, options.enableflags, _HARMLESS_ON, "on"),
    ]
    for kind, value, known, setting in flags:
        for name, bit in kind.__members__.items():
            if "_" in name and value & int(bit) and name.split("_", 1)[1] not in known:
                yield f"the {enum_name(kind, int(bit))} flag turned {setting}"


def _tumbles(model: mujoco.MjModel, body: int) -> bool:
    """Whether it is a lone free body with gyroscopic forces, which `implicitfast` takes implicitly."""
    tree = model.body_rootid == body
    if not model.body_dofnum[body] == model.body_dofnum[tree].sum() == 6:
        return False
    is_round = np.ptp(model.body_inertia[body]) < 1e-9 * model.body_inertia[body, 0]
    return not (is_round and tree.sum() == 1 and np.abs(model.body_ipos[body]).max() < 1e-12)


def _actuators(model: mujoco.MjModel) -> Iterable[str]:
    for index, target in enumerate(model.actuator_trnid[:, 0]):
        transmission = enum_name(mujoco.mjtTrn, model.actuator_trntype[index])
        if transmission == "tendon":
            if model.wrap_type[model.tendon_adr[target]] != mujoco.mjtWrap.mjWRAP_JOINT:
                yield "actuators with a spatial tendon transmission"
        elif transmission not in ("joint", "jointinparent"):
            yield f"actuators with a {transmission} transmission"
        elif (joint := enum_name(mujoco.mjtJoint, model.jnt_type[target])) in ("ball", "free"):
            yield f"actuators on {joint} joints"
        kinds = (
            enum_name(mujoco.mjtGain, model.actuator_gaintype[index]),
            enum_name(mujoco.mjtBias, model.actuator_biastype[index]),
            enum_name(mujoco.mjtDyn, model.actuator_dyntype[index]),
        )
        plain = ("fixed", "none", "affine", "integrator", "filter", "filterexact")
        yield from (f"{kind} actuators" for kind in kinds if kind not in plain)


def _bodies(model: mujoco.MjModel) -> Iterable[str]:
    if model.nv == 0:
        yield "models without joints"
    yield from (
        f"{enum_name(mujoco.mjtEq, kind)} equality constraints"
        for kind in model.eq_type
        if kind != int(mujoco.mjtEq.mjEQ_JOINT)
    )
    two_sided = model.jnt_limited & (model.jnt_type != mujoco.mjtJoint.mjJNT_BALL)
    if np.any(two_sided & (np.ptp(model.jnt_range, axis=1) < 2 * model.jnt_margin)):
        yield "joint margins that overlap"


_CHECKS: tuple[Callable[[mujoco.MjModel], Iterable[str]], ...] = (_options, _actuators, _bodies)
