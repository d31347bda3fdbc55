"""Where a walking robot's model comes from: a user's file, or MuJoCo Playground's package."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jars.envs import foreign, options
from jars.envs.robot import models
from jars.envs.walking import scene, task
from jars.envs.walking.options import Options
from jars.errors import JarsError, missing_extra


class _BuiltIn(NamedTuple):
    folder: str  # in Menagerie
    options: dict[str, Any]  # unless others are given
    push: float  # at `troubles: 1`


_OF_PLAYGROUND = {
    "go1": _BuiltIn("unitree_go1", {"limits": (1.0, 0.5, 1.0)}, 1.1),
    # The file's gains, which on the robot are software, are too soft to hold its trunk up.
    "g1": _BuiltIn(
        "unitree_g1", {"limits": (0.5, 0.2, 0.5), "keyframe": "knees_bent", "actuators": "motor"}, 0.55
    ),
}


def make(name: str, physics: str, typed: Mapping[str, Any]) -> task.Walk:
    """The joystick task for "go1", "g1" or the path of a model, with a user's options."""
    known = _OF_PLAYGROUND.get(name)
    # Playground has simplified its models already.
    wanted = {**known.options, "whole_model": True, **typed} if known else typed
    chosen = options.read(name, Options, {key: x for key, x in wanted.items() if x is not None})
    if not known:
        found = scene.read(name, chosen)
        try:
            return task.joystick(found, chosen)
        except JarsError as error:
            raise JarsError(f"{name}: {error}") from None
    walk = task.joystick(scene.Scene(_of_playground(name, None)), chosen, usual_push=known.push)

    def look() -> mujoco.MjModel:
        meshes = menagerie() / known.folder / "assets"
        spec = _of_playground(name, meshes if meshes.is_dir() else None)
        if chosen.bumps or chosen.slope:
            task.lay_ground(spec, walk.robot, chosen, np.array(walk.wiring["limits"], np.float32))
        return models.load(spec)

    return dataclasses.replace(walk, look=look)


def menagerie() -> Path:
    """Where MuJoCo Menagerie should be: at `MENAGERIE_ROOT`, or else where Playground downloads it to."""
    if root := os.environ.get("MENAGERIE_ROOT"):
        return Path(root).expanduser()
    return _playground("MuJoCo Menagerie") / "external_deps" / "mujoco_menagerie"


def _playground(user: str) -> Path:
    return foreign.folder("mujoco_playground", missing_extra(user, "playground"))


def _of_playground(name: str, meshes: Path | None) -> mujoco.MjSpec:
    """The meshes are only for show, and are not in the package. With none, the collision shapes are shown."""
    file = _playground(name) / "_src" / "locomotion" / name / "xmls" / "scene_mjx_feetonly_flat_terrain.xml"
    with foreign.hushed(), models.quiet():
        spec = mujoco.MjSpec.from_file(models.for_mujoco(file))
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
    return spec
