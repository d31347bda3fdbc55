import dataclasses
import json
import pickletools
import sys
import zipfile

import jax
import numpy as np
import pytest

import jars
from jars import export, policies
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.files import export_ars, policy_file
from jars.spaces import Box, Discrete, Field
from jars.spaces.maps import EnvSpaces, OutputMap

VECTOR = (Field((), (5,)),)
NESTED = (Field(("grid",), (2, 3)), Field(("pair", 0), (), 4), Field(("pair", 1), (2,), 3))
BOUNDED = Box((-1.0, -np.inf, 0.0), (1.0, np.inf, 0.5))
BATCH = 50


def saved(folder, policy, layout=VECTOR, actions=BOUNDED, observation_clip=None, **settings):
    """A policy with random numbers, whose second feature was constant."""
    random, controller = np.random.default_rng(0), Controller(policy, layout, actions, observation_clip)
    shapes = jax.eval_shape(controller.init, jax.random.key(0))
    params = jax.tree.map(lambda x: random.normal(0, 0.5, x.shape).astype(np.float32), shapes)
    mean, scale = random.uniform(0.5, 2, (2, controller.num_features)).astype(np.float32)
    scale[1] = 0
    actor = Actor(controller, params, Scaling(mean, scale))
    policy_file.save(folder / "policy.npz", actor, **settings)
    return actor


def session(folder):
    onnx = pytest.importorskip("onnx", reason="needs the onnx extra")
    runtime = pytest.importorskip("onnxruntime", reason="needs onnxruntime")
    assert export.main([str(folder), str(folder / "policy.onnx")]) == 0
    onnx.checker.check_model(folder / "policy.onnx", full_check=True)
    return runtime.InferenceSession(folder / "policy.onnx", providers=["CPUExecutionProvider"])


def vectors(seed=1):
    return np.random.default_rng(seed).normal(1, 1, (BATCH, 5)).astype(np.float32)


@pytest.mark.parametrize(
    ("policy", "observation_clip"),
    [
        (policies.linear(), None),
        (policies.linear(bias=True, clip=False), 1),
        *((policies.mlp((7, 4), activation=name), None) for name in policies.ACTIVATIONS),
    ],
)
def test_onnx_acts_as_the_policy_does(tmp_path, policy, observation_clip):
    actor = saved(tmp_path, policy, observation_clip=observation_clip)
    (actions,) = session(tmp_path).run(["action"], {"observation": vectors()})
    np.testing.assert_allclose(actions, actor(vectors()), atol=1e-5)


def test_onnx_carries_a_recurrent_policys_memory(tmp_path):
    actor = saved(tmp_path, policies.recurrent(6))
    model, theirs, ours = session(tmp_path), np.zeros((BATCH, 6), np.float32), actor.initial_state()
    for step in range(4):
        action, theirs = model.run(["action", "next_state"], {"observation": vectors(step), "state": theirs})
        ours, expected = actor.step(ours, vectors(step))
        np.testing.assert_allclose(action, expected, atol=1e-5)
        np.testing.assert_allclose(theirs, ours, atol=1e-5)


@pytest.mark.parametrize("choices", [5, (2, 3)])
def test_onnx_reads_nested_observations_and_chooses_legal_actions(tmp_path, choices):
    actor = changed(saved(tmp_path, policies.linear(), NESTED, Discrete(choices)), mask="observation")
    policy_file.save(tmp_path / "policy.npz", actor)
    random = np.random.default_rng(2)
    grid = random.normal(1, 1, (BATCH, 2, 3)).astype(np.float32)
    pair = random.integers(4, size=BATCH), random.integers(3, size=(BATCH, 2))
    mask = random.random((BATCH, 5)) < 0.6
    inputs = {"grid": grid, "pair.0": pair[0], "pair.1": pair[1], "action_mask": mask}
    (actions,) = session(tmp_path).run(None, {f"observation.{name}": x for name, x in inputs.items()})
    np.testing.assert_array_equal(actions, actor({"grid": grid, "pair": pair, "action_mask": mask}))
    assert len(np.unique(actions)) > 2

    (tmp_path / "policy.onnx").unlink()
    actor = saved(tmp_path, policies.linear(), NESTED, Discrete(choices))
    del inputs["action_mask"]
    (actions,) = session(tmp_path).run(None, {f"observation.{name}": x for name, x in inputs.items()})
    np.testing.assert_array_equal(actions, actor({"grid": grid, "pair": pair}))


def test_onnx_chooses_from_a_plain_observation(tmp_path):
    actor = saved(tmp_path, policies.linear(), actions=Discrete(3))
    np.testing.assert_array_equal(
        session(tmp_path).run(None, {"observation": vectors()})[0], actor(vectors())
    )


