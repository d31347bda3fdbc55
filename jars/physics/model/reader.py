"""Reads a compiled MuJoCo model into NumPy constants, in the form that the engine's stages want.

Rotations are matrices, and rounding noise is set to zero: the lane compiler folds exact zeros and
ones, and that is what makes a planar robot cheap. Fields typed `Any` may be traced; see `fields`.
"""

from collections.abc import Container
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

from jars._base import precision
from jars.physics import remainders
from jars.physics.constraint import softness
from jars.physics.model import (
    cap_table,
    conditioning,
    equality_table,
    pairs,
    sensor_table,
    stance,
    support,
    tendon_table,
)
from jars.physics.smooth import actuators
from jars.physics.spatial import clean


class Options(NamedTuple):
    """The fields of `mjOption` that the engine honours."""

    timestep: float
    integrator: str  # "euler", "implicitfast" or "rk4"
    implicit_damping: bool
    gravity: np.ndarray  # [3]
    wind: np.ndarray  # [3]
    density: float
    viscosity: float
    magnetic: np.ndarray  # [3]
    impratio: float
    stiffness_ratio: float  # for this and the next, see `conditioning`
    least_compliance: float
    minds_place: bool  # whether anything depends on the last digits of where a tree is
    cap: cap_table.Cap | None  # None solves to convergence


class Bodies(NamedTuple):
    """The tree of bodies, and their inertias. Body 0 is the world."""

    parent: np.ndarray  # [nbody]
    root: np.ndarray  # [nbody], the child of the world that a body hangs from
    dofs: np.ndarray  # [nbody, nv], 1 where a degree of freedom moves the body
    lineage: np.ndarray  # [nbody, nbody], 1 for a body itself and those that it hangs from
    lightening: np.ndarray  # [nbody], `gravcomp`: the share of its weight that is taken off
    mocap: np.ndarray  # [nmocap], the bodies that `Data` places
    position: Any  # [nbody, 3], in the parent's frame
    remainder: np.ndarray  # [nbody, 3], what a root's position lacks, far from the origin
    quaternion: Any  # [nbody, 4]
    rotation: Any  # [nbody, 3, 3], the same as a matrix
    centre: Any  # [nbody, 3], of mass, in the body's frame
    principal_axes: np.ndarray  # [nbody, 3, 3], as columns
    mass: Any  # [nbody]
    # The principal moments are `round_inertia + extra_inertia`, and a capsule has only one extra.
    round_inertia: Any  # [nbody]
    extra_inertia: Any  # [nbody, 3]
    box: Any  # [nbody, 3], the sides of a box with the same mass and inertia
    inverse_weight: Any  # [nbody], MuJoCo's translational body_invweight0
    inverse_turning_weight: Any  # [nbody], and its rotational one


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
    coupled: np.ndarray  # [nv, nv], 1 for the entries that MuJoCo keeps of the mass matrix
    armature: Any  # [nv]
    damping: Any  # [nv]
    inverse_weight: Any  # [nv]


class Limits(NamedTuple):
    """The joints that have a range."""

    joints: tuple[Joint, ...]
    range: np.ndarray  # [limits, 2]
    margin: np.ndarray  # [limits]
    softness: softness.Softness


class Rubbing(NamedTuple):
    """The degrees of freedom with dry friction."""

    dofs: np.ndarray  # [rubbing]
    loss: Any  # [rubbing], the most force that it gives
    softness: softness.Softness


class Geoms(NamedTuple):
    """Collision shapes, in their bodies' frames."""

    body: np.ndarray  # [ngeom]
    position: np.ndarray  # [ngeom, 3]
    rotation: np.ndarray  # [ngeom, 3, 3]; its last column is a capsule's axis, or a plane's normal
    size: np.ndarray  # [ngeom, 3]
    remainder: np.ndarray  # [ngeom, 3], what the position of a geom of the world lacks, far from the origin


class Sites(NamedTuple):
    """Named points, in their bodies' frames."""

    body: np.ndarray  # [nsite]
    position: np.ndarray  # [nsite, 3]
    rotation: np.ndarray  # [nsite, 3, 3]


