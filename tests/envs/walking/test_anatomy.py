"""What jars finds in a legged robot's file, held against MuJoCo's own kinematics and statics."""

import jax.numpy as jnp
import legged
import mujoco
import numpy as np
import pytest

import jars
from jars.envs.robot import models
from jars.envs.walking import gait, robots


@pytest.fixture
def walk(tmp_path):
    def read(text, **options):
        (path := tmp_path / "scene.xml").write_text(text)
        return robots.make(str(path), "native", options)

    return read


def placed(task, change=0):
    """The robot at its standing pose plus a change in its controls, which are angles."""
    data = mujoco.MjData(task.model)
    data.qpos = task.wiring["qpos"]
    data.qpos[7:] += change
    mujoco.mj_forward(task.model, data)
    return data


def feet(task, data):
    names = [task.model.geom(i).name for i in range(task.model.ngeom)]
    return np.array([data.geom(name).xpos for name in names if name])


@pytest.mark.parametrize(("legs", "sides"), [(2, [1, -1]), (4, [1, -1, -1, 1]), (6, [1, -1, -1, 1, 1, -1])])
def test_it_stands_on_bent_knees_over_its_feet_and_neighbours_take_turns(walk, legs, sides):
    task = walk(legged.robot(legs, facing=70))
    data = placed(task)
    np.testing.assert_allclose(feet(task, data)[:, 2], 0.02, atol=1e-3)
    np.testing.assert_allclose(feet(task, data).mean(0)[:2], data.subtree_com[1, :2], atol=3e-3)
    assert np.all(data.qpos[9::3] < -0.5)
    assert np.abs(np.dot(task.wiring["side"][::3], sides)) == legs
    assert "base trunk; feet left0, right0" in task.summary[0] and "torque motors" in task.summary[2]


def test_the_pattern_lifts_each_foot_and_an_action_moves_one_along_the_robots_axes(walk):
    task = walk(legged.robot(facing=90), lift=0.05)
    rest, actions = feet(task, placed(task)), np.array(task.wiring["actions"])
    np.testing.assert_allclose(
        feet(task, placed(task, task.wiring["lift"]))[:, 2], 0.07, atol=3e-3
    )  # The ball rolls.
    moved = feet(task, placed(task, 0.01 * actions[:, 3])) - rest
    assert not moved[[0, 2, 3]].any() and moved[1, 1] > 10 * np.abs(moved[1, [0, 2]]).max()


@pytest.mark.parametrize("servo", [False, True])
def test_with_half_of_the_load_on_each_leg_it_does_not_sag(walk, servo):
    task, heights = walk(legged.robot(servo=servo)), []
    for share in (0.5, 0):
        data = placed(task)
        data.ctrl = np.add(task.wiring["pose"], share * np.array(task.wiring["load"]))
        mujoco.mj_step(task.model, data, 400)
        heights.append(data.qpos[2] - task.wiring["qpos"][2])
    assert abs(heights[0]) < 0.003 and heights[1] < heights[0] - 0.005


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


def test_a_robot_with_no_ground_gets_a_floor(walk):
    task = walk(legged.robot(floor=""))
    assert "floor is added" in task.summary[-1] and placed(task, 0.05).ncon


def test_a_bipeds_reflexes_are_the_same_in_a_mirror(walk):
    wiring = gait.Gait(
        **{k: np.array(v) for k, v in walk(legged.robot(2)).wiring.items() if k in gait.Gait._fields}
    )
    motion, command = np.random.default_rng(0).normal(size=8), np.array([0.2, 0.1, -0.3])
    flip = np.array([1, -1, 1, -1, 1, -1, 1, -1])
    here, mirrored = (
        wiring.reflexes @ np.array(gait.observe(wiring, jnp.array(m), c, phase))
        for m, c, phase in ((motion, command, 1.0), (flip * motion, command * [1, -1, -1], 1 + np.pi))
    )
    assert np.abs(here).min() > 0.01
    np.testing.assert_allclose(here.reshape(2, 3), mirrored.reshape(2, 3)[::-1] * [1, -1, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (models.gymnasium_file("reacher.xml").read_text(), {}, "no legged robot .* no body has a free joint"),
        (legged.robot().partition("<actuator>")[0] + "</mujoco>", {}, "no actuator drives"),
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
        walk(text, **options)
    assert "\n" not in str(raised.value)
