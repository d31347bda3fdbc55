"""From a robot's file, as its maker has it, to a scene in which the robot can walk."""

from typing import NamedTuple

import mujoco
import numpy as np

from jars.envs.robot import models
from jars.envs.walking.options import Options
from jars.errors import JarsError
from jars.physics.model import stance

# URDF says nothing of how to simulate. The rotors' inertia is this share of mass times width squared.
_TIMESTEP, _ARMATURE = 0.004, 3e-3


class Scene(NamedTuple):
    """A model that can still be edited, and lines that say what jars has added to it."""

    source: mujoco.MjSpec | mujoco.MjModel
    notes: tuple[str, ...] = ()


def read(path: str, options: Options) -> Scene:
    """Frees a welded base, and adds motors and a floor where the file has none."""
    if path.lower().endswith(".mjb"):
        return Scene(models.load(path))
    with models.reading(path):
        spec, is_urdf = models.spec_of(path)
        added = [*_untied(spec), *_freed(spec, is_urdf)]
        if is_urdf and options.controller == "network":
            added += _made_ready(spec)
        if not spec.actuators:
            models.add_motors(spec)
            # Where the file gives no effort, the motor has no limit.
            for motor in spec.actuators:
                motor.ctrlrange *= bool(spec.joint(motor.target).actfrcrange[1])
            added.append("a torque motor on each joint")
        model = spec.copy().compile()
    if not (stance.solid(model) & ~stance.moves(model)[model.geom_bodyid]).any():
        # Whatever the default class says, every shape that collides at all meets it.
        floor = spec.worldbody.add_geom(
            type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05], condim=3, group=0
        )
        floor.contype = floor.conaffinity = 2**31 - 1
        added.append("a level floor")
    return Scene(spec, (f"Added:     {'; '.join(added)}",) * bool(added))


def editable(scene: Scene, why: str) -> mujoco.MjSpec:
    """A copy of the scene's spec."""
    if not isinstance(scene.source, mujoco.MjSpec):
        raise JarsError(f"{why} needs the robot's MJCF or URDF file, and not a compiled model")
    return scene.source.copy()


def keep_apart(spec: mujoco.MjSpec) -> None:
    """No part that moves collides with another any more."""
    model = spec.copy().compile()
    moving = {model.geom(x).name for x in np.flatnonzero(stance.moves(model)[model.geom_bodyid])}
    for pair in list(spec.pairs):
        if {pair.geomname1, pair.geomname2} <= moving:
            spec.delete(pair)
    for geom in spec.geoms:
        if geom.contype or geom.conaffinity:
            geom.contype, geom.conaffinity = (1, 0) if _moves(geom.parent) else (0, 1)


def _moves(body: mujoco.MjsBody | None) -> bool:
    return body is not None and (bool(body.joints) or _moves(body.parent))


def _untied(spec: mujoco.MjSpec) -> list[str]:
    """A robot may be saved as it hangs from a gantry."""
    if not spec.equalities:
        return []
    model, ties = spec.copy().compile(), list(spec.equalities)
    for number in (found := tethers(model)):
        spec.delete(ties[number])
    names = (model.body(x).name or "a body" for x in found.values())
    return [f"freedom for {name}, which was tied to the world" for name in names]


def tethers(model: mujoco.MjModel) -> dict[int, int]:
    """The equalities that tie a free body, or one of its parts, to something fixed. Each with that body."""
    found, moves = {}, stance.moves(model)
    free = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    is_tie = (model.eq_type == mujoco.mjtEq.mjEQ_WELD) | (model.eq_type == mujoco.mjtEq.mjEQ_CONNECT)
    for number in np.flatnonzero(is_tie & model.eq_active0).tolist():
        ends = np.array([model.eq_obj1id[number], model.eq_obj2id[number]])
        ends = model.site_bodyid[ends] if model.eq_objtype[number] == mujoco.mjtObj.mjOBJ_SITE else ends
        if len(moving := ends[moves[ends]]) == 1 and model.body_rootid[moving[0]] in free:
            found[number] = int(moving[0])
    return found


