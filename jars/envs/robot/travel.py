"""Keeps a travelling robot near the origin, where float32 resolves the few millimetres of one step."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.errors import JarsError
from jars.physics import remainders
from jars.physics.data import Data
from jars.physics.model import stance, support


class Travel:
    """For a model whose first `axes` coordinates are x, or x and y, on an endless floor."""

    def __init__(self, model: mujoco.MjModel, axes: int) -> None:
        if axes and (need := unmet_need(model, axes)):
            raise JarsError(f"travel={axes} needs a model with {need}")
        self._axes = axes
        fixed = ~stance.moves(model)[:, None]
        # A subtree with the robot in it has its centre near the robot.
        bare = fixed & ~np.isin(np.arange(model.nbody), [0, *model.body_rootid[model.jnt_bodyid]])[:, None]
        self._scenery = {
            "xpos": fixed,
            "xipos": fixed,
            "subtree_com": bare,
            "site_xpos": fixed[model.site_bodyid],
            # A leading slide's anchor is moved only by the slides before it.
            "xanchor": (model.jnt_type == mujoco.mjtJoint.mjJNT_SLIDE)[:, None]
            & (np.arange(model.njnt)[:, None] <= np.arange(3))
            & (np.arange(3) < axes),
        }

    def recentred(self, data: Data, offset: jax.Array, fine: jax.Array) -> tuple[Data, jax.Array, jax.Array]:
        """The same state, measured from where the robot now is, and that place with its remainder."""
        moved = data.qpos[: self._axes]
        positions = {name: getattr(data, name) - self._in_space(moved) for name in self._scenery}
        return data._replace(qpos=data.qpos.at[: self._axes].set(0.0), **positions), *remainders.add(
            offset, fine, moved
        )

    def with_scenery_moved(self, data: Data, offset: jax.Array) -> Data:
        """Measures fixed bodies and sites from `offset`. An engine leaves them where the model has them."""
        shift = self._in_space(offset)
        return data._replace(
            **{name: getattr(data, name) - fixed * shift for name, fixed in self._scenery.items()}
        )

    def _in_space(self, offset: jax.Array) -> jax.Array:
        return jnp.pad(offset, (0, 3 - self._axes))


def unmet_need(model: mujoco.MjModel, axes: int) -> str | None:
    """What a model lacks, if anything. Recentring is sound where moving along the floor changes nothing."""
    if not model.njnt:
        return "a joint"
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    leading, robot = model.jnt_qposadr < axes, model.jnt_bodyid[0]
    slides = leading.sum() == axes and np.all(model.jnt_type[leading] == mujoco.mjtJoint.mjJNT_SLIDE)
    along_axes = slides and np.allclose(data.xaxis[leading], np.eye(3)[:axes])
    if model.jnt_type[0] != mujoco.mjtJoint.mjJNT_FREE and not along_axes:
        return f"a free joint, or slides along {' and '.join('xy'[:axes])}, first"

    feels_position = (model.actuator_gainprm[:, 1] != 0) | (model.actuator_biasprm[:, 1] != 0)
    servos = np.isin(model.actuator_trnid[feels_position, 0], np.flatnonzero(leading))
    if model.jnt_limited[leading].any() or model.jnt_stiffness[leading].any() or servos.any():
        return "no limit, spring or position servo on those joints"

    if unknown := _unknown_ties(model, np.flatnonzero(leading)):
        return f"nothing that may tie it to a place, and this one has {', '.join(unknown)}"

    hangs_from_world = model.body_weldid[model.body_parentid[model.jnt_bodyid]] == 0
    if np.any(hangs_from_world & (model.jnt_bodyid != robot)):
        return "one robot, and no other moving body"

    solid = ~stance.moves(model)[model.geom_bodyid] & stance.solid(model)
    level = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & (
        np.abs(data.geom_xmat[:, [2, 5]]).max(1) < 1e-12
    )
    return "nothing to touch but a level floor" if np.any(solid & ~level) else None


def _unknown_ties(model: mujoco.MjModel, leading: np.ndarray) -> list[str]:
    """Every feature but those that are known to act the same anywhere, as between a robot's own parts."""
    inner = ~np.isin(np.arange(model.njnt), leading)
    wraps = [support.enum_name(mujoco.mjtWrap, kind) for kind in model.wrap_type]
    parts = [*zip(wraps, model.wrap_objid, strict=True)]
    for kind, *ends in zip(model.eq_objtype, model.eq_obj1id, model.eq_obj2id, strict=True):
        parts += [(support.enum_name(mujoco.mjtObj, kind), end) for end in ends if end >= 0]
    for index, kind in enumerate(model.actuator_trntype):
        if support.enum_name(mujoco.mjtTrn, kind) in ("site", "slidercrank"):
            parts += [("site", end) for end in model.actuator_trnid[index] if end >= 0]
    parts += [("joint", joint) for joint in model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT]]
    parts += [("joint", x) for x in model.eq_obj2id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT] if x >= 0]
    moves = stance.moves(model)
    owners = {"joint": inner, "body": moves, "site": moves[model.site_bodyid]}
    owners |= dict.fromkeys(("sphere", "cylinder"), moves[model.geom_bodyid])
    is_tied = any(kind in owners and not owners[kind][number] for kind, number in parts)
    others = {
        "a tendon, an equality or an actuator that holds on to the world": is_tied,
        "mocap bodies": model.nmocap,
        "flexes": model.nflex,
        "plugins": model.nplugin,
        "a floor that moves": np.any(getattr(model, "geom_surfacevel", 0)),
    }
    return [name for name, found in others.items() if found]
