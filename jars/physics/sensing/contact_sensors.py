"""Touch and contact sensors: what a model asks of each, and its reading."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars._base import buffers
from jars._base.types import PyTree
from jars.physics import active, spatial
from jars.physics.collision import contacts
from jars.physics.collision.shapes.closed_form import choose
from jars.physics.model import support

KINDS = ("touch", "contact")
_FIELDS = ("found", "force", "torque", "dist", "pos", "normal", "tangent")
_REDUCTIONS = ("none", "mindist", "maxforce", "netforce")


class Filter(NamedTuple):
    """The contacts that a sensor sees, and what it reports of them."""

    sides: np.ndarray  # [2, ngeom], the geoms that may be its first and its second
    fields: tuple[str, ...]
    reduction: str  # for a touch sensor, the shape of its site
    size: np.ndarray  # [3], of a touch sensor's site


class Touching(NamedTuple):
    """The solved contacts of one `Pairs`."""

    pairs: Any
    found: Any  # its `Contacts`
    group: Any


def lacking(model: mujoco.MjModel, index: int) -> list[str]:
    """A name for this sensor, if the engine cannot compute it."""
    _, fields, reduction, *_ = read(model, index)
    if not fields:
        return [f"touch on a {reduction} site"] * (reduction == "mesh")
    summary = {"none": {"found"}, "netforce": {"found", "force"}}.get(reduction, set(_FIELDS))
    problems = {
        "contact within a site": model.sensor_objtype[index] == mujoco.mjtObj.mjOBJ_SITE,
        "contact with several slots": model.sensor_intprm[index, 2] != 1,
        f"contact with reduce={reduction} for more than {' and '.join(sorted(summary))}": set(fields)
        - summary,
    }
    return [name for name, found in problems.items() if found]


def read(model: mujoco.MjModel, index: int) -> Filter:
    """The settings of one touch or contact sensor."""

    def geoms(kind: int, number: int) -> np.ndarray:
        name, bodies = support.enum_name(mujoco.mjtObj, kind), model.geom_bodyid
        while name == "xbody" and (bodies > number).any():
            bodies = np.where(bodies > number, model.body_parentid[bodies], bodies)
        chosen = {"geom": np.arange(model.ngeom), "body": bodies, "xbody": bodies}
        return chosen[name] == number if name in chosen else np.ones(model.ngeom, bool)

    number, (mask, reduction, _) = int(model.sensor_objid[index]), model.sensor_intprm[index, :3]
    second = geoms(model.sensor_reftype[index], model.sensor_refid[index])
    if model.sensor_type[index] == mujoco.mjtSensor.mjSENS_TOUCH:
        sides = np.stack([model.geom_bodyid == model.site_bodyid[number], second])
        shape = support.enum_name(mujoco.mjtGeom, model.site_type[number])
        return Filter(sides, (), shape, spatial.clean(model.site_size[number]))
    fields = tuple(name for bit, name in enumerate(_FIELDS) if mask >> bit & 1)
    sides = np.stack([geoms(model.sensor_objtype[index], number), second])
    return Filter(sides, fields, _REDUCTIONS[reduction], np.zeros(3, np.float32))


def touch(
    sensor: Filter, solved: list[Touching], qacc: jax.Array, point: jax.Array, rotation: jax.Array
) -> jax.Array:
    """The normal force of the contacts whose ray meets a site, which is placed from its tree's origin."""

    def pressure(shared: PyTree, contact: PyTree) -> jax.Array:
        (qacc, point, rotation), (sign, row, points, frame) = shared, contact
        start = (jnp.where(sign < 0, points[1], points[0]) - point) @ rotation
        hits = _ray_meets(sensor.reduction, sensor.size, start, sign * frame[0] @ rotation)
        return jnp.where(hits & (sign != 0), jnp.maximum(row.force(qacc)[0], 0), 0)

    total = jnp.zeros((), qacc.dtype)
    for (_, found, group), sign in _seen(sensor, solved):
        rows = (sign, group.rows, found.points, found.frame)
        wanted = found.touching & (sign != 0) if found.touching.ndim else found.touching
        total = active.add_active(pressure, total, (qacc, point, rotation), rows, wanted)
    return total


