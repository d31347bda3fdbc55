"""Convex solids as the searches see them: by their farthest point in each direction."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars.physics import spatial
from jars.physics.collision.general.hulls import Hulls
from jars.physics.collision.shapes.base import Solid


class Core(NamedTuple):
    """A convex set. A sphere's is its centre and a capsule's its axis; any other solid is its own core.

    Its farthest points fall into numbered pieces that are each smooth in the direction: a polyhedron's
    vertices, a cylinder's two rims, or all of an ellipsoid. A prism needs only `support` and `piece`.
    """

    support: Callable[[jax.Array], tuple[jax.Array, jax.Array]]  # direction -> farthest point, its piece
    piece: Callable[[jax.Array, jax.Array], jax.Array]  # number, direction -> that piece's farthest point
    is_curved: bool = False  # whether `piece` depends on the direction


def core(shape: str, solid: Solid, hulls: Hulls | None) -> Core:
    """The core of a placed solid. `hulls` is `hulls.cube()` for a box, and holds the hull of a mesh."""
    size = solid.size

    def local_piece(number: jax.Array, direction: jax.Array) -> jax.Array:
        if shape == "mesh":
            assert hulls is not None
            return hulls.vertex(number).astype(size.dtype)
        if shape == "box":
            return jnp.where(number >> np.arange(3, dtype=np.int32) & 1, size, -size)
        if shape == "ellipsoid":
            return size * spatial.unit(size * direction)[0]
        if shape == "sphere":
            return jnp.zeros_like(size)
        across = size[0] * spatial.unit(direction[:2])[0] if shape == "cylinder" else jnp.zeros(2, size.dtype)
        return jnp.append(across, jnp.where(number == 0, size[1], -size[1]))

    def local_support(direction: jax.Array) -> tuple[jax.Array, jax.Array]:
        if shape == "mesh":
            assert hulls is not None
            return hulls.farthest(solid.asset, direction)
        if shape == "box":
            number = jnp.where(direction >= 0, np.array([1, 2, 4], np.int32), 0).sum(dtype=np.int32)
        else:
            number = (direction[2] < 0).astype(np.int32) if shape in ("capsule", "cylinder") else jnp.int32(0)
        return local_piece(number, direction), number

    def support(direction: jax.Array) -> tuple[jax.Array, jax.Array]:
        point, number = local_support(direction @ solid.rotation)
        return solid.centre + solid.rotation @ point, number

    def piece(number: jax.Array, direction: jax.Array) -> jax.Array:
        return solid.centre + solid.rotation @ local_piece(number, direction @ solid.rotation)

    return Core(jax.jit(support), jax.jit(piece), shape in ("cylinder", "ellipsoid"))


def radius(shape: str, solid: Solid) -> jax.Array:
    """How far a solid's surface stands out from its core."""
    return solid.size[0] if shape in ("sphere", "capsule") else jnp.zeros_like(solid.size[0])


class Vertex(NamedTuple):
    """A point of the Minkowski difference of two cores, or several along a leading axis."""

    point: jax.Array  # [3], the first core's point minus the second's
    first: jax.Array  # [3], the first core's point
    pieces: jax.Array  # [2], of each core


def difference(first: Core, second: Core, direction: jax.Array) -> Vertex:
    """The farthest point of `first - second`. Its height is how deep the two overlap along `direction`."""
    (a, piece_a), (b, piece_b) = first.support(direction), second.support(-direction)
    return Vertex(a - b, a, jnp.stack([piece_a, piece_b]))


class Facet(NamedTuple):
    """Where the surface of the Minkowski difference is nearest to the origin."""

    corners: Vertex  # three, of which some repeat if the place is on an edge or at a vertex
    weights: jax.Array  # [3], that mix the corners into that place
    normal: jax.Array  # [3], from the first core to the second
    distance: jax.Array  # [], negative where they overlap


def perpendicular(vector: jax.Array) -> jax.Array:
    """Some unit vector at a right angle to `vector`."""
    x, y, z = vector
    zero = jnp.zeros_like(x)
    return spatial.unit(
        jnp.where(jnp.abs(x) > jnp.abs(z), jnp.stack([-y, x, zero]), jnp.stack([zero, -z, y]))
    )[0]
