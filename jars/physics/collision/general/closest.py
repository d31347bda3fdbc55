"""The one deepest, or nearest, contact of two convex cores."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jars.physics import spatial
from jars.physics.collision.general import separation
from jars.physics.collision.general.cores import Core, Facet, difference, perpendicular
from jars.physics.collision.general.penetration import penetrate

_NEWTON_STEPS = 3
# Edges that are parallel to within this angle do not fix a normal between them.
_PARALLEL = 1e-4


class Feature(NamedTuple):
    """The vertex, edge or face by which one core touches."""

    pieces: jax.Array  # [3], the distinct ones first and then the last of them again
    distinct: jax.Array  # [], how many: 1 for a vertex, 2 for an edge and 3 for a face


class Closest(NamedTuple):
    """One contact between two cores."""

    distance: jax.Array  # []
    normal: jax.Array  # [3], from the first to the second
    point: jax.Array  # [3], on the first
    features: tuple[Feature, Feature]


def closest(first: Core, second: Core, facet: Facet, overlaps: jax.Array, tolerance: jax.Array) -> Closest:
    """Finishes what `separation.separate` began, for cores that it found within reach."""
    facet = jax.lax.cond(
        overlaps,
        lambda: penetrate(first, second, facet.corners, tolerance, overlaps),
        lambda: separation.without_idle_corners(facet),
    )
    pieces = facet.corners.pieces
    # A polyhedron's points follow from their numbers, which spares the searches from carrying them.
    if not first.is_curved:
        points = jnp.stack([first.piece(number, facet.normal) for number in pieces[:, 0]])
    elif not second.is_curved:
        points = facet.corners.point + jnp.stack(
            [second.piece(number, facet.normal) for number in pieces[:, 1]]
        )
    else:
        points = facet.corners.first
    point = points[0] + facet.weights[1:] @ (points[1:] - points[0])
    found = Closest(facet.distance, facet.normal, point, (_feature(pieces[:, 0]), _feature(pieces[:, 1])))
    return _polished(first, second, found, tolerance) if first.is_curved or second.is_curved else found


def _feature(pieces: jax.Array) -> Feature:
    a, b, c = pieces
    b = jnp.where(a == b, c, b)
    c = jnp.where(a == c, b, c)
    return Feature(jnp.stack([a, b, c]), 1 + (a != b).astype(a.dtype) + (b != c))


def _polished(first: Core, second: Core, rough: Closest, tolerance: jax.Array) -> Closest:
    """Newton's method on the normal, which the searches leave wrong by the root of their tolerance.

    The depth along n is n . w(n), where w is the farthest point of the features found. At its least, n is
    square to their straight edges, and w has no part along any direction in which n can still turn.
    """
    one, two = rough.features
    a = jnp.stack([first.piece(number, rough.normal) for number in one.pieces])
    b = jnp.stack([second.piece(number, -rough.normal) for number in two.pieces])
    edge = spatial.unit(jnp.where(one.distinct > 1, a[1] - a[0], b[1] - b[0]))[0]
    other_edge = spatial.unit(jnp.where(one.distinct > 2, a[2] - a[0], b[2] - b[0]))[0]
    across, sine = spatial.unit(jnp.cross(edge, other_edge))
    edges = one.distinct + two.distinct - 2
    is_fixed = (edges > 1) & (sine > _PARALLEL)

    def farthest(normal: jax.Array) -> jax.Array:
        return first.piece(one.pieces[0], normal) - second.piece(two.pieces[0], -normal)

    def turn(_: int, normal: jax.Array) -> jax.Array:
        u = jnp.where(edges > 0, spatial.unit(jnp.cross(edge, normal))[0], perpendicular(normal))
        v = jnp.cross(normal, u)
        point, bend = jax.linearize(farthest, normal)
        depth, bend_u = point @ normal, bend(u)
        uu, uv, vv = u @ bend_u - depth, v @ bend_u, v @ bend(v) - depth
        uv, vv, slope_v = (
            jnp.where(edges > 0, held, free) for held, free in ((0, uv), (1, vv), (0, point @ v))
        )
        step = (vv * (point @ u) - uv * slope_v) * u + (uu * slope_v - uv * (point @ u)) * v
        return spatial.unit(normal - step / (uu * vv - uv**2))[0]

    start = spatial.unit(rough.normal - jnp.where(edges > 0, rough.normal @ edge, 0) * edge)[0]
    normal = jax.lax.fori_loop(0, _NEWTON_STEPS, turn, start)
    normal = jnp.where(is_fixed, jnp.where(across @ rough.normal < 0, -across, across), normal)

    on_first, gap = first.piece(one.pieces[0], normal), -farthest(normal)
    distance = gap @ normal
    # The point slides along the first's edge until it faces the second's edge or vertex.
    crossing = jnp.cross(gap, other_edge) @ across / sine
    slide = jnp.where(is_fixed, crossing, (rough.point - on_first) @ edge) * edge
    point = on_first + jnp.where(two.distinct == 1, gap - distance * normal, slide)
    point = jnp.where(one.distinct == 1, on_first, point)

    # On a cylinder's flat end the rim has no farthest point, and the rough answer is already exact.
    sideways = gap - distance * normal
    is_settled = (edges > 0) | (spatial.dot(sideways, sideways) < (256 * tolerance) ** 2)
    depth = difference(first, second, normal).point @ normal
    is_better = is_settled & (depth + rough.distance < 4 * tolerance) & (depth + distance < 2 * tolerance)
    is_better &= jnp.isfinite(point).all() & (edges < 3)
    polished = Closest(distance, normal, point, rough.features)
    return jax.tree.map(lambda new, old: jnp.where(is_better, new, old), polished, rough)
