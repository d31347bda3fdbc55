"""Where a walking robot's model comes from: a user's file, or MuJoCo Playground's package."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco

from jars.envs import foreign, options
from jars.envs.robot import models
from jars.envs.walking import task
from jars.errors import JarsError, missing_extra
from jars.physics.model import stance

# Each robot's folder in Menagerie, and the options that it has unless others are given.
_OF_PLAYGROUND: dict[str, tuple[str, dict[str, Any]]] = {
    "go1": ("unitree_go1", {"limits": (1.0, 0.5, 1.0)}),
    # The file's gains, which on the robot are software, are too soft to hold its trunk up.
    "g1": ("unitree_g1", {"limits": (0.5, 0.2, 0.5), "keyframe": "knees_bent", "actuators": "motor"}),
}


def make(name: str, physics: str, typed: Mapping[str, Any]) -> task.Walk:
    """The joystick task for "go1", "g1" or the path of a model, with a user's options."""
    folder, defaults = _OF_PLAYGROUND.get(name, ("", {}))
    chosen = options.read(
        name, task.Options, {key: x for key, x in {**defaults, **typed}.items() if x is not None}
    )
    if not folder:
        model, notes = _on_a_floor(name)
        try:
            found = task.joystick(model, chosen)
        except JarsError as error:
            raise JarsError(f"{name}: {error}") from None
        return dataclasses.replace(found, summary=(*found.summary, *notes))
    found = task.joystick(_of_playground(name, None), chosen)
    meshes = menagerie() / folder / "assets"
    return dataclasses.replace(found, look=lambda: _of_playground(name, meshes if meshes.is_dir() else None))


def menagerie() -> Path:
    """Where MuJoCo Menagerie should be: at `MENAGERIE_ROOT`, or else where Playground downloads it to."""
    if root := os.environ.get("MENAGERIE_ROOT"):
        return Path(root).expanduser()
    return _playground("MuJoCo Menagerie") / "external_deps" / "mujoco_menagerie"


def _playground(user: str) -> Path:
    return foreign.folder("mujoco_playground", missing_extra(user, "playground"))


def _of_playground(name: str, meshes: Path | None) -> mujoco.MjModel:
    """The meshes are only for show, and are not in the package. With none, the collision shapes are shown."""
    scene = _playground(name) / "_src" / "locomotion" / name / "xmls" / "scene_mjx_feetonly_flat_terrain.xml"
    with foreign.hushed(), models.quiet():
        spec = mujoco.MjSpec.from_file(str(scene))
    for geom in list(spec.geoms) if meshes is None else ():
        if geom.meshname:
            spec.delete(geom)
        else:
            geom.group = 0
    for mesh in list(spec.meshes):
        if meshes is None:
            spec.delete(mesh)
        else:
            mesh.file = str(meshes.absolute() / Path(mesh.file).name)
    return models.load(spec)


def _on_a_floor(path: str) -> tuple[mujoco.MjModel, tuple[str, ...]]:
    """A robot's own file, unlike its scene, has no ground."""
    model = models.load(path)
    has_ground = (stance.solid(model) & ~stance.moves(model)[model.geom_bodyid]).any()
    is_free = (model.jnt_type == mujoco.mjtJoint.mjJNT_FREE).any()
    if has_ground or not is_free or not path.endswith(".xml"):
        return model, ()
    with foreign.hushed(), models.quiet():
        spec = mujoco.MjSpec.from_file(path)
    # Whatever the default class says, every shape that collides at all meets it.
    floor = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05], condim=3, group=0)
    floor.contype = floor.conaffinity = 2**31 - 1
    return models.load(spec), ("Ground:    the file has none, so a level floor is added",)
