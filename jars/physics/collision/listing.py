"""Fills a list with the contacts that touch, so that the solver pays for those alone.

Each kind of pair has one loop and one copy of its collider, however many pairs there are. A pair reaches the
collider only if its bounding spheres or capsules meet, and then its bounding boxes. A pair with a mesh is
also tried along the axis that parted it the last time.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jars._base import buffers, varying
from jars._base.types import PyTree
from jars.physics import active, spatial
from jars.physics.collision import contacts
from jars.physics.collision.contacts import Contacts
from jars.physics.collision.shapes.base import Solid
from jars.physics.collision.shapes.colliders import MOST_OF_A_PAIR, most_contacts
from jars.physics.collision.shapes.floors import ROUNDING
from jars.physics.model.pairs import Kind, Pairs
from jars.physics.model.reader import Model
from jars.physics.smooth import kinematics
from jars.physics.smooth.kinematics import Pose

# Rounding in a bound must never hide a contact.
_SLACK = 1e-5
# For up to this many pairs of a kind, the first test is unrolled, and gives each a bit in a word.
_MOST_UNROLLED, _BITS = 400, 32


class _Placed(NamedTuple):
    """A geom and its bounds. In a table, each field has a leading axis."""

    solid: Solid
    middle: jax.Array  # [3], of its bounding box
    half: jax.Array  # [3], that box's half sides
    origin: jax.Array  # [3], of its body's tree
    anchor: Any  # [3], the place in the world that those are measured from; None if all share one


class _Candidate(NamedTuple):
    geoms: jax.Array  # [2], rows of the table of `_Placed`
    reach: jax.Array
    apart: jax.Array  # the most that the axes of their bounds may be, or for a plane the second's height
    part: jax.Array
    entry: jax.Array


def collide(model: Model, where: Pose, pairs: Pairs) -> Contacts:
    """The contacts of listed pairs, in the order of the pairs."""
    assert pairs.listing is not None
    geoms, (kinds, capacity, can_fill, boxes, radii, assets) = model.geoms, pairs.listing
    used, numbers = np.unique(pairs.geoms, return_inverse=True)
    body, moving = geoms.body[used], pairs.bodies[model.bodies.dofs[pairs.bodies].any(2)]
    anchor, centre = (x[used] for x in kinematics.geom_centres(model, where))
    # One tree's origin stays near its contacts however far it travels. Several trees may be far apart.
    is_one_tree = not np.ptp(model.bodies.root[moving])
    base = where.origin[moving[0]] if is_one_tree else anchor
    origin, centre = where.origin[body] - base, (anchor - base) + centre
    rotation = where.rotation[body] @ geoms.rotation[used]
    solids = Solid(centre, rotation, jnp.asarray(geoms.size[used], centre.dtype), jnp.asarray(assets[used]))
    middle = centre + spatial.rotate(rotation, boxes[used, :3])
    table = _Placed(
        solids, middle, jnp.asarray(boxes[used, 3:], centre.dtype), origin, None if is_one_tree else anchor
    )

    reach, entries = pairs.margin + pairs.gap, np.arange(len(pairs.geoms), dtype=np.int32)
    apart = radii[pairs.geoms].sum(1) + reach + np.float32(_SLACK)
    candidates = _Candidate(np.int32(numbers).reshape(-1, 2), reach, apart, np.int32(pairs.end), entries)  # type: ignore[arg-type]
    work = [(kind, jax.tree.map(lambda x, kind=kind: x[kind.entries], candidates)) for kind in kinds]
    find = active.either(*(functools.partial(f, work, capacity, pairs.condim) for f in (_in_turn, _at_once)))
    count, (distance, points, frame, entry) = find(table)
    is_full = can_fill and count > capacity
    if can_fill:
        # A world that lost a contact must not go on as if it were right, so it becomes NaN.
        kept = points, frame
        spoiled = varying.like(tuple(jnp.full(x.shape[1:], jnp.nan, x.dtype) for x in kept), kept)
        points, frame = jax.lax.cond(
            is_full, lambda: buffers.write(kept, jnp.int32(0), spoiled), lambda: kept
        )
        count = jnp.minimum(count, capacity)
    return Contacts(count, distance, points, frame, count, entry, is_full)


def _both(table: _Placed, candidate: _Candidate) -> tuple[_Placed, _Placed]:
    """A candidate's geoms, measured from one place."""
    first, second = (buffers.read(table, geom) for geom in candidate.geoms)
    if table.anchor is None:
        return first, second
    apart = first.anchor - second.anchor
    solid = first.solid._replace(centre=first.solid.centre + apart)
    return first._replace(solid=solid, middle=first.middle + apart, origin=first.origin + apart), second


