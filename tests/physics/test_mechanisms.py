"""Equalities, tendons, transmissions and the implicit terms, each in a small model against MuJoCo C."""

import copy

import jax
import mujoco
import numpy as np
import pytest

from jars.envs.robot import host, models
from jars.kernels import lanes
from jars.physics import dynamics, randomize
from jars.physics.model import reader

WORLDS = 40
STATE = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat")
TOLERANCES = {"qpos": 2e-6, "qvel": 5e-5, "act": 2e-6, "actuator_force": 2e-5, "cfrc_ext": 2e-4}

ARM = """<site name="post" pos="0.1 0.3 1.2" euler="20 0 50"/>
<body name="hand" mocap="true" pos="0.4 0.1 1" euler="0 30 10"><site name="hand" pos="0 0.05 0"/></body>
<body name="upper" pos="0 0 1"><joint name="shoulder" type="ball" range="0 25" stiffness="1" damping="0.1"/>
  <geom type="capsule" size="0.04" fromto="0 0 0 0.2 0 0"/>
  <site name="upper" pos="0.1 0 0.05" euler="9 40 0"/>
  <body name="lower" pos="0.2 0 0" gravcomp="0.5">
    <joint name="elbow" axis="0 1 0.2" range="-10 15" margin="0.02" armature="0.01"/>
    <joint name="reach" type="slide" axis="1 0.2 0" damping="2"/>
    <geom type="box" size="0.1 0.03 0.05" pos="0.1 0 0"/><site name="tip" pos="0.2 0.02 0" euler="30 0 70"/>
  </body>
</body>
<body name="load" pos="0.5 0 0.8" euler="10 20 30"><freejoint name="load"/>
  <geom type="box" size="0.04 0.06 0.1" pos="0.02 0 0.03"/><site name="load" pos="0 0.05 0.1" euler="0 60 5"/>
  <body pos="0.1 0 0"><geom size="0.04"/></body>
</body>"""


def tendons(fixed="", spatial=""):
    return f"""<tendon>
    <fixed name="fixed" {fixed}><joint joint="elbow" coef="0.3"/><joint joint="reach" coef="-1"/></fixed>
    <spatial name="rope" {spatial}><site site="post"/><site site="upper"/><site site="tip"/>
      <pulley divisor="2"/><site site="tip"/><site site="load"/><site site="hand"/></spatial></tendon>"""


def sensors(target, *kinds):
    return "<sensor>" + "".join(f"<{kind} {target}/>" for kind in kinds) + "</sensor>"


EQUALITIES = (
    tendons()
    + """<equality>
    <connect body1="upper" body2="lower" anchor="0.1 0.2 0" solimp="0.3 0.8 0.3"/>
    <connect site1="post" site2="load" solref="0.1 1"/>
    <weld body1="hand" body2="lower" anchor="0.1 0 0.1" torquescale="0.3" solimp="0.2 0.9 0.5"/>
    <weld site1="load" site2="tip" torquescale="2" solref="-300 -10"/>
    <weld body1="hand"/><weld body1="load" active="false"/>
    <tendon tendon1="rope" tendon2="fixed" polycoef="0.1 0.5 -1 0.3 0.2"/><tendon tendon1="fixed"/>
    </equality>"""
    + sensors('site="tip"', "force", "torque")
)
TENDONS = (
    tendons(
        'range="-0.1 0.1" stiffness="40" damping="9" armature="0.5" frictionloss="2"',
        'range="0.85 1" margin="0.02" stiffness="90" springlength="0.8 0.95" damping="20" armature="0.7" '
        'frictionloss="1" actuatorfrcrange="-6 4" actuatorfrclimited="true"',
    )
    + """<actuator><position tendon="rope" kp="5" kv="3" gear="1.5"/>
    <motor tendon="rope" gear="2" forcerange="-0.5 0.5"/><velocity tendon="fixed" kv="8"/></actuator>"""
    + sensors('tendon="rope"', *(f"tendon{x}" for x in ("pos", "vel", "actuatorfrc")))
    + sensors('tendon="rope"', *(f"tendonlimit{x}" for x in ("pos", "vel", "frc")))
)
TRANSMISSIONS = """<actuator>
    <motor site="tip" gear="1 2 3 0.1 0.2 0.3"/><velocity site="load" gear="0 1 0 0.2 0 0" kv="3"/>
    <position site="tip" refsite="upper" gear="1 0.5 0 0 0.3 0.2" kp="9" kv="1"/>
    <position site="load" refsite="hand" gear="0 0 0 0.1 0 0.1" kp="20" kv="2"/>
    <intvelocity joint="shoulder" gear="0 0.1 0.05" kp="30" actrange="-3 3"/>
    <position jointinparent="shoulder" gear="0.2 0 0.1" kp="9" kv="4" ctrlrange="-1 1"/>
    <velocity joint="load" gear="1 0 2 0.1 0.2 0" kv="2"/>
    <position jointinparent="load" gear="0 1 0 0 0.1 0.2" kp="3" kv="1" timeconst="0.05"/></actuator>"""
