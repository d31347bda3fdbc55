"""Makes a model cheaper to simulate in the ways that its user asks for, and says what each dropped."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from jars.errors import JarsError, among, warn
from jars.physics.model import pairs, reader, stance

Pairs = list[tuple[int, int]]


class Footing(NamedTuple):
    """What `feet_only` keeps."""

    feet: np.ndarray  # the geoms that meet the ground
    legs: Sequence[np.ndarray] = ()  # sets of geoms, each of which still meets the others


def read(
    model: mujoco.MjModel,
    ways: str | Sequence[str] = (),
    *,
    quietly: Sequence[str] = (),
    footing: Footing | None = None,
) -> reader.Model:
    """The engine's model, simplified in these of the `WAYS`, with a warning that says what they dropped.

    Args:
        quietly: further ways, of which the caller tells the user itself.
        footing: what `feet_only` keeps, if that is not just the lowest geoms.
    """
    ways = [among("way to simplify", str(way), WAYS) for way in ([ways] if isinstance(ways, str) else ways)]
    # An explicit pair cannot be taken out of a compiled model, so pairs are dropped from the engine's list.
    model, dropped, report = copy.copy(model) if ways or quietly else model, set[tuple[int, int]](), []
    for way in dict.fromkeys([*ways, *quietly]):
        drop = functools.partial(_feet_only, footing=footing) if way == "feet_only" else WAYS[way]
        more, what = drop(model, [x.geoms for x in pairs.candidates(model) if x.geoms not in dropped])
        dropped.update(more)
        report += [f"{way} dropped {what or 'nothing'}"] * (way in ways)
    constants = reader.read(model, dropped)
    if report:
        warn(f"the model is simplified: {'; '.join(report)}")
    return constants


def _feet_only(model: mujoco.MjModel, remaining: Pairs, footing: Footing | None = None) -> tuple[Pairs, str]:
    feet, legs = footing or Footing(stance.feet(model, stance.pose(model)))
    fixed = ~stance.moves(model)[model.geom_bodyid]
    kept = [pair for pair in remaining if np.isin(pair, feet).any() and fixed[list(pair)].any()]
    if not kept:
        raise JarsError("feet_only needs a robot that stands on the ground, and this model has none")
    kept += [pair for pair in remaining if sum(np.isin(pair, leg).any() for leg in legs) > 1]
    what = f"{len(remaining) - len(kept):,} of {len(remaining):,} pairs of geoms"
    return [*set(remaining) - set(kept)], f"{what}, and kept the ground with {stance.named(model, feet)}"


def _no_self_collision(model: mujoco.MjModel, remaining: Pairs) -> tuple[Pairs, str]:
    tree = model.body_rootid[model.geom_bodyid]
    inner = [(first, second) for first, second in remaining if tree[first] == tree[second]]
    return inner, f"{len(inner):,} of {len(remaining):,} pairs of geoms" * bool(inner)


def _plain_friction(model: mujoco.MjModel, remaining: object) -> tuple[Pairs, str]:
    options = model.opt
    found = {
        "elliptic cones": options.cone == mujoco.mjtCone.mjCONE_ELLIPTIC,
        f"the impratio of {options.impratio:g}": options.impratio != 1,
        "torsional and rolling friction": any(x.condim > 3 for x in pairs.candidates(model)),
        "the noslip solver": options.noslip_iterations,
    }
    options.cone, options.impratio, options.noslip_iterations = mujoco.mjtCone.mjCONE_PYRAMIDAL, 1, 0
    model.geom_condim, model.pair_dim = np.minimum(model.geom_condim, 3), np.minimum(model.pair_dim, 3)
    return [], " and ".join(name for name, is_there in found.items() if is_there)


def _no_dry_friction(model: mujoco.MjModel, remaining: object) -> tuple[Pairs, str]:
    count = np.count_nonzero(model.dof_frictionloss) + np.count_nonzero(model.tendon_frictionloss)
    model.dof_frictionloss, model.tendon_frictionloss = 0, 0
    return [], f"{count} frictionloss settings" * bool(count)


WAYS: dict[str, Callable[[mujoco.MjModel, Pairs], tuple[Pairs, str]]] = {
    "feet_only": _feet_only,
    "no_self_collision": _no_self_collision,
    "plain_friction": _plain_friction,
    "no_dry_friction": _no_dry_friction,
}
