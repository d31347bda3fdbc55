"""The flat faces and straight edges of a solid that meet where it touches another."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics.collision.general.closest import Feature
from jars.physics.collision.general.hulls import Hulls
from jars.physics.collision.shapes.base import Solid

# MuJoCo takes a cylinder's end for a regular polygon.
_RIM = np.stack([wave(np.arange(16) * np.pi / 8) for wave in (np.cos, np.sin)], 1).astype(np.float32)
_ON_RIM = 0.999  # of the radius


class Surroundings(NamedTuple):
    """The faces and edges that hold a feature, in the order in which MuJoCo tries them."""

    face_count: jax.Array
    edge_count: jax.Array
    face: Callable[[jax.Array], tuple[jax.Array, jax.Array]]  # turn -> the face's number and its normal
    edge: Callable[[jax.Array], jax.Array]  # turn -> the edge's two ends
    sides: Callable[[jax.Array], jax.Array]  # face -> how many corners it has
    corner: Callable[[jax.Array, jax.Array], jax.Array]  # face, turn -> a corner, clockwise from outside
    most_sides: int


def polyhedron(hulls: Hulls, solid: Solid, scale: jax.Array | float, feature: Feature) -> Surroundings:
    """Around a feature of a hull, whose vertices are first multiplied by `scale`."""
    first, last = (jnp.stack([hulls.corner_start(v + k) for v in feature.pieces]) for k in (0, 1))
    is_vertex = feature.distinct == 1

    def merge(state: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
        # Each vertex lists its faces in rising order.
        corners, shared, count = state
        faces = jnp.stack([hulls.corner_face(corner) for corner in corners])
        is_least = faces == faces.min()
        shared = jnp.where(is_least.all() & (np.arange(2) == count), faces[0], shared)
        return corners + is_least, shared, count + is_least.all()

    _, shared, count = jax.lax.while_loop(
        lambda state: ~is_vertex & (state[0] < last).all() & (state[2] < 4 - feature.distinct),
        merge,
        (first, jnp.zeros(2, np.int32), jnp.int32(0)),
    )

    # MuJoCo touches such a face by its peak, which is in no outline. In float32 the peak is too low to find.
    if solid.size.dtype == np.float32:
        count = jnp.where((feature.distinct == 3) & (hulls.is_peaked(shared[0]) > 0), 0, count)

    def place(vertex: jax.Array) -> jax.Array:
        return solid.centre + solid.rotation @ (scale * hulls.vertex(vertex))

    def face(turn: jax.Array) -> tuple[jax.Array, jax.Array]:
        number = jnp.where(
            is_vertex, hulls.corner_face(first[0] + turn), jnp.where(turn == 0, shared[0], shared[1])
        )
        return number, solid.rotation @ hulls.normal(number)

    def edge(turn: jax.Array) -> jax.Array:
        end = jnp.where(is_vertex, hulls.corner_edge(first[0] + turn), feature.pieces[1])
        return jnp.stack([place(feature.pieces[0]), place(end)])

    degree = last[0] - first[0]
    return Surroundings(
        jnp.where(is_vertex, degree, count),
        jnp.where(is_vertex, degree, 3 - feature.distinct),
        face,
        edge,
        lambda face: hulls.outline_start(face + 1) - hulls.outline_start(face),
        lambda face, turn: place(hulls.outline_vertex(hulls.outline_start(face + 1) - 1 - turn)),
        hulls.most_sides,
    )


def cylinder(solid: Solid, feature: Feature, point: jax.Array) -> Surroundings:
    """The line along a cylinder through `point`, and the flat end if only one rim touches."""
    sign = jnp.where(feature.pieces[0] == 0, 1, -1).astype(point.dtype)
    radius, half_length = solid.size[:2]
    across = (point - solid.centre) @ solid.rotation[:, :2]
    # From inside a flat end, MuJoCo's line is wherever its search left it, and seldom gives a contact.
    ends = _line(solid, point, jnp.where(across @ across > (_ON_RIM * radius) ** 2, sign, 0))

    def corner(face: jax.Array, turn: jax.Array) -> jax.Array:
        x, y = radius * jax.lax.dynamic_index_in_dim(_RIM, turn, keepdims=False)
        return solid.centre + solid.rotation @ jnp.stack([x, -sign * y, sign * half_length])

    return Surroundings(
        2 - feature.distinct,
        jnp.int32(1),
        lambda turn: (jnp.int32(0), sign * solid.rotation[:, 2]),
        lambda turn: ends,
        lambda face: jnp.int32(len(_RIM)),
        corner,
        len(_RIM),
    )


def capsule(solid: Solid, point: jax.Array) -> Surroundings:
    """The line along a capsule through `point`. A capsule has no face."""
    ends, zero = _line(solid, point, -1), jnp.int32(0)
    return Surroundings(
        zero,
        jnp.int32(1),
        lambda turn: (zero, jnp.zeros_like(point)),
        lambda turn: ends,
        lambda face: zero,
        lambda face, turn: jnp.zeros_like(point),
        0,
    )


def _line(solid: Solid, point: jax.Array, sign: jax.Array | int) -> jax.Array:
    axis = solid.rotation[:, 2]
    middle, half = point - ((point - solid.centre) @ axis) * axis, sign * solid.size[1] * axis
    return jnp.stack([middle + half, middle - half])