class _Found(NamedTuple):
    """A list as it is filled."""

    length: jax.Array
    before: jax.Array  # the length before the first part of the present pair
    rows: PyTree
    axes: jax.Array | None  # for each entry of a kind with a `gap`, the axis that last parted its geoms


def _in_turn(work: list[tuple[Kind, _Candidate]], capacity: int, condim: int, table: _Placed) -> PyTree:
    """For one world: how many contacts there are, and buffers with those that fit."""

    def visit(kind: Kind, found: _Found, candidate: _Candidate, near: jax.Array) -> _Found:
        first, second = _both(table, candidate)
        if kind.shapes[0] == "hfield":
            found = found._replace(before=jnp.where(candidate.part == 0, found.length, found.before))

        def add(found: _Found, touch: PyTree) -> tuple[_Found, None]:
            wanted = touch[0] < candidate.reach
            if kind.shapes[0] == "hfield":
                wanted &= found.length - found.before < MOST_OF_A_PAIR

            def write() -> PyTree:
                row = _row(kind, condim, first, second, candidate, touch)
                return buffers.write(found.rows, found.length, row)

            rows = jax.lax.cond(wanted & (found.length < capacity), write, lambda: found.rows)
            return found._replace(length=found.length + wanted, rows=rows), None

        def narrow() -> _Found:
            touches, now = _touches(kind, first, second, candidate), found
            if kind.gap:
                axis = jnp.float32(touches[2][0] @ second.solid.rotation)
                now = found._replace(axes=buffers.write(found.axes, candidate.entry, axis))
            some = jnp.any(touches[0] < candidate.reach)
            return jax.lax.cond(some, lambda: jax.lax.scan(add, now, touches)[0], lambda: now)

        def unless_parted() -> _Found:
            assert kind.gap
            gap = kind.gap(first.solid, second.solid, buffers.read(found.axes, candidate.entry))
            return jax.lax.cond(gap > jnp.maximum(candidate.reach, 0), lambda: found, narrow)

        def boxed() -> _Found:
            meet = _boxes_meet(kind, first, second, candidate.reach)
            return jax.lax.cond(meet, unless_parted if kind.gap else narrow, lambda: found)

        return jax.lax.cond(near, boxed, lambda: found)

    dtype = table.middle.dtype
    shapes = ((), (2, 3), (3 if condim > 1 else 1, 3))
    row = (*(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes), jax.ShapeDtypeStruct((), np.int32))
    entries = max((kind.entries[-1] + 1 for kind, _ in work if kind.gap), default=0)
    axes = buffers.hints(entries, jax.ShapeDtypeStruct((3,), np.float32)) if entries else None
    found = varying.like(_Found(jnp.int32(0), jnp.int32(0), buffers.blank(capacity, row), axes), table)
    for kind, candidates in work:
        found = _visit_all(functools.partial(visit, kind), found, kind, candidates, table)
    return found.length, found.rows


def _visit_all(visit: Callable, found: PyTree, kind: Kind, candidates: _Candidate, table: _Placed) -> PyTree:
    """Passes `found` through `visit(found, candidate, whether its bounds meet)` for each candidate."""

    def is_near(candidate: _Candidate) -> jax.Array:
        first, second = _both(table, candidate)
        return _bounds_meet(kind, first, second, candidate.apart)

    if len(kind.entries) > _MOST_UNROLLED or kind.shapes[0] == "hfield":
        return jax.lax.scan(lambda now, x: (visit(now, x, is_near(x)), None), found, candidates)[0]

    near = jnp.pad(jax.vmap(is_near)(candidates), (0, -len(kind.entries) % _BITS)).reshape(-1, _BITS)
    words = jnp.where(near, 1 << np.arange(_BITS, dtype=np.uint32), np.uint32(0)).sum(1, dtype=np.uint32)

    def of_word(found: PyTree, entry: PyTree) -> tuple[PyTree, None]:
        def next_pair(now: PyTree) -> PyTree:
            found, left = now
            below = buffers.first_of_all((left - 1) & ~left)
            bit, place = left & (below + 1), jax.lax.population_count(below).astype(np.int32)
            return visit(found, buffers.read(candidates, entry[1] + place), bit != 0), left ^ bit

        return jax.lax.while_loop(lambda now: now[1] != 0, next_pair, (found, entry[0]))[0], None

    return jax.lax.scan(of_word, found, (words, np.arange(len(words), dtype=np.int32) * _BITS))[0]


