"""The distance between two convex cores, by the method of Gilbert, Johnson and Keerthi (1988)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.collision.general.cores import Core, Facet, Vertex, difference, perpendicular

_MOST_STEPS = 48
# A direction that shows this share of the distance is likely to part the cores for some time.
_WIDE = 0.7
_NEXT, _LAST = np.array([1, 2, 0], np.int32), np.array([2, 0, 1], np.int32)


class _Search(NamedTuple):
    facet: Facet
    steps: jax.Array
    is_far: jax.Array
    overlaps: jax.Array
    is_done: jax.Array


def separate(
    first: Core, second: Core, guess: jax.Array, reach: jax.Array, tolerance: jax.Array
) -> tuple[Facet, jax.Array, jax.Array]:
    """Returns the nearest facet, whether the cores are within `reach`, and whether they overlap.

    The search starts along the unit vector `guess`, and ends early at a gap over `reach`.
    Of cores that overlap, the facet is only a proper triangle inside their Minkowski difference.
    """

    def step(search: _Search) -> _Search:
        facet, is_first = search.facet, search.steps == 0
        new = difference(first, second, facet.normal)
        height = new.point @ facet.normal
        is_far = search.is_far | (height < -reach)
        is_done = is_far & (height < -_WIDE * facet.distance)
        is_done |= ~is_first & (height + facet.distance <= tolerance)

        def advance() -> _Search:
            old = jax.tree.map(lambda one, three: jnp.where(is_first, one, three), new, facet.corners)
            nearer, encloses = _nearest(old, new, tolerance)
            # A triangle is made whole even when the origin lies on its first edge.
            touches = (nearer.distance <= tolerance) | (~is_first & (facet.distance <= tolerance))
            overlaps = (touches & (search.steps >= 2)) | (encloses & (height > 0) & (search.steps >= 3))
            return _Search(nearer, search.steps + 1, is_far, overlaps, overlaps)

        return jax.lax.cond(is_done, lambda: search._replace(is_far=is_far, is_done=is_done), advance)

    zeros, no = jnp.zeros((3, 3), guess.dtype), jnp.array(False)
    blank = Facet(Vertex(zeros, zeros, jnp.zeros((3, 2), np.int32)), zeros[0], guess, zeros[0, 0])
    facet, _, is_far, overlaps, _ = jax.lax.while_loop(
        lambda search: ~search.is_done & (search.steps < _MOST_STEPS),
        step,
        _Search(blank, jnp.int32(0), no, no, no),
    )
    return facet, ~is_far, overlaps


def without_idle_corners(facet: Facet) -> Facet:
    """The same place, with each corner of no weight replaced by one that has some."""
    used = facet.weights > 0

    def fill(rows: jax.Array) -> jax.Array:
        return jnp.where(
            used[:, None], rows, jnp.where(used[0], rows[0], jnp.where(used[1], rows[1], rows[2]))
        )

    return facet._replace(corners=jax.tree.map(fill, facet.corners))


def _nearest(old: Vertex, new: Vertex, tolerance: jax.Array) -> tuple[Facet, jax.Array]:
    """The nearest place on the edges and faces that join `new` to a triangle, and if they wrap the origin."""
    apex, edges = new.point, old.point - new.point
    squares = jnp.maximum(spatial.dot(edges, edges), spatial.TINY**2)
    along = jnp.clip(-(edges @ apex) / squares, 0, 1)
    feet = apex + along[:, None] * edges
    # A second pass keeps the direction square to the edge when the origin is very near it.
    is_between = (along > 0) & (along < 1)
    feet -= jnp.where(is_between, spatial.dot(feet, edges) / squares, 0)[:, None] * edges
    edge_normals, edge_distances = spatial.unit(-feet)

    # Face k joins edges k and k + 1.
    face_normals, areas = spatial.unit(jnp.cross(edges, edges[_NEXT]))
    heights = face_normals @ apex
    encloses = (heights * (face_normals[0] @ edges[2]) <= 0).all()
    moments = jnp.cross(edges, apex)
    shares = jnp.stack([spatial.dot(moments[_NEXT], face_normals), -spatial.dot(moments, face_normals)], 1)
    is_proper = areas**2 > (8 * jnp.finfo(apex.dtype).eps) ** 2 * squares * squares[_NEXT]
    is_over = is_proper & (shares >= 0).all(1) & (shares.sum(1) <= areas)
    shares /= jnp.maximum(areas, spatial.TINY)[:, None]
    face_normals = jnp.where(heights[:, None] > 0, -face_normals, face_normals)

    # Distances tie in float32 long before directions do, so the winner is the one that no corner passes.
    edge_excess = (edge_normals @ edges.T).max(1).clip(0) + edge_normals @ apex + edge_distances
    edge_excess = jnp.where(edge_distances <= tolerance, 0, edge_excess)
    face_excess = jnp.where(is_over, spatial.dot(face_normals, edges[_LAST]), jnp.inf)
    best = jnp.argmin(jnp.concatenate([face_excess, edge_excess]))

    def pick(rows: jax.Array, which: jax.Array) -> jax.Array:
        return jnp.where(which == 0, rows[0], jnp.where(which == 1, rows[1], rows[2]))

    is_face = best < 3
    one = jnp.where(is_face, best, best - 3)
    # An edge keeps the newest other corner, so that the first three steps make a triangle.
    two = jnp.where(one == 0, 1, jnp.where(is_face & (one == 1), 2, 0))
    share = jnp.where(is_face, pick(shares, one), jnp.append(pick(along, one), 0))
    distance = jnp.where(is_face, jnp.abs(pick(heights, one)), pick(edge_distances, one))
    edge_normal = jnp.where(distance <= tolerance, perpendicular(pick(edges, one)), pick(edge_normals, one))
    corners = jax.tree.map(lambda apex, rows: jnp.stack([apex, pick(rows, one), pick(rows, two)]), new, old)
    normal = jnp.where(is_face, pick(face_normals, one), edge_normal)
    return Facet(corners, jnp.append(1 - share.sum(), share), normal, distance), encloses
