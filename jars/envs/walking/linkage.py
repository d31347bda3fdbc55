"""How actuators reach the joints of a leg: directly, through tendons, or round a closed loop."""

import mujoco
import numpy as np

_SMALL = 1e-6


def lengths(model: mujoco.MjModel, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The length of each actuator in a pose, and by how much each row of an equality is violated."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    for stage in ("kinematics", "comPos", "tendon", "transmission", "makeConstraint"):
        getattr(mujoco, f"mj_{stage}")(model, data)
    return data.actuator_length.copy(), data.efc_pos[: data.ne].copy()


def slopes(model: mujoco.MjModel, qpos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The derivatives of both `lengths` by each degree of freedom. Those by a free joint are left at 0."""
    here, columns = np.concatenate(both := lengths(model, qpos)), []
    for direction in np.diag(1.0 * (model.jnt_type[model.dof_jntid] != mujoco.mjtJoint.mjJNT_FREE)):
        mujoco.mj_integratePos(model, moved := qpos.copy(), direction, _SMALL)
        columns.append((np.concatenate(lengths(model, moved)) - here) / _SMALL)
    moments, closures = np.split(np.round(np.transpose(columns), 5), [len(both[0])])
    return moments, closures


def driven(model: mujoco.MjModel, qpos: np.ndarray) -> set[int]:
    """The hinges and slides that an actuator pulls on, or that an equality ties to others."""
    joints = model.dof_jntid[np.vstack(slopes(model, qpos)).any(0)]
    return set(joints[model.jnt_type[joints] >= int(mujoco.mjtJoint.mjJNT_SLIDE)])


def following(model: mujoco.MjModel, qpos: np.ndarray, leading: np.ndarray) -> np.ndarray:
    """[dofs, leading]: how everything moves with each of these joints, so that the loops stay closed."""
    closures, dofs = slopes(model, qpos)[1], model.jnt_dofadr[leading]
    return np.eye(model.nv)[:, dofs] + _closing(model, closures, leading) @ closures[:, dofs]


def close(model: mujoco.MjModel, data: mujoco.MjData, leading: np.ndarray) -> None:
    """Moves the other joints until the loops are closed."""
    for _ in range(12 * bool(model.neq)):
        if np.abs(errors := lengths(model, data.qpos)[1]).max(initial=0) < _SMALL:
            break
        step = _closing(model, slopes(model, data.qpos)[1], leading) @ errors
        mujoco.mj_integratePos(model, data.qpos, step, 1 / max(1, np.abs(step).max() / 0.4))
    mujoco.mj_kinematics(model, data)


def _closing(model: mujoco.MjModel, closures: np.ndarray, leading: np.ndarray) -> np.ndarray:
    """From violations to the move that mends them. The leading joints give way only where they must."""
    freedom = np.where(np.isin(model.dof_jntid, leading), 1e-2, 1)
    return -freedom[:, None] * np.linalg.pinv(closures * freedom, 1e-5)
