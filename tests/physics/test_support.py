"""What the native engine cannot simulate is refused by name, with the way out."""

import warnings

import jax
import mujoco
import numpy as np
import pytest

import jars
from benchmarks.speed import growth
from jars.envs.robot import models
from jars.errors import JarsWarning
from jars.physics.model import reader

TEMPLATE = """<mujoco>{top}
  <asset><mesh name="wedge" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/>
  <hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/></asset>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1"/>{world}
    <body pos="0 0 1" {body}>
      <joint name="a" {joint}/><geom name="ball" {geom}/><site name="tip"/>
      <body><joint name="b"/><geom size="0.1"/></body>
    </body>
  </worldbody>
  <actuator>{actuator}</actuator>
</mujoco>"""
PLAIN = {
    "top": "",
    "world": "",
    "body": "",
    "joint": "",
    "geom": 'size="0.1"',
    "actuator": '<motor joint="a"/>',
}
SLIDE = 'type="slide" axis="1 0 0"'
TENDON = '<tendon><fixed name="t" {}><joint joint="a" coef="1"/></fixed></tendon>'
POST = '<site name="post" pos="1 0 0"/>'
CONNECT = '<equality><connect site1="tip" site2="post"/></equality>'
ROPE = '<tendon><spatial name="t" {}><site site="post"/><site site="tip"/></spatial></tendon>'
FIELD = '<geom type="hfield" hfield="h"/>'
SOFT_PAIR = '<pair geom1="floor" geom2="ball" solreffriction="0.1 1"/>'
WRAPPED = ROPE.replace('"post"/>', '"post"/><geom geom="ball"/>')


def xml(**parts):
    return TEMPLATE.format(**PLAIN | parts)


@pytest.mark.parametrize(
    ("feature", "parts"),
    [
        ("hfield-cylinder", {"geom": 'type="cylinder" size="1 1"', "world": FIELD}),
        ("nativeccd", {"world": FIELD, "top": '<option><flag nativeccd="disable"/></option>'}),
        ("solreffriction", {"top": f'<option cone="elliptic"/><contact>{SOFT_PAIR}</contact>'}),
        ("the implicit integrator", {"top": '<option integrator="implicit"/>'}),
        ("ellipsoid fluid", {"geom": 'size="0.1" fluidshape="ellipsoid"'}),
        (
            "a slide after a ball",
            {
                "top": CONNECT,
                "world": '<body><joint type="ball"/><joint type="slide"/><geom size="1"/></body>' + POST,
            },
        ),
        ("noslip", {"top": '<option noslip_iterations="3"/>'}),
        ("override flag", {"top": '<option><flag override="enable"/></option>'}),
        ("tendon wrapping", {"top": WRAPPED.format('stiffness="1"'), "world": POST}),
        ("tendon wrapping", {"top": WRAPPED.format(""), "world": POST, "actuator": '<motor tendon="t"/>'}),
        ("tendon margins that overlap", {"top": TENDON.format('range="0 1" margin="1"')}),
        (
            "slidercrank",
            {"world": POST, "actuator": '<motor cranksite="tip" slidersite="post" cranklength="9"/>'},
        ),
        ("margins that overlap", {"joint": 'range="-1 1" margin="1"'}),
        ("gravity compensation by", {"body": 'gravcomp="1"', "joint": 'actuatorgravcomp="true"'}),
    ],
)
def test_refused_by_name(feature, parts):
    with pytest.raises(jars.JarsError, match=f"does not support .*{feature}.*--physics m"):
        reader.read(models.load(xml(**parts)))


def test_one_refusal_names_all_that_is_lacking():
    text = xml(
        top='<option noslip_iterations="1"/>',
        joint='actuatorgravcomp="true"',
        world=FIELD,
        geom='type="ellipsoid" size="1 1 1"',
    )
    with pytest.raises(
        jars.JarsError, match=r"gravity comp.*noslip.*hfield-ellipsoid collisions; use --physics mujoco"
    ):
        reader.read(models.load(text))


