"""Two boxes, by separating axes.

The axis with the widest gap is the normal. If it belongs to a face, the other box's opposite face is
cropped to that one, and each corner of what remains is a contact. If it crosses two edges, they touch once.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics.collision.shapes.base import Solid, Touches
from jars.physics.collision.shapes.closed_form import (
    AXES,
    choose,
    direction,
    divide,
    largest,
    nearest_places,
    only_if,
    placed,
    rounding,
    seen_from,
    sign,
    within,
)
from jars.physics.spatial import dot

CONTACTS = 8

# MuJoCo keeps a face against two edges whose axis is this close to its normal, unless they gain this share.
_SAME_AXIS, _GAIN = 0.99, 0.05
# Corners closer than this share of a face's size are one.
_SAME_CORNER = 1e-7
_AROUND = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]], np.float32)


def box_box(first: Solid, second: Solid, reach: jax.Array, part: jax.Array) -> Touches:
    """The up to eight contacts of two boxes."""
    other = seen_from(first, second)
    turn, dtype = other.rotation, other.centre.dtype
    back = first._replace(centre=-other.centre @ turn, rotation=turn.T)
    face_gaps = jnp.concatenate([_face_gaps(first.size, other), _face_gaps(second.size, back)])
    noise = rounding(turn) * (first.size.sum() + second.size.sum()) / 4

    def near() -> Touches:
        face_gap, face, face_axis = largest(face_gaps, np.arange(6), jnp.concatenate([AXES, turn.T]))
        edge_gap, edges, edge_axis = _widest_edge_gap(first.size, other)
        alike = jnp.abs(dot(face_axis, edge_axis)) > _SAME_AXIS
        on_edges = edge_gap > face_gap + jnp.maximum(jnp.where(alike, _GAIN * jnp.abs(face_gap), 0), noise)

        def crossed() -> Touches:
            touch = placed(first, _edge_contact(first.size, other, edges, edge_axis))
            distance = jnp.where(np.arange(CONTACTS) == 0, touch.distance, jnp.inf)
            return Touches(distance, *(jnp.broadcast_to(x, (CONTACTS, 3)) for x in touch[1:]))

        def faced() -> Touches:
            owner, guest = choose(face < 3, (first, other), (second, back))
            touches = _face_contacts(owner, guest, jnp.where(face < 3, face, face - 3), noise)
            return touches._replace(normal=jnp.where(face < 3, touches.normal, -touches.normal))

        def touching() -> Touches:
            return within(reach, jax.lax.cond(on_edges, crossed, faced))

        return only_if(edge_gap <= reach + noise, touching, CONTACTS, dtype)

    return only_if(face_gaps.max() <= reach + noise, near, CONTACTS, dtype)


def _face_gaps(size: jax.Array, other: Solid) -> jax.Array:
    return jnp.abs(other.centre) - size - jnp.abs(other.rotation) @ other.size


def _widest_edge_gap(size: jax.Array, other: Solid) -> tuple[jax.Array, ...]:
    """Of the nine axes across an edge of each box: the gap, 3 * one edge + the other, and the axis."""
    crossings = jnp.cross(AXES[:, None], other.rotation.T).reshape(9, 3)
    axes, sines = direction(crossings, least=max(1e-8, 2 * rounding(crossings)))
    # An axis has no part along the edge that it crosses.
    extents = jnp.abs(axes) @ size + (jnp.abs(axes @ other.rotation) * np.tile(1 - AXES, (3, 1))) @ other.size
    gaps = jnp.where(sines > 0, jnp.abs(axes @ other.centre) - extents, -jnp.inf)
    return largest(gaps, np.arange(9), axes)


def _edge_contact(size: jax.Array, other: Solid, edges: jax.Array, axis: jax.Array) -> Touches:
    normal = axis * sign(dot(axis, other.centre))
    own, its = ((np.arange(3) == edge).astype(size.dtype) for edge in (edges // 3, edges % 3))
    along, half, its_half = other.rotation @ its, dot(size, own), dot(other.size, its)
    middle = (1 - own) * sign(normal) * size
    its_middle = other.centre - other.rotation @ ((1 - its) * sign(normal @ other.rotation) * other.size)

    apart = its_middle - middle
    s, t = nearest_places(apart, own, half, along, its_half)
    point = (middle + s * own + its_middle + t * along) / 2
    return Touches(dot(apart, normal)[None], point[None], normal[None])


def _last(axis: jax.Array, rows: jax.Array) -> jax.Array:
    """Cycles three rows so that row `axis` comes last."""
    return jnp.where(axis == 2, rows, jnp.where(axis == 0, jnp.roll(rows, -1, 0), jnp.roll(rows, 1, 0)))


def _face_contacts(owner: Solid, guest: Solid, axis: jax.Array, noise: jax.Array) -> Touches:
    """The contacts on a face of `owner`, in whose coordinates `guest` is. Normals point out of that face."""
    size, centre, turn, frame = (
        _last(axis, rows) for rows in (owner.size, guest.centre, guest.rotation, owner.rotation.T)
    )
    side = sign(centre[2])
    _, facing = largest(jnp.abs(turn[2]), np.arange(3))
    arms = _last(facing, (turn * guest.size).T)
    corners = centre - side * sign(arms[2, 2]) * arms[2] + _AROUND @ arms[:2]
    corners = jnp.column_stack([corners[:, :2], side * corners[:, 2] - size[2]])

    corners, used = _cropped(corners, size[:2], noise)
    height = corners[:, 2]
    normal = side * frame[2]
    point = owner.centre + corners[:, :2] @ frame[:2] + (size[2] + height / 2)[:, None] * normal
    return Touches(jnp.where(used, height, jnp.inf), point, jnp.broadcast_to(normal, point.shape))


def _cropped(corners: jax.Array, size: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The corners of the part of a quadrilateral that lies over a rectangle, and which of the eight exist.

    Each side of that part is a piece of a side of one of the two shapes, and each corner starts one side.
    """
    steps = jnp.roll(corners, -1, 0) - corners
    # [corner, wall]: how far outside. Flush sides must not cross by rounding.
    outside = jnp.concatenate([corners[:, :2] - size, -corners[:, :2] - size], 1)
    outside = jnp.where(jnp.abs(outside) < noise, 0, outside)
    out, next_out = outside > 0, jnp.roll(outside, -1, 0) > 0
    leaves, enters = next_out & ~out, out & ~next_out
    crossing = outside / jnp.where(leaves | enters, outside - jnp.roll(outside, -1, 0), 1)
    least = jnp.maximum(noise, _SAME_CORNER * size.max())

    start, end = jnp.where(enters, crossing, 0).max(1), jnp.where(leaves, crossing, 1).min(1)
    own = corners + start[:, None] * steps
    own_used = ~(out & next_out).any(1) & ((end - start) * jnp.abs(steps[:, :2]).max(1) > least)

    # A wall's piece runs from where the outline leaves through that wall to where it comes back.
    walls, sideways = np.arange(4), np.array([1, 0, 1, 0])
    hits = corners[:, None] + crossing[..., None] * steps[:, None]
    left, back = (jnp.where(which[..., None], hits, 0).sum(0) for which in (leaves, enters))
    ends = jnp.stack([left[walls, sideways], back[walls, sideways]])
    kept = jnp.clip(ends, -size[sideways], size[sideways])
    height = left[:, 2] + divide(kept[0] - ends[0], ends[1] - ends[0]) * (back[:, 2] - left[:, 2])
    at = jnp.concatenate([size, -size])
    on_walls = jnp.column_stack(
        [*jnp.where(sideways == 1, jnp.stack([at, kept[0]]), jnp.stack([kept[0], at])), height]
    )
    return jnp.concatenate([own, on_walls]), jnp.concatenate([own_used, jnp.abs(kept[1] - kept[0]) > least])
