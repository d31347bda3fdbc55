import itertools

import jax
import mujoco
import numpy as np
import pytest

from jars.kernels import lanes, real_numbers, show
from jars.physics.collision.general import convex
from jars.physics.collision.shapes import colliders
from jars.physics.collision.shapes.base import Solid

# Of a contact's distance, point and normal.
BARS = np.array([1e-6, *[1e-4] * 3, *[1e-3] * 3])
SIZES = (".05 .08 .06", ".07 .04 .09")
POSES = 300


def lump(seed, count=60):
    return np.random.default_rng(seed).normal(size=(count, 3)) * [0.04, 0.03, 0.05]


def pebble(seed):
    """So many vertices that a deep overlap has many local minima."""
    points = lump(seed, 800)
    return points / np.linalg.norm(points, axis=1, keepdims=True) * [0.07, 0.05, 0.06]


def prism(seed, sides=9):
    angles = (np.arange(sides) + np.random.default_rng(seed).uniform(-0.3, 0.3, sides)) * 2 * np.pi / sides
    return np.array([[0.07 * np.cos(a), 0.05 * np.sin(a), z] for a in angles for z in (-0.04, 0.04)])


def brick(seed):
    return np.array(list(itertools.product((-1, 1), repeat=3))) * [0.0625, 0.03125, 0.125] / (1 + seed)


def build(shapes, mesh=lump, margin=0.0, flags="", mesh_settings=""):
    # The first mesh never collides, so an asset's number is not its row in the tables.
    meshes = {"unused": lump(9), "m0": mesh(0), "m1": mesh(1)}
    assets = "".join(
        f'<mesh name="{name}" vertex="{" ".join(map(str, points.ravel()))}" {mesh_settings}/>'
        for name, points in meshes.items()
    )
    bodies = "".join(
        f'<body>{"" if shape == "plane" else "<freejoint/>"}<geom type="{shape}" margin="{margin / 2}" '
        + (f'mesh="m{k}"' if shape == "mesh" else f'size="{SIZES[k]}"')
        + "/></body>"
        for k, shape in enumerate(shapes)
    )
    # Held any tighter, MuJoCo's distance from a point or a line to an ellipsoid is spoilt by rounding.
    tolerance = 1e-6 if shapes in (("sphere", "ellipsoid"), ("capsule", "ellipsoid")) else 1e-13
    return mujoco.MjModel.from_xml_string(
        f'<mujoco><option ccd_tolerance="{tolerance}" ccd_iterations="500"><flag {flags}/></option>'
        f"<asset>{assets}</asset><worldbody>{bodies}</worldbody></mujoco>"
    )


def observe(model, data, qpos):
    """A collider's arguments, and MuJoCo's contacts as rows of distance, point and normal."""
    data.qpos = qpos[-model.nq :]
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    solids = [
        Solid(
            data.geom_xpos[g].copy(),
            data.geom_xmat[g].reshape(3, 3).copy(),
            model.geom_size[g],
            model.geom_dataid[g],
        )
        for g in range(2)
    ]
    contacts = np.c_[data.contact.dist, data.contact.pos, data.contact.frame[:, :3]]
    return (*solids, model.geom_margin.sum(), np.int32(0)), contacts


def scatter(model, is_flat=False, count=POSES):
    """Poses from just apart to 3 cm deep. In flat ones, the solids' axes are within 4 degrees of square."""
    random, data, cases = np.random.default_rng(0), mujoco.MjData(model), []
    for number in range(count):
        first, second, heading = random.normal(size=4), random.normal(size=4), random.normal(size=3)
        if model.nq == 7:
            first, heading[2] = np.array([1.0, 0, 0, 0]), 1 + abs(heading[2])
        if is_flat:
            second = first / np.linalg.norm(first)
            mujoco.mju_quatIntegrate(second, np.array([0.0, 0, 1]), random.uniform(0, 7))
            mujoco.mju_quatIntegrate(second, np.array([1.0, 0, 0]), random.integers(4) * np.pi / 2)
            mujoco.mju_quatIntegrate(second, random.normal(size=3), 10 ** random.uniform(-3, -1.5))
        heading /= np.linalg.norm(heading)
        inside, outside = 0.0, 0.5
        for _ in range(10):
            middle = (inside + outside) / 2
            touches = len(observe(model, data, np.r_[0, 0, 0, first, middle * heading, second])[1])
            inside, outside = (middle, outside) if touches else (inside, middle)
        depth = 10 ** random.uniform(-3.5, -1.5) * (1 if number % 6 else -1)
        cases.append(observe(model, data, np.r_[0, 0, 0, first, (inside - depth) * heading, second]))
    return cases


def stacked(cases, dtype=np.float32):
    def stack(*rows):
        return np.array(rows, dtype if np.asarray(rows[0]).dtype.kind == "f" else np.int32)

    return jax.tree.map(stack, *(arguments for arguments, _ in cases))


def in_lanes(collider):
    return lanes(collider, strict=True)


