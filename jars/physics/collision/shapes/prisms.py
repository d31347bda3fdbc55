"""A sphere, a capsule or a box against one upright prism of a height field.

Each has one contact, along the shortest way to part the two. MuJoCo approaches that by GJK and EPA, and here
it is exact: the direction with the widest gap, among the few that can have it.

For a box without a margin MuJoCo 3.17 often stops short, with a shallower contact that changes with the last
bits of the pose. With any margin at all, such as 1e-9, it gives the contacts found here.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics.collision.shapes.base import Solid, Touches
from jars.physics.collision.shapes.boxes import nearest_to_box
from jars.physics.collision.shapes.closed_form import (
    AXES,
    choose,
    direction,
    divide,
    largest,
    nearest_places,
    rounding,
    sign,
)
from jars.physics.spatial import TINY, dot

# The faces of a box, and its edges: two along each axis, at opposite corners across it.
_SLABS, _EDGE_AXES = np.vstack([AXES, -AXES]), AXES.repeat(2, 0)
_EDGE_STARTS = np.where(_EDGE_AXES, -1, np.tile([[1], [-1]], (3, 1))).astype(np.float32)


class Prism(NamedTuple):
    """A triangle of terrain and the ground under it, along the field's axes from the other solid's centre."""

    top: jax.Array  # [3, 3], the corners, anticlockwise from above
    base: jax.Array  # [], the height of the flat underside
    walls: jax.Array  # [3, 3], the outward normal of the wall from each corner to the next

    @property
    def bottom(self) -> jax.Array:
        """The corners of the underside."""
        return self.top.at[:, 2].set(self.base)

    @property
    def corners(self) -> jax.Array:
        """All six corners."""
        return jnp.concatenate([self.top, self.bottom])

    def faces(self) -> tuple[jax.Array, jax.Array]:
        """The outward normal and one point of the top, the underside and the three walls."""
        up, _ = direction(jnp.cross(self.top[1] - self.top[0], self.top[2] - self.top[0]), least=1e-15)
        return jnp.vstack([up, -AXES[2], self.walls]), jnp.vstack([self.top[0], self.bottom[0], self.top])

    def edges(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The middle, the unit axis and the half length of the nine edges."""
        starts = jnp.concatenate([self.corners, self.top])
        ends = jnp.concatenate([_next(self.top), _next(self.bottom), self.bottom])
        axes, lengths = direction(ends - starts, AXES[2])
        return (starts + ends) / 2, axes, lengths / 2


def _next(corners: jax.Array) -> jax.Array:
    return jnp.roll(corners, -1, 0)


def _contact(gap: jax.Array, normal: jax.Array, surface: jax.Array) -> Touches:
    """From the point on the surface of the solid that the prism touches."""
    return Touches(gap[None], (surface - normal * gap / 2)[None], normal[None])