def _freed(spec: mujoco.MjSpec, is_urdf: bool) -> list[str]:
    """The base is the body that carries the most joints, unless a free one carries enough for two legs."""
    bodies = sorted(spec.worldbody.bodies, key=lambda body: -len(body.find_all("joint")))
    free = [joint.parent for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
    if not bodies or bodies[0].joints or any(len(x.find_all("joint")) > 4 for x in free):
        return []
    # A root link of URDF may be a mere name, which leaves a body with no mass.
    spec.compiler.fusestatic |= is_urdf
    before, base = _joints_before(spec, bodies[0]), spec.compile().body(bodies[0].id) if spec.keys else None
    bodies[0].add_freejoint()
    for key in spec.keys:
        if base and len(key.qpos):
            key.qpos = np.insert(key.qpos, before, [*base.pos, *base.quat])
        key.qvel = []
    return [f"a free joint for {bodies[0].name or 'the base'}"]


def _joints_before(spec: mujoco.MjSpec, base: mujoco.MjsBody) -> int:
    """How many entries of `qpos` belong to the bodies ahead of this one."""
    earlier = spec.worldbody.bodies[: spec.worldbody.bodies.index(base)]
    joints = [joint for body in earlier for joint in body.find_all("joint")]
    sizes = {int(mujoco.mjtJoint.mjJNT_FREE): 7, int(mujoco.mjtJoint.mjJNT_BALL): 4}
    return sum(sizes.get(int(joint.type), 1) for joint in joints)


def _made_ready(spec: mujoco.MjSpec) -> list[str]:
    """As in the simulators that URDF is written for, the robot's parts do not collide with each other."""
    spec.option.timestep, spec.option.integrator = _TIMESTEP, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.compiler.balanceinertia, spec.compiler.boundmass, spec.compiler.boundinertia = True, 1e-4, 1e-9
    for body in spec.bodies:
        # Links that stand for sensors often have made-up inertias.
        xx, yy, zz, xy, xz, yz = body.fullinertia
        if np.isfinite(xx) and np.linalg.eigvalsh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])[0] < 1e-12:
            body.fullinertia = [*np.maximum([xx, yy, zz], 1e-9), 0, 0, 0]
    left_out = _without_unknown_meshes(spec)
    keep_apart(spec)
    model = spec.copy().compile()
    data = stance.pose(model)
    size = np.median(np.ptp(data.xanchor, axis=0)) if model.njnt else 0
    armature = float(f"{_ARMATURE * model.body_mass.sum() * size**2:.2g}")
    for joint in spec.joints:
        if joint.type == mujoco.mjtJoint.mjJNT_HINGE:
            joint.armature = joint.armature or armature
    return [f"an armature of {armature:g} kg m^2", "no collisions between its parts", *left_out]


def _without_unknown_meshes(spec: mujoco.MjSpec) -> list[str]:
    """MuJoCo reads no Collada. A robot walks as well without such a shape, unless a limb ends in it."""
    unknown = {mesh.name: mesh.file for mesh in spec.meshes if mesh.file.lower().endswith(".dae")}
    geoms = [x for x in spec.geoms if x.meshname in unknown]
    for geom in geoms:
        link = geom.parent
        while not link.joints and link.parent is not None:
            link = link.parent
        is_last = len(link.find_all("joint")) == len(link.joints)
        if is_last and not any(x.contype and x.meshname not in unknown for x in geom.parent.find_all("geom")):
            raise JarsError(
                f"MuJoCo cannot read {unknown[geom.meshname]}: save it as STL or OBJ, and name that file"
            )
    for part in (*geoms, *(mesh for mesh in spec.meshes if mesh.name in unknown)):
        spec.delete(part)
    return [f"no collisions for {len(geoms)} Collada meshes, which MuJoCo cannot read"] * bool(geoms)