@pytest.mark.parametrize(
    ("feature", "parts"),
    [
        ("polynomial", {"joint": 'damping="0 5 5"'}),
        ("actuator armature", {"actuator": '<motor joint="a" armature="5"/>'}),
        ("disabled actuator groups", {"top": '<option actuatorgroupdisable="0"/>'}),
        ("noslip", {"top": '<option noslip_iterations="3"/>'}),
    ],
)
def test_what_mjx_would_ignore_is_refused_and_not_recommended(feature, parts):
    task = jars.Task(model=xml(**parts), observation=lambda d: d.qpos, reward=lambda *_: 0.0)
    for physics in ("native", "mjx"):
        with pytest.raises(jars.JarsError, match=f"{feature}.*; use --physics mujoco$"):
            jars.make(task, physics=physics)


@pytest.mark.parametrize(
    ("feature", "parts"),
    [
        ("connect and weld", {"top": CONNECT, "world": POST}),
        ("sphere-box collisions", {"world": '<geom type="box" size="1 1 1"/>'}),
        ("spatial tendons", {"top": ROPE.format('damping="1"'), "world": POST}),
        ("servos on a ball", {"joint": 'type="ball"', "actuator": '<position joint="a"/>'}),
        ("fluid forces", {"top": '<option integrator="implicitfast" density="1"/>'}),
        (
            "damping between uncoupled",
            {
                "top": '<option integrator="implicitfast"/>',
                "world": '<body><joint name="c" type="ball"/><geom size="1"/></body>',
                "actuator": '<velocity joint="c" gear="1 1 0"/>',
            },
        ),
        ("spring or damper", {"top": '<option><flag damper="disable"/></option>'}),
        (
            "loose bodies",
            {
                "top": '<option integrator="implicitfast"/>',
                "world": '<body><freejoint/><geom type="capsule" size="1 1"/></body>',
            },
        ),
    ],
)
def test_what_only_the_native_engine_gets_right_is_refused_on_mjx(feature, parts):
    task = jars.Task(model=xml(**parts), observation=lambda d: d.qpos, reward=lambda *_: 0.0)
    reader.read(models.load(task.model))
    with pytest.raises(jars.JarsError, match=f"MJX is not known to simulate .*{feature}"):
        jars.make(task, physics="mjx")


@pytest.mark.parametrize(
    ("physics", "sensor", "name"),
    [
        ("native", '<tendonpos tendon="t"/>', "tendonpos with tendon wrapping"),
        ("mjx", '<framelinacc objtype="site" objname="post"/>', "framelinacc"),
    ],
)
def test_a_sensor_that_would_be_wrong_is_refused(physics, sensor, name):
    text = xml(top=WRAPPED.format("") + f"<sensor>{sensor}</sensor>", world=POST)
    task = jars.Task(model=text, observation=lambda d: d.sensordata, reward=lambda *_: 0.0)
    with pytest.raises(jars.JarsError, match=f"lacks these sensors: {name}"):
        jars.make(task, physics=physics)


def test_what_exerts_nothing_is_accepted():
    mesh = '<geom type="mesh" mesh="wedge" contype="0" conaffinity="0"/>'
    decorated = xml(top=WRAPPED.format(""), world=POST + mesh)
    assert len(reader.read(models.load(decorated)).joints) == 2


