"""The pattern controller's constants, held against MuJoCo's own kinematics and statics."""

import jax.numpy as jnp
import legged
import mujoco
import numpy as np
import pytest

from jars.envs.walking import robots
from jars.envs.walking.pattern import gait


@pytest.fixture
def walk(tmp_path):
    def read(text, **options):
        (path := tmp_path / "scene.xml").write_text(text)
        return robots.make(str(path), "native", options | {"controller": "pattern"})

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
