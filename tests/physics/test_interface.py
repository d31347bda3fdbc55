"""`jars.physics` as MJX: its state against MuJoCo C's, by name too, and its derivatives."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jars
from jars import physics as mjx
from jars.kernels import paths
from jars.physics import exchange
from jars.runs.evaluate import agreement

ROBOT = """<mujoco><option timestep="0.004" tolerance="1e-14" {option}/>
<worldbody><geom name="floor" type="plane" size="1 1 1"/>
<body name="hand" mocap="true" pos="1 0 1"><geom name="palm" size="0.05" pos="0.1 0 0"/></body>
<body name="torso" pos="0 0 0.097" euler="2 3 20"><freejoint name="root"/><site name="imu" pos="0.02 0 0"/>
  <geom name="shell" size="0.1" {shell}/>
  <body name="arm" pos="0.2 0 0.1" euler="0 20 0">
    <joint name="reach" type="slide" axis="1 0 0" damping="1" pos="0 0.1 0"/>
    <joint name="elbow" axis="0 1 0.3" pos="-0.1 0 0" range="-30 30" frictionloss="0.02"/>
    <geom name="bone" type="capsule" size="0.03 0.05" euler="0 80 0" pos="0.05 0 0"/>
    <body name="tip" pos="0.15 0 0"><joint name="wrist" type="ball" stiffness="1"/>
      <geom size="0.02" pos="0.03 0 0"/></body>
  </body>
