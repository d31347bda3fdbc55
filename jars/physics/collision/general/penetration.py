"""The least move that parts two overlapping cores, by expanding a polytope (van den Bergen 2001).

Deep overlaps have many local minima, so a descent would not find MuJoCo's answer. The polytope has a fixed
size: a face is a bit mask of its three vertices, and when room runs out the farthest face is forgotten.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.collision.general.cores import Core, Facet, Vertex, difference

# A mask has room for 31 vertices, and hulls of thousands that overlap deeply need them all.
_FACES, _VERTICES, _MOST_STEPS = 32, 31, 96


class _Faces(NamedTuple):
    mask: jax.Array  # [faces], 0 for a free row
    normal: jax.Array  # [faces, 3], outwards
    depth: jax.Array  # [faces], of the origin behind the face; infinite for a free row


class _Polytope(NamedTuple):
    vertices: Vertex
    faces: _Faces
    inner: jax.Array  # [3], the mean of all vertices so far, which tells a face's inside from its outside
    best: _Faces  # one face: the last if the search has converged, and else that of least `overlap`
    overlap: jax.Array  # of the cores along the best face's normal
    steps: jax.Array
    is_done: jax.Array


def penetrate(
    first: Core, second: Core, triangle: Vertex, tolerance: jax.Array, is_wanted: jax.Array
) -> Facet:
    """The facet of least depth, starting from any proper triangle in the Minkowski difference.

    Where `is_wanted` is false it takes no step, so that under `vmap` such a world holds up no other.
    """

    def step(polytope: _Polytope) -> _Polytope:
        vertices, faces, inner, best, least, steps, _ = polytope
        row = _find(faces.depth, faces.depth.min())
        nearest = jax.tree.map(lambda rows: _row(rows, row), faces)
        new = difference(first, second, nearest.normal)
        slot = _number(_lowest(~jax.lax.reduce_or(faces.mask, [0])))
        overlap = new.point @ nearest.normal
        has_converged = overlap - nearest.depth <= tolerance
        is_best = overlap < least + jnp.where(has_converged, 2 * tolerance, 0)
        best = jax.tree.map(lambda now, before: jnp.where(is_best, now, before), nearest, best)
        is_done = has_converged | (slot >= _VERTICES)

        is_slot = (np.arange(_VERTICES, dtype=np.int32) == slot)[:, None]
        vertices = jax.tree.map(lambda one, rows: jnp.where(is_slot, one, rows), new, vertices)
        inner += (new.point - inner) / (steps + 4).astype(inner.dtype)
        is_seen = faces.normal @ new.point - faces.depth > jnp.where(is_done, jnp.inf, tolerance / 2)
        faces = _replace_seen(faces, is_seen, vertices.point, new.point, slot, inner)
        return _Polytope(vertices, faces, inner, best, jnp.minimum(overlap, least), steps + 1, is_done)

    def pad(rows: jax.Array, length: int, value: float = 0) -> jax.Array:
        return jnp.concatenate([rows, jnp.full((length - len(rows), *rows.shape[1:]), value, rows.dtype)])

    a, b, c = triangle.point
    normal = spatial.unit(jnp.cross(b - a, c - a))[0]
    sides = jnp.stack([normal, -normal])
    faces = _Faces(pad(jnp.full(2, 7, np.int32), _FACES), pad(sides, _FACES), pad(sides @ a, _FACES, np.inf))
    start = _Polytope(
        jax.tree.map(lambda rows: pad(rows, _VERTICES), triangle),
        faces,
        (a + b + c) / 3,
        jax.tree.map(lambda rows: rows[0], faces),
        jnp.full((), np.inf, a.dtype),
        jnp.int32(0),
        ~is_wanted,
    )
    end = jax.lax.while_loop(lambda p: ~p.is_done & (p.steps < _MOST_STEPS), step, start)

    mask, normal, depth = end.best
    rest = mask ^ _lowest(mask)
    slots = [_number(bit) for bit in (_lowest(mask), _lowest(rest), rest)]
    corners = jax.tree.map(lambda rows: jnp.stack([_row(rows, slot) for slot in slots]), end.vertices)
    return Facet(corners, _weights(corners.point, normal * depth), normal, -end.overlap)


def _replace_seen(
    faces: _Faces, is_seen: jax.Array, points: jax.Array, apex: jax.Array, slot: jax.Array, inner: jax.Array
) -> _Faces:
    """Removes the faces that `apex` sees, and joins it to each edge that only one of them had."""
    seen = jnp.where(is_seen, faces.mask, 0)

    def join(state: tuple[_Faces, jax.Array, jax.Array]) -> tuple[_Faces, jax.Array, jax.Array]:
        # Each turn clears a bit of `waiting` or sets one of `joined`, so the loop ends.
        faces, waiting, joined = state
        one = _lowest(waiting)
        partners = jax.lax.reduce_xor(jnp.where(seen & one != 0, seen, 0), [0]) & (waiting ^ one) & ~joined
        two = _lowest(partners)
        a, b = _row(points, _number(one)), _row(points, _number(two))
        # The two shorter sides of a sliver give the better normal.
        is_nearer = spatial.dot(a - apex, a - apex) < spatial.dot(b - apex, b - apex)
        normal, area = spatial.unit(jnp.cross(jnp.where(is_nearer, a, b) - apex, b - a))
        normal = jnp.where(normal @ (apex - inner) < 0, -normal, normal)
        depth = jnp.where((partners != 0) & (area >= spatial.TINY), normal @ apex, jnp.inf)

        row = jnp.where(depth < faces.depth.max(), _find(faces.depth, faces.depth.max()), -1)
        is_row = np.arange(_FACES, dtype=np.int32) == row
        faces = _Faces(
            jnp.where(is_row, one | two | 1 << slot, faces.mask),
            jnp.where(is_row[:, None], normal, faces.normal),
            jnp.where(is_row, depth, faces.depth),
        )
        is_last = partners == two
        return faces, jnp.where(is_last, waiting ^ one, waiting), jnp.where(is_last, 0, joined | two)

    kept = _Faces(faces.mask ^ seen, faces.normal, jnp.where(is_seen, jnp.inf, faces.depth))
    start = (kept, jax.lax.reduce_or(seen, [0]), jnp.int32(0))
    return jax.lax.while_loop(lambda state: state[1] != _lowest(state[1]), join, start)[0]


def _weights(triangle: jax.Array, place: jax.Array) -> jax.Array:
    """The barycentric coordinates of a place in a triangle's plane."""
    a, b, c = triangle
    normal, area = spatial.unit(jnp.cross(b - a, c - a))
    shares = jnp.stack([jnp.cross(place - a, c - a), jnp.cross(b - a, place - a)]) @ normal
    shares = jnp.where(area < spatial.TINY, 0, shares / jnp.maximum(area, spatial.TINY))
    return jnp.append(1 - shares.sum(), shares)


def _find(values: jax.Array, value: jax.Array) -> jax.Array:
    """Where a value stands. This is half the code of `argmin`, which must also rank NaN."""
    return jnp.where(values == value, np.arange(len(values), dtype=np.int32), 0).max()


def _lowest(mask: jax.Array) -> jax.Array:
    return mask & -mask


def _number(bit: jax.Array) -> jax.Array:
    return 31 - jax.lax.clz(bit)


def _row(rows: jax.Array, index: jax.Array) -> jax.Array:
    return jax.lax.dynamic_index_in_dim(rows, index, keepdims=False, allow_negative_indices=False)
