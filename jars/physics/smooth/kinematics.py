"""Where every body is, and how each degree of freedom moves it.

All vectors lie along the world's axes. Points are measured from their own tree's `origin`, which
travels with the tree's root, so float32 is as good 300 m from the world's origin as it is at it. Where
trees meet each other or the scenery, a root stands off its origin by the digits that the origin lacks.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import remainders, spatial
from jars.physics.model.frames import Frame
from jars.physics.model.reader import Joint, Model

_ZERO, _IDENTITY = np.zeros(3, np.float32), np.eye(3, dtype=np.float32)
# 4 pi, after which a quaternion repeats. The first two parts have 8 bits, so their multiples are exact.
_TWO_TURNS = (201 / 16, 253 / 65536, 4 * np.pi - 201 / 16 - 253 / 65536)


class Pose(NamedTuple):
    """Where the bodies are, for one `qpos`."""

    origin: jax.Array  # [nbody, 3], in the world; the same for all bodies of a tree
    position: jax.Array  # [nbody, 3]
    rotation: jax.Array  # [nbody, 3, 3]
    centre: jax.Array  # [nbody, 3], of mass
    axes: jax.Array  # [nv, 6], the motion that a unit of each joint velocity gives
    anchors: jax.Array  # [njnt, 3], in the world
    directions: jax.Array  # [njnt, 3]


class Motion(NamedTuple):
    """How the bodies move, for one `qvel`, as spatial vectors about each tree's origin."""

    velocity: jax.Array  # [nbody, 6]
    acceleration: jax.Array  # [nbody, 6], with no joint accelerating


class _Frame(NamedTuple):
    origin: Any
    position: Any
    rotation: Any


def pose(model: Model, qpos: jax.Array, fine: jax.Array | None = None) -> Pose:
    """Forward kinematics, as in `mj_kinematics`: places each body from its parent and its joints.

    With `fine`, the remainder of `qpos`, distances between trees keep their digits far from the origin.
    """
    bodies, frames, axes, mounts = model.bodies, [_Frame(_ZERO, _ZERO, _IDENTITY)], [], []
    for body in range(1, len(bodies.parent)):
        if is_root := bodies.parent[body] == 0:
            frame = _Frame(bodies.position[body], bodies.remainder[body], bodies.rotation[body])
        else:
            origin, position, rotation = frames[bodies.parent[body]]
            frame = _Frame(
                origin, position + rotation @ bodies.position[body], rotation @ bodies.rotation[body]
            )
        joints = [joint for joint in model.joints if joint.body == body]
        for joint in joints:
            # A root's leading slides move the origin. After any turn the origin has to stay put.
            is_root = is_root and joint.kind == "slide"
            mount, (frame, moved) = frame, _JOINTS[joint.kind](joint, frame, qpos, model.qpos0)
            mounts.append(frame._replace(rotation=_IDENTITY) if joint.kind == "free" else mount)
            if fine is not None and (is_root or joint.kind == "free"):
                frame, moved = _finely(joint, mount, frame, moved, qpos, model.qpos0, fine)
            elif is_root:
                frame = _Frame(frame.origin + frame.position, _ZERO, frame.rotation)
            axes.append(moved)
        frames.append(frame)
    origin, position, rotation = (jnp.stack(field) for field in zip(*frames, strict=True))
    centre = position + spatial.rotate(rotation, bodies.centre)
    mount = _Frame(*(jnp.stack(field).astype(qpos.dtype) for field in zip(*mounts, strict=True)))
    pivots, lines = (
        np.stack(field) for field in zip(*((x.position, x.axis) for x in model.joints), strict=True)
    )
    anchors = mount.origin + mount.position + spatial.rotate(mount.rotation, pivots)
    return Pose(
        origin,
        position,
        rotation,
        centre,
        jnp.concatenate(axes),
        anchors,
        spatial.rotate(mount.rotation, lines),
    )


def geom_centres(model: Model, where: Pose) -> tuple[jax.Array, jax.Array]:
    """For each geom a point in the world that float32 holds exactly, and its centre from there. [ngeom, 3]

    That point is its tree's origin. The world has none that is near all its geoms, so each has its own.
    """
    geoms = model.geoms
    own = geoms.position * (geoms.body[:, None] == 0) * model.options.minds_place
    offset = spatial.rotate(where.rotation[geoms.body], geoms.position - own + geoms.remainder)
    return where.origin[geoms.body] + own, where.position[geoms.body] + offset


