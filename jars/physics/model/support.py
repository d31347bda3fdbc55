"""Names the features that a model uses, so that each engine can take only those that it gets right."""

from collections.abc import Callable, Iterable

import mujoco
import numpy as np

from jars.errors import NotSimulated
from jars.physics.model import versions

_Off, _On = mujoco.mjtDisableBit, mujoco.mjtEnableBit

# Flags that every engine honours, or that do not change a motion.
_HARMLESS_OFF = (
    *("CONTACT", "LIMIT", "GRAVITY", "FILTERPARENT", "REFSAFE", "EULERDAMP", "WARMSTART", "SENSOR"),
    *("MIDPHASE", "AUTORESET", "NATIVECCD", "MULTICCD", "ISLAND", "EQUALITY", "FRICTIONLOSS", "CONSTRAINT"),
    *("SPRING", "DAMPER", "ACTUATION", "CLAMPCTRL"),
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
    "plastic springs (springyield)": ["nplastic"],
    "capstan friction": ["ncap"],
}

_ENOUGH_FOR_PGS = 20

# What MJX is known to get right of all that the native engine lacks. It refuses some more by itself.
_MJX_TAKES = (
    *("gravity compensation by actuators", "muscle actuators"),
    "joint margins that overlap",
)


def check_native(model: mujoco.MjModel, of_contacts: Iterable[str], suits_mjx: bool) -> None:
    """Refuses a model by the names of all that the native engine lacks for it."""
    if lacking := list(dict.fromkeys([*features(model), *of_contacts])):
        way_out = (
            "--physics mujoco"
            if wrong_in_mjx(model) or not suits_mjx
            else '--physics mjx (physics="mjx"), or mujoco'
        )
        raise NotSimulated(f"native physics does not support {', '.join(lacking)}", way_out)


def wrong_in_mjx(model: mujoco.MjModel) -> list[str]:
    """The model's features that MJX ignores or is not known to simulate as MuJoCo does."""
    wrong = [name for name in dict.fromkeys(features(model)) if name not in _MJX_TAKES]
    solrefs = np.vstack([model.geom_solref, model.jnt_solref, model.pair_solref, model.dof_solref])
    wrong += ["a solref with mixed signs"] * bool(np.any((solrefs[:, 0] > 0) != (solrefs[:, 1] > 0)))
    is_implicit = model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    native_only = {
        "actearly": model.actuator_actearly.any(),
        # It leaves out the time derivative of their Jacobians.
        "connect and weld equalities": _has_links(model),
        # It leaves them out of `cfrc_ext`, and so out of force and torque sensors.
        "spatial tendons that exert force": np.any(_spatial_tendons(model) & acting_tendons(model)),
        "position servos on a ball joint or an orientation": servo_periods(model).any(),
        "fluid forces under the implicitfast integrator": is_implicit
        and (model.opt.density or model.opt.viscosity),
        "loose bodies that are neither balls nor cubes under the implicitfast integrator": tumbling_joints(
            model
        ),
        # It keeps entries of the forces' derivative that MuJoCo drops.
        "damping between uncoupled joints under the implicitfast integrator": (
            is_implicit and _may_damp_across_limbs(model)
        ),
        # It damps them all the same.
        "damping actuators with a shared force limit under MuJoCo 4's implicitfast integrator": (
            is_implicit and versions.SHARED_LIMITS_END_DAMPING and _damps_within_shared_limits(model)
        ),
        "the spring or damper flag turned off": not is_on(model, "SPRING", "DAMPER"),
    }
    return wrong + [name for name, found in native_only.items() if found]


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


def mass_pattern(model: mujoco.MjModel) -> np.ndarray:
    """1 for the entries that MuJoCo keeps of the mass matrix. [nv, nv]"""
    lower = np.zeros((model.nv, model.nv), np.float32)
    for dof, (start, count) in enumerate(zip(model.M_rowadr, model.M_rownnz, strict=True)):
        lower[dof, model.M_colind[start : start + count]] = 1
    return np.maximum(lower, lower.T)


def tumbling_joints(model: mujoco.MjModel) -> list[int]:
    """The free joints of lone bodies with gyroscopic forces, if the integrator takes those implicitly."""

    def tumbles(body: int) -> bool:
        tree = model.body_rootid == body
        is_round = np.ptp(model.body_inertia[body]) < 1e-9 * model.body_inertia[body, 0]
        is_balanced = is_round and tree.sum() == 1 and np.abs(model.body_ipos[body]).max() < 1e-12
        return model.body_dofnum[tree].sum() == 6 and not is_balanced

    if model.opt.integrator != mujoco.mjtIntegrator.mjINT_IMPLICITFAST:
        return []
    free = np.flatnonzero(model.jnt_type == mujoco.mjtJoint.mjJNT_FREE).tolist()
    return [joint for joint in free if tumbles(model.jnt_bodyid[joint])]


