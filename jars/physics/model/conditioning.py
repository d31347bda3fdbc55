"""How many digits a model's solve loses, which decides the precision that it runs in.

Newton's matrix is the mass matrix plus each constraint's stiffness. Where that swamps a mass, float32 drops
the mass. Low friction, a high `impratio`, a hard `solimp` and a light body on a heavy one all do that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import mujoco
import numpy as np

from jars.physics.model.equality_table import Link
from jars.physics.model.pairs import Pairs, edge_weight

# Ratios up to which random models agree with MuJoCo C: see benchmarks/fidelity/random_models.py.
MOST_IN_FLOAT32, MOST_IN_FLOAT64 = 3e3, 1e13
_POSES = 8


class _Mobility(NamedTuple):
    """How readily things accelerate under a unit force, at the most."""

    geoms: np.ndarray  # [ngeom]
    dofs: np.ndarray  # [nv]
    tendons: np.ndarray  # [ntendon]
    links: np.ndarray  # [links, 2], linear and angular


def measure(
    model: mujoco.MjModel, contacts: tuple[Pairs, ...], links: tuple[Link, ...]
) -> tuple[float, float]:
    """The most by which a stiffness or a mass outweighs the mass that it acts on, and a floor for compliance.

    A contact of a body whose centre of mass cannot move has no compliance at all. With the floor it is as
    rigid as makes no difference, and float64 can solve it.
    """
    ratios, (of_geoms, of_dofs, of_tendons, of_links) = _mobilities(model, links)
    for pairs in contacts:
        weight = edge_weight(pairs, model.body_invweight0[pairs.bodies, 0].sum(1), model.opt.impratio)
        ratios.append(_outweighs(np.maximum(*pairs.softness[2:4]), weight, of_geoms[pairs.geoms].sum(1)))
    limited, rubbing = np.flatnonzero(model.jnt_limited), np.flatnonzero(model.dof_frictionloss)
    coupled = model.eq_type == mujoco.mjtEq.mjEQ_JOINT
    for solimp, dofs in (
        (model.jnt_solimp[limited], model.jnt_dofadr[limited]),
        (model.dof_solimp[rubbing], rubbing),
        (model.eq_solimp[coupled], model.jnt_dofadr[model.eq_obj1id[coupled]]),
    ):
        ratios.append(_outweighs(_most_impedance(solimp), model.dof_invweight0[dofs], of_dofs[dofs]))
    floored = [of_geoms[pairs.geoms].sum(1).max() for pairs in contacts]
    for impedance, weight, mobility in (*_of_tendons(model, of_tendons), *_of_links(model, links, of_links)):
        ratios.append(_outweighs(impedance, weight, mobility))
        floored.append(mobility.max(initial=0))
    return float(max(ratios)), float(max(max(floored) / MOST_IN_FLOAT64, mujoco.mjMINVAL))


def _of_tendons(model: mujoco.MjModel, mobility: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """The impedances, inverse weights and mobilities of the tendons' limits, dry friction and equalities."""
    weight, rubbing = model.tendon_invweight0, model.tendon_frictionloss > 0
    for solimp, chosen in (
        (model.tendon_solimp_lim, model.tendon_limited),
        (model.tendon_solimp_fri, rubbing),
    ):
        yield _most_impedance(solimp[chosen]), weight[chosen], mobility[chosen]
    coupled = model.eq_type == mujoco.mjtEq.mjEQ_TENDON
    ends = np.stack([model.eq_obj1id[coupled], model.eq_obj2id[coupled]])
    yield (
        _most_impedance(model.eq_solimp[coupled]),
        *((x[ends] * (ends >= 0)).sum(0) for x in (weight, mobility)),
    )


def _of_links(
    model: mujoco.MjModel, links: tuple[Link, ...], mobilities: np.ndarray
) -> Iterator[tuple[np.ndarray, ...]]:
    """The same for each connect and weld equality, whose angular error is half the angle, scaled."""
    for link, mobility in zip(links, mobilities, strict=True):
        weight = model.body_invweight0[[frame.body for frame in link.frames]].sum(0)
        yield (
            np.maximum(link.softness.least, link.softness.most),
            weight,
            mobility * [1, link.torque_scale**2 / 4],
        )


def _most_impedance(solimp: np.ndarray) -> np.ndarray:
    return np.minimum(solimp[:, :2].max(1), mujoco.mjMAXIMP)


def _outweighs(impedance: np.ndarray, weight: np.ndarray, mobility: np.ndarray) -> float:
    return np.max(mobility * impedance / np.maximum((1 - impedance) * weight, mujoco.mjMINVAL), initial=0)


def _mobilities(model: mujoco.MjModel, links: tuple[Link, ...]) -> tuple[list[float], _Mobility]:
    """Over some poses: the mass matrix's own ratios, and the mobilities."""
    data, random, ratios = mujoco.MjData(model), np.random.default_rng(0), []
    most = _Mobility(*map(np.zeros, (model.ngeom, model.nv, model.ntendon, (len(links), 2))))
    identity, inverse = np.eye(model.nv), np.zeros((model.nv, model.nv))

    def of_point(body: int, point: np.ndarray) -> np.ndarray:
        linear, angular = np.zeros((2, 3, model.nv))
        mujoco.mj_jac(model, data, linear, angular, point, body)
        return np.array([np.trace(jacobian @ inverse @ jacobian.T) / 3 for jacobian in (linear, angular)])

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
        most.dofs[:] = np.maximum(most.dofs, np.diag(inverse))
        for geom in np.flatnonzero(model.body_weldid[model.geom_bodyid]):
            for end in (-1, 1):
                point = data.geom_xpos[geom] + end * model.geom_rbound[geom] * data.geom_xmat[geom, 2::3]
                most.geoms[geom] = max(most.geoms[geom], of_point(model.geom_bodyid[geom], point)[0])
        for tendon, (start, count) in enumerate(zip(model.ten_J_rowadr, model.ten_J_rownnz, strict=True)):
            row, dofs = data.ten_J[start : start + count], model.ten_J_colind[start : start + count]
            most.tendons[tendon] = max(most.tendons[tendon], row @ inverse[np.ix_(dofs, dofs)] @ row)
        for index, link in enumerate(links):
            ends = (
                of_point(body, data.xpos[body] + data.xmat[body].reshape(3, 3) @ at)
                for body, at, _ in link.frames
            )
            most.links[index] = np.maximum(most.links[index], sum(ends))
    return ratios, most
