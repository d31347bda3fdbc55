"""The forms that a task's model may take, and the checks of its functions."""

import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jars
from jars.envs.robot import models

URDF = """<?xml version="1.0"?><!-- <mujoco> -->
<robot name="r"><link name="base"/><link name="arm"><inertial><origin xyz="0.2 0 0"/><mass value="1"/>
<inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial></link>
<joint name="j" type="revolute"><parent link="base"/><child link="arm"/><axis xyz="0 0 1"/>
<limit lower="-1" upper="1" effort="10" velocity="3"/></joint></robot>"""
PLAIN = {"observation": lambda data: data.qvel, "reward": lambda before, action, after: 0.0}


def strong_motor():
    spec = mujoco.MjSpec.from_string(URDF)
    spec.add_actuator(target="j", trntype=mujoco.mjtTrn.mjTRN_JOINT).gear[0] = 50
    return spec


def speed_after_a_push(task, physics="mujoco"):
    env = jars.make(task, physics=physics)
    return float(env.step(env.state_at(np.zeros(1), np.zeros(1)), np.ones(1)).obs[0])


# A torque of 10, the joint's effort, for 2 ms on an inertia of 0.01 + 0.2^2.
SPEED = pytest.approx(10 * 0.002 / 0.05, rel=1e-5)


@pytest.mark.parametrize("form", ["urdf file", "urdf text", "spec", "mjb"])
def test_each_form_gives_the_same_robot(form, tmp_path):
    (tmp_path / "arm.URDF").write_text(URDF, "utf-8-sig")
    mujoco.mj_saveModel(strong_motor().compile(), str(tmp_path / "arm.mjb"))
    forms = {
        "urdf file": tmp_path / "arm.URDF",
        "urdf text": URDF,
        "spec": strong_motor(),
        "mjb": tmp_path / "arm.mjb",
    }
    task = jars.Task(model=forms[form], **PLAIN)
    assert speed_after_a_push(task, "native" if form == "spec" else "mujoco") == SPEED


def test_a_folder_may_have_any_letters(tmp_path):
    (folder := tmp_path / "café 猫").mkdir()
    (folder / "part.xml").write_text('<mujoco><worldbody><geom size="1"/></worldbody></mujoco>')
    (folder / "scene.xml").write_text('<mujoco><include file="part.xml"/></mujoco>')
    assert models.load(folder / "scene.xml").ngeom == 1
    assert len(models.spec_of(folder / "scene.xml")[0].geoms) == 1


def test_a_task_keeps_its_own_copy():
    spec, model = strong_motor(), strong_motor().compile()
    tasks = [jars.Task(model=source, **PLAIN) for source in (spec, model)]
    spec.actuators[0].gear[0] = model.actuator_gear[0, 0] = -1
    jars.make(tasks[0], physics="mujoco").mj_model.actuator_gear[0, 0] = -1
    assert [speed_after_a_push(task) for task in tasks] == [SPEED, SPEED]


@pytest.mark.parametrize(("name", "message"), [("junk.mjb", "cannot load"), (3, "not a int")])
def test_what_is_no_model_is_refused(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk.mjb").write_bytes(b"junk" * 100)
    with pytest.raises(jars.JarsError, match=message):
        jars.make(jars.Task(model=name, **PLAIN))
    assert [path.name for path in tmp_path.iterdir()] == ["junk.mjb"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"done": lambda d: d.qpos[0] < -1 or d.qpos[0] > 1}, r"done\(data\) uses if.*test_models.py, line"),
        (
            {"reward": lambda d: 0.0},
            r"reward\(before, action, after\) raised TypeError.*test_models.py, line",
        ),
        ({"reward": lambda *_: None}, "reward must be one number, and is a NoneType"),
        ({"observation": lambda d: d.qposs}, "no attribute 'qposs'.*data has only qpos, qvel"),
        ({"observation": lambda d: np.sin(d.qpos)}, r"observation\(data\) passes an array to NumPy"),
        ({"observation": lambda d: jnp.zeros(0)}, "is empty"),
        ({"start": lambda key, qpos, qvel: qpos}, "must return the pair"),
        ({"observed_position": 1, "observation": lambda d: {"speed": d.qvel}}, "must be a vector"),
        ({"done": False}, "must be a function, not a bool"),
    ],
)
def test_a_faulty_function_is_named(change, message):
    with pytest.raises(jars.JarsError, match=message):
        jars.make(jars.Task(model=URDF, **PLAIN | change))
