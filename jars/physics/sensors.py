"""`sensordata`, for the sensors of `sensor_table`."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import actuators, forces, inertia, kinematics, readings, sensor_table, spatial
from jars.physics.collision import Contacts
from jars.physics.integrators import Stage
from jars.physics.kinematics import Pose
from jars.physics.model import Model
from jars.physics.sensor_table import Frame, Sensor


def sense(
    model: Model,
    stage: Stage,
    where: Pose,
    contacts: list[Contacts],
    drive: actuators.Drive,
    external: jax.Array,
) -> jax.Array:
    """Every sensor's reading at a solved state. `external` is its `cfrc_ext`."""
    world = _World(model, stage, where, contacts, drive, external)
    values = [jnp.clip(jnp.ravel(world.read(x)), -x.cutoff, x.cutoff) for x in model.sensors or ()]
    return jnp.concatenate([jnp.zeros(0, stage.qvel.dtype), *values])


class _World:
    """Works out each derived quantity once, and only if a sensor needs it."""

    def __init__(
        self,
        model: Model,
        stage: Stage,
        where: Pose,
        contacts: list[Contacts],
        drive: Any,
        external: jax.Array,
    ) -> None:
        self.model, self.stage, self.where = model, stage, where
        self.contacts, self.drive, self.external = contacts, drive, external
        self.moving = kinematics.motion(model, where, stage.qvel)

    def read(self, sensor: Sensor) -> jax.Array:
        kind, target = sensor.kind, sensor.target
        if isinstance(target, Frame):
            return self._of_frame(kind, target, sensor.reference)
        if kind == "contact":
            both = zip(self.model.pairs, self.contacts, strict=True)
            counts = (found.detected[np.isin(pairs.geoms, target).all(1)].sum() for pairs, found in both)
            return jnp.asarray(sum(counts), self.stage.qvel.dtype)
        if kind == "subtreecom":
            return readings.of_bodies(self.model, self.where, self.stage.qvel)["subtree_com"][target]
        if kind == "subtreelinvel":
            inside = self.model.bodies.lineage[:, target] * self.model.bodies.mass
            return inside @ spatial.motion_at(self.where.centre, self.moving.velocity)[:, 3:] / inside.sum()
        lengths = actuators.lengths_and_speeds(self.model.actuators, self.stage.qpos, self.stage.qvel)
        fields = (self.stage.qpos, self.stage.qvel, self.drive.on_joints, *lengths, self.drive.force)
        return fields[sensor_table.OF_JOINTS.index(kind)][target]

    def _of_frame(self, kind: str, frame: Frame, reference: Frame | None) -> jax.Array:
        point, rotation, spin, drift = self._placed(frame)
        if kind in ("gyro", "velocimeter"):
            return (spin if kind == "gyro" else drift) @ rotation
        if kind == "accelerometer":
            linear = spatial.motion_at(point, self._acceleration[frame.body])[3:]
            return (linear + jnp.cross(spin, drift)) @ rotation
        if kind in ("force", "torque"):
            torque, force = jnp.split(self._from_parent[frame.body], 2)
            return (force if kind == "force" else torque - jnp.cross(point, force)) @ rotation
        if kind == "framequat":
            back = np.array([1, -1, -1, -1], np.float32)
            own = self._quaternion(frame)
            return spatial.quaternion_product(self._quaternion(reference) * back, own) if reference else own

        position, axes = self.where.origin[frame.body] + point, np.eye(3, dtype=np.float32)
        if reference:
            centre, axes, turning, moving = self._placed(reference)
            position = (self.where.origin[frame.body] - self.where.origin[reference.body]) + (point - centre)
            spin, drift = spin - turning, drift - moving - jnp.cross(turning, position)
        vectors = {"framepos": position, "framelinvel": drift, "frameangvel": spin}
        return (vectors[kind] if kind in vectors else rotation[:, "xyz".index(kind[5])]) @ axes

    def _placed(self, frame: Frame) -> tuple[Any, ...]:
        """A frame's point, its rotation, and its angular and linear velocity."""
        rotation = self.where.rotation[frame.body]
        point = self.where.position[frame.body] + rotation @ frame.position
        velocity = spatial.motion_at(point, self.moving.velocity[frame.body])
        return (
            point,
            rotation @ spatial.quaternion_matrix(jnp.asarray(frame.quaternion)),
            *jnp.split(velocity, 2),
        )

    def _quaternion(self, frame: Frame) -> jax.Array:
        return spatial.quaternion_product(
            kinematics.quaternion(self.model, self.stage.qpos, frame.body), frame.quaternion
        )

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
        needed = forces.bias(model, self.moving, bodies)
        needed += bodies.times(model.bodies.dofs @ (where.axes * self.stage.qacc[:, None]))
        middle = readings.subtree_centres(model, where)[model.bodies.root]
        external = self.external.at[:, :3].add(jnp.cross(middle, self.external[:, 3:]))
        return kinematics.subtree_sums(model, needed - external)
