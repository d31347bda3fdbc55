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
TENDON = '<tendon><fixed name="t" {}><joint joint="a" coef="1"/></fixed></tendon>'


def xml(**parts):
    return TEMPLATE.format(**PLAIN | parts)


@pytest.mark.parametrize(
    ("feature", "parts"),
    [
        ("mesh", {"geom": 'type="mesh" mesh="wedge"'}),
        ("box", {"geom": 'type="box" size="1 1 1"'}),
        ("cylinder", {"geom": 'type="cylinder" size="1 1"'}),
        ("condim 4", {"geom": 'size="0.1" condim="4"'}),
        ("ellipsoid fluid", {"geom": 'size="0.1" fluidshape="ellipsoid"'}),
        ("equality", {"top": '<equality><joint joint1="a" joint2="b"/></equality>'}),
        ("elliptic", {"top": '<option cone="elliptic"/>'}),
        ("implicitfast", {"top": '<option integrator="implicitfast"/>'}),
        ("noslip", {"top": '<option noslip_iterations="3"/>'}),
        ("override flag", {"top": '<option><flag override="enable"/></option>'}),
        ("clampctrl flag", {"top": '<option><flag clampctrl="disable"/></option>'}),
        ("contact pairs", {"top": '<contact><pair geom1="floor" geom2="ball"/></contact>'}),
        *(
            ("tendons that exert force", {"top": TENDON.format(setting)})
            for setting in ('stiffness="1"', 'damping="1"', 'range="0 1"', 'frictionloss="1"', 'armature="1"')
        ),
        ("tendon transmission", {"top": TENDON.format(""), "actuator": '<motor tendon="t"/>'}),
        ("site transmission", {"actuator": '<motor site="tip"/>'}),
        ("actuator dynamics", {"actuator": '<general joint="a" dyntype="filter"/>'}),
        ("ball joints", {"joint": 'type="ball"'}),
        ("friction loss", {"joint": 'frictionloss="1"'}),
        ("margins that overlap", {"joint": 'range="-1 1" margin="1"'}),
        ("gravity compensation", {"body": 'gravcomp="1"'}),
        ("friction below", {"geom": 'size="0.1" friction="0" priority="1"'}),
        ("mixed signs", {"joint": 'solreflimit="0.1 -1"'}),
        (
            "always parallel",
            {
                "joint": 'type="slide"',
                "geom": 'type="capsule" size="1 1"',
                "world": '<geom type="capsule" size="1 1"/>',
            },
        ),
        ("mocap", {"world": '<body mocap="true"/>'}),
    ],
)
def test_refused_by_name(feature, parts):
    with pytest.raises(jars.JarsError, match=f"does not support .*{feature}.*--physics mjx"):
        model.read(models.load(xml(**parts)))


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
