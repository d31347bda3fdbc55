"""The convex hulls of a model's meshes, as tables that a kernel reads at computed indices."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.physics import spatial

# Directions are binned on a cube with this many cells a side, and each bin names a vertex to climb from.
_CELLS = 24
_LONGEST_CLIMB = 4096

Table = Callable[[jax.Array], jax.Array]


class Hull(NamedTuple):
    """One convex polyhedron. A corner is a face seen from one of its vertices."""

    vertices: np.ndarray  # [vertices, 3]
    neighbours: list[np.ndarray]  # for each vertex
    normals: np.ndarray  # [faces, 3]
    outlines: list[np.ndarray]  # each face's vertices, anticlockwise from outside


class Hulls:
    """Several hulls with one numbering of their vertices and faces. A table is made when first read.

    `assets` gives the number by which each hull is asked for.
    """

    def __init__(self, hulls: list[Hull], assets: list[int]) -> None:
        self._hulls, self._assets = hulls, assets
        self._bases = _starts([len(hull.vertices) for hull in hulls])
        self._outlines = [
            outline + base
            for hull, base in zip(hulls, self._bases, strict=False)
            for outline in hull.outlines
        ]
        self._vertices = np.concatenate([hull.vertices for hull in hulls])
        self._sides = np.array([len(outline) for outline in self._outlines])
        self._around = np.concatenate(self._outlines)
        # Corners go by vertex and then by face, which is the order in which MuJoCo tries them.
        self._corners = np.argsort(self._around, kind="stable")

        self.most_sides = int(self._sides.max())
        self.vertex = _table(self._vertices)
        self.normal = _table(np.concatenate([hull.normals for hull in hulls]))
        self.outline_start = _table(_starts(self._sides))
        self.outline_vertex = _table(self._around)
        self.corner_start = _table(_starts(np.bincount(self._around, minlength=len(self._vertices))))
        self.corner_face = _table(np.repeat(np.arange(len(self._sides)), self._sides)[self._corners])

    @functools.cached_property
    def corner_edge(self) -> Table:
        """For each corner, the vertex that comes before it on its face."""
        before = np.arange(len(self._around)) - 1
        before[_starts(self._sides)[:-1]] += self._sides
        return _table(self._around[before][self._corners])

    @functools.cached_property
    def corner_feet(self) -> Table:
        """For each corner, the three other vertices on which its face stands; a triangle's last is -1."""
        feet = [_feet(self._vertices, outline) for outline in self._outlines]
        return _table(np.concatenate(feet)[self._corners])

    @functools.cached_property
    def is_peaked(self) -> Table:
        """For each face, whether a vertex inside it stands above its whole outline, if only by rounding."""
        return _table(np.concatenate([_peaked(hull) for hull in self._hulls]))

    @functools.cached_property
    def _climbing(self) -> tuple[Table, ...]:
        """Each vertex has a stretch of rows: itself, and then its neighbours. No read waits for another."""
        cells = (np.arange(_CELLS) + 0.5) * (2 / _CELLS) - 1
        grid = np.stack(np.meshgrid([1.0, -1.0], cells, cells, indexing="ij"), -1).reshape(-1, 3)
        directions = np.concatenate([np.roll(grid, axis, 1) for axis in range(3)])
        seeds, stretches = [], []
        for hull, base in zip(self._hulls, self._bases, strict=False):
            seeds.append(base + np.argmax(directions @ hull.vertices.T, 1))
            stretches += [base + np.append(vertex, row) for vertex, row in enumerate(hull.neighbours)]
        starts, vertices = _starts(list(map(len, stretches))), np.concatenate(stretches)
        by_asset = np.zeros((max(self._assets) + 1, len(directions)), int)
        by_asset[self._assets] = starts[np.array(seeds)]
        # Where a row's own stretch starts, and in the lowest bit whether another row follows it.
        links = 2 * starts[vertices] + 1
        links[starts[1:] - 1] -= 1
        return tuple(map(_table, (by_asset.ravel(), self._vertices[vertices], links, vertices)))

    def farthest(self, asset: jax.Array, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The place and the number of the vertex that lies farthest along `direction`, by hill climbing."""
        seed, place_in, link_in, vertex_in = self._climbing

        def climb(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            best, place, row, _, steps = state
            other, link = place_in(row).astype(direction.dtype), link_in(row)
            # Subtracting first keeps the slope of a short edge clear of rounding.
            rises = spatial.dot(other - place, direction) > 0
            best, place = jnp.where(rises, link >> 1, best), jnp.where(rises, other, place)
            return best, place, jnp.where(rises, best, row) + 1, rises | (link & 1 == 1), steps + 1

        first = seed(asset.astype(np.int32) * (6 * _CELLS**2) + _cell(direction))
        start: tuple[jax.Array, ...] = (
            *(first, place_in(first).astype(direction.dtype)),
            *(first + 1, link_in(first) & 1 == 1, jnp.int32(0)),
        )
        best, place, *_ = jax.lax.while_loop(lambda s: s[3] & (s[4] < _LONGEST_CLIMB), climb, start)
        return place, vertex_in(best)


_latest: dict[tuple[int, ...], Hulls] = {}


def of_meshes(model: mujoco.MjModel) -> Hulls:
    """The hulls of the meshes that can collide, each under its `geom_dataid`."""
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    collides[model.pair_geom1] = collides[model.pair_geom2] = True
    used = np.unique(model.geom_dataid[collides & (model.geom_type == mujoco.mjtGeom.mjGEOM_MESH)])
    meshes = [int(mesh) for mesh in used if model.mesh_graphadr[mesh] >= 0 and model.mesh_polynum[mesh]]
    if not meshes:
        return cube()
    # Each kind of pair asks for them, and their tables take seconds to make.
    key = (*meshes, *(hash(x.tobytes()) for x in (model.mesh_vert, model.mesh_graph, model.mesh_polyvert)))
    if (found := _latest.get(key)) is None:
        _latest.clear()
        found = _latest[key] = Hulls([_read(model, mesh) for mesh in meshes], meshes)
    return found


def has_strays(model: mujoco.MjModel, mesh: int) -> bool:
    """Whether MuJoCo collides vertices outside a mesh's hull. It tries all vertices of a very small mesh."""
    if model.mesh_vertnum[mesh] >= 10:
        return False
    hull = _read(model, mesh)
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    excess = (vertices @ hull.normals.T).max(0) - (hull.vertices @ hull.normals.T).max(0)
    return bool(excess.max() > 1e-6 * np.abs(vertices).max())


def cube() -> Hulls:
    """The cube from -1 to 1. Bit k of a vertex's number is set where its coordinate k is positive."""
    numbers = np.arange(8)
    vertices = 2.0 * (numbers[:, None] >> np.arange(3) & 1) - 1
    # Each outline ends where MuJoCo's starts, which decides the contacts that a large overlap keeps.
    outlines = np.array([[5, 1, 3, 7], [0, 4, 6, 2], [6, 7, 3, 2], [0, 1, 5, 4], [4, 5, 7, 6], [1, 0, 2, 3]])
    normals = np.kron(np.eye(3), [[1], [-1]])
    return Hulls([Hull(vertices, list(numbers[:, None] ^ [1, 2, 4]), normals, list(outlines))], [0])


def _read(model: mujoco.MjModel, mesh: int) -> Hull:
    graph = model.mesh_graph[model.mesh_graphadr[mesh] :]
    count = graph[0]
    starts, kept = graph[2 : 2 + count], graph[2 + count : 2 + 2 * count]
    links = graph[2 + 2 * count : 2 + 3 * count + 3 * graph[1]]
    ends = np.flatnonzero(links < 0)
    neighbours = [links[a:b] for a, b in zip(starts, ends[np.searchsorted(ends, starts)], strict=True)]
    renumbered = np.zeros(model.mesh_vertnum[mesh], int)
    renumbered[kept] = np.arange(count)
    faces = slice(model.mesh_polyadr[mesh], model.mesh_polyadr[mesh] + model.mesh_polynum[mesh])
    around, spans = (
        model.mesh_polyvert,
        zip(model.mesh_polyvertadr[faces], model.mesh_polyvertnum[faces], strict=True),
    )
    outlines = [renumbered[around[start : start + sides]] for start, sides in spans]
    return Hull(
        model.mesh_vert[model.mesh_vertadr[mesh] + kept], neighbours, model.mesh_polynormal[faces], outlines
    )


def _peaked(hull: Hull) -> np.ndarray:
    owners = np.repeat(np.arange(len(hull.outlines)), list(map(len, hull.outlines)))
    around, vertices = np.concatenate(hull.outlines), hull.vertices.astype(float)
    tops = np.full(len(hull.outlines), -np.inf)
    np.maximum.at(tops, owners, (vertices[around] * hull.normals[owners]).sum(1))
    is_peaked = np.zeros(len(tops), bool)
    for vertex in np.setdiff1d(np.arange(len(vertices)), around):
        is_peaked |= hull.normals @ vertices[vertex] > tops
    return is_peaked


def _feet(vertices: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """For each vertex of a face, three more that span a large quadrilateral with it, as MuJoCo picks them.

    They start as the next three, and move on round the face for as long as the area grows.
    """
    sides = len(outline)
    if sides <= 4:
        return np.append(outline, -1)[_OTHER_CORNERS[sides]]
    points = vertices[outline].astype(float).tolist()

    def area(quad: list[int]) -> float:
        a, b, c, d = (points[corner % sides] for corner in quad)
        (x, y, z), (u, v, w) = ([p[k] - q[k] for k in range(3)] for p, q in ((a, c), (b, d)))
        return (y * w - z * v) ** 2 + (z * u - x * w) ** 2 + (x * v - y * u) ** 2

    def grows(quad: list[int], which: int) -> bool:
        moved = [corner + (k == which) for k, corner in enumerate(quad)]
        is_larger = area(moved) > area(quad)
        if is_larger:
            quad[:] = moved
        return is_larger

    quads = [list(range(anchor, anchor + 4)) for anchor in range(sides)]
    for quad in quads:
        while grows(quad, 3):
            for which in (2, 1):
                while grows(quad, which):
                    pass
    return outline[np.array(quads)[:, 1:] % sides]


_OTHER_CORNERS = {
    3: np.array([[1, 2, -1], [2, 0, -1], [0, 1, -1]], np.int32),
    4: np.array([[1, 2, 3], [2, 3, 0], [3, 0, 1], [0, 1, 2]], np.int32),
}


def _cell(direction: jax.Array) -> jax.Array:
    """The bin of a direction: its largest axis, that axis's sign, and then the two other coordinates."""
    x, y, z = jnp.abs(direction)
    axis = jnp.where((x >= y) & (x >= z), 0, jnp.where(y >= z, 1, 2)).astype(np.int32)
    turned = jnp.where(
        axis == 0, direction, jnp.where(axis == 1, jnp.roll(direction, -1), jnp.roll(direction, -2))
    )
    across = (turned[1:] / jnp.maximum(jnp.abs(turned[0]), spatial.TINY) + 1) * (_CELLS / 2)
    row, column = jnp.clip(across.astype(np.int32), 0, _CELLS - 1)
    return ((2 * axis + (turned[0] < 0)) * _CELLS + row) * _CELLS + column


def _starts(lengths: np.ndarray | list[int]) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)])


def _table(values: np.ndarray) -> Table:
    # Behind `jit` a table is no operand of a `cond`, which `vmap` would copy for each world.
    stored = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
    return jax.jit(
        lambda row: jax.lax.dynamic_index_in_dim(stored, row, keepdims=False, allow_negative_indices=False)
    )