def collide(collider, cases, dtype=np.float32, batch=in_lanes):
    touches = jax.device_get(jax.jit(batch(collider))(*stacked(cases, dtype)))
    assert all(part.dtype == dtype and not np.isnan(part).any() for part in touches)
    rows = np.concatenate([touches.distance[..., None], touches.point, touches.normal], -1)
    return [row[np.isfinite(row[:, 0])] for row in rows]


def is_same(ours, theirs, bars=BARS):
    close = (np.abs(ours[:, None] - theirs) < bars).all(-1)
    return len(ours) == len(theirs) and close.any(0).all() and close.any(1).all()


def check(model, shapes, is_flat=False, counts=(0, 1), is_alike=is_same, **how):
    cases = scatter(model, is_flat)
    assert {len(contacts) for _, contacts in cases} >= set(counts)
    ours = collide(convex.collider(model, shapes), cases, **how)
    wrong = [k for k, (_, theirs) in enumerate(cases) if not is_alike(ours[k], theirs)]
    # A pose can lie so near a change in the contacts that rounding, ours or MuJoCo's, decides them.
    assert len(wrong) <= 1, [(ours[k], cases[k][1]) for k in wrong[:2]]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "pair",
    [
        "plane-ellipsoid",
        "plane-mesh",
        "sphere-mesh",
        "capsule-cylinder",
        "cylinder-cylinder",
        "ellipsoid-box",
        slow("sphere-ellipsoid"),
        slow("capsule-ellipsoid"),
        slow("ellipsoid-ellipsoid"),
        slow("ellipsoid-cylinder"),
        slow("ellipsoid-mesh"),
        slow("cylinder-box"),
        slow("cylinder-mesh"),
    ],
)
def test_solids_at_any_angle_touch_as_in_mujoco(pair):
    shapes = tuple(pair.split("-"))
    check(build(shapes, margin=0.002), shapes)


@pytest.mark.parametrize(
    ("pair", "margin", "counts"),
    [
        ("plane-mesh", 0.002, (1, 2, 3, 4)),
        ("mesh-mesh", 0.0, (1, 2, 3, 4)),
        ("capsule-mesh", 0.004, (1, 2)),
        slow("box-mesh", 0.004, (1, 2, 3, 4)),
    ],
)
def test_flat_faces_and_edges_touch_at_mujocos_several_points(pair, margin, counts):
    shapes = tuple(pair.split("-"))
    check(build(shapes, prism, margin), shapes, is_flat=True, counts=counts)


def test_a_cylinder_lies_on_a_box_as_in_mujoco():
    def is_alike(ours, theirs):
        # Which four corners of a regular polygon MuJoCo keeps is decided by its rounding.
        if len(ours) == len(theirs) == 4:
            return np.allclose(ours[:, 4:], theirs[:, 4:], atol=1e-3)
        # Even converged, MuJoCo places the line along the side only to about 1e-5.
        return is_same(ours, theirs, np.maximum(BARS, 1e-5))

    shapes = ("cylinder", "box")
    check(build(shapes), shapes, is_flat=True, counts=(1, 2, 4), is_alike=is_alike)


def test_a_face_with_a_peak_lower_than_rounding_touches_once():
    def tent(seed):
        return np.array([[0.1, 0, 0], [-0.05, 0.09, 0], [-0.05, -0.09, 0], [0, 0, -0.15], [0, 0, 1e-8]])

    model = build(("box", "mesh"), tent)
    assert (model.mesh_polymapnum[model.mesh_vertadr[2] :] == 0).any()
    data, cases = mujoco.MjData(model), []
    for x in np.linspace(-0.02, 0.03, 6):
        # The box stands on a corner, with one edge 2 degrees from level.
        turn = np.zeros(4)
        mujoco.mju_euler2Quat(turn, np.array([0.7, 0.035, 0]), "XYZ")
        corners = brick(0) / brick(0).max(0) * model.geom_size[0]
        for corner in corners:
            mujoco.mju_rotVecQuat(corner, corner.copy(), turn)
        place = np.array([x, 0.01, -0.002]) - corners[corners[:, 2].argmin()]
        cases.append(observe(model, data, np.r_[place, turn, 0, 0, 0, 1, 0, 0, 0]))
    assert all(len(theirs) == 1 for _, theirs in cases)
    for ours, (_, theirs) in zip(collide(convex.collider(model, ("box", "mesh")), cases), cases, strict=True):
        assert is_same(ours, theirs)


def test_without_multiccd_round_meshes_touch_once_at_the_least_depth():
    model = build(("mesh", "mesh"), pebble, flags='multiccd="disable"')
    check(model, ("mesh", "mesh"))


@pytest.mark.slow
def test_float64_under_vmap_agrees_too():
    with jax.enable_x64():
        check(
            build(("cylinder", "mesh")), ("cylinder", "mesh"), counts=(1, 2), dtype=np.float64, batch=jax.vmap
        )


