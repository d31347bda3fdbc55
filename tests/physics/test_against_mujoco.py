"""Whole models against MuJoCo C: random ones, stiff ones, and those with more state than their joints'."""

import dataclasses
import functools
import sys

import emulator
import jax
import mujoco
import numpy as np
import pytest

import jars
from benchmarks.fidelity import random_models
from jars.envs.robot import models
from jars.errors import JarsError
from jars.physics.constraint import solver
from jars.physics.model import reader
from jars.runs.evaluate import agreement

slow = pytest.mark.slow
FLOOR = '<geom type="plane" size="1 1 1"/>'
SLIDES = '<joint name="a" type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/><joint type="slide"/>'


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=slow) for seed in range(2, 10))])
def test_a_random_model_agrees(seed):
    model = models.load(random_models.random_model(seed))
    with emulator.on_back_end("cuda" if seed % 3 == 2 else "cpu", assemble=False):
        found = agreement.measure(model, states=300, seed=seed)
    assert found.typical < agreement.BAR and found.unsolved == 0 and found.forces.max() > 0
    # In a jam a sensor reads the small difference of forces of many kilonewtons, which float32 has rounded.
    assert np.quantile(found.sensor_errors / np.maximum(found.forces / 100, 1), 0.9) < agreement.BAR


def wide_arrays(value, path):
    if isinstance(value, np.ndarray) and value.dtype.itemsize == 8:
        yield path
    elif isinstance(value, functools.partial):
        yield from wide_arrays(value.args, path)
    elif isinstance(value, dict | tuple | list):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from wide_arrays(part, f"{path}.{name}")


def test_no_lasting_array_has_64_bits():
    # After a float32 model, JAX would hand a float64 one the same array with 32 bits. See `narrowed`.
    lasting = {name: vars(module) for name, module in sys.modules.items() if name.startswith("jars.physics")}
    for seed in range(24):
        lasting[seed] = reader.read(models.load(random_models.random_model(seed)))
    assert not list(wide_arrays(lasting, ""))


def task_of(world, top="", actuator='<motor joint="a"/>', **options):
    text = f"""<mujoco><option tolerance="1e-12"/>{top}
    <worldbody>{world}</worldbody><actuator>{actuator}</actuator></mujoco>"""
    return jars.Task(model=text, **{"observation": lambda d: d.qpos, "reward": lambda *_: 0.0} | options)


def both_ends(task, qvel, action, *, physics="native", lanes=True, steps=10, mocap=None):
    env = jars.make(dataclasses.replace(task, frame_skip=20), physics=physics, lanes=lanes)
    with models.quiet():
        data = mujoco.MjData(env.mj_model)
        data.qvel, data.ctrl = qvel, action
        state = env.state_at(data.qpos, data.qvel)
        if mocap is not None:
            data.mocap_pos = mocap
            world = state.pipeline_state
            state = state.replace(
                pipeline_state=world._replace(data=world.data._replace(mocap_pos=np.float32(mocap)))
            )
        contacts = [mujoco.mj_step(env.mj_model, data) or data.ncon for _ in range(20 * steps)]
    assert any(contacts)
    for _ in range(steps):
        state = env.step(state, np.float32([action]))
    return state.obs, data


def ball(settings):
    return f'{FLOOR}<body pos="0 0 0.12">{SLIDES}<geom size="0.1" priority="1" {settings}/></body>'


HARD = {
    "a centre of mass that cannot move": (
        f"""{FLOOR}<body pos="0 0 0.1"><joint axis="0 0 1"/><joint name="a" axis="0 1 0"/>
        <geom type="capsule" size="0.03" fromto="-0.25 0 0 0.25 0 0"/></body>""",
        [2, 0],
    ),
    "slippery and hard": (ball('friction="0.006" solimp="0.9999 0.9999 0.001"'), [1, 0.3, 0]),
    "no friction": (ball('friction="0"'), [1, 0.3, 0]),
    "upright on a ramp": (
        f"""<frame euler="12 0 0">{FLOOR}<body pos="0 0 0.16">{SLIDES}
        <geom type="capsule" size="0.05 0.1"/></body></frame>""",
        [1, 0.7, 0],
    ),
    "a solref with a zero": (ball('solref="0.05 0"'), [1, 0, 0]),
}


