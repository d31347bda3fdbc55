"""The six tasks of the ARS paper as they were in 2018: Gymnasium's v4 tasks on the MuJoCo of that time."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs import foreign
from jars.envs.robot import models
from jars.envs.robot.task import Task
from jars.envs.tasks import gymnasium_v4

# Then both paid for their contacts, and Ant observed them.
_ARGUMENTS: dict[str, Any] = {"ant": {"use_contact_forces": True}, "humanoid": {"contact_cost_weight": 5e-7}}


def make(name: str, physics: str, options: Mapping[str, Any]) -> Task:
    """The task of this name, with the masses of 2018."""
    name = name.removesuffix("-v1")
    robot = gymnasium_v4.ROBOTS[name][0](**_ARGUMENTS.get(name, {}))
    task = dataclasses.replace(robot.task(), model=_model(robot.xml_file))
    if name != "humanoid":
        return task
    # It paid for the action as its motors clip it.
    return dataclasses.replace(
        task, reward=lambda before, action, after: task.reward(before, jnp.clip(action, -0.4, 0.4), after)
    )


def _model(file: str) -> mujoco.MjModel:
    with foreign.hushed(), models.quiet():
        spec = mujoco.MjSpec.from_file(str(models.gymnasium_file(file)))
        if file == "humanoid.xml":
            # Its hips differed.
            spec.joint("left_hip_y").range = [-120.0, 20.0]
        today = spec.compile()
        for geom in spec.geoms:
            # Two margins add today, and the larger counted then.
            if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:
                geom.margin = 0.0
        # Inertias come from each body's own record, which the loop below fills in.
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
        for body in spec.bodies[1:]:
            _set_old_inertia(body, today)
        return spec.compile()


def _set_old_inertia(body: mujoco.MjsBody, model: mujoco.MjModel) -> None:
    """Until MuJoCo 2.1.1 a capsule weighed as a cylinder, longer than its axis by one radius."""
    masses, centres, inertias = [], [], []
    for geom in body.geoms:
        radius, half_length, _ = model.geom_size[geom.id]
        if geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE:
            height = 2 * half_length + radius
            mass = geom.density * np.pi * radius**2 * height
            across, along = mass * (3 * radius**2 + height**2) / 12, mass * radius**2 / 2
        else:
            mass = geom.density * 4 / 3 * np.pi * radius**3
            across = along = 0.4 * mass * radius**2
        axis = np.zeros(3)
        mujoco.mju_rotVecQuat(axis, np.array([0.0, 0.0, 1.0]), model.geom_quat[geom.id])
        masses.append(mass)
        centres.append(model.geom_pos[geom.id])
        inertias.append(across * np.eye(3) + (along - across) * np.outer(axis, axis))

    centre = np.average(centres, axis=0, weights=masses)
    inertia = sum(
        own + mass * (offset @ offset * np.eye(3) - np.outer(offset, offset))
        for own, mass, offset in zip(inertias, masses, np.array(centres) - centre, strict=True)
    )
    body.explicitinertial = True
    body.mass, body.ipos = sum(masses), centre
    body.fullinertia = np.asarray(inertia)[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]]
