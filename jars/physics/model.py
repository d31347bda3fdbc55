"""Reads a compiled MuJoCo model into NumPy constants, in the form that the engine's stages want.

Rotations are matrices, and rounding noise is set to zero: the lane compiler folds exact zeros and
ones, and that is what makes a planar robot cheap. Fields typed `Any` may be traced; see `randomize`.
"""

from typing import Any, NamedTuple

import mujoco
import numpy as np

from jars.physics import pairs, softness, support


class Options(NamedTuple):
    """The fields of `mjOption` that the engine honours."""

    timestep: float
    integrator: str  # "euler" or "rk4"
    implicit_damping: bool
    gravity: np.ndarray  # [3]
    wind: np.ndarray  # [3]
    density: float
    viscosity: float
    impratio: float


class Bodies(NamedTuple):
    """The tree of bodies, and their inertias. Body 0 is the world."""

    parent: np.ndarray  # [nbody]
    root: np.ndarray  # [nbody], the child of the world that a body hangs from
    dofs: np.ndarray  # [nbody, nv], 1 where a degree of freedom moves the body
    position: np.ndarray  # [nbody, 3], in the parent's frame
    rotation: np.ndarray  # [nbody, 3, 3]
    centre: np.ndarray  # [nbody, 3], of mass, in the body's frame
    principal_axes: np.ndarray  # [nbody, 3, 3], as columns
    mass: Any  # [nbody]
    # The principal moments are `round_inertia + extra_inertia`, and a capsule has only one extra.
    round_inertia: Any  # [nbody]
    extra_inertia: Any  # [nbody, 3]
    box: np.ndarray  # [nbody, 3], the sides of a box with the same mass and inertia
    inverse_weight: Any  # [nbody], MuJoCo's translational body_invweight0


class Joint(NamedTuple):
    """One joint."""

    kind: str  # "free", "ball", "slide" or "hinge"
    body: int
    qpos: int  # where its coordinates start
    dof: int
    position: np.ndarray  # [3], in the body's frame
    axis: np.ndarray  # [3]
    stiffness: float


class Dofs(NamedTuple):
    """The degrees of freedom, and how they hang from each other."""

    body: np.ndarray  # [nv]
    ancestors: np.ndarray  # [nv, nv], 1 for a degree of freedom itself and those nearer the root
    carriers: np.ndarray  # [nv, nv], 1 for those whose motion turns its axis
    armature: np.ndarray  # [nv]
    damping: np.ndarray  # [nv]
    inverse_weight: Any  # [nv]


class Limits(NamedTuple):
    """The joints that have a range."""

    joints: tuple[Joint, ...]
    range: np.ndarray  # [limits, 2]
    margin: np.ndarray  # [limits]
    softness: softness.Softness


class Actuators(NamedTuple):
    """Motors and servos on slides and hinges. Force is gain times control, plus bias."""

    qpos: np.ndarray  # [nu]
    dof: np.ndarray  # [nu]
    gear: Any  # [nu]
    gain: np.ndarray  # [nu, 3]: constant, and by length and by velocity
    bias: np.ndarray  # [nu, 3]
    control_range: np.ndarray  # [nu, 2], infinite where there is none
    force_range: np.ndarray  # [nu, 2]
    joint_force_range: np.ndarray  # [nv, 2], for the sum of those on one joint


class Geoms(NamedTuple):
    """Collision shapes, in their bodies' frames."""

    body: np.ndarray  # [ngeom]
    position: np.ndarray  # [ngeom, 3]
    axis: np.ndarray  # [ngeom, 3]: a capsule's axis, or a plane's normal
    radius: np.ndarray  # [ngeom]
    half_length: np.ndarray  # [ngeom]


class Sites(NamedTuple):
    """Named points, in their bodies' frames."""

    body: np.ndarray  # [nsite]
    position: np.ndarray  # [nsite, 3]


class Model(NamedTuple):
    """All that the engine needs of a MuJoCo model."""

    options: Options
    qpos0: np.ndarray  # [nq]
    qpos_spring: np.ndarray  # [nq]
    bodies: Bodies
    joints: tuple[Joint, ...]
    dofs: Dofs
    limits: Limits
    actuators: Actuators
    geoms: Geoms
    sites: Sites
    pairs: tuple[pairs.Pairs, ...]


def read(model: mujoco.MjModel) -> Model:
    """Raises `JarsError` if the model uses anything that the engine does not simulate."""
    support.refuse(support.unsupported(model))
    joints = tuple(
        Joint(
            support.enum_name(mujoco.mjtJoint, model.jnt_type[i]),
            *(int(field[i]) for field in (model.jnt_bodyid, model.jnt_qposadr, model.jnt_dofadr)),  # type: ignore[arg-type]
            _clean(model.jnt_pos[i]),
            _clean(model.jnt_axis[i]),
            float(model.jnt_stiffness[i]),
        )  # type: ignore[call-arg]
        for i in range(model.njnt)
    )
    dofs = _dofs(model, joints)
    geom_axes, sizes = _matrices(model.geom_quat)[:, :, 2], _clean(model.geom_size)
    return Model(
        _options(model),
        _clean(model.qpos0),
        _clean(model.qpos_spring),
        _bodies(model),
        joints,
        dofs,
        _limits(model, joints),
        _actuators(model),
        Geoms(model.geom_bodyid.copy(), _clean(model.geom_pos), geom_axes, sizes[:, 0], sizes[:, 1]),
        Sites(model.site_bodyid.copy(), _clean(model.site_pos)),
        pairs.read(model),
    )


