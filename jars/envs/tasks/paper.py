"""The six tasks of the ARS paper as they were in 2018: Gymnasium's v4 tasks on the MuJoCo of that time."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.robot import models
from jars.envs.robot.task import Task
from jars.envs.tasks import gymnasium_v4, gymnasium_v5


def swimmer() -> Task:
    """Swimmer with the masses of 2018."""
    return dataclasses.replace(gymnasium_v4.swimmer(), model=_model("swimmer.xml"))


def halfcheetah() -> Task:
    """HalfCheetah with the masses of 2018."""
    return dataclasses.replace(gymnasium_v4.halfcheetah(), model=_model("half_cheetah.xml"))


def hopper() -> Task:
    """Hopper with the masses of 2018."""
    return dataclasses.replace(gymnasium_v4.hopper(), model=_model("hopper.xml"))


def walker2d() -> Task:
    """Walker2d with the masses of 2018."""
    return dataclasses.replace(gymnasium_v4.walker2d(), model=_model("walker2d.xml"))


def ant() -> Task:
    """The Ant of 2018, which observes its contact forces and pays for them."""
    return dataclasses.replace(gymnasium_v4.ant(use_contact_forces=True), model=_model("ant.xml"))


def humanoid() -> Task:
    """The Humanoid of 2018, which pays for its contacts, and has asymmetric hips."""

    def widen_left_hip(spec: mujoco.MjSpec) -> None:
        spec.joint("left_hip_y").range = [-120.0, 20.0]

    task = gymnasium_v4.paid_on_the_last_step(gymnasium_v5.humanoid())
    return dataclasses.replace(
        task,
        model=_model("humanoid.xml", widen_left_hip),
        observation=gymnasium_v4.humanoid_observation,
        reward=lambda before, action, after: task.reward(before, jnp.clip(action, -0.4, 0.4), after),
    )


def _model(file: str, edit: Callable[[mujoco.MjSpec], None] = lambda spec: None) -> mujoco.MjModel:
    with models.quiet():
        spec = mujoco.MjSpec.from_file(str(models.gymnasium_file(file)))
        edit(spec)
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