def servo_periods(model: mujoco.MjModel) -> np.ndarray:
    """The length of a whole turn for each servo that MuJoCo sends the shorter way round, or else 0."""
    periods = np.zeros(len(model.actuator_trnid))
    states = ("none", "integrator", *("filter", "filterexact") * versions.FILTERS_GO_ROUND)
    for index, (target, reference) in enumerate(model.actuator_trnid):
        is_servo = (
            model.actuator_gaintype[index] == mujoco.mjtGain.mjGAIN_FIXED
            and model.actuator_biastype[index] == mujoco.mjtBias.mjBIAS_AFFINE
            and model.actuator_gainprm[index, 0] == -model.actuator_biasprm[index, 1]
            and enum_name(mujoco.mjtDyn, model.actuator_dyntype[index]) in states
        )
        kind, gear = enum_name(mujoco.mjtTrn, model.actuator_trntype[index]), model.actuator_gear[index]
        if is_servo and kind == "site" and reference >= 0 and not gear[:3].any():
            periods[index] = 2 * np.pi * np.linalg.norm(gear[3:])
        elif is_servo and kind.startswith("joint") and model.jnt_type[target] == mujoco.mjtJoint.mjJNT_BALL:
            periods[index] = 2 * np.pi * np.linalg.norm(gear[:3])
    return periods


def actuators_by_tendon(model: mujoco.MjModel) -> np.ndarray:
    """Whether each actuator pulls on each tendon. [ntendon, nu]"""
    pulls = model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON
    return pulls & (model.actuator_trnid[:, 0] == np.arange(model.ntendon)[:, None])


def acting_tendons(model: mujoco.MjModel) -> np.ndarray:
    """Whether each tendon can exert a force, by itself or through an actuator or an equality."""
    fields = ("limited", "stiffness", "damping", "frictionloss", "armature")
    coupled = model.eq_type == mujoco.mjtEq.mjEQ_TENDON
    is_coupled = np.isin(np.arange(model.ntendon), [model.eq_obj1id[coupled], model.eq_obj2id[coupled]])
    is_passive = np.any([getattr(model, f"tendon_{field}") for field in fields], axis=0)
    return is_passive | is_coupled | actuators_by_tendon(model).any(1)


def wrapping_tendons(model: mujoco.MjModel) -> np.ndarray:
    """Whether each tendon wraps around a geom."""
    straight = ("joint", "pulley", "site")
    wraps = np.array([enum_name(mujoco.mjtWrap, kind) not in straight for kind in model.wrap_type], bool)
    paths = zip(model.tendon_adr, model.tendon_num, strict=True)
    return np.array([wraps[start : start + count].any() for start, count in paths], bool)


def tendons_across_limbs(model: mujoco.MjModel) -> np.ndarray:
    """Whether each tendon spans joints of which neither hangs from the other."""
    rows = zip(model.ten_J_rowadr, model.ten_J_rownnz, strict=True)
    spans = (set(model.ten_J_colind[start : start + count]) for start, count in rows)
    return np.array([not dofs <= _chain(model, max(dofs, default=-1)) for dofs in spans], bool)


def actuators_across_limbs(model: mujoco.MjModel) -> np.ndarray:
    """The same for each actuator, through a tendon or between two sites."""
    across = actuators_by_tendon(model)[tendons_across_limbs(model)].any(0)
    has_reference = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_SITE) & (model.actuator_trnid[:, 1] >= 0)
    for index in np.flatnonzero(has_reference):
        bodies = model.body_weldid[model.site_bodyid[model.actuator_trnid[index]]]
        one, two = (_chain(model, model.body_dofadr[x] + model.body_dofnum[x] - 1) for x in bodies)
        across[index] = bool(one - two and two - one)
    return across


def _chain(model: mujoco.MjModel, dof: int) -> set[int]:
    """A degree of freedom and those that it hangs from."""
    return {dof} | _chain(model, model.dof_parentid[dof]) if dof >= 0 else set()


def _spatial_tendons(model: mujoco.MjModel) -> np.ndarray:
    return model.wrap_type[model.tendon_adr] != mujoco.mjtWrap.mjWRAP_JOINT


def _has_links(model: mujoco.MjModel) -> bool:
    return any(enum_name(mujoco.mjtEq, kind) in ("connect", "weld") for kind in model.eq_type)


