"""Where MuJoCo's versions differ, the native physics follows the installed one, or refuses by name."""

import mujoco
import numpy as np
import pytest

import jars
from jars.envs.robot import models
from jars.errors import JarsError
from jars.physics.model import pairs, reader, sensor_table, support
from jars.physics.smooth import kinematics
from jars.runs.evaluate import agreement

VERSION = divmod(mujoco.mj_version() // 1000, 1000)

FORK = """<body><joint name="trunk" type="slide" actuatorfrcrange="-1 2"/><geom/><site name="trunk"/>
<body pos="1 0 0"><joint name="left" type="slide" axis="1 0 0"/><geom/><site name="left"/></body>
<body pos="0 1 0"><joint name="right" type="slide" axis="0 1 0"/><geom/><site name="right"/></body></body>"""
BALL = '<body><joint name="ball" type="ball"/><geom type="box" size="0.1 0.2 0.3"/></body>'
ROPE = '<tendon><spatial {}><site site="left"/><site site="trunk" {}/><site site="right"/></spatial></tendon>'
FIELD = '<asset><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/></asset>'
IMPLICIT = 'integrator="implicitfast"'


def load(world, rest="", options=""):
    return models.load(
        f"""<mujoco><option {options}/><default><geom size="0.1 0.1"/></default>
        <worldbody>{world}</worldbody>{rest}</mujoco>"""
    )


def since(*version):
    return pytest.mark.skipif(version > VERSION, reason="this MuJoCo lacks the feature")


def assert_agrees(mj_model):
    assert agreement.measure(mj_model, states=100).errors.max() < 2e-5


def test_rk4_turns_fast_bodies():
    tumbler = '<body pos="2 0 0"><freejoint/><geom type="box" size="0.1 0.2 0.3"/></body>'
    spinning = '<keyframe><key qvel="5 -4 6 0 0 0 3 7 -5"/></keyframe>'
    assert_agrees(load(BALL + tumbler, spinning, 'integrator="RK4" timestep="0.08" gravity="0 0 0"'))


@pytest.mark.parametrize("angle", [0, 1e-3, 0.49, 0.51, 3])
def test_the_rate_of_a_turn_gives_the_angular_velocity(angle):
    mj_model, spin, step = load(BALL), np.array([0.3, -1, 0.5]), 1e-6
    turn = angle * np.array([0.6, 0, 0.8])
    constants = reader.read(mj_model)
    rate = np.float64(kinematics.displacement_rate(constants, np.float32(turn), np.float32(spin)))
    before, after, found = mj_model.qpos0.copy(), mj_model.qpos0.copy(), np.zeros(3)
    mujoco.mj_integratePos(mj_model, before, turn, 1)
    mujoco.mj_integratePos(mj_model, after, turn + step * rate, 1)
    mujoco.mj_differentiatePos(mj_model, found, step, before, after)
    np.testing.assert_allclose(found, spin, atol=2e-6)


def test_servos_at_shared_limits_and_across_limbs():
    parts = """<tendon>
    <fixed name="along" actuatorfrclimited="true" actuatorfrcrange="-9 14">
      <joint joint="trunk" coef="0.1"/><joint joint="left" coef="1"/></fixed>
    <fixed name="across"><joint joint="left" coef="1"/><joint joint="right" coef="-1"/></fixed></tendon>
    <actuator><velocity joint="trunk" kv="9"/><velocity tendon="along" kv="20"/>
    <velocity tendon="along" kv="7"/>
    <velocity tendon="across" kv="30"/><velocity site="left" refsite="right" gear="1 0 0" kv="30"/>
    <velocity site="right" refsite="trunk" gear="0 1 0" kv="30"/></actuator>"""
    mj_model = load(FORK, parts, f'{IMPLICIT} timestep="0.02" gravity="0 0 0"')
    assert_agrees(mj_model)
    assert any("shared force limit" in name for name in support.wrong_in_mjx(mj_model)) == (VERSION >= (4, 0))


def test_filtered_servos_on_a_ball():
    servos = """<actuator><position joint="ball" kp="9" timeconst="0.1" ctrlrange="-20 20"/>
    <general joint="ball" gear="0 0.5 0" dyntype="filter" dynprm="0.05" actearly="true" ctrlrange="-9 9"
      gainprm="5" biastype="affine" biasprm="0 -5 -1"/></actuator>"""
    assert_agrees(load(BALL, servos, 'timestep="0.01"'))


@pytest.mark.parametrize(
    "options", ["", *(pytest.param(f'fricmix="{x}"', marks=since(4, 1)) for x in ("min", "geometric"))]
)
def test_contacts_are_mixed(options):
    geoms = (
        'friction="0.3 0.02 0" solref="0.05 0.7" solmix="3"',
        'friction="1.2 0.01 0.004" solimp="0.5 0.8 0.01"',
        'solref="-900 -30"',
        'friction="0.7" priority="1"',
    )
    bodies = (f'<body pos="{k / 50} 0 0"><freejoint/><geom {x}/></body>' for k, x in enumerate(geoms))
    mj_model = load("".join(bodies), options=options)
    data, ours = mujoco.MjData(mj_model), {x.geoms: x.settings for x in pairs.candidates(mj_model)}
    mujoco.mj_forward(mj_model, data)
    assert data.ncon == len(ours) == 6
    for contact in data.contact:
        *_, friction, solref, solimp = ours[tuple(contact.geom)]
        np.testing.assert_allclose(
            np.r_[np.maximum(friction, mujoco.mjMINMU), solref, solimp],
            np.r_[contact.friction, contact.solref, contact.solimp],
        )


@since(4, 2)
@pytest.mark.parametrize(
    ("name", "world", "rest", "options"),
    [
        ("springyield", '<body><joint stiffness="1" springyield="5"/><geom/></body>', "", ""),
        ("springyield", FORK, ROPE.format('stiffness="1" springyield="0.1"', ""), ""),
        ("capstan", FORK, ROPE.format("", 'capstan="0.3"'), ""),
        ("damped cables", FORK, ROPE.format('stiffness="1" damping="1" springlength="0 1"', ""), ""),
        ("tendon damping across limbs", FORK, ROPE.format('damping="1"', ""), IMPLICIT),
        ("solmix", BALL, "", 'solmix="series"'),
        ("speculative", BALL, '<option><flag speculative="enable"/></option>', ""),
        ("primalnoslip", BALL, '<option><flag primalnoslip="enable"/></option>', ""),
        ("height fields", FORK + '<geom type="hfield" hfield="h"/>', FIELD, ""),
        ("cylinder-box collisions", BALL + '<geom type="cylinder"/>', "", ""),
    ],
)
def test_what_is_new_is_refused(name, world, rest, options):
    with pytest.raises(JarsError, match=name):
        reader.read(load(world, rest, options))


def test_a_cable_without_damping_pulls_as_any_tendon():
    assert_agrees(load(FORK, ROPE.format('stiffness="90" springlength="0 2"', "")))


def test_a_fixed_accelerometer_is_lacking_where_it_reads_gravity():
    mj_model = load(BALL + '<site name="post"/>', '<sensor><accelerometer site="post"/></sensor>')
    data = mujoco.MjData(mj_model)
    mujoco.mj_forward(mj_model, data)
    assert bool(sensor_table.unsupported(mj_model)) == data.sensordata.any()


@since(4, 1)
def test_brax_asks_for_an_older_mujoco():
    with pytest.raises(JarsError, match="mujoco<4"):
        jars.make("hopper", physics="spring")