def _options(model: mujoco.MjModel) -> Options:
    options = model.opt
    return Options(
        float(options.timestep),
        support.enum_name(mujoco.mjtIntegrator, options.integrator),
        _enabled(model, "EULERDAMP") and bool(model.dof_damping.any()),
        _clean(options.gravity * _enabled(model, "GRAVITY")),
        _clean(options.wind),
        float(options.density),
        float(options.viscosity),
        float(options.impratio),
    )


def _bodies(model: mujoco.MjModel) -> Bodies:
    mass, moments = model.body_mass, model.body_inertia
    median = np.median(moments, axis=1)
    extra = moments - median[:, None]
    extra[np.abs(extra) < 1e-9 * median[:, None]] = 0
    squares = np.maximum(moments.sum(1, keepdims=True) - 2 * moments, mujoco.mjMINVAL)
    box = np.sqrt(6 * squares / np.maximum(mass, mujoco.mjMINVAL)[:, None]) * (mass[:, None] > 0)
    return Bodies(
        model.body_parentid.copy(),
        model.body_rootid.copy(),
        _lineage(model.body_parentid)[:, model.dof_bodyid],
        _clean(model.body_pos),
        _matrices(model.body_quat),
        _clean(model.body_ipos),
        _matrices(model.body_iquat),
        *(x.astype(np.float32) for x in (mass, median, extra, box, model.body_invweight0[:, 0])),
    )


def _dofs(model: mujoco.MjModel, joints: tuple[Joint, ...]) -> Dofs:
    ancestors = _lineage(model.dof_parentid)
    carriers = ancestors - np.eye(model.nv, dtype=np.float32)
    for joint in joints:
        if joint.kind in ("ball", "free"):
            # The three axes turn together, and over all three their effects on each other cancel.
            first = joint.dof + 3 * (joint.kind == "free")
            carriers[first : first + 3, first : first + 3] = 0
    numbers = (x.astype(np.float32) for x in (model.dof_armature, model.dof_damping, model.dof_invweight0))
    return Dofs(model.dof_bodyid.copy(), ancestors, carriers, *numbers)


def _limits(model: mujoco.MjModel, joints: tuple[Joint, ...]) -> Limits:
    limited = np.flatnonzero(model.jnt_limited & _enabled(model, "LIMIT"))
    return Limits(
        tuple(joints[i] for i in limited),
        _clean(model.jnt_range[limited]),
        _clean(model.jnt_margin[limited]),
        softness.read(model, model.jnt_solref[limited], model.jnt_solimp[limited]),
    )


def _actuators(model: mujoco.MjModel) -> Actuators:
    joints, endless = model.actuator_trnid[:, 0], [-np.inf, np.inf]
    varies = (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_AFFINE)[:, None] | [True, False, False]
    biased = (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE)[:, None]
    on_joints = np.tile(endless, (model.nv, 1))
    limited = np.flatnonzero(model.jnt_actfrclimited)
    on_joints[model.jnt_dofadr[limited]] = model.jnt_actfrcrange[limited]
    return Actuators(
        model.jnt_qposadr[joints],
        model.jnt_dofadr[joints],
        _clean(model.actuator_gear[:, 0]),
        _clean(model.actuator_gainprm[:, :3] * varies),
        _clean(model.actuator_biasprm[:, :3] * biased),
        _clean(np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, endless)),
        _clean(np.where(model.actuator_forcelimited[:, None], model.actuator_forcerange, endless)),
        _clean(on_joints),
    )


def _enabled(model: mujoco.MjModel, flag: str) -> bool:
    return not model.opt.disableflags & getattr(mujoco.mjtDisableBit, f"mjDSBL_{flag}")


def _lineage(parents: np.ndarray) -> np.ndarray:
    """Row i marks i and all its ancestors. Parents come before their children."""
    lineage = np.eye(len(parents), dtype=np.float32)
    for child, parent in enumerate(parents):
        if 0 <= parent < child:
            lineage[child] += lineage[parent]
    return lineage


def _matrices(quaternions: np.ndarray) -> np.ndarray:
    matrices = np.zeros((len(quaternions), 9))
    for matrix, quaternion in zip(matrices, quaternions, strict=True):
        mujoco.mju_quat2Mat(matrix, quaternion)
    return _clean(matrices.reshape(-1, 3, 3))


def _clean(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < 1e-12, 0.0, values).astype(np.float32)
