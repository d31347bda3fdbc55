"""Reads a model's tendons into constants, for `tendons`."""

import itertools
from typing import Any, NamedTuple

import mujoco
import numpy as np

from jars.physics.constraint import softness
from jars.physics.model import support
from jars.physics.spatial import clean


class Limits(NamedTuple):
    """The tendons that have a range."""

    tendons: np.ndarray  # [limits]
    range: np.ndarray  # [limits, 2]
    margin: np.ndarray  # [limits]
    softness: softness.Softness


class Rubbing(NamedTuple):
    """The tendons with dry friction."""

    tendons: np.ndarray  # [rubbing]
    loss: np.ndarray  # [rubbing], the most force that it gives
    softness: softness.Softness


class Tendons(NamedTuple):
    """A fixed tendon's length is a weighted sum of `qpos`, and a spatial one's of straight segments."""

    wraps: bool  # whether any does
    on_qpos: np.ndarray  # [ntendon, nq]
    on_dofs: np.ndarray  # [ntendon, nv]
    segments: np.ndarray  # [segments, 2], the sites at their ends
    on_segments: np.ndarray  # [ntendon, segments], less than 1 beyond a pulley
    length0: np.ndarray  # [ntendon], at `qpos0`
    slack: np.ndarray  # [ntendon, 2], the lengths between which the spring gives no force
    stiffness: np.ndarray  # [ntendon]
    damping: np.ndarray  # [ntendon]
    armature: np.ndarray  # [ntendon]
    inverse_weight: Any  # [ntendon]
    limits: Limits
    rubbing: Rubbing


def read(model: mujoco.MjModel) -> Tendons:
    """The tendons of a model that `support` accepts. One that wraps exerts no force, and gets no segments."""
    wraps = support.wrapping_tendons(model)
    found = [(x, *segment) for x in np.flatnonzero(~wraps).tolist() for segment in _segments(model, x)]
    on_segments = np.zeros((model.ntendon, len(found)))
    for index, (tendon, _, share) in enumerate(found):
        on_segments[tendon, index] = share
    constrains = movable(model) & support.is_on(model, "CONSTRAINT")
    limited = np.flatnonzero(constrains & model.tendon_limited & support.is_on(model, "LIMIT"))
    rubbing = np.flatnonzero(constrains * model.tendon_frictionloss * support.is_on(model, "FRICTIONLOSS"))
    return Tendons(
        bool(wraps.any()),
        *joint_weights(model),
        np.array([sites for _, sites, _ in found], int).reshape(-1, 2),
        clean(on_segments),
        clean(model.tendon_length0),
        clean(model.tendon_lengthspring),
        clean(model.tendon_stiffness * support.is_on(model, "SPRING")),
        clean(model.tendon_damping * support.is_on(model, "DAMPER")),
        clean(model.tendon_armature),
        model.tendon_invweight0.astype(np.float32),
        Limits(
            limited,
            clean(model.tendon_range[limited]),
            clean(model.tendon_margin[limited]),
            softness.read(model, model.tendon_solref_lim[limited], model.tendon_solimp_lim[limited]),
        ),
        Rubbing(
            rubbing,
            clean(model.tendon_frictionloss[rubbing]),
            softness.read(model, model.tendon_solref_fri[rubbing], model.tendon_solimp_fri[rubbing]),
        ),
    )


def movable(model: mujoco.MjModel) -> np.ndarray:
    """Whether a joint can change each tendon's length. MuJoCo drops constraints on the others."""
    welds = model.body_weldid[model.site_bodyid]
    parts = np.where(model.body_dofnum[welds] > 0, welds, 0)
    spans = [any(parts[a] != parts[b] for (a, b), _ in _segments(model, x)) for x in range(model.ntendon)]
    return np.array(spans, bool) | joint_weights(model)[1].any(1)


def joint_weights(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Each tendon's coefficients on `qpos` and on `qvel`. A spatial one's are zero."""
    on_qpos, on_dofs = np.zeros((model.ntendon, model.nq)), np.zeros((model.ntendon, model.nv))
    for tendon in range(model.ntendon):
        for kind, joint, weight in _path(model, tendon):
            if kind == "joint":
                on_qpos[tendon, model.jnt_qposadr[joint]] += weight
                on_dofs[tendon, model.jnt_dofadr[joint]] += weight
    return clean(on_qpos), clean(on_dofs)


def _path(model: mujoco.MjModel, tendon: int) -> list[tuple[str, int, float]]:
    """The kind, the object and the number of each element along a tendon."""
    return [
        (support.enum_name(mujoco.mjtWrap, model.wrap_type[i]), model.wrap_objid[i], model.wrap_prm[i])
        for i in model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon])
    ]


def _segments(model: mujoco.MjModel, tendon: int) -> list[tuple[tuple[int, int], float]]:
    """Each straight segment's sites, and the share of its length that counts."""
    found, share = [], 1.0
    for (kind, site, divisor), (following, end, _) in itertools.pairwise(_path(model, tendon)):
        if kind == "pulley":
            share = 1 / divisor
        elif kind == following == "site":
            found.append(((site, end), share))
    return found