def contact(sensor: Filter, solved: list[Touching], qacc: jax.Array, origins: jax.Array) -> jax.Array:
    """A contact sensor's one slot. `origins` is that of each body's tree."""
    count, force = jnp.zeros((), qacc.dtype), jnp.zeros(3, qacc.dtype)
    best, chosen = (
        jnp.inf,
        {"force": force, "torque": force, "dist": count} | dict.fromkeys(_FIELDS[4:], force),
    )

    def report(shared: PyTree, contact: PyTree) -> PyTree:
        (qacc, origins), (sign, body, row, pushes, distance, points, frame) = shared, contact
        local = row.force(qacc) if pushes is None else jnp.where(pushes, row.force(qacc), 0)
        wrench = jnp.pad(local, (0, 6 - len(local))).reshape(2, 3)
        # Turned round, the frame stays right-handed, so only its last axis keeps its direction.
        turned = wrench * jnp.array([1, 1, sign])
        values = (*turned, distance, origins[body] + points[1], sign * frame[0], sign * _tangent(frame))
        net = sign * wrench[0, : len(frame)] @ frame
        rank = distance if sensor.reduction == "mindist" else -wrench[0] @ wrench[0]
        return dict(zip(_FIELDS[1:], values, strict=True)), net, jnp.where(sign != 0, rank, jnp.inf)

    for (pairs, found, group), sign in _seen(sensor, solved):
        count = active.add_active(lambda _, sign: jnp.abs(sign), count, (), sign, found.detected)
        if sensor.fields == ("found",):
            continue
        # In a list, a contact that is only detected has no stiffness.
        pushes, wanted = (
            (found.touching, found.detected & (sign != 0)) if found.touching.ndim else (None, found.detected)
        )
        rows = (sign, found.of_entries(pairs.bodies[:, 1]), group.rows, pushes, *found[1:4])
        values, net, rank = active.map_active(report, (qacc, origins), rows, wanted)
        force = active.add_active(lambda _, net: net, force, (), net, wanted)
        least, first = active.least_active(rank, wanted)
        chosen = choose(least < best, buffers.read(values, first), chosen)
        best = jnp.minimum(best, least)  # type: ignore[assignment]
    chosen |= {"found": count} | ({"force": force} if sensor.reduction == "netforce" else {})
    return jnp.concatenate([jnp.ravel(chosen[name]) for name in sensor.fields])


def _tangent(frame: jax.Array) -> jax.Array:
    return frame[1] if len(frame) > 1 else contacts.frames(frame, None, spatial.TINY)[0, 1]


def _seen(sensor: Filter, solved: list[Touching]) -> Iterator[tuple[Touching, jax.Array]]:
    """For each contact: 1 if the sensor sees it, -1 if it does with the geoms exchanged, and else 0."""
    for touching in solved:
        first, second = touching.pairs.geoms.T
        straight, turned = (
            sensor.sides[0, a] & sensor.sides[1, b] for a, b in ((first, second), (second, first))
        )
        sign = np.where(straight, 1, -1.0 * turned) if sensor.fields else np.where(turned, -1, 1.0 * straight)
        if sign.any():
            yield touching, touching.found.of_entries(jnp.asarray(sign, touching.found.distance.dtype))


def _ray_meets(shape: str, size: np.ndarray, start: jax.Array, direction: jax.Array) -> jax.Array:
    """Whether any point of a ray lies in a shape about the origin."""

    def within(axes: Any, radii: Any, height: float = 0.0) -> tuple[jax.Array, jax.Array]:
        """The stretch of the line that lies within `radii`, along these axes."""
        point, rate = (
            (start - np.asarray([0, 0, height], np.float32))[np.array(axes)] / radii,
            direction[np.array(axes)] / radii,
        )
        speed = jnp.maximum(rate @ rate, 1e-20)
        nearest = point - (middle := point @ rate / speed) * rate
        room = 1 - nearest @ nearest
        half = jnp.sign(room) * jnp.sqrt(jnp.abs(room) / speed)
        return -middle - half, half - middle

    def meet(*stretches: tuple[jax.Array, jax.Array]) -> jax.Array:
        enter, leave = (jnp.stack(ends) for ends in zip(*stretches, strict=True))
        return jnp.maximum(enter.max(), 0) <= leave.min()

    if shape == "box":
        return meet(*(within([axis], size[axis]) for axis in range(3)))
    if shape in ("sphere", "ellipsoid"):
        return meet(within(range(3), size if shape == "ellipsoid" else size[0]))
    hits = meet(within([0, 1], size[0]), within([2], size[1]))
    for end in (size[1], -size[1]) if shape == "capsule" else ():
        hits |= meet(within(range(3), size[0], end))
    return hits
