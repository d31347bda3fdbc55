"""Lists every contact that a model could make, with the settings that MuJoCo would mix for it."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.physics import spatial
from jars.physics.collision.general import convex
from jars.physics.collision.shapes import colliders, floors
from jars.physics.collision.shapes.base import Collider, GapFinder
from jars.physics.constraint import softness
from jars.physics.model import support, versions

# A list has room for every contact that its pairs could make. That grows with the square of the geoms, so
# past `_ANY_CONTACTS` it has room for each geom to touch `_NEIGHBOURS` others; packed spheres touch 12.
_ANY_CONTACTS, _NEIGHBOURS = 2048, 16

# An unrolled contact is quickest when it touches, but has code of its own: some for itself, and more for the
# square of the joints that move it. Ant is unrolled whole. A model as large as Humanoid gets a
# list, and keeps unrolled only as much against planes as its feet would take.
_OWN_SIZE, _MOST_UNROLLED, _MOST_BESIDE_A_LIST = 50, 8_000, 6_000
_MOST_LIMBS = 6
_ROUND = ("sphere", "capsule")
_FRICTION_RULES: dict[str, Any] = {
    "max": lambda numpy, a, b: numpy.maximum(a, b),
    "min": lambda numpy, a, b: numpy.minimum(a, b),
    "geometric": lambda numpy, a, b: numpy.sqrt(numpy.maximum(a, 0) * numpy.maximum(b, 0)),
}


class Kind(NamedTuple):
    """The entries of a list that one collider serves."""

    shapes: tuple[str, str]
    collider: Collider
    gap: GapFinder | None
    entries: np.ndarray
    is_level: bool  # whether the first geom of each is a fixed, level plane


class Listing(NamedTuple):
    """What `listing` needs, beside the pairs."""

    kinds: tuple[Kind, ...]
    capacity: int
    can_fill: bool  # whether its pairs could make more contacts than that
    boxes: np.ndarray  # [ngeom, 6], the middle and the half sides of a bounding box in each geom's frame
    radii: np.ndarray  # [ngeom], of a bounding sphere about that middle; a capsule's own; 0 for a plane
    assets: np.ndarray  # [ngeom]


class Pairs(NamedTuple):
    """Possible contacts of one kind. The contact's normal points from the first geom to the second.

    Unrolled, an entry is one point that may touch. Listed, it is a pair of geoms of any shapes.
    """

    shapes: tuple[str, ...]  # empty if listed
    condim: int
    is_elliptic: bool
    geoms: np.ndarray  # [entries, 2]
    bodies: np.ndarray  # [entries, 2]
    end: np.ndarray  # [entries], which of its pair's points or parts it is
    margin: np.ndarray  # [entries]
    gap: np.ndarray  # [entries], past the margin, in which only sensors see it
    friction: Any  # [entries, 5]: along each tangent, about the normal, and about each tangent
    softness: softness.Softness
    listing: Listing | None


class Candidate(NamedTuple):
    """Two geoms that MuJoCo would test."""

    shapes: tuple[str, str]
    geoms: tuple[int, int]
    condim: int
    settings: tuple[Any, ...]  # margin, gap, friction, solref and solimp


def read(
    model: mujoco.MjModel, dropped: Container[tuple[int, int]] = ()
) -> tuple[tuple[Pairs, ...], list[str]]:
    """The geom pairs that MuJoCo would test, grouped by kind, and what keeps any from being simulated."""
    tested = [x for x in candidates(model) if x.geoms not in dropped]
    found = {shapes: colliders.find(model, shapes) for shapes in dict.fromkeys(x.shapes for x in tested)}
    lacking = [f"{'-'.join(shapes)} collisions" for shapes, collider in found.items() if collider is None]
    found = {shapes: collider and jax.jit(collider) for shapes, collider in found.items()}
    elliptic = model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
    lacking += ["solreffriction"] * bool(elliptic and model.pair_solreffriction.any())
    tested = [x for x in tested if found[x.shapes]]
    for shapes in dict.fromkeys(x.shapes for x in tested):
        lacking += _changed(model, shapes)
        lacking += colliders.lacking(
            model, shapes, {geom for x in tested if x.shapes == shapes for geom in x.geoms}
        )

    groups: dict[Any, list[Any]] = defaultdict(list)
    unrolled = _unrolled(model, tested)
    limbs = _limbs(model, [x for x in tested if x.geoms not in unrolled])
    for shapes, geoms, condim, settings in tested:
        ends = _points(shapes) if geoms in unrolled else range(colliders.parts(model, shapes, geoms))
        group = shapes * (geoms in unrolled), condim, limbs.get(geoms)
        groups[group] += [(shapes, geoms, end, *settings) for end in ends]

    def gathered(shapes: tuple[str, ...], condim: int, rows: list[Any]) -> Pairs:
        names, geoms, end, margin, gap, friction, solref, solimp = map(np.array, zip(*rows, strict=True))
        numbers = (x.astype(np.float32) for x in (end, margin, gap, np.maximum(friction, mujoco.mjMINMU)))
        listing = None if shapes else _listing(model, names, geoms, end, found)
        kind = shapes, condim, bool(elliptic and condim > 1)
        fields: Any = (*kind, geoms, model.geom_bodyid[geoms], *numbers, softness.read(model, solref, solimp))
        return Pairs._make((*fields, listing))

    return tuple(gathered(shapes, condim, rows) for (shapes, condim, _), rows in groups.items()), lacking


def wrong_in_mjx(model: mujoco.MjModel) -> list[str]:
    """The kinds of collision for which MJX makes other contacts than MuJoCo, or is not known not to."""
    kinds = dict.fromkeys(x.shapes for x in candidates(model))
    return [f"{'-'.join(shapes)} collisions" for shapes in kinds if not _is_plain(shapes)]


def edge_weight(pairs: Pairs, weight: Any, impratio: float) -> Any:
    """From two bodies' inverse weight to that of the stiffest row. A pyramid stiffens as 1 / friction^2."""
    if pairs.is_elliptic:
        return weight / max(impratio, 1)
    friction = pairs.friction[:, 0]
    return weight * (1 + friction**2) * 2 * friction**2 / impratio if pairs.condim > 1 else weight