def quaternions(model: Model, qpos: jax.Array, bodies: np.ndarray | None = None) -> jax.Array:
    """`xquat`, of all bodies or of one with its ancestors. A rotation matrix would not give the sign."""
    found = {0: jnp.array([1, 0, 0, 0], qpos.dtype)}
    for body in range(1, len(model.bodies.parent)) if bodies is None else bodies[1:]:
        found[body] = _product(found[model.bodies.parent[body]], model.bodies.quaternion[body])
        for joint in (joint for joint in model.joints if joint.body == body):
            if joint.kind == "free":
                found[body] = spatial.unit(qpos[joint.qpos + 3 : joint.qpos + 7])[0]
            elif joint.kind == "ball":
                found[body] = _product(found[body], spatial.unit(qpos[joint.qpos : joint.qpos + 4])[0])
            elif joint.kind == "hinge":
                found[body] = _hinged(found[body], qpos[joint.qpos], model.qpos0[joint.qpos], joint.axis)
    return jnp.stack(list(found.values()))


def quaternion(model: Model, qpos: jax.Array, body: int) -> jax.Array:
    """One body's `xquat`."""
    return quaternions(model, qpos, np.flatnonzero(model.bodies.lineage[body]))[-1]


_product = jax.jit(spatial.quaternion_product)


@jax.jit
def _hinged(turned: jax.Array, angle: jax.Array, rest: jax.Array, axis: jax.Array) -> jax.Array:
    half = (angle - rest) / 2
    return _product(turned, jnp.append(jnp.cos(half), jnp.sin(half) * axis))


def frame_point(where: Pose, frame: Frame) -> jax.Array:
    """Where a frame is, from its tree's origin."""
    return where.position[frame.body] + where.rotation[frame.body] @ frame.position


def frame_rotation(where: Pose, frame: Frame) -> jax.Array:
    """A frame's axes, as columns."""
    return where.rotation[frame.body] @ spatial.quaternion_matrix(jnp.asarray(frame.quaternion))


def frame_quaternion(model: Model, qpos: jax.Array, frame: Frame) -> jax.Array:
    """A frame's orientation, with the sign that MuJoCo gives it."""
    return spatial.quaternion_product(quaternion(model, qpos, frame.body), frame.quaternion)


def separating_dofs(model: Model, bodies: np.ndarray) -> np.ndarray:
    """For pairs of bodies [..., 2], the degrees of freedom that move each but not the other. [..., 2, nv]"""
    moved = model.bodies.dofs[bodies]
    return moved * (1 - moved[..., ::-1, :])


def with_mocap(model: Model, positions: jax.Array, quaternions: jax.Array) -> Model:
    """The model with its mocap bodies at these poses."""
    bodies, quaternions = model.bodies, spatial.unit(quaternions)[0]
    poses = {
        "position": positions,
        "quaternion": quaternions,
        "rotation": jax.vmap(spatial.quaternion_matrix)(quaternions),
    }
    moved: dict[str, Any] = {
        name: jnp.asarray(getattr(bodies, name), x.dtype).at[bodies.mocap].set(x) for name, x in poses.items()
    }
    return model._replace(bodies=bodies._replace(**moved))


def motion(model: Model, where: Pose, qvel: jax.Array) -> Motion:
    """Each body's velocity, and the acceleration that it has while no joint accelerates."""
    shares = where.axes * qvel[:, None]
    turning = spatial.cross_motion(model.dofs.carriers @ shares, shares)
    return Motion(model.bodies.dofs @ shares, model.bodies.dofs @ turning)


def point_acceleration(moving: Motion, bodies: np.ndarray, points: jax.Array) -> jax.Array:
    """The linear acceleration of points that are fixed to bodies, with no joint accelerating. [..., 3]"""
    velocity = spatial.motion_at(points, moving.velocity[bodies])
    linear = spatial.motion_at(points, moving.acceleration[bodies])[..., 3:]
    return linear + jnp.cross(velocity[..., :3], velocity[..., 3:])