def _from_point(prism: Prism, point: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A point's distance from the prism, negative inside, and the direction in which it grows."""
    normals, anchors = prism.faces()
    gaps = dot(point - anchors, normals)
    plane_gap, plane_normal = largest(gaps, normals)

    # Each wall is nearest straight across, unless that is above its upper edge.
    offsets, steps = point - prism.top, _next(prism.top) - prism.top

    def beside(axes: slice) -> jax.Array:
        share = dot(offsets[:, axes], steps[:, axes]) / dot(steps[:, axes], steps[:, axes])
        return offsets - jnp.clip(share, 0, 1)[:, None] * steps

    level = beside(slice(2))
    lines = jnp.where(level[:, 2:] > 0, beside(slice(3)), level.at[:, 2].set(jnp.minimum(-gaps[1], 0)))
    normal, length = direction(largest(-dot(lines, lines), lines)[1], plane_normal)

    over_top = (gaps[0] > 0) & (gaps[2:] <= gaps[0] * (prism.walls @ normals[0])).all()
    by_plane = (gaps[0] <= 0) & (gaps[2:] <= 0).all()
    return choose(
        over_top, (gaps[0], normals[0]), choose(by_plane, (plane_gap, plane_normal), (length, normal))
    )


def sphere(prism: Prism, solid: Solid, reach: jax.Array) -> Touches:
    """The contact of a prism with a sphere at the origin."""
    distance, normal = _from_point(prism, jnp.zeros_like(solid.size))
    return _contact(distance - solid.size[0], normal, -normal * solid.size[0])


def capsule(prism: Prism, solid: Solid, reach: jax.Array) -> Touches:
    """The contact of a prism with a capsule at the origin: that of the capsule's deepest sphere."""
    axis, (radius, half, _), corners = solid.rotation[:, 2], solid.size, prism.corners

    def by_edge(edge: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        middle, along, length = edge
        place, other_place = nearest_places(middle, axis, half, along, length)
        line = middle + other_place * along - place * axis
        across, sine = direction(jnp.cross(along, axis), least=rounding(axis))
        across *= sign(dot(across, middle - corners.mean(0)))
        # Parallel edges share a direction, so those that are not outermost in it are marked down.
        gap = dot(across, middle) - 2 * (corners @ across).max()
        return dot(line, line), place, jnp.where(sine > 0, gap, -jnp.inf), across

    squares, places, edge_gaps, across = jax.lax.map(by_edge, prism.edges())
    _, beside = largest(-squares, places)

    # A segment outside is nearest at an end or beside an edge.
    tried = jnp.stack([beside, -half, half])
    distances, outward = jax.lax.map(lambda place: _from_point(prism, place * axis), tried)
    nearness, *outside = largest(-distances, outward, tried)

    # One that cuts the prism leaves by a face or across an edge.
    normals, anchors = prism.faces()
    slopes = normals @ axis
    deepest = jnp.where(jnp.abs(slopes) < rounding(axis), beside, -sign(slopes) * half)
    inside = largest(
        jnp.concatenate([-dot(normals, anchors) - half * jnp.abs(slopes), edge_gaps - rounding(axis) * half]),
        jnp.concatenate([normals, across]),
        jnp.concatenate([deepest, places]),
    )
    gap, normal, place = choose(inside[0] < 0, inside, (-nearness, *outside))
    return _contact(gap - radius, normal, place * axis - normal * radius)


class _Parting(NamedTuple):
    """A direction from a prism to a box, in the box's coordinates, and the prism's feature that faces it."""

    gap: jax.Array
    normal: jax.Array
    start: jax.Array  # a point of the feature
    step: jax.Array  # to its other end if it is an edge, and otherwise zero


def box(prism: Prism, solid: Solid, reach: jax.Array, *, has_margin: bool) -> Touches:
    """The contact of a prism with a box at the origin. `has_margin` says that `reach` may be over 0."""
    turn, size = solid.rotation, solid.size
    caps, up = jnp.stack([prism.top, prism.bottom]) @ turn, turn[2]
    # An edge must gain more than rounding to replace a face, which gives the better point in a tie.
    noise = rounding(size) * size.sum() / 4
    lowest = -dot(jnp.abs(up), size)

    def with_cap(best: _Parting, cap: tuple[jax.Array, jax.Array]) -> tuple[_Parting, None]:
        # The underside counts only if the box can be moved clear of the prism there.
        matters = (cap[1] > 0) | (lowest - jnp.maximum(-best.gap, reach) <= prism.base)
        return jax.lax.cond(matters, lambda: _wider(best, _by_cap(*cap, up, size, noise)), lambda: best), None

    sides = _by_walls(caps, prism.walls @ turn, up, size, noise)
    best, _ = jax.lax.scan(with_cap, sides, (caps, jnp.array([1, -1], size.dtype)))

    # The box's own feature lies against the normal, and what is free in it follows the prism's.
    fixed = jnp.abs(best.normal) > jnp.where((best.step == 0).all(), 20, 1) * rounding(size)
    corner, step = -sign(best.normal) * size, jnp.where(fixed, best.step, 0)
    facing = best.start + best.step * jnp.clip(divide(dot(corner - best.start, step), dot(step, step)), 0, 1)
    point = jnp.where(fixed, corner, jnp.clip(facing, -size, size))
    found = best.gap, best.normal, _flush(point, caps[0], prism.walls @ turn, best.normal, fixed, size)
    if has_margin:
        found = jax.lax.cond(
            (best.gap > 0) & (best.gap <= reach), _rounded, lambda *given: given[0], found, prism, solid
        )
    gap, normal, surface = found
    return _contact(gap, turn @ normal, turn @ surface)


def _flush(
    point: jax.Array, top: jax.Array, walls: jax.Array, normal: jax.Array, fixed: jax.Array, size: jax.Array
) -> jax.Array:
    """The middle of what the two share where a face lies flat on a face or an edge, and otherwise `point`.

    All of that patch is equally deep, and MuJoCo takes some point of it by rounding. The middle is that of
    its outline: the prism's edges within the box, and the box's edges within the prism.
    """
    steps, heights = _next(top) - top, top @ normal
    is_level = jnp.abs(steps @ normal) <= rounding(size) * jnp.abs(top).max()
    on_face, free = is_level.all(), 3 - fixed.sum()
    touches = on_face | (is_level & (heights > jnp.roll(heights, 1)))

    def middle() -> jax.Array:
        own = _stretches(jnp.where(fixed, point, top), steps * ~fixed, _SLABS, jnp.tile(size, 2))
        # Along each free axis, the edges on either side. For an edge of the box, both are that edge.
        starts = jnp.where(fixed, point, _EDGE_STARTS * size)
        others = _stretches(starts, 2 * size * _EDGE_AXES, walls, dot(walls, top))
        middles, lengths = (jnp.concatenate(x) for x in zip(own, others, strict=True))
        lengths *= jnp.append(touches & (free > 1), on_face & ~(fixed & (_EDGE_AXES > 0)).any(1))
        return jnp.where(lengths.sum() > TINY, divide(lengths @ middles, lengths.sum()), point)

    return jax.lax.cond((on_face & (free > 0)) | (touches.any() & (free > 1)), middle, lambda: point)


def _stretches(
    starts: jax.Array, steps: jax.Array, normals: jax.Array | np.ndarray, limits: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The middle and the length of the part of each segment in which `normals @ x <= limits`."""
    rates, room = steps @ normals.T, limits - starts @ normals.T
    crossings, is_along = divide(room, rates), jnp.abs(rates) < TINY
    first = jnp.where(~is_along & (rates < 0), crossings, 0).max(1).clip(0, 1)
    last = jnp.where(is_along, room >= 0, jnp.where(rates > 0, crossings, 1)).min(1).clip(first, 1)
    return starts + steps * (first + last)[:, None] / 2, direction(steps)[1] * (last - first)


def _wider(first: _Parting, second: _Parting, by: jax.Array | float = 0) -> _Parting:
    return choose(second.gap > first.gap + by, second, first)


def _widest(gaps: jax.Array, normals: jax.Array, starts: jax.Array, steps: jax.Array) -> _Parting:
    return _Parting(*largest(gaps, normals, starts, steps))


def _by_walls(
    caps: jax.Array, walls: jax.Array, up: jax.Array, size: jax.Array, noise: jax.Array
) -> _Parting:
    """The best level direction: out of a wall, or across an upright edge and an edge of the box."""
    top, bottom = caps
    gaps = -dot(walls, top) - jnp.abs(walls) @ size
    face = _widest(gaps, walls, (top + _next(top)) / 2, jnp.zeros_like(top))
    across, sines = direction(jnp.cross(up, AXES), least=rounding(up))
    heights = across @ top.T
    ahead, behind = -heights.max(1), heights.min(1)
    gaps = jnp.where(sines > 0, jnp.maximum(ahead, behind) - jnp.abs(across) @ size, -jnp.inf)
    gap, normal = largest(gaps, across * sign(ahead - behind)[:, None])
    return _wider(face, _Parting(gap, normal, *largest(top @ normal, top, bottom - top)[1:]), noise)


def _by_cap(
    corners: jax.Array, side: jax.Array, up: jax.Array, size: jax.Array, noise: jax.Array
) -> _Parting:
    """The best direction that leads up from the top, with `side` 1, or down from the underside, with -1."""
    steps, out, still = _next(corners) - corners, side * up, jnp.zeros_like(up)
    normal = side * direction(jnp.cross(steps[0], steps[1]), least=1e-15)[0]
    face = _Parting(-dot(normal, corners[0]) - dot(jnp.abs(normal), size), normal, corners.mean(0), still)

    gap, normal = largest(-(corners * sign(out)).max(0) - size, AXES * sign(out))
    corner = _Parting(gap, normal, largest(corners @ normal, corners)[1], still)

    def by_edge(start: jax.Array, step: jax.Array, opposite: jax.Array) -> tuple[jax.Array, ...]:
        across, lengths = direction(jnp.cross(step, AXES), least=noise)
        across *= sign(across @ out)[:, None]
        # An edge counts only in the directions in which it is outermost.
        counts = (lengths > 0) & (across @ opposite <= across @ start)
        return largest(jnp.where(counts, -across @ start - jnp.abs(across) @ size, -jnp.inf), across)

    gaps, normals = jax.vmap(by_edge)(corners, steps, jnp.roll(corners, 1, 0))
    return _wider(_wider(face, corner, noise), _widest(gaps, normals, corners, steps), noise)


def _rounded(found: tuple[jax.Array, ...], prism: Prism, solid: Solid) -> tuple[jax.Array, ...]:
    """Solids that are apart can also be nearest at a corner, in a direction of no face or pair of edges."""
    turn, size = solid.rotation, solid.size
    middles, axes, halves = prism.edges()
    nearest = functools.partial(nearest_to_box, size=size)
    points = jax.lax.map(lambda edge: nearest(*edge), (middles @ turn, axes @ turn, halves))
    lines = jnp.clip(points, -size, size) - points
    _, line, point = largest(-dot(lines, lines), lines, points)
    normal, length = direction(line)
    gap = -(prism.corners @ (turn @ normal)).max() - dot(jnp.abs(normal), size)
    return choose(gap > found[0], (length, normal, point + line), found)