def _may_damp_across_limbs(model: mujoco.MjModel) -> bool:
    """Whether a damper or a servo may couple two degrees of freedom that the mass matrix does not."""
    damps = (model.actuator_gainprm[:, 2] != 0) | (model.actuator_biasprm[:, 2] != 0)
    damped = (model.tendon_damping != 0) | (actuators_by_tendon(model) & damps).any(1)
    rows = zip(model.ten_J_rowadr[damped], model.ten_J_rownnz[damped], strict=True)
    spans, coupled = [model.ten_J_colind[start : start + count] for start, count in rows], mass_pattern(model)
    for kind, target in zip(model.actuator_trntype[damps], model.actuator_trnid[damps, 0], strict=True):
        if kind == mujoco.mjtTrn.mjTRN_SITE:
            return True
        if enum_name(mujoco.mjtTrn, kind).startswith("joint"):
            spans.append(np.flatnonzero(model.dof_jntid == target))
    return not all(coupled[np.ix_(dofs, dofs)].all() for dofs in spans)


def _damps_within_shared_limits(model: mujoco.MjModel) -> bool:
    damps = (model.actuator_gainprm[:, 2] != 0) | (model.actuator_biasprm[:, 2] != 0)
    return bool(damps.any() and (model.jnt_actfrclimited.any() or model.tendon_actfrclimited.any()))


def _options(model: mujoco.MjModel) -> Iterable[str]:
    options = model.opt
    integrator = enum_name(mujoco.mjtIntegrator, options.integrator)
    if integrator not in ("euler", "rk4", "implicitfast"):
        yield f"the {integrator} integrator"
    if options.noslip_iterations:
        yield "the noslip solver"
    # Newton's method stands in for it, which is only right where it converges.
    if options.solver == mujoco.mjtSolver.mjSOL_PGS and options.iterations < _ENOUGH_FOR_PGS:
        yield f"the PGS solver with under {_ENOUGH_FOR_PGS} iterations"
    if versions.MIXES_BY_OPTIONS and options.solmix != mujoco.mjtSolMix.mjSOLMIX_AVERAGE:
        yield f'solmix="{enum_name(mujoco.mjtSolMix, options.solmix)}"'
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


def _actuators(model: mujoco.MjModel) -> Iterable[str]:
    for index, kind in enumerate(model.actuator_trntype):
        if (transmission := enum_name(mujoco.mjtTrn, kind)) not in (
            "joint",
            "jointinparent",
            "tendon",
            "site",
        ):
            yield f"actuators with a {transmission} transmission"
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
    kinds = (enum_name(mujoco.mjtEq, kind) for kind in model.eq_type)
    yield from (f"{x} equality constraints" for x in kinds if x not in ("joint", "tendon", "connect", "weld"))
    two_sided = model.jnt_limited & (model.jnt_type != mujoco.mjtJoint.mjJNT_BALL)
    if np.any(two_sided & (np.ptp(model.jnt_range, axis=1) < 2 * model.jnt_margin)):
        yield "joint margins that overlap"
    # There MuJoCo's derivative of a Jacobian, which only these use, is not the true one.
    is_followed = (model.jnt_type[:-1] == mujoco.mjtJoint.mjJNT_BALL) & (np.diff(model.jnt_bodyid) == 0)
    if is_followed.any() and (_has_links(model) or np.any(model.tendon_armature * _spatial_tendons(model))):
        yield "a slide after a ball joint in one body, with a connect, a weld or a spatial tendon's armature"


def _tendons(model: mujoco.MjModel) -> Iterable[str]:
    if np.any(wrapping_tendons(model) & acting_tendons(model)):
        yield "tendon wrapping"
    if np.any(model.tendon_limited & (np.ptp(model.tendon_range, axis=1) < 2 * model.tendon_margin)):
        yield "tendon margins that overlap"
    shortest, longest = model.tendon_lengthspring.T
    is_cable = _spatial_tendons(model) & (shortest == 0) & (longest > 0) & versions.HAS_CABLES
    # With a plain spring alone, a cable pulls as any tendon does.
    if np.any(is_cable & ((model.tendon_damping != 0) | (model.tendon_stiffness < 0))):
        yield "damped cables (spatial tendons with a springlength from 0)"
    is_implicit = model.opt.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    is_explicit = tendons_across_limbs(model) & versions.DAMPING_ACROSS_LIMBS_IS_EXPLICIT
    if is_implicit and model.tendon_damping[is_explicit].any():
        yield "tendon damping across limbs under MuJoCo 4's implicitfast integrator"


_CHECKS: tuple[Callable[[mujoco.MjModel], Iterable[str]], ...] = (_options, _actuators, _bodies, _tendons)