@pytest.mark.parametrize(("name", "lanes"), [*((name, True) for name in HARD), ("slippery and hard", False)])
def test_a_hard_case_ends_where_mujoco_does(name, lanes):
    ours, data = both_ends(task_of(HARD[name][0]), HARD[name][1], 0.5, lanes=lanes)
    np.testing.assert_allclose(ours, data.qpos, atol=1e-3)


@pytest.mark.slow
def test_a_model_in_float64_has_derivatives_and_runs_by_vmap():
    env = jars.make(task_of(HARD["no friction"][0], observation=lambda d: d.qvel), lanes=False)
    states = jax.vmap(env.state_at)(np.float32([[0, 0, 0], [0, 0, -0.021]]), np.zeros((2, 3)))
    slopes = jax.jit(
        jax.vmap(lambda state: jax.jacfwd(lambda a: env.step(state, a).obs[0])(np.zeros(1, "f")))
    )(states)
    np.testing.assert_allclose(slopes[0], 0.002 / env.mj_model.body_mass[1], rtol=1e-4)
    assert slopes.dtype == np.float32 and 0 <= slopes[1] < 1.001 * slopes[0]


@pytest.mark.parametrize("physics", ["native", "mujoco", pytest.param("mjx", marks=slow)])
def test_actuator_state_mocap_bodies_and_sensors_on_every_physics(physics):
    task = task_of(
        """<body mocap="true" pos="5 0 0"><geom size="0.1" condim="1"/></body>
        <body><joint name="a" type="slide" axis="1 0 0" damping="9"/><geom size="0.1" condim="1"/></body>""",
        '<sensor><jointvel joint="a"/><actuatorfrc actuator="servo"/></sensor>',
        '<position name="servo" joint="a" kp="200" timeconst="0.1"/>',
        observation=lambda d: (d.qpos, d.act, d.sensordata),
    )
    ours, data = both_ends(task, [0], 0.5, physics=physics, steps=20, mocap=[[0.3, 0, 0]])
    assert data.ncon and data.qpos[0] < 0.15
    np.testing.assert_allclose(
        np.hstack(ours), [*data.qpos, *data.act, *data.sensordata], rtol=1e-3, atol=1e-3
    )


def test_a_sensor_that_the_engine_lacks_matters_only_to_a_task_that_reads_sensors():
    world, top = (
        ball("").replace("</body>", '<site name="s"/></body>'),
        '<sensor><rangefinder site="s"/></sensor>',
    )
    assert jars.make(task_of(world, top)).observation_size == 3
    for observation in (lambda d: d.sensordata, lambda d: d.sensordata[:1], lambda d: 2 * d.sensordata):
        with pytest.raises(JarsError, match="native physics lacks these sensors: rangefinder"):
            jars.make(task_of(world, top, observation=observation))


@pytest.mark.slow
def test_a_solver_that_reaches_its_cap_is_counted_and_reported(monkeypatch, jars_command, metrics, tmp_path):
    monkeypatch.setattr(solver, "_MOST_ITERATIONS", 1)
    result = jars_command("train", "hopper", "-n", 1, "--horizon", 40, "--no-report", "--out", tmp_path)
    count = metrics(tmp_path)[0]["solver_capped"]
    assert count > 0 and f"stopped at its cap {count:,} times" in result.err


def test_the_check_command(jars_command, monkeypatch, tmp_path):
    (path := tmp_path / "robot.xml").write_text(task_of(ball("")).model)
    assert "in float32: agrees" in jars_command("check", path, "--states", 100).out
    monkeypatch.setattr(solver, "_MOST_ITERATIONS", 1)
    shown = jars_command("check", path, "--states", 100, status=1).out
    assert "DIFFERS" in shown and "reached its cap" in shown
    path.write_text(task_of(ball('fluidshape="ellipsoid"')).model)
    assert "ellipsoid fluid" in jars_command("check", path, status=2).err
