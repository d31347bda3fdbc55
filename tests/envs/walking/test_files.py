"""What jars makes of a legged robot's file, held against MuJoCo's own kinematics and dynamics."""

import itertools
import re

import jax
import jax.numpy as jnp
import legged
import mujoco
import numpy as np
import pytest

import jars
from jars import names
from jars.envs.robot import models, urdf
from jars.envs.walking import controller, robots


@pytest.fixture
def walk(tmp_path):
    def read(text, name="scene.xml", **options):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return robots.make(names.task_name(str(path)), "native", options)

    return read


def placed(task):
    data = mujoco.MjData(task.model)
    data.qpos, data.ctrl = task.wiring["qpos"], task.first_ctrl
    mujoco.mj_forward(task.model, data)
    return data


def stepped(task, seconds):
    """How far MuJoCo carries the robot along its axes with no policy, at half of its top speed."""
    own = controller.Controller.of(task.wiring)
    data, memory, idle = placed(task), own.first_memory(), np.zeros(task.action_size, np.float32)
    start, axes = data.subtree_com[task.robot.base].copy(), task.robot.heading
    joystick = own.limits * [0.5, 0, 0]
    step = jax.jit(
        lambda memory: (own.targets(memory, idle), own.next_memory(memory, idle, jnp.float32(joystick)))
    )
    while data.time < seconds:
        targets, memory = step(memory)
        data.ctrl = own.ctrl_offset + own.ctrl_matrix @ np.array(targets)
        mujoco.mj_step(task.model, data, task.frame_skip)
    return (data.subtree_com[task.robot.base] - start) @ axes / (joystick[0] * seconds)


DOG = legged.robot(servo=True).replace('kp="10" kv="0.5"', 'kp="20" kv="0.5"')
GANTRY = '<body name="gantry" mocap="true" pos="0 0 1"><site name="hook"/></body>'
TIED = legged.robot(floor=legged.FLOOR + GANTRY, top="<equality>{}</equality>").replace(
    "<freejoint/>", '<freejoint/><site name="back"/>'
)
LOW = " ".join(["0 0 1 1 0 0 0", *["0 0.7 -1.4"] * 4])
TWICE = "".join(
    f'<motor joint="{side}{row}_knee" gear="9" ctrlrange="-1 1"/>'
    for side in ("left", "right")
    for row in "01"
)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        pytest.param(legged.robot(facing=70), "a.xml", id="turned"),
        pytest.param(legged.robot(floor=""), "a.MJCF", id="no floor"),
        pytest.param(DOG, "robot.xml.txt", id="another ending"),
        pytest.param(DOG.replace("<freejoint/>", ""), "a.xml", id="no free joint"),
        pytest.param(legged.robot(top='<equality><weld body1="trunk"/></equality>'), "a.xml", id="a weld"),
        pytest.param(TIED.format('<weld site1="back" site2="hook"/>'), "a.xml", id="a weld of sites"),
        pytest.param(TIED.format('<weld body1="gantry" body2="trunk"/>'), "a.xml", id="a mocap body's weld"),
        pytest.param(TIED.format('<connect body1="trunk" anchor="0 0 0"/>'), "a.xml", id="a tether"),
        pytest.param(legged.robot().partition("<actuator>")[0] + "</mujoco>", "a.xml", id="no actuators"),
        pytest.param(legged.robot().replace("</actuator>", TWICE + "</actuator>"), "a.xml", id="two motors"),
        pytest.param(legged.robot(frame='pos="0.3 0 0.5"'), "a.xml", id="a frame below the soles"),
        pytest.param(legged.robot(frame='euler="0 0 90"'), "a.xml", id="its nose along y"),
        pytest.param(legged.on_tendons(), "a.xml", id="tendons"),
        pytest.param(legged.with_cranks(), "a.xml", id="four-bar knees"),
        pytest.param(legged.insect(), "a.xml", id="sprawled"),
        pytest.param(legged.urdf(), "a.urdf", id="URDF"),
    ],
)
def test_the_plain_steps_carry_it_forward(walk, text, name):
    forward, left, up = stepped(walk(text, name), 2)
    assert 0.15 < forward < 1.3 and abs(left) < 0.3 and abs(up) < 0.1


def test_a_biped_faces_where_its_hips_say(walk):
    assert "heading 90 degrees" in walk(legged.robot(2, frame='euler="0 0 90"')).summary[0]


def test_a_keyframe_is_found_behind_its_prefix(walk):
    keys = f'<keyframe><key name="dog/lying"/><key name="dog/home" qpos="{LOW}"/></keyframe>'
    assert walk(legged.robot(top=keys)).wiring["pose"][:3] == pytest.approx([0, 0.7, -1.4])


def test_the_wiring_has_each_joints_name_gains_and_the_range_of_its_servo(walk):
    wiring = walk(DOG.replace('gear="2"', 'gear="2" ctrlrange="-2 1" forcerange="-7 7"')).wiring
    assert wiring["joints"][:4] == ["left0_side", "left0_hip", "left0_knee", "right0_side"]
    assert (wiring["kp"][0], wiring["kd"][0], wiring["most_torque"][0]) == (80, 2, 14)
    np.testing.assert_allclose(wiring["ranges"][:3], [[-0.698, 0.5], [-1, 0.5], [-1, 0]], atol=1e-3)
    assert wiring["pose"][2] > -0.9


