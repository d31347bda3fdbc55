import functools

import jax
import numpy as np
import pytest
import shape_pairs as pairs
from shape_pairs import solid, turned

from jars.kernels import lanes
from jars.physics.collision.shapes import boxes

SHAPES = ["sphere", "capsule", "box"]
LEVEL = np.eye(3)
LYING = np.array([[0.0, 0, 1], [0, 1, 0], [-1, 0, 0]])


@functools.cache
def prepared(shape):
    model = pairs.pair_model((shape, "box"))
    rows = pairs.whole(boxes.collider(model, (shape, "box")))
    return pairs.oracle(model), rows, jax.jit(lanes(rows, strict=True))


def sizes(rng, shape):
    first, second = np.exp(rng.uniform(np.log(0.01), np.log(0.15), (2, 3)))
    return first * {"sphere": [0.5, 0, 0], "capsule": [0.5, 1, 0], "box": 1}[shape], second


def shallow(rng, shape, reach):
    return pairs.shallow(rng, prepared(shape)[0], sizes(rng, shape), reach)


def deep(rng, shape, reach):
    return *(solid(rng.normal(size=3) * 0.02, pairs.any_rotation(rng), s) for s in sizes(rng, shape)), reach


def lying_on(rng, shape, reach, rotation):
    size, below = sizes(rng, shape)
    height = below[2] + size[2 if shape == "box" else 0] + reach - rng.uniform(1e-5, 1e-3 + reach)
    centre = [*rng.uniform(-1.1, 1.1, 2) * below[:2], height]
    above = solid(centre, rotation @ (LEVEL if shape == "box" else LYING), size)
    return above, solid(np.zeros(3), LEVEL, below), reach


def resting(rng, shape, reach):
    tilt = turned(rng.normal(size=3) * 10 ** rng.uniform(-5, -1.5))
    case = lying_on(rng, shape, reach, tilt @ turned([0, 0, rng.uniform(0, 7)]))
    return pairs.moved(case, pairs.any_rotation(rng))


def aligned(rng, shape, reach):
    return lying_on(rng, shape, reach, turned([0, 0, rng.integers(4) * np.pi / 2]).round())


@pytest.mark.parametrize("kind", [shallow, deep, resting, aligned])
@pytest.mark.parametrize("shape", SHAPES)
def test_contacts_are_mujocos(shape, kind):
    contacts, _, run = prepared(shape)
    cases = pairs.drawn(kind, shape, 400)
    expected = [contacts(case) for case in cases]
    assert np.mean([len(rows) > 0 for rows in expected]) > 0.7
    assert np.mean(pairs.errors(run, cases, expected) < 1e-6) >= 0.995


def flush(rng):
    """Equal boxes, one on the other, with two or four sides in line."""
    size = sizes(rng, "box")[0]
    centre = np.array([rng.choice([0, rng.uniform(-1, 1)]), 0, 1.99]) * size
    return solid(np.zeros(3), LEVEL, size), solid(centre, LEVEL, size), 0.0


def test_flush_boxes_touch_at_four_corners_however_they_are_turned():
    contacts, _, run = prepared("box")
    rng = np.random.default_rng(0)
    cases, turns = [flush(rng) for _ in range(400)], [pairs.any_rotation(rng) for _ in range(400)]
    # Turned, MuJoCo's own sides cross by rounding. So its contacts are found first, and then turned.
    expected = [contacts(case) for case in cases]
    assert {len(rows) for rows in expected} == {4}
    assert pairs.errors(run, cases, expected).max() < 1e-6
    expected = [np.c_[x[:, 0], x[:, 1:4] @ r.T, x[:, 4:] @ r.T] for x, r in zip(expected, turns, strict=True)]
    assert pairs.errors(run, list(map(pairs.moved, cases, turns)), expected).max() < 1e-6


@pytest.mark.parametrize("shape", SHAPES)
def test_float64_under_vmap_is_exact(shape):
    contacts, rows, _ = prepared(shape)
    cases = pairs.drawn(shallow, shape, 50) + pairs.drawn(resting, shape, 50)
    with jax.enable_x64():
        errors = pairs.errors(jax.jit(jax.vmap(rows)), cases, map(contacts, cases), np.float64)
    assert errors.max() < 1e-10


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
def test_gradients_are_finite_even_where_solids_line_up(shape):
    same_centre = *(solid(np.zeros(3), LEVEL, size) for size in sizes(np.random.default_rng(0), shape)), 0.0
    found = pairs.gradients(
        prepared(shape)[1], [same_centre, *pairs.drawn(aligned, shape, 30), *pairs.drawn(deep, shape, 30)]
    )
    assert np.isfinite(found).all() and found.any(1).mean() > 0.7


def test_other_pairs_are_left_alone():
    model = pairs.pair_model(("box", "box"))
    assert [boxes.collider(model, shapes) for shapes in [("cylinder", "box"), ("box", "mesh")]] == [None] * 2
