"""The C export, compiled by gcc, against the policy itself."""

import ctypes
import shutil
import subprocess

import jax.numpy as jnp
import numpy as np
import pytest
from files.test_export import NESTED, saved, vectors

import jars
from jars import export, policies
from jars.spaces import Box, Discrete, Field

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


def compiled(source, folder):
    """Its functions take and fill NumPy's arrays."""
    assert export.main([str(source), str(folder / "policy.c")]) == 0
    strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
    subprocess.check_call(
        ["gcc", *strict, "-O1", "-shared", "-fPIC", "policy.c", "-o", "policy.so", "-lm"], cwd=folder
    )
    assert "alloc" not in (text := (folder / "policy.c").read_text()) and text.endswith("\n")
    library = ctypes.CDLL(str(folder / "policy.so"))

    def call(name, *arrays):
        getattr(library, name)(*(x if x is None else x.ctypes for x in arrays))

    return call


def played(folder, observations, actions, state=None):
    call, found = compiled(folder, folder), np.zeros((len(observations), actions), np.float32)
    call("jars_reset", state)
    for observation, action in zip(np.float32(observations), found, strict=True):
        call("jars_act", observation, state, action)
    return found


@pytest.mark.parametrize(
    ("policy", "clip"),
    [
        (policies.linear(), None),
        (policies.linear(bias=True, clip=False), 1),
        *((policies.mlp((7, 1, 4), activation=name), None) for name in policies.ACTIVATIONS),
    ],
)
def test_it_acts_as_the_policy_does(tmp_path, policy, clip):
    actor = saved(tmp_path, policy, observation_clip=clip)
    np.testing.assert_allclose(played(tmp_path, vectors(), 3), actor(vectors()), atol=1e-5)


def test_a_policy_with_memory_keeps_it_in_the_state(tmp_path):
    actor = saved(tmp_path, policies.recurrent(4))
    state, expected = actor.initial_state(), []
    for observation in vectors():
        state, action = actor.step(state, observation)
        expected.append(action)
    np.testing.assert_allclose(played(tmp_path, vectors(), 3, np.ones(4, np.float32)), expected, atol=1e-5)


def test_nested_integers_give_discrete_choices(tmp_path):
    actor, random = saved(tmp_path, policies.mlp(6), NESTED, Discrete((3, 4))), np.random.default_rng(2)
    grid, one, two = (
        random.normal(size=(40, 2, 3)),
        random.integers(4, size=40),
        random.integers(3, size=(40, 2)),
    )
    found = played(tmp_path, np.column_stack([grid.reshape(40, 6), one, two]), 2)
    np.testing.assert_array_equal(found, actor({"grid": grid, "pair": (one, two)}))
    assert len(np.unique(found)) > 2


def test_a_networks_own_operations_are_written_too(tmp_path):
    def apply(params, memory, x):
        hidden = jnp.einsum("ijk,k->ji", params, x)
        hidden = jnp.concatenate([hidden.max(0), jnp.sign(hidden).min(1)[::-1] * jnp.abs(hidden).sum()])
        return memory, jnp.where(hidden[:3] > hidden[2:], jnp.sin(hidden[1:4]), hidden[:3] ** 2)

    own = policies.Policy(lambda *_: jnp.zeros((2, 3, 5)), lambda: (), apply, False, {"name": "own"})
    actor = saved(tmp_path, own, actions=Box((-9.0,) * 3, (9.0,) * 3))
    np.testing.assert_allclose(played(tmp_path, vectors(), 3), actor(vectors()), rtol=1e-4, atol=1e-4)


def test_a_name_stays_text(tmp_path):
    saved(tmp_path, policies.linear(), (Field(('*/ int x = "\n#error ??/',), (5,)),))
    assert np.isfinite(played(tmp_path, vectors(), 3)).all()


def test_a_walkers_file_drives_the_robot_as_jars_does(tmp_path):
    import jax

    joystick, call = np.float32([0.6, -0.2, 0.4]), compiled("pretrained:go1", tmp_path)
    env, act = jars.make("go1", physics="mujoco", troubles=0, command=joystick), jars.load("pretrained:go1")
    state, step = jax.jit(env.reset)(jax.random.PRNGKey(0)), jax.jit(env.step)
    memory, targets = np.ones(29, np.float32), np.zeros(12, np.float32)
    call("jars_walk_reset", memory)
    for _ in range(40):
        data = jax.device_get(state.pipeline_state.data)
        call(
            "jars_walk",
            data.qvel[3:6],
            np.array(state.obs[3:6]),
            data.qpos[7:],
            data.qvel[6:],
            None,
            joystick,
            memory,
            targets,
        )
        state = step(state, act(state.obs))
        np.testing.assert_allclose(targets, state.pipeline_state.data.ctrl, atol=1e-4)
    assert '"FR_hip_joint", "FR_thigh_joint"' in (tmp_path / "policy.c").read_text()


def test_a_walkers_file_lists_the_joints_that_only_hold_a_pose(tmp_path):
    compiled("pretrained:g1", tmp_path)
    library, wiring = ctypes.CDLL(str(tmp_path / "policy.so")), jars.make("g1").made_from.wiring
    assert (ctypes.c_char_p * 17).in_dll(library, "jars_held_joints")[0] == b"waist_yaw_joint"
    for name in "held_pose", "held_kp", "held_kd":
        np.testing.assert_allclose((ctypes.c_float * 17).in_dll(library, f"jars_{name}"), wiring[name], 1e-6)
