"""Draws a frame of a `Scene` without OpenGL. report_player.js draws the same picture in a browser."""

import numpy as np
from PIL import Image, ImageDraw

from jars.viz.scenes import Scene, place

BACKGROUND = np.array([247.0, 248.0, 250.0])

_TILE_COLOUR = np.array([206.0, 213.0, 224.0])
_SHADOW_COLOUR = (176, 184, 198)
_OVERSAMPLING = 2
_RING = np.stack([f(np.linspace(0, 2 * np.pi, 32, endpoint=False)) for f in (np.cos, np.sin)], axis=1)
# From the rim to the highlight: the share of the radius, and how far the colour goes to black or white.
_COATS = ((1.0, -0.45), (0.88, -0.1), (0.66, 0.06), (0.36, 0.22))
_TO_LIGHT = np.array([-0.3, -0.5])


def draw(scene: Scene, frame: int, size: tuple[int, int]) -> Image.Image:
    """One frame of a scene, as an image of this width and height."""
    width, height = (_OVERSAMPLING * side for side in size)
    image = Image.new("RGB", (width, height), _rgb(BACKGROUND))
    pen, target = ImageDraw.Draw(image), scene.targets[frame]

    def project(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixels, and the pixels that one unit spans there."""
        seen = (points - target) @ scene.axes.T
        depth = np.maximum(1 + seen[..., 2] / scene.distance, 0.05)
        scale = scene.zoom * height / depth
        return seen[..., :2] * scale[..., None] * [1, -1] + [width / 2, height / 2], scale

    def fill(pixels: np.ndarray, colour: tuple[int, ...]) -> None:
        pen.polygon(pixels.ravel().tolist(), fill=colour)

    placed = [(shape, place(shape, scene.motion.poses[frame])) for shape in scene.shapes]
    if scene.floor is not None:
        corners, strengths = _tiles(scene, target)
        for pixels, strength in zip(project(_at_height(corners, scene.floor))[0], strengths, strict=True):
            fill(pixels, _rgb(BACKGROUND + strength * (_TILE_COLOUR - BACKGROUND)))
        for shape, points in placed:
            if shape.body:
                shadow = _outline(points[:, :2], np.full(len(points), shape.radius))
                fill(project(_at_height(shadow, scene.floor))[0], _SHADOW_COLOUR)

    # The world's own shapes come first: the middle of a long rail says nothing of what it hides.
    placed.sort(key=lambda item: (item[0].body > 0, -(item[1].mean(axis=0) @ scene.axes[2])))
    for shape, points in placed:
        pixels, scale = project(points)
        radii, rim = shape.radius * scale, height / 400
        for share, light in _COATS:
            centres = pixels + (1 - share) * radii[:, None] * _TO_LIGHT
            colour = shape.colour + abs(light) * (255.0 * (light > 0) - shape.colour)
            fill(_outline(centres, share * radii + rim * (share == 1)), _rgb(colour))
    return image.reduce(_OVERSAMPLING)


def _outline(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """The convex hull of discs: in each direction, the point that lies farthest."""
    farthest = (centres @ _RING.T + radii[:, None]).argmax(axis=0)
    return centres[farthest] + radii[farthest, None] * _RING


def _tiles(scene: Scene, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners [n, 4, 2] of the dark tiles near the target, and how strong each is."""
    reach = 0.6 * scene.distance / scene.tile
    steps = np.arange(-int(reach) - 1, int(reach) + 2)
    cells = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2) + np.floor(target[:2] / scene.tile)
    strengths = 1 - np.linalg.norm(cells + 0.5 - target[:2] / scene.tile, axis=1) / reach
    shown = (cells.sum(axis=1) % 2 == 0) & (strengths > 0)
    return (cells[shown, None] + np.array([[0, 0], [1, 0], [1, 1], [0, 1]])) * scene.tile, strengths[shown]


def _at_height(points: np.ndarray, height: float) -> np.ndarray:
    return np.concatenate([points, np.full((*points.shape[:-1], 1), height)], axis=-1)


def _rgb(colour: np.ndarray) -> tuple[int, ...]:
    return tuple(round(channel) for channel in colour.tolist())