@pytest.mark.parametrize("pair", ["mesh-mesh", slow("cylinder-cylinder"), slow("sphere-mesh")])
def test_solids_exactly_in_line_have_mujocos_depth(pair):
    shapes = tuple(pair.split("-"))
    model = build(shapes, brick)
    data, upright = mujoco.MjData(model), [1, 0, 0, 0]
    places = itertools.product((0, 0.03125, 0.078125), (0, 0.04), (0, 0.0625, 0.11, 0.18))
    cases = [observe(model, data, np.r_[0, 0, 0, upright, place, upright]) for place in places]
    found = collide(convex.collider(model, shapes), cases)
    # MuJoCo finds no contact between solids with one centre.
    assert found[0][:, 0].min() < -0.04
    for ours, (_, theirs) in zip(found[1:], cases[1:], strict=True):
        np.testing.assert_allclose(ours[:, 0].min(initial=0), theirs[:, 0].min(initial=0), atol=1e-5)
        np.testing.assert_allclose(np.linalg.norm(ours[:, 4:], axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("pair", ["ellipsoid-cylinder", slow("capsule-mesh")])
def test_the_distance_has_the_derivative_of_mujocos(pair):
    shapes, step = tuple(pair.split("-")), 1e-5
    model = build(shapes, flags='multiccd="disable"')
    data, collider = mujoco.MjData(model), convex.collider(model, shapes)
    qpos = np.array([0, 0, 0, 0.8, 0.2, 0.4, 0.4, 0.06, 0.05, 0.04, 0.5, -0.1, 0.7, 0.5])
    random, sizes = np.random.default_rng(0), model.geom_size.copy()
    move, growth = random.normal(size=14), 0.3 * random.normal(size=(2, 3))
    ends = []
    for amount in (-step, step, 0):
        model.geom_size = sizes + amount * growth
        ends.append(jax.tree.map(np.copy, observe(model, data, qpos + amount * move)))
    (before, low), (after, high), (middle, _) = ends

    def distance(amount):
        solids = [
            Solid(*(now[k] + amount * (b[k] - a[k]) / (2 * step) for k in range(3)), now.asset)
            for a, b, now in zip(before[:2], after[:2], middle[:2], strict=True)
        ]
        return collider(*solids, *middle[2:]).distance[0]

    expected = (high[0, 0] - low[0, 0]) / (2 * step)
    assert abs(expected) > 0.1
    np.testing.assert_allclose(jax.jit(jax.grad(distance))(0.0), expected, rtol=1e-3)


def test_a_collider_stays_small():
    model = build(("mesh", "mesh"), prism)
    assert (
        len(
            show(
                real_numbers()(convex.collider(model, ("mesh", "mesh"))),
                *jax.tree.map(lambda x: x[0], stacked(scatter(model, count=1))),
            ).splitlines()
        )
        < 6500
    )


def test_other_pairs_are_left_to_other_colliders():
    model = build(("box", "box"))
    for pair in ("box-box", "sphere-cylinder", "capsule-box", "plane-cylinder", "hfield-mesh", "mesh-sdf"):
        assert convex.collider(model, tuple(pair.split("-"))) is None


def test_what_cannot_be_matched_is_named():
    def reasons(shapes, **settings):
        return " ".join(colliders.lacking(build(shapes, **settings), shapes, {0, 1}))

    assert not reasons(("box", "mesh"), mesh=brick)
    assert not reasons(("box", "mesh"), mesh_settings='maxhullvert="6"')
    assert not reasons(("plane", "mesh"), flags='nativeccd="disable"')
    assert "nativeccd" in reasons(("box", "mesh"), flags='nativeccd="disable"')
    assert "maxhullvert on the mesh 'm1'" in reasons(
        ("box", "mesh"), mesh=brick, mesh_settings='maxhullvert="6"'
    )


@pytest.mark.parametrize("shapes", [("mesh", "mesh"), slow(("capsule", "mesh")), slow(("box", "mesh"))])
def test_no_axis_parts_solids_that_touch_and_the_colliders_own_parts_the_rest(shapes):
    cases = scatter(model := build(shapes), count=120)
    (first, second, *rest), touch = stacked(cases), np.array([len(x) > 0 for _, x in cases])
    gap = jax.jit(in_lanes(convex.gap_finder(model, shapes)))
    normals = jax.jit(in_lanes(convex.collider(model, shapes)))(first, second, *rest).normal[:, 0]
    axes = np.einsum("ni,nij->nj", normals, second.rotation)
    assert np.mean(gap(first, second, axes)[~touch] > 0) > 0.9
    # A hint may hold any bits at all.
    garbage = np.random.default_rng(0).integers(2**32, size=axes.shape, dtype=np.uint32).view(np.float32)
    for tried in axes, -axes, 0 * axes, 1e30 * axes, 1e-30 * axes, np.inf * axes, garbage:
        assert not np.any(gap(first, second, tried)[touch] > 0)
