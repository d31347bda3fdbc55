import functools

import jax
import mujoco
import numpy as np
import pytest
import shape_pairs as pairs
from shape_pairs import solid, turned

from jars import physics
from jars.kernels import lanes
from jars.physics.collision.shapes import terrain

SIZES = {"sphere": [0.04, 0, 0], "capsule": [0.025, 0.06, 0], "box": [0.09, 0.03, 0.015]}
SHAPES = list(SIZES)
MARGIN = 0.004


def field_model(shape, margin=MARGIN):
    """The geom's field is the second of two, has oblong cells, and stands on a thin base."""
    model = mujoco.MjModel.from_xml_string(f"""
        <mujoco>
          <option ccd_tolerance="1e-12" ccd_iterations="500"/>
          <asset>
            <hfield name="other" nrow="3" ncol="4" size="1 1 1 1"/>
            <hfield name="rough" nrow="9" ncol="14" size=".5 .4 .05 .02"/>
          </asset>
          <worldbody>
            <geom type="hfield" hfield="rough"/>
            <body>
              <freejoint/><geom type="{shape}" size="{" ".join(map(str, SIZES[shape]))}" margin="{margin}"/>
            </body>
          </worldbody>
        </mujoco>""")
    model.hfield_data = np.random.default_rng(0).uniform(size=model.nhfielddata)
    return model


@functools.cache
def prepared(shape):
    model = field_model(shape)
    rows = pairs.whole(terrain.collider(model, ("hfield", shape)), terrain.parts(model, 0, 1))
    return pairs.oracle(model), rows, jax.jit(lanes(rows, strict=True))


def placed(shape, centre, rotation, reach):
    field = solid(np.zeros(3), np.eye(3), [0.5, 0.4, 0.035], 1)
    return field, solid(centre, rotation, SIZES[shape]), reach


def lowered(rng, shape, reach, rotation):
    """Lowered until it touches, somewhere up to the field's rim, and then pressed in by up to 5 mm."""
    place, (low, high) = rng.uniform(-1, 1, 2) * [0.51, 0.41], (0.0, 0.16)
    for _ in range(8):
        middle = (low + high) / 2
        touches = len(prepared(shape)[0](placed(shape, [*place, middle], rotation, reach)))
        low, high = (middle, high) if touches else (low, middle)
    case = placed(shape, [*place, low - rng.uniform(0, 0.005 + reach)], rotation, reach)
    return pairs.moved(case, pairs.any_rotation(rng))


def shallow(rng, shape, reach):
    return lowered(rng, shape, reach, pairs.any_rotation(rng))


def standing(rng, shape, reach):
    lying = turned([0, np.pi / 2 * (shape == "capsule"), 0])
    return lowered(
        rng, shape, reach, turned(rng.normal(size=3) * 0.05) @ turned([0, 0, rng.uniform(0, 7)]) @ lying
    )


def deep(rng, shape, reach):
    return placed(shape, rng.uniform(-1, 1, 3) * [0.52, 0.42, 0.06], pairs.any_rotation(rng), reach)