def _at_once(work: list[tuple[Kind, _Candidate]], capacity: int, condim: int, table: _Placed) -> PyTree:
    """The same without branches, for `vmap` and derivatives."""

    def rows_of(kind: Kind, candidate: _Candidate) -> PyTree:
        first, second = _both(table, candidate)
        distance, *rest = _touches(kind, first, second, candidate)
        wanted = distance < candidate.reach
        row = functools.partial(_row, kind, condim, first, second, candidate)
        return wanted, jax.vmap(row)((jnp.where(wanted, distance, 0), *rest))

    def all_of(kind: Kind, candidates: _Candidate) -> PyTree:
        wanted, rows = jax.vmap(functools.partial(rows_of, kind))(candidates)
        if kind.shapes[0] == "hfield":
            before = jnp.cumsum(wanted).reshape(wanted.shape) - wanted
            wanted &= before - before[np.arange(len(wanted)) - candidates.part, :1] < MOST_OF_A_PAIR
        return wanted, rows

    parts = list(itertools.starmap(all_of, work))
    wanted, rows = jax.tree.map(lambda *xs: jnp.concatenate([jax.lax.collapse(x, 0, 2) for x in xs]), *parts)
    place = jnp.where(wanted, jnp.cumsum(wanted, dtype=np.int32) - 1, capacity)
    chosen = jnp.zeros(capacity, np.int32).at[place].set(np.arange(len(wanted), dtype=np.int32), mode="drop")
    return wanted.sum(dtype=np.int32), jax.tree.map(lambda x: x[chosen], rows)


def _touches(kind: Kind, first: _Placed, second: _Placed, candidate: _Candidate) -> PyTree:
    """The collider's contacts, measured from the second solid's centre."""
    solids = (x.solid._replace(centre=x.solid.centre - second.solid.centre) for x in (first, second))
    reach = candidate.reach.astype(first.middle.dtype)
    touches = kind.collider(*solids, reach, candidate.part)  # type: ignore[call-arg, arg-type]
    assert len(touches.distance) <= most_contacts(kind.shapes), "the list's capacity relies on this"
    return tuple(touches)


def _row(
    kind: Kind, condim: int, first: _Placed, second: _Placed, candidate: _Candidate, touch: PyTree
) -> PyTree:
    distance, point, frame = touch[0], touch[1] + second.solid.centre, touch[2][None]
    if condim > 1:
        hint = second.solid.rotation[None, :, 2] if kind.shapes == ("plane", "capsule") else None
        frame = contacts.frames(frame, hint, spatial.TINY if kind.is_level else ROUNDING)[0]
    return distance, jnp.stack([point - first.origin, point - second.origin]), frame, candidate.entry


def _bounds_meet(kind: Kind, first: _Placed, second: _Placed, apart: jax.Array) -> jax.Array:
    """Whether they overlap along a plane's normal, or else along the line between their middles."""
    is_plane = kind.shapes[0] == "plane"
    offset = second.middle - (first.solid.centre if is_plane else first.middle)
    line = first.solid.rotation[:, 2] if is_plane else offset
    gap = offset @ line
    for shape, placed in zip(kind.shapes, (first, second), strict=True):
        if shape == "capsule":
            gap -= jnp.abs(placed.solid.rotation[:, 2] @ line) * placed.solid.size[1]
    if is_plane or "capsule" not in kind.shapes:
        return gap < (apart if is_plane else apart**2)
    return gap * jnp.abs(gap) <= apart**2 * (line @ line)


def _boxes_meet(kind: Kind, first: _Placed, second: _Placed, reach: jax.Array) -> jax.Array | bool:
    """Whether no face of either bounding box separates them. True where the collider is as cheap."""
    if kind.shapes[0] == "hfield" or kind.shapes[1] in ("sphere", "capsule"):
        return True
    a, b = first.solid.rotation, second.solid.rotation
    if kind.shapes[0] == "plane":
        return (second.middle - first.solid.centre) @ a[:, 2] - jnp.abs(
            a[:, 2] @ b
        ) @ second.half < reach + _SLACK
    offset, cosines = second.middle - first.middle, jnp.abs(a.T @ b)
    gaps = (
        jnp.abs(offset @ a) - first.half - cosines @ second.half,
        jnp.abs(offset @ b) - second.half - first.half @ cosines,
    )
    return jnp.all(jnp.concatenate(gaps) < reach + _SLACK)
