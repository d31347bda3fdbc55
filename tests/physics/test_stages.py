"""Each stage of the native engine against MuJoCo C, on a model that uses every supported feature."""

import functools
from pathlib import Path

import emulator
import jax
import mujoco
import numpy as np
import pytest

from jars.envs.robot import models
from jars.kernels import lanes
from jars.physics import dynamics, randomize
from jars.physics.constraint import solver
from jars.physics.data import Data
from jars.physics.model import reader
from jars.physics.smooth import forces, inertia, kinematics, rigid

XML = Path(__file__).with_name("all_features.xml").read_text()
WORLDS = 60


def close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, np.reshape(expected, np.shape(actual)), rtol=tolerance, atol=tolerance)


def moving_states(mj_model):
    """States from a tumble under random controls, each evaluated by MuJoCo."""
    rng, data, states = np.random.default_rng(0), mujoco.MjData(mj_model), []
    for world in range(WORLDS):
        if world % 6 == 0:
            mujoco.mj_resetData(mj_model, data)
            data.qvel = rng.normal(size=mj_model.nv) * 2
            data.qvel[2] = 3.0 * (world % 12 == 0)  # up into whatever is above
        data.ctrl = np.float32(rng.uniform(-1.5, 1.5, mj_model.nu))
        mujoco.mj_step(mj_model, data, 25)
        state = mujoco.MjData(mj_model)
        state.qpos, state.qvel, state.ctrl = np.float32(data.qpos), np.float32(data.qvel), data.ctrl
        mujoco.mj_forward(mj_model, state)
        mujoco.mj_rnePostConstraint(mj_model, state)
        states.append(state)
    return states


def stacked(states, name):
    return np.stack([getattr(state, name) for state in states])


def inputs(states):
    return [np.float32(stacked(states, name)) for name in ("qpos", "qvel", "ctrl")]


@pytest.fixture(scope="module")
def mj_model():
    return models.load(XML)


@pytest.fixture(scope="module")
def states(mj_model):
    return moving_states(mj_model)


@pytest.fixture(scope="module", params=emulator.BACK_ENDS)
def ours(mj_model, states, request):
    """Every stage's results, from one kernel."""
    constants = reader.read(mj_model)
    simulator = dynamics.Simulator(constants)

    def stages(qpos, qvel, ctrl):
        problem = simulator.problem(qpos, qvel)
        where = problem.where
        moving = kinematics.motion(constants, where, qvel)
        bodies = inertia.of_bodies(constants, where.rotation, where.centre)
        on_joints = functools.partial(forces.on_joints, constants, where)
        return {
            "problem": problem,
            "bias": on_joints(forces.bias(moving, bodies, constants.options.gravity)),
            "upright bias": -rigid.mass_and_force(constants, qpos, qvel)[1],
            "fluid": on_joints(forces.fluid(constants, where, moving)),
            "springs": forces.springs_and_dampers(constants, qpos, qvel),
            "data": simulator.step(blank(qpos, qvel), ctrl),
        }

    with emulator.on_back_end(request.param, assemble=False):
        return jax.device_get(jax.jit(lanes(stages, strict=True))(*inputs(states)))


def blank(qpos, qvel):
    return Data(*[None] * len(Data._fields))._replace(
        qpos=qpos,
        qvel=qvel,
        qacc_warmstart=0 * qvel,
        act=qvel[:0],
        **dict.fromkeys(("time", "unsolved", "overflowed"), 0 * qvel[0]),
    )


@pytest.mark.parametrize("name", ["xpos", "xmat", "xipos", "site_xpos", "subtree_com", "cinert", "cvel"])
def test_kinematics(ours, states, name):
    close(getattr(ours["data"], name), stacked(states, name), 1e-5)


def test_mass_matrix(ours, mj_model, states):
    for mass, state in zip(ours["problem"].mass, states, strict=True):
        for column, unit in zip(mass.T, np.eye(mj_model.nv), strict=True):
            expected = np.zeros(mj_model.nv)
            mujoco.mj_mulM(mj_model, state, expected, unit)
            close(column, expected, 2e-6)


def test_smooth_forces(ours, states):
    close(ours["bias"], stacked(states, "qfrc_bias"), 1e-4)
    close(ours["upright bias"], stacked(states, "qfrc_bias"), 1e-4)
    close(ours["fluid"], stacked(states, "qfrc_fluid"), 1e-5)
    close(ours["springs"], stacked(states, "qfrc_spring") + stacked(states, "qfrc_damper"), 1e-5)
    close(ours["data"].qfrc_actuator, stacked(states, "qfrc_actuator"), 1e-5)


