"""What the report's player and the video both draw: a motion as rounded shapes, a floor and a camera.

Every geom becomes the convex hull of a few points, widened by a radius. That is exact for spheres, capsules
and boxes, close for the rest, and needs only one drawing routine.
"""

import itertools
from typing import NamedTuple

import mujoco
import numpy as np

from jars.viz.motion import Motion

ASPECT = 16 / 9

_TYPES = mujoco.mjtGeom
# MuJoCo's viewer hides the higher groups, where Menagerie has its collision shapes.
_SHOWN_GROUPS = 3
# The camera's distance in robot radii, and how much of the picture the robot may fill.
_DISTANCE, _FILL = 7.0, 0.74
_SMOOTHING_SECONDS = 0.6


class Shape(NamedTuple):
    """A geom as the convex hull of some points, widened by a radius."""

    body: int
    points: np.ndarray  # [n, 3], in the body's frame
    radius: float
    colour: np.ndarray  # [3], from 0 to 255


class Scene(NamedTuple):
    """A motion with its shapes, its floor and the camera that follows it."""

    motion: Motion
    shapes: list[Shape]
    floor: float | None  # its height
    tile: float  # the side of a floor tile
    targets: np.ndarray  # [frames, 3], where the camera looks
    axes: np.ndarray  # [3, 3], the camera's right, up and forward
    distance: float  # from the camera to its target
    zoom: float  # picture heights for one unit at the target


def scene_of(motion: Motion | None) -> Scene | None:
    """None where there is nothing that moves to draw."""
    if motion is None or not len(motion.poses):
        return None
    model = motion.model
    shapes = _shapes(model)
    moving = [shape for shape in shapes if shape.body]
    if not moving:
        return None
    points = np.concatenate([place(shape, motion.poses) for shape in moving], axis=1)
    margin = max(shape.radius for shape in moving)
    targets = _follow(points, margin, motion.seconds_a_frame)
    offsets = points - targets[:, None]
    radius = float(np.linalg.norm(offsets, axis=-1).max()) + margin

    # A robot that stays in the floor's plane is seen from above.
    width, depth, height = np.ptp(offsets, axis=(0, 1))
    axes = _axes(np.radians(55 if height < 0.15 * max(width, depth) else 16))
    seen = np.abs(offsets @ axes[:2].T).max(axis=(0, 1)) + margin
    zoom = _FILL / 2 / max(seen[0] / ASPECT, seen[1])
    planes = np.flatnonzero((model.geom_type == _TYPES.mjGEOM_PLANE) & ~model.geom_quat[:, 1:3].any(axis=1))
    floor = float(model.geom_pos[planes[0], 2]) if planes.size else None
    tile = 2.0 ** round(np.log2(radius / 2))
    return Scene(motion, shapes, floor, tile, targets, axes, _DISTANCE * radius, float(zoom))


def place(shape: Shape, poses: np.ndarray) -> np.ndarray:
    """The shape's points [..., n, 3] in the world, for poses [..., nbody, 7]."""
    pose = poses[..., shape.body, None, :]
    return pose[..., :3] + _rotate(pose[..., 3:], shape.points)


def _rotate(quaternion: np.ndarray, points: np.ndarray) -> np.ndarray:
    twist = 2 * np.cross(quaternion[..., 1:], points)
    return points + quaternion[..., :1] * twist + np.cross(quaternion[..., 1:], twist)


def _shapes(model: mujoco.MjModel) -> list[Shape]:
    """What MuJoCo's viewer shows, and the hidden collision shapes of a moving body that has no others."""
    found = {geom: shape for geom in range(model.ngeom) if (shape := _shape(model, geom)) is not None}
    shown = {geom for geom in found if model.geom_group[geom] < _SHOWN_GROUPS}
    # Bodies that are welded together count as one, and all the scenery as body 0.
    part = model.body_weldid[model.geom_bodyid]
    seen = {part[geom] for geom in shown} | {0}
    return [shape for geom, shape in found.items() if geom in shown or (part[geom] not in seen)]


def _shape(model: mujoco.MjModel, geom: int) -> Shape | None:
    material, rgba = model.geom_matid[geom], model.geom_rgba[geom]
    # A geom's own colour wins unless it is the default.
    if material >= 0 and np.allclose(rgba, [0.5, 0.5, 0.5, 1.0]):
        rgba = model.mat_rgba[material]
    hull = _hull(model, geom)
    if hull is None or rgba[3] == 0:
        return None
    points = model.geom_pos[geom] + _rotate(model.geom_quat[geom], hull[0])
    return Shape(int(model.geom_bodyid[geom]), points, float(hull[1]), 255.0 * rgba[:3].clip(0, 1))


def _hull(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, float] | None:
    size = model.geom_size[geom]
    directions = np.array([d for d in itertools.product(range(-2, 3), repeat=3) if np.gcd.reduce(d) == 1])
    match _TYPES(model.geom_type[geom]):
        case _TYPES.mjGEOM_SPHERE:
            return np.zeros((1, 3)), size[0]
        case _TYPES.mjGEOM_CAPSULE:
            return np.array([[0, 0, -size[1]], [0, 0, size[1]]]), size[0]
        case _TYPES.mjGEOM_BOX:
            return np.array(list(itertools.product((-1, 1), repeat=3))) * size, 0.0
        case _TYPES.mjGEOM_CYLINDER:
            ring = size[0] * np.exp(2j * np.pi * np.arange(16) / 16)
            return np.array([[z.real, z.imag, end] for z in ring for end in (-size[1], size[1])]), 0.0
        case _TYPES.mjGEOM_ELLIPSOID:
            return directions / np.linalg.norm(directions, axis=1, keepdims=True) * size, 0.0
        case _TYPES.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            return vertices[np.unique((vertices @ directions.T).argmax(axis=0))].astype(float), 0.0
    return None


def _follow(points: np.ndarray, margin: float, seconds_a_frame: float) -> np.ndarray:
    """The camera follows along the axes on which the robot goes far, and otherwise stands still."""
    low, high = points.min(axis=1), points.max(axis=1)
    centres = points.mean(axis=1)
    reach = min(round(_SMOOTHING_SECONDS / seconds_a_frame), len(centres) - 1)
    # Mirrored through the end points, a steady run stays steady there.
    padded = np.pad(centres, ((reach, reach), (0, 0)), mode="reflect", reflect_type="odd")
    smooth = np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, axis=0).mean(axis=-1)
    goes_far = np.ptp(centres, axis=0) > (high - low).max() + 2 * margin
    goes_far[:2] = goes_far[:2].any()
    return np.where(goes_far, smooth, (low.min(axis=0) + high.max(axis=0)) / 2)


def _axes(elevation: float) -> np.ndarray:
    """Looks along y, turned a little towards the robot's front, so that left and right legs part."""
    turn = np.radians(14)
    right = np.array([np.cos(turn), np.sin(turn), 0.0])
    forward = np.cos(elevation) * np.array([-np.sin(turn), np.cos(turn), 0.0]) - [0, 0, np.sin(elevation)]
    return np.array([right, np.cross(right, forward), forward])