</body>{world}</worldbody>
<tendon><fixed name="cable"><joint joint="elbow" coef="2"/></fixed></tendon>
<actuator><position name="servo" joint="elbow" kp="3" timeconst="0.02"/><motor joint="reach"/></actuator>
<sensor><gyro name="gyro" site="imu"/><force name="load" site="imu"/>{sensor}</sensor></mujoco>"""
STEP = '<geom type="box" size="0.3 0.3 0.1" pos="0 0 -0.099" euler="0 1 0"/>'


def robot(**parts):
    return mujoco.MjModel.from_xml_string(
        ROBOT.format(**dict.fromkeys(("option", "shell", "world", "sensor"), "") | parts)
    )


def stirred(model, seed=0):
    data, random = mujoco.MjData(model), np.random.default_rng(seed)
    for name, size in {
        "qvel": 0.1,
        "ctrl": 0.3,
        "act": 0.1,
        "qfrc_applied": 0.01,
        "xfrc_applied": 0.01,
    }.items():
        setattr(data, name, np.float32(size * random.normal(size=getattr(data, name).shape)))
    data.mocap_pos, data.mocap_quat, data.time = [0.5, 0, 1], [0.6, 0, 0.8, 0], 1.5
    return data


@pytest.fixture(scope="module")
def model():
    return mjx.put_model(robot(), impl="jax")


@pytest.mark.parametrize("steps", [0, 3])
def test_every_field_is_mujocos_and_a_batch_is_one_kernel(model, steps):
    mj_model = robot()
    theirs = [stirred(mj_model, seed) for seed in range(3)]
    batch = jax.tree.map(lambda *x: jnp.stack(x), *(mjx.put_data(mj_model, data) for data in theirs))

    def advance(model, data):
        if not steps:
            return mjx.forward(model, data)
        return jax.lax.scan(lambda now, _: (mjx.step(model, now), None), data, length=steps)[0]

    with paths.recorded() as record:
        ours = jax.jit(jax.vmap(advance, (None, 0)))(model, batch)
    assert record.kernels
    for data in theirs:
        mujoco.mj_step(mj_model, data, steps) if steps else mujoco.mj_forward(mj_model, data)
        mujoco.mj_rnePostConstraint(mj_model, data)
        assert data.ncon
    for name in {*exchange.GIVEN, *exchange.APPLIED, "ximat", "geom_xpos", "geom_xmat"} - {"qacc_warmstart"}:
        got = getattr(ours, name)
        expected = np.reshape([getattr(data, name) for data in theirs], got.shape)
        np.testing.assert_allclose(
            got, expected, atol=agreement.BAR * (1 + np.abs(expected).max()), err_msg=name
        )

    parts = {
        "body": ("arm", "xquat"),
        "joint": ("wrist", "qpos"),
        "geom": ("bone", "xpos"),
        "site": ("imu", "xpos"),
    }
    parts |= {"actuator": ("servo", "force"), "tendon": ("cable", "length"), "sensor": ("load", "data")}
    for kind, (name, field) in parts.items():
        got, expected = (getattr(getattr(data, kind)(name), field) for data in (ours, theirs[2]))
        assert got[2].shape == expected.shape
        np.testing.assert_allclose(got[2], expected, atol=1e-3)
    np.testing.assert_allclose(mjx.get_data(mj_model, ours)[1].geom_xpos, theirs[1].geom_xpos, atol=1e-5)


def test_a_model_reads_like_mjxs_and_can_be_changed(model):
    assert (model.nu, model.opt.timestep) == (2, 0.004) and model.qpos0.at[2].set(1)[2] == 1
    floating = model.tree_replace({"opt.gravity": np.zeros(3)})
    data = mjx.make_data(floating).replace(qpos=model.qpos0.at[2].set(1))
    assert mjx.step(floating, data, 5).qvel[2] == 0 and model.opt.gravity[2] < 0


def test_bad_input_is_told_by_name(model):
    data = mjx.make_data(robot(sensor='<rangefinder name="eye" site="imu"/>'))
    assert data.sensordata is None and data.sensor("gyro").data.shape == (3,)
    for cause, mistake in {
        "did you mean torso": lambda: data.body("torzo"),
        "'eye': rangefinder": lambda: data.sensor("eye").data,
        "did you mean qpos": lambda: data.replace(qpoz=0),
        r"ctrl has shape \(3,\)": lambda: mjx.step(model, data.replace(ctrl=np.zeros(3))),
        "use jax.vmap": lambda: mjx.step(model, jax.tree.map(lambda x: x[None], data)),
        "from jars.physics.put_model": lambda: mjx.step(robot(), data),
        "is a constant": lambda: jax.jit(lambda size: model.replace(geom_size=size))(model.geom_size),
        r"body_mass has shape \(2, 99\)": lambda: model.replace(body_mass=np.ones((2, 99))),
        "body_mass .* use jax.vmap": lambda: mjx.step(model.replace(body_mass=model.body_mass[None]), data),
    }.items():
        with pytest.raises(jars.JarsError, match=cause):
            mistake()


@pytest.mark.parametrize("physics", ["native", "mujoco"])
def test_a_task_reads_parts_by_name(physics):
    def observation(data):
        return data.sensor("gyro").data, data.joint("elbow").xanchor, data.geom("bone").xpos, data.time

    mj_model = robot(sensor='<rangefinder site="imu"/>')
    task = jars.Task(model=mj_model, observation=observation, reward=lambda *_: 0.0, frame_skip=4)
    env, data = jars.make(task, physics=physics), mujoco.MjData(mj_model)
    ours = env.step(env.state_at(data.qpos, data.qvel), np.float32([0.2, 0.1])).obs
    data.ctrl = 0.2, 0.1
    mujoco.mj_step(mj_model, data, 4)
    np.testing.assert_allclose(np.hstack(ours), np.hstack(observation(data)), atol=1e-4)


OPTIMIZE = False
CASES = {
    "at rest": ({}, False),
    "listed, with cones": ({"option": 'cone="elliptic" integrator="implicitfast"', "world": STEP}, True),
    "in float64, by Runge-Kutta": ({"option": 'impratio="1000" integrator="RK4"'}, True),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_reverse_derivative_of_a_step_is_that_of_mujocos_finite_differences(case):
    mj_model, is_moving = robot(**CASES[case][0]), CASES[case][1]
    start = stirred(mj_model) if is_moving else mujoco.MjData(mj_model)
    start.qpos[2] += not is_moving
    model, names, random = mjx.put_model(mj_model), ("qpos", "qvel", "act", "ctrl"), np.random.default_rng(1)
    data, weights = mjx.put_data(model, start), np.float32(random.normal(size=mj_model.nq + mj_model.nv))

    def loss(inputs):
        after = mjx.step(model, data.replace(**inputs))
        return weights @ jnp.concatenate([after.qpos, after.qvel])

    def in_mujoco(name, change):
        moved = mjx.get_data(mj_model, data)
        setattr(moved, name, getattr(moved, name) + change)
        mujoco.mj_step(mj_model, moved)
        assert bool(moved.ncon) == is_moving
        return weights @ np.concatenate([moved.qpos, moved.qvel])

    gradient = jax.jit(jax.grad(loss))({name: getattr(data, name) for name in names})
    for name in names:
        changes = 1e-7 * np.eye(len(gradient[name]))
        expected = np.array([in_mujoco(name, x) - in_mujoco(name, -x) for x in changes]) / 2e-7
        np.testing.assert_allclose(
            gradient[name], expected, atol=1e-3 * np.abs(expected).max() + 1e-6, err_msg=name
        )