def _changed(model: mujoco.MjModel, shapes: tuple[str, str]) -> list[str]:
    """The name of a collision whose collider follows an older MuJoCo than the one that is installed."""
    if shapes[0] == "hfield":
        return ["height fields under MuJoCo 4.2 or later"] * versions.PRISMS_ARE_JOINED
    spreads = support.is_on(model, "MULTICCD") and not {"plane", "sphere", "ellipsoid"} & set(shapes)
    is_changed = versions.EDGES_NEED_SQUARE_FACES and spreads and bool({"cylinder", "mesh"} & set(shapes))
    return [f"{'-'.join(shapes)} collisions with MuJoCo 4's multiccd"] * is_changed


def _is_plain(shapes: tuple[str, str]) -> bool:
    return shapes[1] in floors.POINTS if shapes[0] == "plane" else set(shapes) <= set(_ROUND)


def _points(shapes: tuple[str, str]) -> Any:
    """Parallel capsules touch at two points."""
    return floors.POINTS[shapes[1]] if shapes[0] == "plane" else (-1, 1) if shapes[0] == "capsule" else (0,)


def _unrolled(model: mujoco.MjModel, tested: list[Candidate]) -> set[tuple[int, int]]:
    """The pairs of geoms that get code of their own."""
    joints: list[set[int]] = [set()]
    for body in range(1, model.nbody):
        joints.append(joints[model.body_parentid[body]] | set(np.flatnonzero(model.dof_bodyid == body)))

    def moved(candidate: Candidate) -> set[int]:
        first, second = model.geom_bodyid[list(candidate.geoms)]
        return joints[first] ^ joints[second]

    def size(chosen: list[Candidate]) -> float:
        return sum(
            len(_points(x.shapes)) * (_OWN_SIZE + len(moved(x)) ** 2 * (1 + x.condim) / 4) for x in chosen
        )

    on_planes = [[x for x in tested if x.shapes == ("plane", shape)] for shape in floors.POINTS]
    chosen = [x for x in tested if set(x.shapes) <= set(_ROUND)]
    chosen += itertools.chain(*on_planes)
    if len(chosen) < len(tested) or size(chosen) > _MOST_UNROLLED:
        chosen = []
        for more in on_planes:
            chosen += more * (size(chosen + more) <= _MOST_BESIDE_A_LIST)
    return {x.geoms for x in chosen}


