"""Slow motion, small timesteps and far places, against MuJoCo C in float64."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jars
from jars import physics
from jars.physics import dynamics

# Each change in a step is under half of float32's spacing at the value that it changes.
SLOW = """<mujoco><option timestep="1e-4" gravity="0 0 0" integrator="{}"/>
<default><geom size="0.1" mass="1" contype="0"/></default><worldbody>
<body pos="1000.1 -300 2" euler="30 40 50"><freejoint/><geom/></body>
<body><joint name="slide" type="slide" {}/><geom/></body>
<body><joint axis="0 1 0"/><geom/><site pos="1 0 0"/></body></worldbody>
<actuator><general joint="slide" dyntype="integrator" gainprm="1e-4"/></actuator></mujoco>"""
STIFF = 'range="-1e6 1e6" solimplimit="0.9999 0.9999 0.001"'


def slow_start(integrator="Euler", joint=""):
    model = mujoco.MjModel.from_xml_string(SLOW.format(integrator, joint))
    data = mujoco.MjData(model)
    data.qpos[7:], data.qvel = [5000.2, 1e5 + 0.3], [0.01, -0.02, 1e-3, 1e-4, -2e-4, 1e-4, 100, 0.5]
    data.time, data.act, data.ctrl = 1e4 + 0.1, 100.1, 0.01
    return model, data


def state(data):
    position, turn, joints = np.split(data.qpos, [3, 7])
    return np.hstack([data.time, position, turn / np.linalg.norm(turn), joints, data.qvel[6], data.act])


@pytest.mark.parametrize(
    ("integrator", "joint", "nstep"),
    [("Euler", "", 1), ("RK4", "", 500), ("implicitfast", STIFF, 1), ("Euler", "", None)],
)
def test_every_slow_change_adds_up(integrator, joint, nstep):
    written, exact = slow_start(integrator, joint)
    model, start = physics.put_model(written), state(exact)
    assert dynamics.needs_float64(model._engine.constants) == bool(joint)
    data = physics.put_data(model, exact)
    if nstep:
        step, data = (
            jax.jit(jax.vmap(lambda d: physics.step(model, d, nstep))),
            jax.tree.map(lambda x: x[None], data),
        )
        for _ in range(500 // nstep):
            data = step(data)
        (ours,) = physics.get_data(model, data)
    else:
        # With no kernel, and a first state that XLA sees as a constant.
        ours = physics.get_data(model, jax.jit(lambda: physics.step(model, physics.step(model, data), 499))())
    mujoco.mj_step(written, exact, 500)
    np.testing.assert_allclose(state(ours) - start, state(exact) - start, rtol=1e-3)
    np.testing.assert_allclose(ours.site_xpos, exact.site_xpos, atol=2e-6)


def test_a_state_keeps_its_digits_until_it_is_replaced():
    written, exact = slow_start()
    data = physics.put_data(written, exact)
    np.testing.assert_allclose(state(physics.get_data(written, data)), state(exact), rtol=1e-14)
    moved = physics.get_data(written, data.replace(qpos=data.qpos.at[0].set(1e-6)))
    assert moved.qpos[0] == np.float32(1e-6) and moved.qpos[7] == pytest.approx(5000.2, rel=1e-14)
    lost = physics.get_data(written, jax.tree.map(lambda x: x * np.nan, data)._replace(qpos=data.qpos))
    np.testing.assert_array_equal(lost.qpos, data.qpos)


@pytest.mark.parametrize("shape", ['size="0.1"', 'type="box" size="0.1 0.2 0.2"'])
def test_bodies_meet_far_from_the_origin_as_they_do_at_it(shape):
    written = mujoco.MjModel.from_xml_string(f"""<mujoco><option gravity="0 0 0"/><worldbody>
    <body><joint type="slide"/><geom size="0.1"/></body>
    <body pos="20000.1 0 0"><freejoint/><geom size="0.1"/></body>
    <body pos="20000.301 0.05 0"><joint type="slide" axis="1 0 0"/><geom {shape}/></body>
    <geom pos="19999.897 -0.02 0" {shape}/></worldbody></mujoco>""")
    model, exact = physics.put_model(written), mujoco.MjData(written)
    exact.qvel[[1, 7]] = 0.01, -0.05
    data = jax.tree.map(lambda x: x[None], physics.put_data(model, exact))
    (ours,) = physics.get_data(model, jax.vmap(lambda d: physics.step(model, d, 200))(data))
    mujoco.mj_step(written, exact, 200)
    assert abs(exact.qvel[7]) < 0.02
    np.testing.assert_allclose(ours.qvel, exact.qvel, atol=1e-5)
    np.testing.assert_allclose(ours.qpos, exact.qpos, rtol=0, atol=1e-5)


def test_far_springs_limits_and_gears_feel_small_motions():
    written = mujoco.MjModel.from_xml_string("""<mujoco><option gravity="0 0 0"/>
    <default><geom size="0.1" contype="0"/></default><worldbody>
    <body><joint type="slide" stiffness="100" springref="8192"/><geom/></body>
    <body><joint type="slide" range="0 8192"/><geom/></body>
    <body><joint name="a"/><geom/></body><body><joint name="b"/><geom/></body></worldbody>
    <equality><joint joint1="a" joint2="b"/></equality></mujoco>""")
    model, exact = physics.put_model(written), mujoco.MjData(written)
    exact.qpos, exact.qvel = 8192 + np.array([2e-4, -1e-4, 1e-4, 0]), [0, 2e-3, 1e-3, 0]
    ours = physics.step(model, physics.put_data(model, exact), 50)
    mujoco.mj_step(written, exact, 50)
    np.testing.assert_allclose(ours.qvel, exact.qvel, atol=1e-7)


@pytest.mark.parametrize(("engine", "travel"), [("native", 0), ("native", 1), ("mujoco", 0)])
def test_a_task_keeps_slow_motion_between_its_steps(engine, travel):
    task = jars.Task(
        model="""<mujoco><option timestep="1e-4"/><worldbody><body><joint name="x" type="slide" axis="1 0 0"/>
        <geom size="0.1"/></body></worldbody><actuator><motor joint="x"/></actuator></mujoco>""",
        observation=lambda data: data.qvel,
        reward=lambda *_: 0.0,
        push=lambda data: jnp.full(1, 1e-9),
        travel=travel,
    )
    env = jars.make(task, physics=engine)
    run = jax.jit(lambda first: jax.lax.fori_loop(0, 1000, lambda _, x: env.step(x, jnp.zeros(1)), first))
    end = run(env.state_at(np.array([1000.0]), np.array([0.125]))).pipeline_state
    assert end.qpos[0] - 1000 == pytest.approx(0.0125, abs=6e-5)
    assert end.qvel[0] - 0.125 == pytest.approx(1e-6, abs=2e-8)
