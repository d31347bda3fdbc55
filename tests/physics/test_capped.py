"""The solver under a model's own caps, against MuJoCo C under the same caps."""

import copy

import jax
import legged
import mujoco
import numpy as np
import pytest

import jars
from jars import physics
from jars.envs.robot import models
from jars.physics.constraint import capped, constraints, lines
from jars.physics.model import cap_table
from jars.runs.evaluate import agreement

OPTIMIZE = False
slow = pytest.mark.slow

# Three trees, which contacts join into islands and part again. The arm has dry friction and an equality.
TREES = """<mujoco><option timestep="0.005" {}</option><worldbody><geom type="plane" size="1 1 1"/>
<body pos="0 0 0.1"><joint name="a" axis="0 1 0" frictionloss="0.3" armature="0.01"/>
  <geom type="capsule" size="0.03" fromto="0 0 0 0.2 0 0"/>
  <body pos="0.2 0 0"><joint name="b" axis="0 1 0" frictionloss="0.2" armature="0.01"/>
    <geom size="0.04" pos="0.1 0 0"/></body></body>
<body pos="0.3 0 0.2"><joint name="c" type="slide" frictionloss="1"/><geom size="0.05"/></body>
<body pos="0.3 0 0.35"><joint name="d" type="slide" frictionloss="2"/><geom size="0.05"/></body>
</worldbody><equality><joint joint1="a" joint2="b" solref="0.1 1"/></equality>
<actuator><motor joint="a" gear="3"/><motor joint="c" gear="10"/><motor joint="d" gear="10"/></actuator>
</mujoco>"""


@pytest.mark.parametrize(
    "options",
    [
        'iterations="1" ls_iterations="5">',
        'iterations="1" ls_iterations="4" cone="elliptic"><flag warmstart="disable"/>',
        pytest.param(
            'iterations="1" ls_iterations="8" integrator="RK4"><flag island="disable"/>', marks=slow
        ),
        pytest.param('iterations="6" ls_iterations="6" solver="CG" integrator="implicitfast">', marks=slow),
    ],
)
def test_a_step_is_mujocos_where_a_converged_one_is_not(options, monkeypatch):
    model = models.load(TREES.format(options))
    assert agreement.measure(model, states=200).typical < agreement.BAR
    monkeypatch.setattr(cap_table, "read", lambda model: None)
    converged = agreement.measure(model, states=200)
    assert converged.typical > 10 * agreement.BAR and converged.stopped_short > 2