SENSORS = (
    sensors('joint="shoulder"', "ballquat", "ballangvel", "jointlimitpos", "jointlimitvel", "jointlimitfrc")
    + sensors('joint="elbow"', "jointlimitpos", "jointlimitvel", "jointlimitfrc")
    + sensors('objtype="site" objname="tip"', "framelinacc", "frameangacc")
    + sensors('objtype="site" objname="hand"', "framelinacc")
    + sensors('site="load"', "magnetometer")
    + sensors('body="world"', "subtreeangmom")
    + sensors('body="upper"', "subtreeangmom")
)
FLUID = 'density="300" viscosity="2" wind="1 0 0.5"'


def load(parts, integrator="implicitfast", options="", flags=(), world=ARM):
    off = " ".join(f'{flag}="disable"' for flag in ("contact", *flags))
    return models.load(
        f"""<mujoco><option timestep="0.004" tolerance="0" integrator="{integrator}" {options}><flag {off}/>
        </option><worldbody>{world}</worldbody>{parts}</mujoco>"""
    )


def random_states(mj_model):
    random, data, states = np.random.default_rng(0), mujoco.MjData(mj_model), []
    for _ in range(WORLDS):
        mujoco.mj_resetData(mj_model, data)
        mujoco.mj_integratePos(mj_model, data.qpos, random.normal(size=mj_model.nv), 0.2)
        for name, spread in {"qvel": 3, "act": 1, "ctrl": 1.5, "mocap_pos": 0.1, "mocap_quat": 0.1}.items():
            getattr(data, name)[:] += spread * random.normal(size=getattr(data, name).shape)
        states.append({name: np.float32(getattr(data, name)) for name in (*STATE, "ctrl")})
    return jax.tree.map(lambda *rows: np.stack(rows), *states)


def our_step(mj_model, constants, state):
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), host.shapes_of_data(mj_model))
    return dynamics.advance(
        constants, blank._replace(**{name: state[name] for name in STATE}), state["ctrl"], 1
    )


def assert_as_mujoco(mj_models, states, ours):
    for world, mj_model in enumerate(mj_models):
        data = mujoco.MjData(mj_model)
        for name, values in states.items():
            getattr(data, name)[:] = values[world]
        mujoco.mj_step(mj_model, data)
        stepped = data.qvel.copy()
        # A tendon's armature enters `cfrc_ext` by `qvel`, which must be the one that the forces are from.
        data.qvel = states["qvel"][world]
        mujoco.mj_rnePostConstraint(mj_model, data)
        data.qvel = stepped
        compared = [(name, slice(None), tolerance) for name, tolerance in TOLERANCES.items()]
        spans = zip(mj_model.sensor_adr, mj_model.sensor_adr + mj_model.sensor_dim, strict=True)
        for name, part, tolerance in compared + [("sensordata", slice(*span), 2e-4) for span in spans]:
            exact = getattr(data, name)[part]
            bar = tolerance * (1 + np.abs(exact).max(initial=0))
            np.testing.assert_allclose(
                getattr(ours, name)[world, part], exact, 0, bar, err_msg=f"{name} {part}"
            )


