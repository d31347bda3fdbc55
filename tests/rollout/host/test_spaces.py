"""Gymnasium's spaces go to a policy and back."""

import dataclasses
import json

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gyms import Bandit, Masked

import jars
from jars.acting.actor import Actor, Controller
from jars.acting.normalizer import Scaling
from jars.envs.adapters.gym_spaces import World
from jars.files import export_onnx, policy_file
from jars.rollout.host.worker import Job, Setup, episodes_of
from jars.rollout.segment import Behaviour


def random_space(random, kind):
    shape = tuple(random.integers(1, 4, random.integers(0 if "box" in kind else 1, 3)).tolist())
    low = random.integers(-9, 9, shape)
    high = low + random.integers(1, 6, shape)
    unbounded = np.where(random.random((2, *shape)) < 0.5, np.inf, 0)
    return {
        "box": lambda: Box(np.array(low / 10), np.array(high / 10), shape, np.float64),
        "open box": lambda: Box(
            *(np.array(x, "f") for x in (low - unbounded[0], high + unbounded[1])), shape
        ),
        "integer box": lambda: Box(np.array(low), np.array(high), shape, random.choice([np.int8, np.int64])),
        "discrete": lambda: Discrete(random.integers(2, 6), start=random.integers(-9, 9)),
        "multi": lambda: MultiDiscrete(high - low + 1, start=low),
        "binary": lambda: MultiBinary(list(shape)),
    }[kind]()


KINDS = ("box", "open box", "integer box", "discrete", "multi", "binary")


def random_actor(env, seed=0, bias=True):
    controller = Controller.for_env(env, jars.linear(bias=bias))
    random, size = np.random.default_rng(seed), controller.num_features
    shapes = jax.eval_shape(controller.init, jax.random.key(0))
    params = jax.tree.map(lambda x: np.float32(random.normal(size=x.shape)), shapes)
    return Actor(controller, params, Scaling(np.zeros(size, "f"), np.ones(size, "f")))


def play_as_a_worker(own, actor, seed=0, horizon=1, repeat=1):
    play = episodes_of(Setup(None, actor.controller, repeat), World(own))
    return play(Job(Behaviour(actor.params, actor.scaling), seed, horizon))


def from_record(record):
    """The space that an export describes."""
    kind, shape, dtype = record["kind"], tuple(record["shape"]), np.dtype(record["dtype"])
    if kind == "Box":
        ends = {"low": -np.inf, "high": np.inf}
        bounds = (
            np.nan_to_num(np.array(record[k], float), nan=v, posinf=v, neginf=v) for k, v in ends.items()
        )
        return Box(*(np.array(bound, dtype) for bound in bounds), shape, dtype)
    if kind == "Discrete":
        return Discrete(record["n"], start=record["low"])
    return (
        MultiBinary(list(shape))
        if kind == "MultiBinary"
        else MultiDiscrete(record["nvec"], start=record["low"])
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_policy_and_its_export_act_as_in_training(kind, seed, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    random = np.random.default_rng([seed, KINDS.index(kind)])
    seen = [random_space(random, part) for part in ("discrete", "multi", "box")]
    seen = [seen[0], Tuple(seen[1:]), Dict(b=seen[0], a=Tuple(seen[1:]))][seed]
    own = Bandit(seen, random_space(random, kind))
    actor = random_actor(jars.make(own), seed)
    policy_file.save(tmp_path / "policy.npz", actor)
    loaded = jars.load(tmp_path)

    play_as_a_worker(own, actor, seed)
    action, memory = loaded.predict(own.shown)
    assert own.action_space.contains(action) and action.dtype == own.action_space.dtype and memory is None
    np.testing.assert_allclose(action, own.action, rtol=1e-6)
    batch, _ = loaded.predict(jax.tree.map(lambda x: np.stack([x, x]), own.shown))
    np.testing.assert_allclose(batch, [action, action], rtol=1e-5)

    np.testing.assert_array_equal(loaded(own.shown), action, strict=True)

    session = onnxruntime.InferenceSession(export_onnx.encode(loaded))
    assert (
        from_record(json.loads(session.get_modelmeta().custom_metadata_map["action_space"]))
        == own.action_space
    )
    values = [np.array([x], np.int64 if x.dtype.kind == "i" else "f") for x in jax.tree.leaves(own.shown)]
    inputs = {entry.name: value for entry, value in zip(session.get_inputs(), values, strict=True)}
    exported = session.run(["action"], inputs)[0][0, ...]
    assert own.action_space.contains(exported) and exported.dtype == own.action_space.dtype
    np.testing.assert_allclose(exported, own.action, rtol=1e-5, atol=1e-6)


def test_an_integer_outside_its_space_is_refused():
    actor = random_actor(jars.make(Bandit(Discrete(3, start=10), Discrete(2))))
    with pytest.raises(jars.JarsError, match="outside the space"):
        actor(1)


def trained(own, generations, monkeypatch, **options):
    monkeypatch.setenv("JARS_WORKERS", "1")
    env = jars.make(own)
    search = jars.policy_search(env, jars.linear(bias=True), jars.ars(num_directions=8), **options)
    state, step = search.init(jax.random.key(0)), jax.jit(search.step)
    for _ in range(generations):
        state, info = step(state)
        assert info.diverged == 0
    env.close()
    return search.policy(state)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "best", "within"),
    [
        (Box(100, 200, (2, 1)), [[130], [180]], 3),
        (Box(-0.003, -0.001, (1,), np.float64), [-0.0025], 1e-4),
        (Box(5, np.inf, (1,)), [5.6], 0.05),
        (Box(-20, 60, (2,), np.int32), [-3, 41], 1),
        (Box(0, 1, (2,), np.uint8), [1, 0], 0),
        (MultiDiscrete([[2, 3]], start=[[-5, 7]]), [[-4, 9]], 0),
    ],
    ids=str,
)
def test_a_search_finds_the_best_action(space, best, within, monkeypatch):
    own = Bandit(Discrete(1), space, lambda _, action: -np.abs(action - np.array(best)).sum())
    np.testing.assert_allclose(trained(own, 80, monkeypatch).predict(0)[0], best, atol=within)