def test_a_servos_own_delay_makes_the_controller_late(walk):
    task = walk(DOG.replace("kv=", 'delay="0.03" nsample="9" kv='), troubles=0)
    assert task.delays() == (2, 2) and task.environment("native").action_size == 12


def test_a_mesh_is_found_in_its_package_under_any_name(walk, tmp_path):
    corners = itertools.product((-0.2, 0.2), (-0.07, 0.07), (-0.04, 0.04))
    (mesh := tmp_path / "clone" / "meshes" / "a & b.obj").parent.mkdir(parents=True)
    mesh.write_text("".join(f"v {x} {y} {z}\n" for x, y, z in corners))
    text = legged.urdf('<mesh filename="package://dog_description/meshes/a &amp; b.obj"/>')
    assert walk(text, "clone/urdf/dog.urdf").model.nmesh == 1
    with pytest.raises(jars.JarsError, match="ROS_PACKAGE_PATH"):
        walk(text, "elsewhere/dog.urdf")


def test_a_collada_trunk_is_left_out_and_that_is_said(walk):
    assert "1 Collada" in walk(legged.urdf('<mesh filename="trunk.dae"/>'), "a.urdf").summary[-1]


def test_jammed_parts_are_named_and_the_cure_works(walk):
    text = (
        DOG.replace('conaffinity="0"', "")
        .replace('size="0.11"', 'size="0.2"')
        .replace('name="left0_thigh"', 'name="hinge"')
    )
    text = re.sub(
        r'(<body name="hinge".*?)(<geom fromto)',
        r"\1<body><joint/><geom name='housing' size='.05' type='sphere'/></body>\2",
        text,
        count=1,
        flags=re.S,
    )
    with pytest.raises(jars.JarsError, match=r"trunk and housing overlap by \d+ mm .* self_collision: false"):
        walk(text)
    assert placed(walk(text, self_collision=False)).ncon == 0


def test_a_motor_in_its_loop_gives_the_torque_of_a_pd_controller_within_its_limit(walk):
    task = walk(legged.robot(), kp=50, kd=2)
    data, random = placed(task), np.random.default_rng(0)
    data.ctrl, data.qvel = data.qpos[7:] + random.normal(0, 0.5, 12), random.normal(size=18)
    mujoco.mj_forward(task.model, data)
    wanted = 50 * (data.ctrl - data.qpos[7:]) - 2 * data.qvel[6:]
    assert np.abs(wanted).max() > 25
    np.testing.assert_allclose(data.qfrc_actuator[6:], np.clip(wanted, -25, 25))


def test_commands_and_rates_go_by_the_root_of_the_size(walk):
    small, large = (walk(legged.robot(size=size)).wiring for size in (1, 4))
    np.testing.assert_allclose(np.divide(large["limits"], small["limits"]), [2, 2, 0.5], rtol=0.03)
    assert large["frequency"] == pytest.approx(small["frequency"] / 2, rel=0.02)


def test_each_choice_can_be_overridden(walk):
    crouch = " ".join(["0 0 1 1 0 0 0", *["0 0.5 -1"] * 6])
    text = legged.robot(6, top=f'<keyframe><key name="home"/><key name="low" qpos="{crouch}"/></keyframe>')
    options = {"base": "trunk", "feet": "left0, right0_shin,left2,right2", "keyframe": "low", "heading": 90}
    task = walk(text, **options, limits=[0.3, 0, 1], frequency=3)
    assert task.action_size == 12 and task.wiring["qpos"][8:10] == pytest.approx([0.5, -1])
    assert task.wiring["frequency"] == 3 and task.wiring["limits"] == pytest.approx([0.3, 0, 1])
    np.testing.assert_allclose(np.array(task.wiring["axes"])[:, 0], [0, 1, 0])


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (models.gymnasium_file("reacher.xml").read_text(), {}, "no legged robot .* no body has a free joint"),
        (legged.robot(size=1000), {}, "legs are 2.. m long.* other units"),
        (legged.robot().replace('type="capsule"', 'type="capsule" density="1e6"'), {}, "takes kilograms"),
        (legged.robot().replace('gear="25.0"', 'gear="1"'), {}, "too weak to carry it: .*_knee needs"),
        (
            legged.robot(servo=True).replace('kp="10"', 'kp="0.3" ctrlrange="-3.2 3.2"'),
            {},
            "cannot hold .* actuators: motor",
        ),
        (legged.robot(frame='euler="180 0 0"'), {}, "turn it upright"),
        (legged.robot(servo=True).replace('position kp="10"', "velocity"), {}, "but by a velocity servo"),
        (legged.on_wheels(), {}, "left0_wheel turns left0 freely.* wheels"),
        (legged.urdf().replace('"4"', '"${mass}"'), {}, "run xacro"),
        (legged.robot(), {"weights": {"sped": 1}}, "did you mean speed"),
        (legged.robot(), {"payload": -99}, "no mass"),
        (legged.robot(), {"controller": "pattern", "velocity_estimate": True}, "takes neither"),
        (legged.robot(), {"feet": ["left0"]}, "not the feet of two or more legs"),
        (legged.robot(), {"feet": ["lefto"]}, "did you mean left"),
        (legged.robot(), {"base": "trunc"}, "did you mean trunk"),
        (legged.robot(), {"keyframe": "home"}, "no keyframe"),
        (legged.robot(), {"actuators": "servo"}, "left0_side is not driven by a position servo"),
        (legged.robot(), {"limit": 1}, "did you mean limits"),
        (legged.robot(), {"limits": "abc"}, "three numbers"),
        (legged.robot(), {"kp": -1}, "kp must be"),
        (legged.robot(floor=legged.FLOOR.replace('ty="1"', 'ty="0"')), {}, "collide with nothing"),
        (legged.robot(top='<option gravity="0 0 0"/>'), {}, "needs gravity"),
    ],
    ids=lambda x: x[:24] if isinstance(x, str) and "<" not in x else "",
)
def test_what_cannot_walk_gets_one_line(walk, text, options, cause):
    with pytest.raises(jars.JarsError, match=cause) as raised:
        walk(text, **options).environment("mujoco")
    assert "\n" not in str(raised.value)


