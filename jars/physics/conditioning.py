"""How many digits a model's solve loses, which decides the precision that it runs in.

Newton's matrix is the mass matrix plus each constraint's stiffness. Where that swamps a mass, float32 drops
the mass. Low friction, a high `impratio`, a hard `solimp` and a light body on a heavy one all do that.
"""

import mujoco
import numpy as np

from jars.physics.pairs import Pairs, edge_weight

# Ratios up to which random models agree with MuJoCo C: see benchmarks/random_models.py.
MOST_IN_FLOAT32, MOST_IN_FLOAT64 = 3e3, 1e13
_POSES = 8


def measure(model: mujoco.MjModel, contacts: tuple[Pairs, ...]) -> tuple[float, float]:
    """The most by which a stiffness or a mass outweighs the mass that it acts on, and a floor for compliance.

    A contact of a body whose centre of mass cannot move has no compliance at all. With the floor it is as
    rigid as makes no difference, and float64 can solve it.
    """
    ratios, of_geoms, of_dofs = _mobilities(model)
    for pairs in contacts:
        weight = edge_weight(pairs, model.body_invweight0[pairs.bodies, 0].sum(1), model.opt.impratio)
        ratios.append(_outweighs(np.maximum(*pairs.softness[2:4]), weight, of_geoms[pairs.geoms].sum(1)))
    limited, rubbing = np.flatnonzero(model.jnt_limited), np.flatnonzero(model.dof_frictionloss)
    for solimp, dofs in (
        (model.jnt_solimp[limited], model.jnt_dofadr[limited]),
        (model.dof_solimp[rubbing], rubbing),
    ):
        impedance = np.minimum(solimp[:, :2].max(1), mujoco.mjMAXIMP)
        ratios.append(_outweighs(impedance, model.dof_invweight0[dofs], of_dofs[dofs]))
    coupled = model.jnt_dofadr[model.eq_obj1id]
    impedance = np.minimum(model.eq_solimp[:, :2].max(1), mujoco.mjMAXIMP)
    ratios.append(_outweighs(impedance, model.dof_invweight0[coupled], of_dofs[coupled]))
    mobility = max((of_geoms[pairs.geoms].sum(1).max() for pairs in contacts), default=0)
    return float(max(ratios)), float(max(mobility / MOST_IN_FLOAT64, mujoco.mjMINVAL))


def _outweighs(impedance: np.ndarray, weight: np.ndarray, mobility: np.ndarray) -> float:
    return np.max(mobility * impedance / np.maximum((1 - impedance) * weight, mujoco.mjMINVAL), initial=0)


def _mobilities(model: mujoco.MjModel) -> tuple[list[float], np.ndarray, np.ndarray]:
    """Over some poses: the mass matrix's own ratios, and how readily geoms and joints accelerate."""
    data, random = mujoco.MjData(model), np.random.default_rng(0)
    ratios, of_geoms, of_dofs = [], np.zeros(model.ngeom), np.zeros(model.nv)
    identity, (inverse, jacobian) = (
        np.eye(model.nv),
        (np.zeros((model.nv, model.nv)), np.zeros((3, model.nv))),
    )
    ranged = model.jnt_limited & (model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE))
    for pose in range(_POSES):
        data.qpos = model.qpos0
        if pose:
            mujoco.mj_integratePos(model, data.qpos, random.normal(size=model.nv), 0.3)
            data.qpos[model.jnt_qposadr[ranged]] = random.uniform(*model.jnt_range[ranged].T)
        for stage in (
            mujoco.mj_kinematics,
            mujoco.mj_comPos,
            mujoco.mj_tendon,
            mujoco.mj_makeM,
            mujoco.mj_factorM,
        ):
            stage(model, data)
        mujoco.mj_solveM(model, data, inverse, identity)
        ratios.append(np.max(np.diag(inverse) * np.diag(np.linalg.inv(inverse))))
        of_dofs = np.maximum(of_dofs, np.diag(inverse))
        for geom in np.flatnonzero(model.body_weldid[model.geom_bodyid]):
            for end in (-1, 1):
                point = data.geom_xpos[geom] + end * model.geom_rbound[geom] * data.geom_xmat[geom, 2::3]
                mujoco.mj_jac(model, data, jacobian, None, point, model.geom_bodyid[geom])
                of_geoms[geom] = max(of_geoms[geom], np.trace(jacobian @ inverse @ jacobian.T) / 3)
    return ratios, of_geoms, of_dofs