@pytest.mark.parametrize(
    ("cause", "parts"),
    [
        ("slides along x", {}),
        ("no limit", {"joint": 'type="slide" axis="1 0 0" range="-1 1"'}),
        ("servo", {"joint": 'type="slide" axis="1 0 0"', "actuator": '<position joint="a"/>'}),
        ("level floor", {"joint": 'type="slide" axis="1 0 0"', "world": '<geom size="1" pos="5 0 0"/>'}),
        ("level floor", {"joint": SLIDE, "world": '<geom type="plane" size="1 1 1" euler="0 0.1 0"/>'}),
        (
            "level floor",
            {
                "joint": SLIDE,
                "world": '<geom name="w" size="1" contype="0" conaffinity="0"/>',
                "top": '<contact><pair geom1="w" geom2="ball"/></contact>',
            },
        ),
        ("mocap", {"joint": SLIDE, "world": '<body mocap="true"><geom size="1"/></body>'}),
        ("holds on", {"joint": SLIDE, "top": '<equality><joint joint1="a"/></equality>'}),
        ("holds on", {"joint": SLIDE, "top": CONNECT, "world": POST}),
        (
            "holds on",
            {"joint": SLIDE, "top": '<equality><weld body1="arm"/></equality>', "body": 'name="arm"'},
        ),
        ("holds on", {"joint": SLIDE, "world": POST, "actuator": '<motor site="tip" refsite="post"/>'}),
        ("holds on", {"joint": SLIDE, "top": TENDON.format('range="0 1"')}),
        (
            "holds on",
            {
                "joint": SLIDE,
                "world": '<site name="post"/>',
                "top": '<tendon><spatial><site site="post"/><site site="tip"/></spatial></tendon>',
            },
        ),
        (
            "one robot",
            {
                "joint": 'type="slide"',
                "world": '<body><joint type="slide" axis="1 0 0"/><geom size="1"/></body>',
            },
        ),
    ],
)
def test_travel_is_refused_where_position_matters(cause, parts):
    task = jars.Task(model=xml(**parts), observation=lambda d: d.qpos, reward=lambda *_: 0.0, travel=1)
    with pytest.raises(jars.JarsError, match=cause):
        jars.make(task)


@pytest.mark.parametrize(
    ("source", "cause"), [("absent.xml", "no model file"), ("<mujoco><x/></mujoco>", "cannot load")]
)
def test_a_bad_model_file(source, cause):
    with pytest.raises(jars.JarsError, match=cause):
        models.load(source)


def task_of(text):
    return jars.Task(model=text, observation=lambda d: d.qpos, reward=lambda *_: 0.0, frame_skip=2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(xml(top='<option noslip_iterations="3"/>'), "noslip"), (growth.robot(70), "70 degrees of freedom")],
    ids=["a feature", "its size"],
)
def test_what_no_kernel_takes_runs_on_mujoco_and_says_so(text, cause):
    with pytest.warns(JarsWarning, match=f"runs on MuJoCo C's threads, for .*{cause}") as said:
        assert jars.make(task_of(text)).simulation.physics == "mujoco"
    assert len(said) == 1
    with pytest.raises(jars.JarsError, match=cause), warnings.catch_warnings(action="ignore"):
        jars.make(task_of(text), simplify="no_dry_friction")


@pytest.mark.slow
def test_a_large_robot_keeps_the_native_physics_if_that_is_asked_for_or_its_limbs_never_meet():
    task = task_of(growth.robot(70))
    assert jars.make(jars.make(task, physics="native")).simulation.physics == "native"
    with pytest.warns(JarsWarning, match="simplified"):
        assert jars.make(task, simplify="no_self_collision").simulation.physics == "native"


@pytest.mark.parametrize("threads", ["1", "5"])
def test_mujocos_threads_give_each_world_its_own_step(monkeypatch, threads):
    monkeypatch.setenv("JARS_THREADS", threads)
    env = jars.make(task_of(growth.robot(30)), physics="mujoco")
    actions = np.random.default_rng(0).uniform(-1, 1, (23, env.action_size)).astype(np.float32)
    state = env.reset(jax.random.PRNGKey(0))
    found = jax.vmap(env.step, (None, 0))(state, actions).pipeline_state.qvel
    for action, qvel in zip(actions, found, strict=True):
        data = mujoco.MjData(env.mj_model)
        data.qpos, data.qvel, data.ctrl = state.pipeline_state.qpos, state.pipeline_state.qvel, action
        mujoco.mj_step(env.mj_model, data, nstep=2)
        np.testing.assert_allclose(qvel, data.qvel, atol=1e-6)