def _limbs(model: mujoco.MjModel, listed: list[Candidate]) -> dict[tuple[int, int], int]:
    """For each pair with the ground, a number for its list. A list's rows have only the joints of its bodies.

    So each chain of bodies from a root to a tip gets its own, unless there are so many that their code would
    cost more than it saves.
    """
    bodies = {
        x.geoms: int(model.body_weldid[model.geom_bodyid[x.geoms[1]]])
        for x in listed
        if x.shapes[0] in ("plane", "hfield") and not model.body_weldid[model.geom_bodyid[x.geoms[0]]]
    }
    tips: dict[int, int] = {}
    for tip in sorted(set(bodies.values()), reverse=True):
        body = tip
        while body and body not in tips:
            tips[body], body = tip, int(model.body_parentid[body])
    is_split = len(set(tips.values())) <= _MOST_LIMBS
    return {geoms: tips[body] * is_split for geoms, body in bodies.items()}


def _listing(
    model: mujoco.MjModel, names: np.ndarray, geoms: np.ndarray, part: np.ndarray, found: dict[Any, Any]
) -> Listing:
    is_level = (model.geom_bodyid == 0) & ~model.geom_quat[:, 1:3].any(1)
    kinds = []
    for shapes in dict.fromkeys(map(tuple, names.tolist())):
        entries = np.flatnonzero((names == shapes).all(1))
        functions = found[shapes], convex.gap_finder(model, shapes)
        kinds.append(Kind(shapes, *functions, entries, bool(is_level[geoms[entries, 0]].all())))
    boxes = model.geom_aabb * (model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE)[:, None]
    middle, half = (np.linalg.norm(x, axis=1) for x in (boxes[:, :3], boxes[:, 3:]))
    is_capsule = model.geom_type == mujoco.mjtGeom.mjGEOM_CAPSULE
    radii = np.where(is_capsule, model.geom_size[:, 0], np.minimum(half, model.geom_rbound + middle))
    bounds = spatial.clean(boxes), spatial.clean(radii)
    return Listing(tuple(kinds), *_room(model, kinds, geoms, part), *bounds, model.geom_dataid.copy())