def advance(
    model: Model, qpos: jax.Array, fine: jax.Array, displacement: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`qpos` and its remainder, moved by a velocity times a time."""
    parts, dof = [], 0
    for joint in model.joints:
        if joint.kind in ("free", "ball"):
            at, turn = (start + 3 * (joint.kind == "free") for start in (joint.qpos, joint.dof))
            parts.append(displacement[dof:turn])
            dof = turn + 3
            parts.append(spatial.quaternion_change(qpos[at : at + 4], displacement[turn:dof]))
    return remainders.add(qpos, fine, jnp.concatenate([*parts, displacement[dof:]]))


def unwound(model: Model, qpos: jax.Array, fine: jax.Array) -> jax.Array:
    """The same pose, with each wheel's whole turns taken off its angle, and its remainder put in."""
    limited = {joint.qpos for joint in model.limits.joints}
    wheels = np.array([x.qpos for x in model.joints if x.kind == "hinge" and x.qpos not in limited], np.int32)
    if not wheels.size:
        return qpos
    angle = qpos[wheels]
    count = jax.lax.round(angle * (1 / sum(_TWO_TURNS)), jax.lax.RoundingMethod.TO_NEAREST_EVEN)
    for part in _TWO_TURNS:
        angle -= count * part
    return qpos.at[wheels].set(angle + fine[wheels])


def displacement_rate(model: Model, displacement: jax.Array, qvel: jax.Array) -> jax.Array:
    """How fast the argument of `advance` changes at this velocity. It is `qvel` but for turns in space."""
    parts, dof = [], 0
    for joint in model.joints:
        if joint.kind in ("free", "ball"):
            start = joint.dof + 3 * (joint.kind == "free")
            turn = slice(start, start + 3)
            parts += [qvel[dof:start], _turn_rate(displacement[turn], qvel[turn])]
            dof = turn.stop
    return jnp.concatenate([*parts, qvel[dof:]])


def _turn_rate(turn: jax.Array, spin: jax.Array) -> jax.Array:
    """Bortz's equation for the rate of a rotation vector, taken the shorter way round."""
    # Near zero the closed form cancels, and a series takes over. The floor keeps derivatives finite there.
    whole = jnp.sqrt(jnp.maximum(spatial.dot(turn, turn), 0.25))
    angle = whole - 2 * np.pi * jnp.round(whole / (2 * np.pi))
    turn *= angle / whole
    square, half = spatial.dot(turn, turn), jnp.maximum(jnp.abs(angle), 0.5) / 2
    series = 1 / 12 + square * (1 / 720 + square / 30240)
    bend = jnp.where(square < 0.25, series, (1 - half * jnp.cos(half) / jnp.sin(half)) / (2 * half) ** 2)
    across = jnp.cross(turn, spin)
    return spin + across / 2 + bend * jnp.cross(turn, across)


def subtree_sums(model: Model, values: jax.Array) -> jax.Array:
    """For each body, the sum of its row and those of all its descendants. The world keeps its own."""
    totals = list(jnp.unstack(values))
    for body, parent in reversed(list(enumerate(model.bodies.parent))):
        if parent:
            totals[parent] = totals[parent] + totals[body]
    return jnp.stack(totals)


def _finely(
    joint: Joint,
    mount: _Frame,
    frame: _Frame,
    axes: jax.Array,
    qpos: jax.Array,
    qpos0: np.ndarray,
    fine: jax.Array,
) -> tuple[_Frame, jax.Array]:
    """A root's frame and axes after a joint that moves its origin, with what that lacks as its position."""
    if joint.kind == "free":
        rest = fine[joint.qpos : joint.qpos + 3]
        return frame._replace(position=rest), spatial.motion_at(-rest, axes)
    axis, (slid, lost) = (
        axes[0, 3:],
        remainders.exact_sum(qpos[joint.qpos], -jnp.asarray(qpos0[joint.qpos], qpos.dtype)),
    )
    origin, rest = remainders.exact_sum(jnp.asarray(mount.origin, qpos.dtype), axis * slid)
    return _Frame(origin, mount.position + rest + axis * (lost + fine[joint.qpos]), frame.rotation), axes


def _free(joint: Joint, frame: _Frame, qpos: jax.Array, qpos0: np.ndarray) -> tuple[_Frame, jax.Array]:
    rotation = spatial.quaternion_matrix(qpos[joint.qpos + 3 : joint.qpos + 7])
    axes = jnp.concatenate([spatial.join(_ZERO, _IDENTITY), spatial.join(rotation.T, _ZERO)])
    return _Frame(qpos[joint.qpos : joint.qpos + 3], _ZERO, rotation), axes


def _slide(joint: Joint, frame: _Frame, qpos: jax.Array, qpos0: np.ndarray) -> tuple[_Frame, jax.Array]:
    axis = frame.rotation @ joint.axis
    position = frame.position + axis * (qpos[joint.qpos] - qpos0[joint.qpos])
    return frame._replace(position=position), spatial.join(_ZERO, axis)[None]


def _hinge(joint: Joint, frame: _Frame, qpos: jax.Array, qpos0: np.ndarray) -> tuple[_Frame, jax.Array]:
    angle = qpos[joint.qpos] - qpos0[joint.qpos]
    rotation = frame.rotation @ spatial.turn(joint.axis, jnp.cos(angle), jnp.sin(angle))
    return _turned(frame, rotation, joint.position, (frame.rotation @ joint.axis)[None])


def _ball(joint: Joint, frame: _Frame, qpos: jax.Array, qpos0: np.ndarray) -> tuple[_Frame, jax.Array]:
    rotation = frame.rotation @ spatial.quaternion_matrix(qpos[joint.qpos : joint.qpos + 4])
    return _turned(frame, rotation, joint.position, rotation.T)


@jax.jit  # traced once, however many joints there are
def _turned(
    frame: _Frame, rotation: jax.Array, pivot: jax.Array, axes: jax.Array
) -> tuple[_Frame, jax.Array]:
    anchor = frame.position + frame.rotation @ pivot
    return _Frame(frame.origin, anchor - rotation @ pivot, rotation), spatial.join(
        axes, jnp.cross(anchor, axes)
    )


_JOINTS = {"free": _free, "slide": _slide, "hinge": _hinge, "ball": _ball}
