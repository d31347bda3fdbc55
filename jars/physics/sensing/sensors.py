"""`sensordata`, for the sensors of `sensor_table`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.integrators import Stage
from jars.physics.model import sensor_table
from jars.physics.model.frames import Frame
from jars.physics.model.reader import Model
from jars.physics.model.sensor_table import Sensor
from jars.physics.problem import Problem
from jars.physics.sensing import contact_sensors, readings
from jars.physics.smooth import actuators, forces, inertia, kinematics


def sense(
    model: Model, stage: Stage, problem: Problem, drive: actuators.Drive, external: jax.Array
) -> jax.Array:
    """Every sensor's reading at a solved state. `external` is its `cfrc_ext`."""
    world = _World(model, stage, problem, drive, external)
    values = [jnp.clip(jnp.ravel(world.read(x)), -x.cutoff, x.cutoff) for x in model.sensors]
    return jnp.concatenate([jnp.zeros(0, stage.qvel.dtype), *values])


class _World:
    """Works out each derived quantity once, and only if a sensor needs it."""

    def __init__(
        self, model: Model, stage: Stage, problem: Problem, drive: actuators.Drive, external: jax.Array
    ) -> None:
        self.model, self.stage, self.problem, self.where = model, stage, problem, problem.where
        self.drive, self.external = drive, external
        self.moving = kinematics.motion(model, self.where, stage.qvel)

    def read(self, sensor: Sensor) -> jax.Array:
        kind, target = sensor.kind, sensor.target
        if isinstance(target, Frame):
            return self._of_frame(kind, target, sensor.reference)
        if isinstance(target, contact_sensors.Filter):
            return self._of_contacts(target, sensor.reference)
        if kind == "lacking":
            return jnp.zeros(target, self.stage.qvel.dtype)
        if kind in sensor_table.OF_SUBTREES:
            return self._of_subtree(kind, target)
        if kind in sensor_table.OF_LIMITS:
            return self._of_limit(kind, target)
        (qpos, qvel, *_), drive, paths = self.stage, self.drive, self.problem.paths
        if kind in sensor_table.OF_BALLS:
            return (
                spatial.unit(qpos[target : target + 4])[0]
                if kind == "ballquat"
                else qvel[target : target + 3]
            )
        if kind in sensor_table.OF_TENDONS:
            of_tendons = paths.length, paths.jacobian @ qvel, self.model.actuators.on_tendons @ drive.force
            return of_tendons[sensor_table.OF_TENDONS.index(kind)][target]
        fields = (qpos, qvel, drive.on_joints, drive.length, drive.speed, drive.force)
        return fields[sensor_table.OF_JOINTS.index(kind)][target]

    def _of_contacts(self, seen: contact_sensors.Filter, site: Frame | None) -> jax.Array:
        solved = list(
            map(contact_sensors.Touching, self.model.pairs, self.problem.contacts, self.problem.groups)
        )
        if site is None:
            return contact_sensors.contact(seen, solved, self.stage.qacc, self.where.origin)
        return contact_sensors.touch(seen, solved, self.stage.qacc, *self._placed(site)[:2])

    def _of_subtree(self, kind: str, body: int) -> jax.Array:
        model, where = self.model, self.where
        if kind == "subtreecom":
            return readings.of_bodies(model, where, self.stage.qvel)["subtree_com"][body]
        inside = model.bodies.lineage[:, body] * model.bodies.mass
        spin, drift = jnp.split(spatial.motion_at(where.centre, self.moving.velocity), 2, axis=1)
        if kind == "subtreelinvel":
            return inside @ drift / inside.sum()
        levers = (where.origin - where.origin[body]) + where.centre
        levers -= inside @ levers / jnp.maximum(inside.sum(), spatial.TINY)
        own = inertia.of_bodies(model, where.rotation, jnp.zeros_like(levers)).rotational
        return model.bodies.lineage[:, body] @ spatial.rotate(own, spin) + inside @ jnp.cross(levers, drift)

    def _of_limit(self, kind: str, target: int) -> jax.Array:
        """A limit's distance beyond its margin, its velocity or its force, or 0 while it is not active."""
        of_joint, (qpos, qvel, _, _, qacc, _) = kind.startswith("joint"), self.stage
        limits = self.model.limits if of_joint else self.model.tendons.limits
        joints = self.model.limits.joints
        owners = [joint.dof for joint in joints] if of_joint else list(self.model.tendons.limits.tendons)
        if target not in owners:
            return jnp.zeros((), qvel.dtype)
        index, group = (
            owners.index(target),
            self.problem.limits[0] if of_joint else self.problem.pulls[0].group,
        )
        row, is_active = jax.tree.map(lambda field: field[index], group[:2])
        if not kind.endswith("pos"):
            return jnp.where(is_active, row.jacobian @ qvel if kind.endswith("vel") else row.force(qacc), 0.0)
        low, high = limits.range[index]
        if of_joint and joints[index].kind == "ball":
            distance = (
                max(low, high) - spatial.unit(spatial.rotation_vector(qpos[joints[index].qpos :][:4]))[1]
            )
        else:
            value = qpos[joints[index].qpos] if of_joint else self.problem.paths.length[target]
            distance = jnp.minimum(value - low, high - value)
        return jnp.minimum(distance - limits.margin[index], 0.0)

    def _of_frame(self, kind: str, frame: Frame, reference: Frame | None) -> jax.Array:
        point, rotation, spin, drift = self._placed(frame)
        if kind in ("gyro", "velocimeter"):
            return (spin if kind == "gyro" else drift) @ rotation
        if kind == "magnetometer":
            return self.model.options.magnetic @ rotation
        if kind == "frameangacc":
            return self._acceleration[frame.body, :3]
        if kind in ("accelerometer", "framelinacc"):
            linear = spatial.motion_at(point, self._acceleration[frame.body])[3:] + jnp.cross(spin, drift)
            return linear @ rotation if kind == "accelerometer" else linear
        if kind in ("force", "torque"):
            torque, force = jnp.split(self._from_parent[frame.body], 2)
            return (force if kind == "force" else torque - jnp.cross(point, force)) @ rotation
        if kind == "framequat":
            own = self._quaternion(frame)
            return (
                spatial.quaternion_product(spatial.conjugate(self._quaternion(reference)), own)
                if reference
                else own
            )

        position, axes = self.where.origin[frame.body] + point, np.eye(3, dtype=np.float32)
        if reference:
            centre, axes, turning, moving = self._placed(reference)
            position = (self.where.origin[frame.body] - self.where.origin[reference.body]) + (point - centre)
            spin, drift = spin - turning, drift - moving - jnp.cross(turning, position)
        vectors = {"framepos": position, "framelinvel": drift, "frameangvel": spin}
        return (vectors[kind] if kind in vectors else rotation[:, "xyz".index(kind[5])]) @ axes

    def _placed(self, frame: Frame) -> tuple[Any, ...]:
        """A frame's point, its rotation, and its angular and linear velocity."""
        point = kinematics.frame_point(self.where, frame)
        velocity = spatial.motion_at(point, self.moving.velocity[frame.body])
        return point, kinematics.frame_rotation(self.where, frame), *jnp.split(velocity, 2)

    def _quaternion(self, frame: Frame) -> jax.Array:
        qpos = kinematics.unwound(self.model, self.stage.qpos, self.stage.fine)
        return kinematics.frame_quaternion(self.model, qpos, frame)

    @functools.cached_property
    def _acceleration(self) -> jax.Array:
        """Of each body, with gravity as the world accelerating upwards. MuJoCo leaves fixed ones at 0."""
        dofs, gravity = self.model.bodies.dofs, np.pad(self.model.options.gravity, (3, 0))
        moved = self.moving.acceleration + dofs @ (self.where.axes * self.stage.qacc[:, None])
        return moved - gravity * dofs.any(1, keepdims=True)

    @functools.cached_property
    def _from_parent(self) -> jax.Array:
        """The force with which each body's parent holds it, about its tree's origin."""
        model, where = self.model, self.where
        bodies = inertia.of_bodies(model, where.rotation, where.centre)
        needed = forces.bias(self.moving, bodies, model.options.gravity)
        needed += bodies.times(model.bodies.dofs @ (where.axes * self.stage.qacc[:, None]))
        middle = readings.subtree_centres(model, where)[model.bodies.root]
        external = self.external.at[:, :3].add(jnp.cross(middle, self.external[:, 3:]))
        return kinematics.subtree_sums(model, needed - external)