class Model(NamedTuple):
    """All that the engine needs of a MuJoCo model."""

    options: Options
    qpos0: Any  # [nq]
    qpos_spring: np.ndarray  # [nq]
    bodies: Bodies
    joints: tuple[Joint, ...]
    tumbling: tuple[Joint, ...]  # see `support.tumbling_joints`
    dofs: Dofs
    limits: Limits
    rubbing: Rubbing
    couplings: equality_table.Couplings  # between joints
    tendon_couplings: equality_table.Couplings
    links: tuple[equality_table.Link, ...]
    tendons: tendon_table.Tendons
    actuators: actuators.Actuators
    geoms: Geoms
    sites: Sites
    pairs: tuple[pairs.Pairs, ...]
    sensors: tuple[sensor_table.Sensor, ...]


def read(model: mujoco.MjModel, dropped: Container[tuple[int, int]] = ()) -> Model:
    """Raises `JarsError` if the model uses anything that the engine lacks. `dropped` pairs never collide."""
    contacts, lacking = pairs.read(model, dropped)
    support.check_native(model, lacking, suits_mjx=not pairs.wrong_in_mjx(model))
    joints = tuple(
        Joint(
            support.enum_name(mujoco.mjtJoint, model.jnt_type[i]),
            *(int(field[i]) for field in (model.jnt_bodyid, model.jnt_qposadr, model.jnt_dofadr)),  # type: ignore[arg-type]
            clean(model.jnt_pos[i]),
            clean(model.jnt_axis[i]),
            float(model.jnt_stiffness[i] * support.is_on(model, "SPRING")),
        )  # type: ignore[call-arg]
        for i in range(model.njnt)
    )
    links = equality_table.links(model)
    constants = Model(
        _options(model, *conditioning.measure(model, contacts, links)),
        clean(model.qpos0),
        clean(model.qpos_spring),
        _bodies(model),
        joints,
        tuple(joints[i] for i in support.tumbling_joints(model)),
        _dofs(model, joints),
        _limits(model, joints),
        _rubbing(model),
        equality_table.couplings(model, "joint"),
        equality_table.couplings(model, "tendon"),
        links,
        tendon_table.read(model),
        actuators.read(model),
        Geoms(
            model.geom_bodyid.copy(),
            clean(model.geom_pos),
            _matrices(model.geom_quat),
            clean(model.geom_size),
            _lost(model.geom_pos, model.geom_bodyid == 0),
        ),
        Sites(model.site_bodyid.copy(), clean(model.site_pos), _matrices(model.site_quat)),
        contacts,
        sensor_table.read(model),
    )
    return jax.tree.map(precision.narrowed, constants)


def _options(model: mujoco.MjModel, stiffness_ratio: float, least_compliance: float) -> Options:
    options = model.opt
    return Options(
        float(options.timestep),
        support.enum_name(mujoco.mjtIntegrator, options.integrator),
        support.is_on(model, "EULERDAMP", "DAMPER") and bool(model.dof_damping.any()),
        clean(options.gravity * support.is_on(model, "GRAVITY")),
        clean(options.wind),
        float(options.density * _has_passive_forces(model)),
        float(options.viscosity * _has_passive_forces(model)),
        clean(options.magnetic),
        float(options.impratio),
        stiffness_ratio,
        least_compliance,
        _minds_place(model),
        cap_table.read(model),
    )


