"""Reads a model's active equality constraints into constants, for `equalities`."""

from typing import NamedTuple

import mujoco
import numpy as np

from jars.physics.constraint import softness
from jars.physics.model import frames, support, tendon_table
from jars.physics.model.frames import Frame
from jars.physics.spatial import clean


class Couplings(NamedTuple):
    """Equalities by which a joint or a tendon follows a polynomial of another, each as at `qpos0`."""

    positions: np.ndarray  # [couplings, 2], places in `qpos`, or tendons
    velocities: np.ndarray  # [couplings, 2], places in `qvel`, or the same tendons
    has_second: np.ndarray  # [couplings]; without one the polynomial is a constant
    polynomial: np.ndarray  # [couplings, 5], from the constant up
    softness: softness.Softness


class Link(NamedTuple):
    """A connect equality, which holds two frames' points together, or a weld, which aligns them too."""

    frames: tuple[Frame, Frame]
    torque_scale: float  # 0 where it does not align them
    softness: softness.Softness  # each field is [1]


def couplings(model: mujoco.MjModel, kind: str) -> Couplings:
    """The equalities of one kind, which is "joint" or "tendon"."""
    active = _active(model, kind)
    if kind == "tendon":
        movable = np.append(tendon_table.movable(model), False)  # the last is for -1, which means none
        active = active[movable[model.eq_obj1id[active]] | movable[model.eq_obj2id[active]]]
    ends = np.stack([model.eq_obj1id[active], model.eq_obj2id[active]], 1)
    has_second = ends[:, 1] >= 0
    polynomial = model.eq_data[active, :5] * (has_second[:, None] | (np.arange(5) == 0))
    soft = softness.read(model, model.eq_solref[active], model.eq_solimp[active])
    in_qpos, in_qvel = (model.jnt_qposadr[ends], model.jnt_dofadr[ends]) if kind == "joint" else (ends, ends)
    return Couplings(in_qpos, in_qvel, clean(has_second), clean(polynomial), soft)


def links(model: mujoco.MjModel) -> tuple[Link, ...]:
    """The connect and weld equalities, but for those between two bodies that no joint moves."""
    found = (_link(model, index) for index in _active(model, "connect", "weld"))
    return tuple(x for x in found if any(model.body_dofnum[model.body_weldid[end.body]] for end in x.frames))


def _active(model: mujoco.MjModel, *kinds: str) -> np.ndarray:
    chosen = np.isin(model.eq_type, [int(getattr(mujoco.mjtEq, f"mjEQ_{kind.upper()}")) for kind in kinds])
    return np.flatnonzero(chosen & model.eq_active0 & support.is_on(model, "EQUALITY", "CONSTRAINT"))


def _link(model: mujoco.MjModel, index: int) -> Link:
    first, second, data = (
        int(model.eq_obj1id[index]),
        int(model.eq_obj2id[index]),
        clean(model.eq_data[index]),
    )
    is_weld = model.eq_type[index] == mujoco.mjtEq.mjEQ_WELD
    if model.eq_objtype[index] == mujoco.mjtObj.mjOBJ_SITE:
        ends = frames.read(model, "site", first), frames.read(model, "site", second)
    elif is_weld:
        ends = Frame(first, data[3:6], data[6:10]), Frame(second, data[:3], frames.UNTURNED)
    else:
        ends = Frame(first, data[:3], frames.UNTURNED), Frame(second, data[3:6], frames.UNTURNED)
    soft = softness.read(model, model.eq_solref[[index]], model.eq_solimp[[index]])
    return Link(ends, float(data[10]) if is_weld else 0.0, soft)