def test_contacts(ours, mj_model, states):
    problem, kinds = ours["problem"], set()
    for world, state in enumerate(states):
        found = []
        for pairs, contacts in zip(reader.read(mj_model).pairs, problem.contacts, strict=True):
            for i in np.flatnonzero(contacts.touching[world]):
                kinds.add((*pairs.shapes, pairs.condim > 1))
                point = contacts.points[world, i, 1] + problem.where.origin[world, pairs.bodies[i, 1]]
                found.append(
                    (tuple(pairs.geoms[i]), contacts.distance[world, i], point, contacts.frame[world, i])
                )
        expected = [
            (tuple(c.geom), c.dist, c.pos, c.frame.reshape(3, 3)) for c in state.contact if not c.exclude
        ]
        for got, want in zip(*(sorted(x, key=lambda c: c[:2]) for x in (found, expected)), strict=True):
            assert got[0] == want[0]
            close(got[1], want[1], 1e-6)
            close(got[2], want[2], 1e-5)
            close(got[3], want[3][: len(got[3])], 1e-4)
    assert len({kind[:2] for kind in kinds}) == 5
    assert {kind[2] for kind in kinds} == {False, True}


def test_constraints(ours, mj_model, states):
    limited = set()
    for world, state in enumerate(states):
        rows = [
            (reference, group.rows.stiffness[world, i], jacobian)
            for group in ours["problem"].groups
            for i in np.flatnonzero(group.active[world])
            for reference, jacobian in zip(
                group.rows.reference[world, i],
                group.rows.edges[world, i] @ group.rows.jacobian[world, i],
                strict=True,
            )
        ]
        assert len(rows) == state.nefc
        for index, jacobian in enumerate(state.efc_J.reshape(state.nefc, mj_model.nv)):
            match = min(
                rows, key=lambda row: np.abs(row[2] - jacobian).max() + abs(row[0] - state.efc_aref[index])
            )
            close(match[0], state.efc_aref[index], 2e-3)  # a stiff spring times a float32 depth
            close(match[1], state.efc_D[index], 1e-3)
            close(match[2], jacobian, 1e-4)
        limited.update(
            mj_model.jnt_type[state.efc_id[state.efc_type == mujoco.mjtConstraint.mjCNSTR_LIMIT_JOINT]]
        )
    assert len(limited) == 3  # ball, slide and hinge


@pytest.mark.parametrize("name", ["qacc", "qfrc_constraint", "cfrc_ext"])
def test_solver(ours, states, name):
    actual, expected = getattr(ours["data"], name), stacked(states, name)
    scale = 1 + np.abs(expected).reshape(WORLDS, -1).max(1)
    assert np.max(np.abs(actual - expected).reshape(WORLDS, -1).max(1) / scale) < 2e-4


def stepped(mj_model, states):
    results = []
    for state in states:
        results.append(data := mujoco.MjData(mj_model))
        data.qpos, data.qvel, data.ctrl = state.qpos, state.qvel, state.ctrl
        mujoco.mj_step(mj_model, data)
    return results


def test_euler(ours, mj_model, states):
    after = stepped(mj_model, states)
    close(ours["data"].qpos, stacked(after, "qpos"), 2e-6)
    close(ours["data"].qvel, stacked(after, "qvel"), 2e-4)


@pytest.mark.slow
def test_rk4_by_line_search_on_a_randomized_model(states, monkeypatch):
    monkeypatch.setattr(solver, "_WHOLE_STEPS", dict.fromkeys(solver._WHOLE_STEPS, 0))
    xml = XML.replace("<option ", '<option integrator="RK4" ')
    nominal = models.load(xml)
    constants, ranges = reader.read(nominal), dict.fromkeys(("mass", "friction", "gear"), (0.5, 2.0))

    def step(key, qpos, qvel, ctrl):
        variation = randomize.with_weights(constants, randomize.draw(nominal, ranges, key))
        return variation, dynamics.Simulator(randomize.apply(constants, variation)).step(
            blank(qpos, qvel), ctrl
        )

    keys = jax.random.split(jax.random.key(0), WORLDS)
    variations, data = jax.device_get(jax.jit(lanes(step, strict=True))(keys, *inputs(states)))
    assert 0.5 <= variations.mass.min() < 0.6 < 1.9 < variations.mass.max() <= 2
    for world, state in enumerate(states):
        varied = models.load(xml)
        varied.body_mass *= variations.mass[world]
        varied.body_inertia *= variations.mass[world][:, None]
        varied.geom_friction *= variations.friction[world]
        varied.actuator_gear *= variations.gear[world][:, None]
        mujoco.mj_setConst(varied, mujoco.MjData(varied))
        (after,) = stepped(varied, [state])
        close(data.qpos[world], after.qpos, 2e-6)
        close(data.qvel[world], after.qvel, 2e-4)


def test_a_robot_far_from_the_origin_moves_as_it_does_at_it():
    mj_model = models.load(models.gymnasium_file("hopper.xml"))
    simulator, (qpos, qvel, ctrl) = (
        dynamics.Simulator(reader.read(mj_model)),
        inputs(moving_states(mj_model)),
    )
    step = jax.jit(lanes(lambda qpos, qvel, ctrl: simulator.step(blank(qpos, qvel), ctrl, 4).qvel))
    np.testing.assert_array_equal(
        step(qpos + np.float32([300, 0, 0, 0, 0, 0]), qvel, ctrl), step(qpos, qvel, ctrl)
    )