@pytest.mark.parametrize("size", [1e12, pytest.param(1e30, marks=pytest.mark.slow)])
def test_huge_observations_within_their_space_are_learned_from(size, monkeypatch):
    own = Bandit(
        Box(size, 3 * size, (1,), np.float64), Box(-1, 1, (1,)), lambda x, a: (x[0] / size - 2) * a[0]
    )
    actor = trained(own, 30, monkeypatch, starts="paired")
    assert actor([1.2 * size]) < -0.2 and actor([2.8 * size]) > 0.2
    np.testing.assert_allclose(actor.scaling.scale, 3**0.5 / size, rtol=0.2)


@pytest.mark.parametrize(
    ("high", "value", "absurd"),
    [(1e12, 1e12, False), (np.inf, 1e38, False), (1, 5, False), (1e12, 2e12, True), (np.inf, np.inf, True)],
)
def test_what_counts_as_a_diverged_observation(high, value, absurd):
    world = World(Bandit(Dict(a=Box(0, high, (1,), np.float64)), Discrete(2)))
    assert world.is_absurd({"a": np.float32([value])}) == absurd


@pytest.mark.parametrize("where", ["observation", "info", "method", "attribute"])
@pytest.mark.parametrize(
    "space",
    [Discrete(4, start=2), MultiDiscrete([[2, 3], [4, 2]]), MultiBinary(3)],
    ids=lambda x: type(x).__name__,
)
def test_no_illegal_move_is_played_under_any_form_of_mask(space, where, tmp_path):
    own = Masked(space, where)
    policy_file.save(tmp_path / "policy.npz", random_actor(jars.make(own)))
    actor = jars.load(tmp_path)
    assert play_as_a_worker(own, actor, horizon=10, repeat=3).total.value == 10

    seen, _ = own.reset(seed=1)
    if where == "observation":
        with pytest.raises(jars.JarsError, match=r"trained with observation\['action_mask'\]"):
            actor({"x": seen["x"]})
        own.step(actor.predict(seen)[0])
    else:
        with pytest.raises(jars.JarsError, match="trained with an action mask"):
            actor(seen)
        own.step(actor.predict(seen, action_masks=own.mask)[0])

    session = pytest.importorskip("onnxruntime").InferenceSession(export_onnx.encode(actor))
    seen, _ = own.reset(seed=2)
    values = seen["x"] if where == "observation" else seen, actor.controller.actions.legal(own.mask, np)
    inputs = {entry.name: value[None] for entry, value in zip(session.get_inputs(), values, strict=True)}
    own.step(session.run(["action"], inputs)[0][0])


def test_a_policy_from_before_masks_in_info_were_read_acts_without_them():
    own = gymnasium.make("Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3")
    actor = random_actor(jars.make(own))
    old = dataclasses.replace(actor, controller=dataclasses.replace(actor.controller, mask=None))
    # An illegal pick-up or drop-off costs 10, and any other step 1.
    totals = [[play_as_a_worker(own, x, seed, 3).total.value for seed in range(8)] for x in (actor, old)]
    assert totals[0] == [-3] * 8 and min(totals[1]) == -30


def test_a_range_that_float32_cannot_resolve_is_refused():
    dates = Box(1.7e9, 1.7e9 + 1, (1,), np.float64)
    for own, what in (Bandit(dates, Discrete(2)), "observation"), (Bandit(Discrete(2), dates), "the action"):
        with pytest.raises(jars.JarsError, match=f"float32 cannot resolve the range of {what}"):
            jars.make(own)
    for unit in 1e-8, 1e8:
        space = Box(-unit, unit, (1,), np.float64)
        assert jars.make(Bandit(space, space)).action_space.high == (unit,)
