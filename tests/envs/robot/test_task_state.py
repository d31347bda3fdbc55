"""A task's own state, key, control, delay, pushes and randomization, against MuJoCo C stepped by hand."""

import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jars
from jars.physics.randomize import QUANTITIES

ARM = """<mujoco><option timestep="0.005" tolerance="1e-12" integrator="implicitfast"/>
<default><joint axis="0 1 0" damping="0.4" armature="0.05" frictionloss="0.4"/></default>
<worldbody><geom type="plane" size="1 1 1" pos="0 0 -0.42" friction="0.5"/>
<body><joint name="a"/><geom type="capsule" size="0.03" fromto="0 0 0 0 0 -0.2"/><body pos="0 0 -0.2">
<joint name="b"/><geom size="0.05" pos="0 0 -0.2" friction="0.5"/></body></body></worldbody>
<actuator><position joint="a" kp="20" kv="1"/><position joint="b" kp="8" timeconst="0.02"/></actuator>
<sensor><jointpos name="elbow" joint="b"/></sensor>
<keyframe><key name="out" qpos="0.7 -0.4" qvel="1 0" act="0.3" ctrl="0.7 0.3"/></keyframe></mujoco>"""

TASK = jars.Task(
    model=ARM,
    frame_skip=3,
    keyframe="out",
    start=lambda key, qpos, qvel: (qpos, qvel),
    initial_state=lambda data: {"goal": jax.random.uniform(data.key), "steps": 0, "last": jnp.zeros(1)},
    next_state=lambda before, action, after: (
        before.state | {"steps": before.state["steps"] + 1, "last": action}
    ),
    action_size=1,
    control=lambda data, action: jnp.array([-1, 0.5]) * action - data.state["goal"],
    action_delay=(0, 2),
    push=lambda data: jnp.array([0.5, 0]) * (data.state["steps"] == 4),
    observation=lambda data: jnp.append(data.qpos, jax.random.normal(data.key)),
    reward=lambda before, action, after: (after.state["last"] - before.state["last"]).sum(),
    outcomes=lambda data: {"steps": data.state["steps"], "elbow": data.sensor("elbow").data},
)
RANGES = dict.fromkeys(QUANTITIES, (0.5, 2.0)) | {"centre_of_mass": (-0.04, 0.04)}
ACTIONS = np.float32(np.random.default_rng(0).uniform(-1, 1, (16, 1)))


def played(physics):
    env = jars.make(TASK, physics=physics, randomize=RANGES)

    def episode(key):
        return jax.lax.scan(lambda state, action: (env.step(state, action),) * 2, env.reset(key), ACTIONS)

    return jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(jax.random.PRNGKey(0), 12)))


def by_hand(world):
    model, drawn = mujoco.MjModel.from_xml_string(ARM), world.variation
    model.body_mass *= drawn.mass
    model.body_inertia *= drawn.mass[:, None]
    model.body_ipos += drawn.centre_of_mass
    model.body_sameframe = model.geom_sameframe = 0
    model.geom_friction *= drawn.friction
    model.dof_damping *= drawn.damping
    model.dof_armature *= drawn.armature
    model.dof_frictionloss *= drawn.dry_friction
    model.actuator_gear *= drawn.gear[:, None]
    model.actuator_gainprm *= drawn.gain[:, None]
    model.actuator_biasprm *= drawn.gain[:, None]
    mujoco.mj_setConst(model, data := mujoco.MjData(model))
    mujoco.mj_resetDataKeyframe(model, data, 0)
    for step, action in enumerate([*np.zeros((world.delay, 1)), *ACTIONS][: len(ACTIONS)]):
        data.ctrl = [-1, 0.5] * action - world.state["goal"]
        data.qvel[0] += 0.5 * (step == 4)
        mujoco.mj_step(model, data, 3)
    return data.qpos


@pytest.mark.parametrize("physics", ["native", "mujoco"])
def test_an_episode_is_the_one_that_a_loop_by_hand_gives(physics):
    last, states = played(physics)
    worlds = last.pipeline_state
    assert set(worlds.delay) == {0, 1, 2} and np.ptp(worlds.state["goal"]) > 0.5
    expected = [by_hand(jax.tree.map(lambda x, i=i: x[i], worlds)) for i in range(12)]
    np.testing.assert_allclose(worlds.data.qpos, expected, atol=1e-4)
    np.testing.assert_allclose(states.reward[0], np.diff(ACTIONS[:, 0], prepend=0), atol=1e-6)
    noise = states.obs[..., 2]
    assert np.unique(noise).size == noise.size and 0.8 < noise.std() < 1.2


def test_it_is_one_kernel_and_scores_as_on_mujoco():
    def scores(physics):
        env = jars.make(TASK, physics=physics, randomize=RANGES)
        search = jars.policy_search(env, jars.linear(), jars.ars(), horizon=9, strict=physics == "native")
        return jax.jit(lambda key: search.score(search.init(key), key, 6))(jax.random.key(1)).outcomes

    ours, theirs = scores("native"), scores("mujoco")
    assert np.all(ours["steps"] == 9) and np.ptp(ours["elbow"]) > 0.05
    np.testing.assert_allclose(ours["elbow"], theirs["elbow"], atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"keyframe": "ou"}, "did you mean out"),
        ({"initial_state": None}, "needs an initial_state"),
        ({"control": None}, "needs a control"),
        ({"control": lambda data, action: action}, r"gives shape \(1,\), and this model takes shape \(2,\)"),
        ({"push": lambda data: 0.0}, "push gives shape"),
        (
            {"next_state": lambda before, action, after: before.state | {"steps": 0.5}},
            r"\['steps'\] starts as int32",
        ),
        ({"next_state": lambda before, action, after: ()}, "next_state gives"),
        ({"action_delay": (2, 1)}, "action_delay"),
        ({"action_delay": 0.5}, "whole number"),
        ({"outcomes": lambda data: {"iteration": 0}}, "cannot take the name"),
    ],
)
def test_a_fault_is_told_by_its_name(changes, cause):
    with pytest.raises(jars.JarsError, match=cause):
        jars.make(dataclasses.replace(TASK, **changes), physics="mujoco")


def test_a_range_that_would_change_nothing_is_refused():
    with pytest.raises(jars.JarsError, match="dry_friction would change nothing"):
        jars.make("hopper", randomize={"dry_friction": (0.5, 2)})
