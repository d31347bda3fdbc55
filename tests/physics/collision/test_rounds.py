import functools

import jax
import numpy as np
import pytest
import shape_pairs as pairs
from shape_pairs import solid, turned

from jars.kernels import lanes
from jars.physics.collision.shapes import rounds

SHAPES = ["sphere-sphere", "sphere-capsule", "capsule-capsule", "sphere-cylinder"]


@functools.cache
def prepared(pair):
    shapes = tuple(pair.split("-"))
    model = pairs.pair_model(shapes)
    rows = pairs.whole(rounds.collider(model, shapes))
    return pairs.oracle(model), rows, jax.jit(lanes(rows, strict=True))


def sizes(rng, pair):
    return [[rng.uniform(0.01, 0.06), rng.uniform(0.01, 0.2) * (s != "sphere"), 0] for s in pair.split("-")]


def shallow(rng, pair, reach):
    return pairs.shallow(rng, prepared(pair)[0], sizes(rng, pair), reach)


def deep(rng, pair, reach):
    return *(solid(rng.normal(size=3) * 0.015, pairs.any_rotation(rng), s) for s in sizes(rng, pair)), reach


def parallel(rng, pair, reach, tilt=0.0):
    first, second = sizes(rng, pair)
    centre = [
        rng.uniform(0.8, 1) * (first[0] + second[0]),
        0,
        rng.uniform(-1.1, 1.1) * (first[1] + second[1]),
    ]
    rotation = turned(tilt * pairs.any_rotation(rng)[0]) @ np.diag([1, *[rng.choice([-1, 1])] * 2])
    case = solid(np.zeros(3), np.eye(3), first), solid(centre, rotation, second), reach
    return pairs.moved(case, pairs.any_rotation(rng))


def nearly_parallel(rng, pair, reach):
    return parallel(rng, pair, reach, 10 ** rng.uniform(-7, -2))


@pytest.mark.parametrize("kind", [shallow, deep, parallel, nearly_parallel])
@pytest.mark.parametrize("pair", SHAPES)
def test_contacts_are_mujocos(pair, kind):
    contacts, _, run = prepared(pair)
    cases = pairs.drawn(kind, pair, 400)
    expected = [contacts(case) for case in cases]
    assert np.mean([len(rows) > 0 for rows in expected]) > 0.7
    assert np.mean(pairs.errors(run, cases, expected) < 1e-5) >= 0.995
    with jax.enable_x64():
        assert pairs.errors(run, cases, expected, np.float64).max() < 1e-7


@pytest.mark.parametrize("pair", SHAPES)
def test_solids_with_one_centre_get_mujocos_normal_and_finite_gradients(pair):
    contacts, rows, run = prepared(pair)
    first, second = sizes(np.random.default_rng(0), pair)
    turns = [np.eye(3), turned([np.pi / 2, 0, 0]).round()]
    cases = [(solid(np.zeros(3), np.eye(3), first), solid(np.zeros(3), r, second), 0.0) for r in turns]
    assert pairs.errors(run, cases, map(contacts, cases)).max() < 1e-6
    found = pairs.gradients(rows, cases + pairs.drawn(parallel, pair, 10))
    assert np.isfinite(found).all() and found[:2].any(1).all()


def test_other_pairs_are_left_alone():
    assert rounds.collider(pairs.pair_model(("sphere", "sphere")), ("capsule", "cylinder")) is None
