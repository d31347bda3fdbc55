"""Models whose fields differ between worlds, and `Data.contact`, against MuJoCo C."""

import copy

import jax
import mujoco
import numpy as np
import pytest

import jars
from jars import physics as mjx
from jars.physics import fields

OPTIMIZE = False
XML = """<mujoco><option density="5" viscosity="0.01"/><worldbody>
<geom name="floor" type="plane" size="2 2 1" friction="0.6"/>{more}
<body pos="0 0 0.095" euler="0 3 0"><freejoint/>
  <inertial pos="0.01 0 0" mass="2" diaginertia="0.02 0.03 0.04"/>
  <geom name="ball" size="0.1"/><geom size="0.1" pos="0 0.15 0" friction="0.3" priority="1"/>
  <body pos="0.15 0 -0.05"><joint name="j" axis="0 1 0" ref="5" armature="0.01" frictionloss="0.2"/>
    <geom type="capsule" size="0.05" fromto="0 0 0 0.3 0 0" friction="0.5"/></body>
</body></worldbody>
<contact><pair geom1="floor" geom2="ball" friction="0.8 0.4"/></contact>
<actuator><position joint="j" kp="3" kv="0.1" gear="2"/></actuator></mujoco>"""
BOX = '<geom type="box" size="0.1 0.3 0.1" pos="-0.195 0 0.1" condim="1" priority="2"/>'


def test_each_world_follows_its_own_fields():
    source, rng = mujoco.MjModel.from_xml_string(XML.format(more="")), np.random.default_rng(0)
    # The first worlds have one field changed each, and the last has them all.
    batch = {}
    for name, own in zip(fields.NAMES, np.eye(len(fields.NAMES), dtype=bool), strict=True):
        usual = getattr(source, name)
        other = usual * rng.uniform(1.2, 1.6, usual.shape) + 0.1 * (name == "dof_damping")
        batch[name] = np.stack([other if x else usual for x in (*own, True, False)])
    model, start = mjx.put_model(source), mujoco.MjData(source)
    start.qvel, start.ctrl = [1, -0.7, -0.2, 1, 2, 0.5, 2], 0.4
    axes = jax.tree.map(lambda x: None, model).tree_replace(dict.fromkeys(batch, 0))
    step = jax.jit(jax.vmap(lambda m, d: mjx.step(m, d, 5), (axes, None)))
    ours, theirs = step(model.tree_replace(batch), mjx.put_data(model, start)).qvel, []
    for world in range(len(ours)):
        varied = copy.copy(source)
        varied.body_sameframe = varied.geom_sameframe = 0
        for name, values in batch.items():
            setattr(varied, name, values[world])
        mujoco.mj_step(varied, data := copy.copy(start), 5)
        theirs.append(data.qvel)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert np.abs(np.subtract(theirs[:-1], theirs[-1])).max(1).min() > 1e-3, "every field matters"


def test_a_free_body_with_other_fields_moves_as_if_compiled_with_them():
    def cube(inertial):
        body = f'<body pos="1 0 1"><freejoint/><inertial {inertial} diaginertia="0.1 0.2 0.2"/></body>'
        return mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{body}</worldbody></mujoco>")

    source, heavy, shifted = map(
        cube, ['pos="0 0 0" mass="1"', 'pos="0 0 0" mass="3"', 'pos="0.1 0 0" mass="3"']
    )
    fields.write(varied := copy.copy(source), source, {"body_mass": heavy.body_mass}, mujoco.MjData(source))
    states = [mujoco.MjData(x) for x in (varied, heavy, shifted)]
    for model, data in zip((varied, heavy, shifted), states, strict=True):
        data.qvel[3:] = 1, 2, 3
        mujoco.mj_forward(model, data)
    np.testing.assert_allclose(*(np.append(x.qacc, x.subtree_com) for x in states[:2]), atol=1e-9)
    models = mjx.put_model(source).replace(body_mass=heavy.body_mass[None], body_ipos=shifted.body_ipos[None])
    ours = jax.vmap(mjx.forward, (0, None))(models, mjx.put_data(source, states[2]))
    np.testing.assert_allclose(ours.qacc[0], states[2].qacc, atol=1e-4)


def test_a_field_reads_as_it_was_given_and_starts_a_state():
    model = mjx.put_model(mujoco.MjModel.from_xml_string(XML.format(more="")))
    batch = model.replace(qpos0=model.qpos0 + np.array([[0.0], [1.0]]))
    np.testing.assert_array_equal(jax.vmap(mjx.make_data)(batch).qpos, batch.qpos0)
    assert batch.replace(body_mass=2 * model.body_mass).qpos0.shape == (2, 8)
    assert not jax.tree.leaves(model.replace(body_mass=2 * model.body_mass))


@pytest.mark.parametrize("more", ["", BOX], ids=["unrolled", "listed"])
def test_the_contacts_are_mujocos(more, caplog):
    source = mujoco.MjModel.from_xml_string(XML.format(more=more))
    states = [mujoco.MjData(source) for _ in range(3)]
    for data, height in zip(states, (0.095, 0.11, 1.0), strict=True):
        data.qpos[2] = height
        mujoco.mj_forward(source, data)
    batch = jax.tree.map(lambda *x: np.stack(x), *(mjx.put_data(source, x) for x in states))
    found = jax.device_get(batch.contact)
    blank = mjx.make_data(source).contact
    assert (blank.dist > blank.includemargin).all()
    assert [x.ncon > 0 for x in states] == [True, True, False] and not caplog.messages
    for world, data in enumerate(states):
        touching = found.dist[world] < found.includemargin[world]
        rows = [
            np.column_stack([x[0], x[1], x[2], x[3].reshape(-1, 9)[:, :3]])
            for x in (
                [getattr(found, name)[world, touching] for name in ("geom", "dist", "pos", "frame")],
                [getattr(data.contact, name) for name in ("geom", "dist", "pos", "frame")],
            )
        ]
        np.testing.assert_allclose(*(x[np.lexsort(x.T[2::-1])] for x in rows), atol=1e-5)


def test_a_task_is_told_what_to_read_instead():
    task = jars.Task(model=XML.format(more=""), observation=lambda d: d.contact.dist, reward=lambda *_: 0.0)
    with pytest.raises(jars.JarsError, match="contact sensor"):
        jars.make(task)