def drawn(kind, shape, count):
    rng = np.random.default_rng(0)
    # With no margin at all, MuJoCo's search for a box's deepest point stops early.
    return [kind(rng, shape, reach) for reach in [1e-9 if shape == "box" else 0.0, MARGIN] * (count // 2)]


@pytest.mark.parametrize("kind", [shallow, standing, deep])
@pytest.mark.parametrize("shape", SHAPES)
def test_contacts_are_mujocos(shape, kind):
    contacts, _, run = prepared(shape)
    cases = drawn(kind, shape, 200)
    expected = [contacts(case) for case in cases]
    assert np.mean([len(rows) > 0 for rows in expected]) > 0.9
    assert np.mean(pairs.errors(run, cases, expected) < 1e-5) >= 0.995


def test_a_box_without_a_margin_touches_mujocos_prisms_in_order_and_at_least_as_deep():
    model = field_model("box", margin=0)
    run = lanes(
        pairs.whole(terrain.collider(model, ("hfield", "box")), terrain.parts(model, 0, 1)), strict=True
    )
    contacts, cases = pairs.oracle(model), [(*case[:2], 0.0) for case in drawn(standing, "box", 100)[::2]]
    with jax.enable_x64():
        found = np.asarray(jax.jit(run)(*pairs.stacked(cases, np.float64)))[..., 0]
    ours, theirs = [row[np.isfinite(row)] for row in found], [contacts(case)[:, 0] for case in cases]
    assert list(map(len, ours)) == list(map(len, theirs))
    assert (np.concatenate(ours) < np.concatenate(theirs) + 1e-9).all()
    converged = [contacts((*case[:2], 1e-12))[:, 0] for case in cases]
    np.testing.assert_allclose(np.concatenate(ours), np.concatenate(converged), atol=1e-9)


def level(shape):
    """A flat field, and cases of a solid that lies square on it, 1 mm deep."""
    model = field_model(shape, margin=0)
    model.hfield_data = 0
    rotation = turned([0, np.pi / 2 * (shape == "capsule"), 0]).round()
    height = SIZES[shape][2 if shape == "box" else 0] - 0.001
    places = [(0, 0), *np.random.default_rng(0).uniform(-0.2, 0.2, (20, 2))]
    rows = pairs.whole(terrain.collider(model, ("hfield", shape)), terrain.parts(model, 0, 1))
    return model, rows, [placed(shape, [*place, height], rotation, 0.0) for place in places]


def test_a_box_on_level_ground_touches_as_deep_as_in_mujoco_and_under_its_sole():
    """Face on face, any point that the two share will do."""
    model, rows, cases = level("box")
    contacts = pairs.oracle(model)
    for found, case in zip(np.asarray(jax.jit(lanes(rows))(*pairs.stacked(cases))), cases, strict=True):
        box, used = case[1], found[np.isfinite(found[:, 0])]
        np.testing.assert_allclose(used[:, 0], contacts((*case[:2], 1e-9))[:, 0], atol=1e-6)
        upright = used[used[:, 6] > 0.999]
        np.testing.assert_allclose(upright[:, 3], -0.0005, atol=1e-7)
        assert (np.abs(upright[:, 1:3] - box.centre[:2]) < box.size[:2] + 1e-6).all()
        assert np.ptp(upright[:, 1]) > box.size[0]


@pytest.mark.parametrize("roll", [0, 0.6], ids=["on a face", "on an edge"])
def test_a_flush_contact_lies_on_both_the_box_and_its_own_prism(roll):
    _, rows, _ = level("box")
    rng, size, cell = np.random.default_rng(0), np.array(SIZES["box"]), np.array([1 / 13, 0.1])
    turns = [turned([0, 0, yaw]) @ turned([roll, 0, 0]) for yaw in rng.uniform(0, 7, 30)]
    cases = [placed("box", [*rng.uniform(-0.2, 0.2, 2), abs(x[2]) @ size - 1e-4], x, 0.0) for x in turns]
    for found, (_, box, _) in zip(
        np.asarray(jax.jit(lanes(rows))(*pairs.stacked(cases))), cases, strict=True
    ):
        (parts,) = np.nonzero(np.isfinite(found[:, 0]) & (found[:, 6] > 0.999999))
        points, extent = found[parts, 1:4], np.abs(box.rotation[:2]) @ size
        assert len(parts) > 1 and (np.abs((points - box.centre) @ box.rotation) < size + 1e-6).all()
        # MuJoCo counts the cells under the bounding box row by row, each upper left triangle first.
        first, last = ((box.centre[:2] + [0.5, 0.4] + side * extent) // cell for side in (-1, 1))
        row, column = np.divmod(parts // 2, last[0] - first[0] + 1)
        x, y = ((points[:, :2] + [0.5, 0.4]) / cell - first - np.stack([column, row], 1)).T
        assert np.min([x, y, 1 - x, 1 - y, np.where(parts % 2, x - y, y - x)]) > -1e-4


def test_a_box_flat_on_steps_is_nearer_to_mujoco_than_that_is_to_itself():
    """MuJoCo takes each point of a flat patch by rounding, so its answers from one state are a cloud."""
    model = mujoco.MjModel.from_xml_string("""
        <mujoco><asset><hfield name="steps" nrow="17" ncol="17" size="1 1 .2 .1"/></asset><worldbody>
          <geom type="hfield" hfield="steps"/><body><freejoint/><geom type="box" size=".1 .06 .03"/></body>
        </worldbody></mujoco>""")
    model.hfield_data = np.tile(np.arange(17) // 4 / 4, 17)
    data, rng, ours = mujoco.MjData(model), np.random.default_rng(0), physics.put_model(model)
    # The tread runs from x = -0.5, and the box hangs over its edge.
    starts = np.float32(
        [
            [rng.uniform(-0.48, -0.44), rng.uniform(-0.5, 0.5), 0.0795, np.cos(half), 0, 0, np.sin(half)]
            for half in rng.uniform(0, 3, 32) * (np.arange(32) % 2)
        ]
    )

    def accelerate(qpos):
        data.qpos = qpos + 1e-12 * rng.normal(size=7)
        mujoco.mj_forward(model, data)
        return data.qacc.copy()

    found = jax.vmap(lambda qpos: physics.forward(ours, physics.make_data(ours).replace(qpos=qpos)).qacc)(
        starts
    )
    clouds = np.array([[accelerate(qpos) for _ in range(40)] for qpos in starts])
    middles = np.median(clouds, 1)
    spread = np.linalg.norm(clouds - middles[:, None], axis=2).mean(1)
    assert np.mean(np.linalg.norm(found - middles, axis=1) / spread) < 1


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_are_finite_even_on_level_ground(shape):
    _, rows, cases = level(shape)
    found = pairs.gradients(rows, cases + drawn(deep, shape, 20)[::2])
    assert np.isfinite(found).all() and found[: len(cases)].any(1).all()


def test_other_pairs_are_left_alone():
    model = field_model("box")
    assert [terrain.collider(model, shapes) for shapes in [("hfield", "mesh"), ("plane", "box")]] == [
        None
    ] * 2
