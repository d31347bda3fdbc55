"""What the native engine cannot simulate is refused by name, with the way out."""

import pytest

import jars
from jars.envs.robot import models
from jars.physics import model

TEMPLATE = """<mujoco>{top}
  <asset><mesh name="wedge" vertex="0 0 0 1 0 0 0 1 0 0 0 1"/></asset>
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


def xml(**parts):
    return TEMPLATE.format(**PLAIN | parts)


@pytest.mark.parametrize(
    ("feature", "parts"),
    [
        ("mesh", {"geom": 'type="mesh" mesh="wedge"'}),
        ("sphere-box", {"world": '<geom type="box" size="1 1 1"/>'}),
        ("the implicit integrator", {"top": '<option integrator="implicit"/>'}),
        (
            "loose bodies",
            {
                "top": '<option integrator="implicitfast"/>',
                "world": '<body><freejoint/><geom type="capsule" size="1 1"/></body>',
            },
        ),
        ("cylinder", {"world": '<geom type="cylinder" size="1 1"/>'}),
        ("condim 4", {"geom": 'size="0.1" condim="4"'}),
        ("ellipsoid fluid", {"geom": 'size="0.1" fluidshape="ellipsoid"'}),
        (
            "connect equality",
            {"top": '<equality><connect body1="arm" anchor="0 0 1"/></equality>', "body": 'name="arm"'},
        ),
        ("elliptic", {"top": '<option cone="elliptic"/>'}),
        ("noslip", {"top": '<option noslip_iterations="3"/>'}),
        ("override flag", {"top": '<option><flag override="enable"/></option>'}),
        ("clampctrl flag", {"top": '<option><flag clampctrl="disable"/></option>'}),
        *(
            ("tendons that exert force", {"top": TENDON.format(setting)})
            for setting in ('stiffness="1"', 'damping="1"', 'range="0 1"', 'frictionloss="1"', 'armature="1"')
        ),
        ("site transmission", {"actuator": '<motor site="tip"/>'}),
        ("ball joints", {"joint": 'type="ball"'}),
        ("margins that overlap", {"joint": 'range="-1 1" margin="1"'}),
        ("gravity compensation by", {"body": 'gravcomp="1"', "joint": 'actuatorgravcomp="true"'}),
        (
            "always parallel",
            {
                "joint": 'type="slide"',
                "geom": 'type="capsule" size="1 1"',
                "world": '<geom type="capsule" size="1 1"/>',
            },
        ),
    ],
)
def test_refused_by_name(feature, parts):
    with pytest.raises(jars.JarsError, match=f"does not support .*{feature}.*--physics m"):
        model.read(models.load(xml(**parts)))


def test_one_refusal_names_all_that_is_lacking():
    text = xml(
        top='<option cone="elliptic"/>',
        joint='actuatorgravcomp="true"',
        geom='type="ellipsoid" size="1 1 1" condim="6"',
    )
    with pytest.raises(
        jars.JarsError, match=r"gravity comp.*elliptic.*plane-ellipsoid.*condim 6; use --physics mjx"
    ):
        model.read(models.load(text))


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


def test_what_exerts_nothing_is_accepted():
    decorated = xml(top=TENDON.format(""), geom='type="mesh" mesh="wedge" contype="0" conaffinity="0"')
    assert len(model.read(models.load(decorated)).joints) == 2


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