def _minds_place(model: mujoco.MjModel) -> bool:
    """False for one robot on a level floor near the origin, whose kernel is then spared the work."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    scenery = ~stance.moves(model)[model.geom_bodyid] & stance.solid(model)
    is_level = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & (data.geom_xmat[:, 8] == 1)
    is_floor = is_level & (np.abs(data.geom_xpos[:, 2]) <= 1)
    ties = model.neq, model.nmocap, np.any(model.wrap_type == mujoco.mjtWrap.mjWRAP_SITE)
    references = np.any(model.sensor_refid >= 0), np.any(model.actuator_trnid[:, 1] >= 0)
    return bool(model.ntree > 1 or np.any(scenery & ~is_floor) or any(ties) or any(references))


def _lost(positions: np.ndarray, in_the_world: np.ndarray) -> np.ndarray:
    """What float32 drops of places far out in the world."""
    is_far = (np.abs(positions) > remainders.FAR) & in_the_world[:, None]
    return ((positions - positions.astype(np.float32)) * is_far).astype(np.float32)


def _has_passive_forces(model: mujoco.MjModel) -> bool:
    """With both springs and dampers off, MuJoCo drops fluid forces and gravity compensation too."""
    return support.is_on(model, "SPRING") or support.is_on(model, "DAMPER")


def box_like(mass: Any, moments: Any, numpy: Any = np) -> Any:
    """The sides of boxes with these masses and principal moments of inertia. [nbody, 3]"""
    squares = numpy.maximum(moments.sum(1, keepdims=True) - 2 * moments, mujoco.mjMINVAL)
    return numpy.sqrt(6 * squares / numpy.maximum(mass, mujoco.mjMINVAL)[:, None]) * (mass[:, None] > 0)


def _bodies(model: mujoco.MjModel) -> Bodies:
    mass, moments = model.body_mass, model.body_inertia
    median = np.median(moments, axis=1)
    extra = moments - median[:, None]
    extra[np.abs(extra) < 1e-9 * median[:, None]] = 0
    box = box_like(mass, moments)
    return Bodies(
        model.body_parentid.copy(),
        model.body_rootid.copy(),
        lineage(model.body_parentid)[:, model.dof_bodyid],
        lineage(model.body_parentid),
        clean(model.body_gravcomp * _has_passive_forces(model)),
        np.flatnonzero(model.body_mocapid >= 0),
        clean(model.body_pos),
        _lost(model.body_pos, (model.body_parentid == 0) & (model.body_mocapid < 0)),
        clean(model.body_quat),
        _matrices(model.body_quat),
        clean(model.body_ipos),
        _matrices(model.body_iquat),
        *(x.astype(np.float32) for x in (mass, median, extra, box, *model.body_invweight0.T)),
    )


def _dofs(model: mujoco.MjModel, joints: tuple[Joint, ...]) -> Dofs:
    ancestors = lineage(model.dof_parentid)
    carriers = ancestors - np.eye(model.nv, dtype=np.float32)
    for joint in joints:
        if joint.kind in ("ball", "free"):
            # The three axes turn together, and over all three their effects on each other cancel.
            first = joint.dof + 3 * (joint.kind == "free")
            carriers[first : first + 3, first : first + 3] = 0
    damping = model.dof_damping * support.is_on(model, "DAMPER")
    numbers = (x.astype(np.float32) for x in (model.dof_armature, damping, model.dof_invweight0))
    return Dofs(model.dof_bodyid.copy(), ancestors, carriers, support.mass_pattern(model), *numbers)


def _limits(model: mujoco.MjModel, joints: tuple[Joint, ...]) -> Limits:
    limited = np.flatnonzero(model.jnt_limited & support.is_on(model, "LIMIT", "CONSTRAINT"))
    return Limits(
        tuple(joints[i] for i in limited),
        clean(model.jnt_range[limited]),
        clean(model.jnt_margin[limited]),
        softness.read(model, model.jnt_solref[limited], model.jnt_solimp[limited]),
    )


def _rubbing(model: mujoco.MjModel) -> Rubbing:
    dofs = np.flatnonzero(model.dof_frictionloss * support.is_on(model, "FRICTIONLOSS", "CONSTRAINT"))
    soft = softness.read(model, model.dof_solref[dofs], model.dof_solimp[dofs])
    return Rubbing(dofs, clean(model.dof_frictionloss[dofs]), soft)


def lineage(parents: np.ndarray) -> np.ndarray:
    """Row i marks i and all its ancestors. Parents come before their children."""
    marks = np.eye(len(parents), dtype=np.float32)
    for child, parent in enumerate(parents):
        if 0 <= parent < child:
            marks[child] += marks[parent]
    return marks


def _matrices(quaternions: np.ndarray) -> np.ndarray:
    matrices = np.zeros((len(quaternions), 9))
    for matrix, quaternion in zip(matrices, quaternions, strict=True):
        mujoco.mju_quat2Mat(matrix, quaternion)
    return clean(matrices.reshape(-1, 3, 3))