def played(model, steps):
    data = mujoco.MjData(model)
    for step in range(steps):
        data.ctrl = np.multiply((0.5, -0.3, 0.2), np.cos(step // 3 * 2))
        mujoco.mj_step(model, data)
    return data.qvel


@slow
@pytest.mark.parametrize(("iterations", "integrator"), [(1, "implicitfast"), (2, "Euler")])
def test_a_legged_robot_with_dry_friction(iterations, integrator):
    text = legged.robot(2).replace("<joint axis", '<joint frictionloss="1" axis')
    model = models.load(text.replace("implicitfast", integrator))
    model.opt.iterations, model.opt.ls_iterations = iterations, 5
    assert agreement.measure(model, states=300).typical < agreement.BAR


CHAIN = """<mujoco><option timestep="0.004" {}/><default><joint axis="0 1 0" frictionloss="1" armature="0.005"
  damping="0.1"/><geom type="capsule" size="0.02" fromto="0 0 0 0 0 -0.2" contype="0"/></default><worldbody>
<body><joint name="a"/><geom/><body pos="0 0 -0.2"><joint name="b"/><geom/>
<body pos="0 0 -0.2"><joint name="c"/><geom/></body></body></body></worldbody><actuator>
<position joint="a" kp="10"/><position joint="b" kp="10"/><position joint="c" kp="10"/></actuator></mujoco>"""


def test_a_task_follows_the_cap_by_default():
    text = CHAIN.format('iterations="1"')
    env = jars.make(jars.Task(model=text, observation=lambda d: d.qvel, reward=lambda *_: 0.0))
    state = env.state_at(np.zeros(3), np.zeros(3))
    for step in range(30):
        state = env.step(state, np.multiply((0.5, -0.3, 0.2), np.cos(step // 3 * 2)))
    np.testing.assert_allclose(state.obs, played(env.mj_model, 30), atol=1e-4)
    assert np.abs(state.obs - played(models.load(CHAIN.format("")), 30)).max() > 1e-2


@pytest.mark.parametrize(
    "text",
    [
        CHAIN.format('iterations="2" ls_iterations="20"'),
        pytest.param(TREES.format('iterations="2" ls_iterations="20" cone="elliptic">'), marks=slow),
        pytest.param(CHAIN.format('iterations="2" ls_iterations="20" solver="CG"'), marks=slow),
    ],
    ids=["one tree", "islands", "conjugate gradients"],
)
def test_a_gradient_is_that_of_the_capped_steps(text):
    written = models.load(text)
    model, start, ctrl = physics.put_model(written), mujoco.MjData(written), np.array([0.5, -0.3, 0.2])
    start.ctrl = -ctrl
    mujoco.mj_step(written, start, 60)

    def exact(ctrl):
        data = copy.copy(start)
        data.ctrl = ctrl
        mujoco.mj_step(written, data, 2)
        return data.qvel.sum()

    data = physics.put_data(model, start)
    ours = jax.jit(jax.grad(lambda u: physics.step(model, data.replace(ctrl=u), 2).qvel.sum()))(
        np.float32(ctrl)
    )
    slopes = np.array([(exact(ctrl + h) - exact(ctrl - h)) / 2e-6 for h in 1e-6 * np.eye(3)])
    np.testing.assert_allclose(ours, slopes, atol=2e-3 * np.abs(slopes).max())


@slow
def test_islands_run_by_vmap_on_several_devices():
    text = """<mujoco><option iterations="2"/><worldbody><geom type="plane" size="1 1 1"/>
    <body pos="0 0 0.049"><joint name="a" type="slide" axis="1 0 0"/><joint name="b" type="slide"/>
      <geom type="box" size="0.1 0.1 0.05"/></body>
    <body pos="0 0 0.148"><joint name="c" type="slide"/><joint/><geom size="0.05" condim="1"/></body>
    </worldbody><actuator><motor joint="a" gear="50"/><motor joint="b"/><motor joint="c"/></actuator>
    </mujoco>"""
    task = jars.Task(model=text, observation=lambda d: d.qvel, reward=lambda *_: 0.0, frame_skip=3)
    env, ctrl = jars.make(task, lanes=False), np.float32([[0.5, -0.3, 0.2]] * 2)
    step = jax.vmap(lambda u: env.step(env.state_at(np.zeros(4), np.zeros(4)), u).obs)
    mesh, split = jax.sharding.Mesh(np.array(jax.devices()[:2]), "x"), jax.sharding.PartitionSpec("x")
    ours = jax.jit(jax.shard_map(step, mesh=mesh, in_specs=split, out_specs=split))(ctrl)
    np.testing.assert_allclose(ours, [played(env.mj_model, 3)] * 2, atol=1e-5)


def test_gymnasiums_robots_converge():
    files = models.gymnasium_file("").glob("*.xml")
    assert [capped.applies(models.load(file)) for file in files].count(False) == 14


@pytest.mark.parametrize("engine", ["native", "mjx"])
def test_a_cap_on_pgs_is_refused(engine, refused, tmp_path):
    (path := tmp_path / "robot.xml").write_text(CHAIN.format('solver="PGS" iterations="1"'))
    said = refused("check", path, "--physics", engine)
    assert "the PGS solver with under 20 iterations" in said and "--physics mujoco" in said


def test_the_check_says_why_a_loose_tolerance_differs(jars_command, tmp_path):
    (path := tmp_path / "robot.xml").write_text(CHAIN.format('solver="PGS" tolerance="1"'))
    shown = jars_command("check", path, "--states", 50, status=1).out
    assert "DIFFERS" in shown and "PGS solver stops short of it" in shown


def test_a_step_that_is_nan_is_never_searched_and_so_stays_nan():
    """A search would leave it out, and the world would go on with no constraints."""
    rows = constraints.Friction(np.ones((2, 1, 1), np.float32), *np.float32([[-9, 9], [1, 1], [0.5, 0.5]]))
    group = constraints.Group(rows, np.ones(2, bool))
    for step, switches in (np.nan, False), (20, True), (1, False):
        assert lines.switches(lines.of([group], np.zeros(1, np.float32), np.float32([step]))) == switches
