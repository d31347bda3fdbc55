import json
import os
import re
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import jars
from jars import spaces
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.files import export_onnx, policy_file
from jars.policies import Policy

VECTOR = np.array([0.3, -1.2, 2.0], np.float32)
NESTED = {
    "body": (np.ones((2, 2), np.float32), np.float32(-0.5)),
    "cue": np.array([2, 0]),
    "action_mask": np.array([True, False, True, True, True]),
}
BOX = spaces.Box((-0.4, -np.inf), (0.4, np.inf))
MODULE = nn.Sequential([nn.Dense(3, param_dtype=jnp.bfloat16), nn.tanh, nn.Dense(2)])


def random_actor(policy, observation=VECTOR, actions=BOX, classes=None, clip=None):
    controller = Controller(policy, spaces.layout_of(observation, classes), actions, clip)
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: controller.init(jax.random.key(0)))
    params = jax.tree.map(lambda x: random.normal(size=x.shape).astype(x.dtype), shapes)
    return Actor(controller, params, Scaling(*random.normal(size=(2, controller.num_features)).astype("f4")))


def edited(path, header=None, **arrays):
    old = dict(np.load(path))
    new = {**old, "header": json.dumps({**json.loads(str(old["header"])), **(header or {})}), **arrays}
    np.savez(path, **{name: value for name, value in new.items() if value is not None})
    return path


@pytest.fixture
def path(tmp_path):
    policy_file.save(tmp_path / "policy.npz", random_actor(jars.linear()), task="hopper", physics="mjx")
    return tmp_path / "policy.npz"


@pytest.mark.parametrize(
    ("policy", "observation", "options"),
    [
        (jars.linear(bias=True, clip=False), VECTOR, {"clip": 0.5}),
        (jars.policies.mlp((4, 3), activation="relu"), VECTOR, {"actions": spaces.Discrete(4)}),
        (jars.policies.recurrent(3), NESTED, {"actions": spaces.Discrete((2, 3)), "classes": {"cue": 3}}),
        (jars.policies.flax(MODULE), VECTOR, {}),
    ],
    ids=["linear", "mlp", "recurrent", "flax"],
)
def test_a_policy_acts_the_same_after_loading(tmp_path, policy, observation, options):
    actor = random_actor(policy, observation, **options)
    policy_file.save(tmp_path / "any name", actor)
    loaded = jars.load(tmp_path / "any name", policy=MODULE if policy.recipe["name"] == "flax" else None)
    for name in ("layout", "actions", "observation_clip"):
        assert getattr(loaded.controller, name) == getattr(actor.controller, name)
    assert loaded.controller.policy.recipe == policy.recipe
    before, after = (one.step(one.initial_state(), observation) for one in (actor, loaded))
    jax.tree.map(np.testing.assert_array_equal, before, after)


def test_a_file_records_its_task_and_a_folder_stands_for_its_policy(path):
    assert jars.load(path.parent).origin[:2] == ("hopper", "mjx")


def test_policies_of_ones_own_load_with_or_without_their_code(tmp_path, path):
    own = Policy(
        lambda key, inputs, outputs: [{"a/b": jnp.zeros(2), "a": {"b": jnp.zeros(2)}}],
        tuple,
        lambda params, memory, features: (memory, params[0]["a/b"] - 2 * params[0]["a"]["b"]),
        False,
        {"name": "mine"},
    )
    actor = random_actor(own)
    policy_file.save(tmp_path / "own.npz", actor)
    policy_file.save(tmp_path / "flax.npz", random_actor(jars.policies.flax(MODULE)))
    jax.tree.map(np.testing.assert_array_equal, jars.load(tmp_path / "own.npz", own).params, actor.params)
    np.testing.assert_array_equal(jars.load(tmp_path / "own.npz")(VECTOR), actor(VECTOR))
    for file, policy, expected in [
        (tmp_path / "flax.npz", nn.Dense(2), "no place"),
        (path, MODULE, "loads without policy="),
    ]:
        with pytest.raises(jars.JarsError, match=expected):
            jars.load(file, policy)


def test_the_manuals_numpy_lines_run_a_policy(tmp_path, monkeypatch):
    manual = (Path(jars.__file__).parents[1] / "docs" / "reference" / "formats.md").read_text()
    source = re.search(r"^def numpy_policy.*?^    return act$", manual, re.DOTALL | re.MULTILINE)[0]
    names = {"np": np, "json": json}
    exec(source, names)
    for actor in (random_actor(jars.linear()), random_actor(jars.linear(bias=True, clip=False), clip=0.5)):
        policy_file.save(tmp_path / "policy.npz", actor)
        np.testing.assert_allclose(
            names["numpy_policy"](tmp_path / "policy.npz")(VECTOR), actor(VECTOR), 1e-5
        )


def test_a_file_cut_off_anywhere_gets_a_clear_error(path):
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(jars.JarsError, match=r"policy.npz is (truncated or damaged|not a jars policy)"):
            jars.load(path)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"header": {"version": 4}}, "format 4, and this jars reads up to 3: upgrade jars"),
        ({"header": {"format": "jars-checkpoint"}}, "it is a jars checkpoint"),
        ({"header": {"policy": {"name": "os.system"}}}, "holds a 'os.system' policy"),
        ({"header": {"observation": 3}}, "damaged"),
        ({"mean": None}, "lacks the array mean"),
        ({"params/weights": np.zeros((2, 4))}, r"float64\[2, 4\], where float32\[2, 3\] is needed"),
    ],
)
def test_a_newer_or_damaged_file_gets_a_clear_error(path, change, expected):
    with pytest.raises(jars.JarsError, match=expected):
        jars.load(edited(path, **change))


def test_a_foreign_file_gets_a_clear_error(tmp_path):
    np.savez(tmp_path / "other.npz", weights=np.ones(3))
    (tmp_path / "text").write_text("hello")
    for name, expected in {"other.npz": "no jars header", "text": "not an .npz", "": "cannot read"}.items():
        with pytest.raises(jars.JarsError, match=expected):
            jars.load(tmp_path / name)


def test_loading_never_unpickles(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(jars.JarsError, match="damaged"):
        jars.load(edited(path, mean=np.array(Trap())))
    assert not (tmp_path / "made").exists()


def test_a_version_1_policy_of_a_game_exports_with_its_mask():
    actor = jars.load(Path(__file__).parents[1] / "promises" / "8200770" / "pool")
    inputs = onnx.load_from_string(export_onnx.encode(actor)).graph.input
    assert [entry.name for entry in inputs] == ["observation.observation", "observation.action_mask"]