def test_a_compiled_model_with_a_tether_is_refused(tmp_path):
    model = mujoco.MjModel.from_xml_string(TIED.format('<connect name="rope" body1="trunk" anchor="0 0 0"/>'))
    mujoco.mj_saveModel(model, str(path := tmp_path / "a.mjb"))
    with pytest.raises(jars.JarsError, match="rope ties it to the world"):
        jars.make(path)


def test_a_welded_base_keeps_its_turn_in_a_keyframe_beside_a_free_ball(walk):
    ball = '<body pos="2 0 0.5"><freejoint/><geom type="sphere"/></body>'
    key = f'<keyframe><key name="home" qpos="2 0 0.5 1 0 0 0 {"0 0.7 -1.4 " * 4}"/></keyframe>'
    text = legged.robot(frame='euler="-90 0 0"').replace("<freejoint/>", "").replace('"0 0 0">', '"90 0 0">')
    task = walk(text.replace("<worldbody>", key + "<worldbody>" + ball))
    np.testing.assert_allclose(task.wiring["pose"], [0, 0.7, -1.4] * 4, atol=1e-3)
    np.testing.assert_allclose(task.wiring["qpos"][10:14], [0.5**0.5, 0.5**0.5, 0, 0], atol=1e-3)


def test_a_motors_own_inertia_and_damping_survive_its_loop(walk):
    text = legged.robot().replace("<motor ", '<motor armature="1e-4" damping="1e-3" ')
    found = []
    for model in mujoco.MjModel.from_xml_string(text), walk(text).model:
        data, push = mujoco.MjData(model), np.zeros(model.nv)
        data.qvel[8] = 1
        mujoco.mj_forward(model, data)
        mujoco.mj_mulM(model, data, push, data.qvel)
        found.append([push[8], data.qfrc_passive[8]])
    np.testing.assert_allclose(*found)


def test_a_collada_foot_under_a_plain_shin_is_refused(walk):
    foot = """<link name="foot"><collision><geometry><mesh filename="foot.dae"/></geometry></collision></link>
      <joint name="ankle" type="fixed"><parent link="shin0"/><child link="foot"/></joint></robot>"""
    with pytest.raises(jars.JarsError, match=r"cannot read .*foot\.dae"):
        walk(legged.urdf().replace("</robot>", foot), "a.urdf")


def test_a_package_of_the_right_name_comes_before_the_files_own(tmp_path):
    for package in "dog", "feet":
        (tmp_path / package / "meshes").mkdir(parents=True)
        (tmp_path / package / "meshes" / "a.stl").touch()
    found = urdf.with_paths('<mesh filename="package://feet/meshes/a.stl"/>', tmp_path / "dog" / "dog.urdf")
    assert str(tmp_path / "feet") in found


def test_the_wiring_has_the_gains_of_coupled_and_of_held_joints(walk):
    neck = '<body pos="0.2 0 0.1"><joint name="neck"/><geom type="sphere" contype="0"/></body></frame>'
    tendon = '<tendon><fixed name="t"><joint joint="left0_hip" coef="1"/><joint joint="left0_knee" coef="1"/>'
    text = DOG.replace("</frame>", neck).replace('gear="2" joint="left0_knee"', 'gear="2" tendon="t"')
    servo = '<position joint="neck" kp="3" kv="0.1" gear="2"/>'
    wiring = walk(text.replace("<actuator>", tendon + "</fixed></tendon><actuator>" + servo)).wiring
    assert [wiring[f"held_{x}"] for x in ("joints", "pose", "kp", "kd")] == [["neck"], [0], [12], [0.4]]
    np.testing.assert_allclose(np.array(wiring["stiffness"])[1:3, 1:3], [[160, 80], [80, 80]])
    assert not {"held_joints", "stiffness"} & walk(DOG).wiring.keys()