def test_the_ars_file_acts_by_the_authors_formula_and_loads_again(tmp_path, capsys):
    actor = saved(tmp_path, policies.linear(clip=False))
    assert export.main([str(tmp_path / "policy.npz"), str(tmp_path / "ars.npz")]) == 0
    assert not capsys.readouterr().err

    weights, mean, std = np.load(tmp_path / "ars.npz", allow_pickle=True)["arr_0"]
    np.testing.assert_allclose(((vectors() - mean) / std) @ weights.T, actor(vectors()), atol=1e-5)
    np.testing.assert_allclose(jars.load(tmp_path / "ars.npz")(vectors()), actor(vectors()), atol=1e-5)
    with zipfile.ZipFile(tmp_path / "ars.npz") as file:
        pickled = file.read("arr_0.npy").partition(b"\n")[2]
    names = {name for code, name, _ in pickletools.genops(pickled) if code.name == "GLOBAL"}
    assert names == {"numpy.core.multiarray _reconstruct", "numpy ndarray", "numpy dtype"}


def test_onnx_keeps_the_action_repeat(tmp_path):
    saved(tmp_path, policies.linear(), action_repeat=3)
    assert json.loads(session(tmp_path).get_modelmeta().custom_metadata_map["action_repeat"]) == 3


def changed(actor, **fields):
    return dataclasses.replace(actor, controller=dataclasses.replace(actor.controller, **fields))


@pytest.mark.parametrize("action_unit", [1e-8, 1, 1e8])
@pytest.mark.parametrize("observation_unit", [1e-8, 1, 1e8])
def test_the_ars_file_is_the_same_policy_in_any_units(tmp_path, action_unit, observation_unit):
    stretch = OutputMap(*(tuple(action_unit * np.array(x)) for x in ([20, 0, -3], [10, 2, 1])))
    actor = changed(saved(tmp_path, policies.linear(clip=False)), output_map=stretch)
    mean, scale = actor.scaling
    actor = dataclasses.replace(actor, scaling=Scaling(mean * observation_unit, scale / observation_unit))
    (tmp_path / "ars.npz").write_bytes(export_ars.encode(actor))

    seen = vectors() * observation_unit
    weights, mean, std = np.load(tmp_path / "ars.npz", allow_pickle=True)["arr_0"]
    for found in ((seen - mean) / std) @ weights.T, jars.load(tmp_path / "ars.npz")(seen):
        np.testing.assert_allclose(found, actor(seen), atol=1e-4 * action_unit)


def test_the_ars_format_refuses_actions_that_it_would_move_or_flatten(tmp_path):
    actor = saved(tmp_path, policies.linear(clip=False), (Field((), (2,)),))
    with pytest.raises(jars.JarsError, match="centred actions"):
        export_ars.encode(changed(actor, output_map=OutputMap((1e-9, 2e-9, 3e-9), (1e-9,) * 3)))
    with pytest.raises(jars.JarsError, match=r"actions of shape \(3, 1\)"):
        export_ars.encode(changed(actor, env_spaces=EnvSpaces("Box", (3, 1), "float32")))


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (policies.mlp(4), {}, "not linear (mlp)"),
        (policies.linear(bias=True), {}, "a bias"),
        (policies.linear(), {}, "clipping of actions; export to .onnx instead, or train with"),
        (policies.linear(clip=False), {"action_repeat": 3}, "action_repeat of 3"),
        (policies.linear(clip=False), {"wiring": {"pose": [0]}}, "walking robot's controller"),
        (policies.linear(clip=False)._replace(apply=lambda p, m, x: (m, -p["weights"] @ x)), {}, "your own"),
        (policies.linear(), {"actions": Discrete(3)}, "discrete actions"),
        (policies.linear(), {"layout": NESTED}, "not one vector"),
        (policies.linear(), {"observation_clip": 5}, "clipping of observations"),
    ],
)
def test_the_ars_format_refuses_what_it_cannot_hold(tmp_path, capsys, policy, options, message):
    saved(tmp_path, policy, **options)
    assert export.main([str(tmp_path), str(tmp_path / "ars.npz")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "ars.npz").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run out.txt", "ends in .onnx, .c, .npz"),
        ("nowhere out.npz", "cannot read nowhere"),
        ("run missing/out.npz", "cannot write"),
        ("run used.npz", "--overwrite"),
        ("run run/policy.npz --overwrite", "the policy itself"),
        ("run out.onnx", "the onnx extra"),
        ("run", "required"),
    ],
)
def test_bad_commands_get_one_line_and_change_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    (tmp_path / "run").mkdir()
    saved(tmp_path / "run", policies.linear(clip=False))
    (tmp_path / "used.npz").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}

    assert export.main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