def check(mj_model):
    constants, states = reader.read(mj_model), random_states(mj_model)
    ours = jax.jit(lanes(lambda state: our_step(mj_model, constants, state), strict=True))(states)
    assert_as_mujoco([mj_model] * WORLDS, states, jax.device_get(ours))
    return constants


@pytest.mark.parametrize(
    ("parts", "integrator", "options"),
    [
        pytest.param(EQUALITIES, "Euler", "", id="equalities"),
        pytest.param(TENDONS, "implicitfast", "", id="tendons"),
        pytest.param(TRANSMISSIONS, "RK4", "", id="transmissions under RK4"),
        pytest.param(TRANSMISSIONS + SENSORS, "implicitfast", FLUID, id="transmissions, sensors and a fluid"),
    ],
)
def test_a_step_agrees(parts, integrator, options):
    assert not dynamics.needs_float64(check(load(parts, integrator, options)))


SLIDER = """<body gravcomp="0.5"><joint name="x" type="slide" axis="1 0 0" stiffness="30" damping="9"/>
<joint name="z" type="slide"/><geom size="0.05"/></body>"""
PULLED = """<tendon><fixed name="t" stiffness="20" damping="15">
<joint joint="x" coef="1"/><joint joint="z" coef="2"/></fixed></tendon><actuator>
<intvelocity name="servo" tendon="t" kp="9" kv="7" ctrlrange="-1 1" actrange="-1 1" forcerange="1 50"/>
</actuator>""" + sensors('actuator="servo"', "actuatorpos", "actuatorvel")


@pytest.mark.parametrize(
    ("flags", "integrator"),
    [
        (["spring", "clampctrl"], "implicitfast"),
        (["damper"], "Euler"),
        (["spring", "damper", "actuation"], "implicitfast"),
    ],
)
def test_flags_on_a_body_whose_mass_matrix_is_diagonal(flags, integrator):
    check(load(PULLED, integrator, FLUID, flags, SLIDER))


def test_a_weld_on_a_body_whose_centre_cannot_move_runs_in_float64():
    wheel = '<body name="wheel"><joint axis="0 1 0"/><geom type="box" size="0.1 0.2 0.3"/></body>'
    weld = '<equality><weld body1="wheel" anchor="0.2 0 0"/></equality>'
    mj_model = load(weld, "Euler", world=wheel)
    constants, states = reader.read(mj_model), random_states(mj_model)
    ours = jax.jit(lanes(lambda state: our_step(mj_model, constants, state).qvel))(states)
    data = mujoco.MjData(mj_model)
    for qpos, qvel, after in zip(states["qpos"], states["qvel"], ours, strict=True):
        data.qpos, data.qvel = qpos, qvel
        mujoco.mj_step(mj_model, data)
        np.testing.assert_allclose(after, data.qvel, atol=1e-4)
    assert dynamics.needs_float64(constants)


def test_new_rows_follow_randomized_masses_and_gears():
    nominal = load(
        tendons('frictionloss="2"', 'range="0.85 1" armature="0.7"')
        + """<equality><weld site1="load" site2="tip" solref="0.1 1"/></equality><actuator>
        <position joint="shoulder" gear="0.1 0 0.1" kp="9"/><motor tendon="rope"/></actuator>"""
    )
    constants, states = reader.read(nominal), random_states(nominal)

    def step(key, state):
        variation = randomize.draw(nominal, {"mass": (0.5, 2), "gear": (0.5, 2)}, key)
        variation = randomize.with_weights(constants, variation)
        return variation, our_step(nominal, randomize.apply(constants, variation), state)

    variations, ours = jax.device_get(
        jax.jit(lanes(step))(jax.random.split(jax.random.key(0), WORLDS), states)
    )
    varied = [copy.copy(nominal) for _ in range(WORLDS)]
    for mj_model, mass, gear in zip(varied, variations.mass, variations.gear, strict=True):
        mj_model.body_mass *= mass
        mj_model.body_inertia *= mass[:, None]
        mj_model.actuator_gear *= gear[:, None]
        mujoco.mj_setConst(mj_model, mujoco.MjData(mj_model))
    assert_as_mujoco(varied, states, ours)