def _room(model: mujoco.MjModel, kinds: list[Kind], geoms: np.ndarray, part: np.ndarray) -> tuple[int, bool]:
    """A list's capacity, and whether it can fill. As in MuJoCo, `nconmax` is never a limit."""
    most: list[int] = []
    for kind in kinds:
        parts = np.bincount(np.cumsum(part[kind.entries] == 0))[1:]
        each = parts * colliders.most_contacts(kind.shapes)
        most += (np.minimum(each, colliders.MOST_OF_A_PAIR) if kind.shapes[0] == "hfield" else each).tolist()
    packed = sum(sorted(most, reverse=True)[: len(np.unique(geoms)) * _NEIGHBOURS // 2])
    capacity = min(sum(most), max(_ANY_CONTACTS, packed, int(model.nconmax)))
    return capacity, capacity < sum(most)


def candidates(model: mujoco.MjModel) -> Iterator[Candidate]:
    """Each pair of geoms, with its `condim` and its other settings. An explicit pair has its own."""
    if not support.is_on(model, "CONTACT", "CONSTRAINT"):
        return
    explicit = [
        sorted(pair) for pair in zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True)
    ]
    fields = (
        model.pair_margin,
        model.pair_gap,
        model.pair_friction,
        model.pair_solref,
        model.pair_solimp,
    )
    found: list[Any] = [
        ((model.pair_geom1[i], model.pair_geom2[i]), int(model.pair_dim[i]), tuple(x[i] for x in fields))
        for i in range(model.npair)
    ]
    solid = np.flatnonzero(model.geom_contype | model.geom_conaffinity).tolist()
    for geoms in map(list, itertools.combinations(solid, 2)):
        if geoms not in explicit and _may_collide(model, *geoms):
            found.append((tuple(geoms), *_mixed(model, geoms)))
    for pair, condim, settings in found:
        first, second = sorted(pair, key=lambda geom: model.geom_type[geom])
        moves = model.body_dofnum[model.body_weldid[model.geom_bodyid[[first, second]]]].any()
        shapes: Any = tuple(support.enum_name(mujoco.mjtGeom, model.geom_type[x]) for x in (first, second))
        if moves and shapes[1] not in ("plane", "hfield"):
            yield Candidate(shapes, (int(first), int(second)), condim, settings)


def _may_collide(model: mujoco.MjModel, a: int, b: int) -> bool:
    low, high = sorted(model.geom_bodyid[[a, b]].tolist())
    welds = model.body_weldid[[low, high]]
    parents = model.body_weldid[model.body_parentid[welds]]
    related = welds.all() and np.any(parents == welds[::-1]) and support.is_on(model, "FILTERPARENT")
    kinds = (
        model.geom_contype[a] & model.geom_conaffinity[b] or model.geom_contype[b] & model.geom_conaffinity[a]
    )
    return bool(
        kinds and welds[0] != welds[1] and not related and (low << 16) + high not in model.exclude_signature
    )


def _mixed(model: mujoco.MjModel, geoms: list[int]) -> tuple[int, tuple[Any, ...]]:
    margin, gap = model.geom_margin[geoms].sum(), model.geom_gap[geoms].sum()
    priority = model.geom_priority[geoms]
    geoms = [geom for geom in geoms if model.geom_priority[geom] == priority.max()]
    is_weighted = not versions.MIXES_BY_OPTIONS and model.geom_solmix[geoms].any()
    weights = model.geom_solmix[geoms] if is_weighted else None
    solref, solimp = model.geom_solref[geoms], np.average(model.geom_solimp[geoms], 0, weights)
    solref = np.average(solref, 0, weights) if np.all(solref[:, 0] > 0) else solref.min(0)
    friction = _mixed_friction(model, np, *model.geom_friction[[geoms[0], geoms[-1]]])
    return int(model.geom_condim[geoms].max()), (margin, gap, friction, solref, solimp)


def _mixed_friction(model: mujoco.MjModel, numpy: Any, a: Any, b: Any) -> Any:
    rule = support.enum_name(mujoco.mjtFricMix, model.opt.fricmix) if versions.MIXES_BY_OPTIONS else "max"
    return _FRICTION_RULES[rule](numpy, a, b)[..., np.array([0, 0, 1, 2, 2])]


def friction_rule(model: mujoco.MjModel, geoms: np.ndarray) -> Callable[[Any, Any], jax.Array]:
    """From any `geom_friction` and `pair_friction` to the friction between these geoms. [entries, 5]"""
    priority = model.geom_priority[geoms]
    first, second = np.where(priority < priority[:, ::-1], geoms[:, ::-1], geoms).T
    explicit = {frozenset(x): i for i, x in enumerate(zip(model.pair_geom1, model.pair_geom2, strict=True))}
    rows = np.array([explicit.get(frozenset(x), model.npair + i) for i, x in enumerate(geoms)])

    def friction(of_geoms: Any, of_pairs: Any) -> jax.Array:
        mixed = _mixed_friction(model, jnp, of_geoms[first], of_geoms[second])
        return jnp.maximum(jnp.concatenate([of_pairs, mixed])[rows], mujoco.mjMINMU)

    return friction
