"""Lists of contacts: when a model gets one, that it drops none, and the ways to simplify a model."""

import emulator
import jax
import mujoco
import numpy as np
import pytest

import jars
from jars import physics
from jars.envs.robot import models
from jars.errors import JarsWarning
from jars.kernels import lanes, show
from jars.physics import dynamics, problem
from jars.physics.collision import listing
from jars.physics.constraint import solver
from jars.physics.model import reader, simplify
from jars.runs.evaluate import agreement

FLOOR = '<geom name="floor" type="plane" size="1 1 1"/>'


def scene(world, top=""):
    return f'<mujoco>{top}<worldbody>{world}</worldbody><actuator><motor joint="a"/></actuator></mujoco>'


def task_of(text):
    return jars.Task(model=text, observation=lambda data: data.qpos, reward=lambda a, _, b: b.qpos[0])


def brush(bristles, top=""):
    tips = "".join(f'<geom size="0.01" pos="{0.03 * i} 0 0"/>' for i in range(bristles))
    return scene(
        f'<geom type="box" size="9 1 0.1"/><body pos="0 0 0.11"><joint name="a" type="slide"/>{tips}</body>',
        top,
    )


def test_only_the_first_test_of_a_few_pairs_grows_with_their_number(monkeypatch):
    def lines(bristles):
        constants, zero = reader.read(models.load(brush(bristles))), np.zeros(1, np.float32)
        return len(show(lambda q, v: dynamics.forward(constants, q, v).qacc, zero, zero).splitlines())

    assert lines(90) < lines(9) + 5 * 81
    monkeypatch.setattr(listing, "_MOST_UNROLLED", 8)
    assert lines(90) < 1.1 * lines(9)


def rack(count, geom):
    return "".join(f'<geom {geom} pos="{i % 12 * 0.1} {i // 12 * 0.1} 0"/>' for i in range(count))


def from_both(written, velocity=0.0, steps=1, batcher=lambda f: f):
    """The states that jars and MuJoCo reach from the model's own."""
    data, ours = mujoco.MjData(written), physics.put_model(written)
    data.qvel = velocity * np.random.default_rng(0).normal(size=written.nv)
    found = batcher(lambda start: physics.step(ours, start, steps))(physics.put_data(ours, data))
    mujoco.mj_step(written, data, steps)
    return found, data


CUBE, BALL = 'type="box" size="0.04 0.04 0.04"', 'size="0.04"'


def test_a_loose_box_rests_beside_a_rack_with_many_feet():
    world = f"""{FLOOR}<body pos="0 0 0.04"><joint name="a" type="slide"/>{rack(17, CUBE)}</body>
        <body pos="2 0 0.04"><joint type="slide"/><geom {CUBE}/></body>"""
    found, expected = from_both(models.load(scene(world, '<size nconmax="20"/>')), steps=500)
    assert expected.ncon == 72
    np.testing.assert_allclose(found.qpos, expected.qpos, atol=1e-7)


def crowd(count, geom, top=""):
    sensors = """<sensor><contact geom1="floor" data="found force dist pos" reduce="mindist"/>
        <contact geom1="floor" data="force" reduce="netforce"/></sensor>"""
    body = f'<body pos="0 0 0.039" euler="0.004 0.002 0"><freejoint/>{rack(count, geom)}</body>'
    return models.load(f"<mujoco>{top}<worldbody>{FLOOR}{body}</worldbody>{sensors}</mujoco>")


@pytest.mark.parametrize(
    ("written", "contacts"),
    [
        pytest.param(lambda: crowd(150, CUBE), 600, id="boxes"),
        pytest.param(
            lambda: crowd(130, BALL + ' condim="6"', '<option cone="elliptic"/>'), 130, id="spheres"
        ),
    ],
)
@pytest.mark.parametrize("way", ["cpu", *(pytest.param(x, marks=pytest.mark.slow) for x in ("cuda", "vmap"))])
def test_hundreds_of_contacts_all_count(written, contacts, way, monkeypatch):
    def batcher(f):
        return lambda x: jax.tree.map(
            lambda y: y[1], jax.vmap(f)(jax.tree.map(lambda y: np.stack([y, y]), x))
        )

    monkeypatch.setenv("JARS_LANES", str(int(way != "vmap")))
    with emulator.on_back_end("cuda" if way == "cuda" else "cpu"):
        found, expected = from_both(written(), 0.02, batcher=batcher)
    assert found.sensordata[0] == expected.ncon == contacts
    np.testing.assert_allclose(found.qvel, expected.qvel, atol=1e-6)
    np.testing.assert_allclose(found.sensordata[4:8], expected.sensordata[4:8], atol=1e-6)
    # Together 600 contacts are 20,000 times as stiff as the mass, and magnify float32's 1e-7 as much.
    np.testing.assert_allclose(found.sensordata, expected.sensordata, atol=2e-3 * expected.sensordata[-1])


@pytest.mark.slow
def test_a_derivative_counts_the_last_of_many_contacts():
    ball = f'<body pos="0 0.5 0.139"><joint type="slide"/><geom {BALL}/></body></worldbody>'
    written = models.load(brush(100).replace("0.11", "0.109").replace("</worldbody>", ball))
    ours, data = physics.put_model(written), mujoco.MjData(written)

    def expected(speed):
        data.qvel[1] = speed
        mujoco.mj_forward(written, data)
        return data.qacc[1]

    def found(speed):
        return physics.forward(ours, physics.make_data(ours).replace(qvel=speed * np.arange(2))).qacc[1]

    slope = (expected(-0.009) - expected(-0.011)) / 0.002
    np.testing.assert_allclose(jax.grad(found)(np.float32(-0.01)), slope, rtol=1e-4)


def test_a_list_costs_no_code_for_its_length():
    def lines(capacity):
        constants = reader.read(written := crowd(40, CUBE))
        longer = tuple(x._replace(listing=x.listing._replace(capacity=capacity)) for x in constants.pairs)
        state = np.float32(written.qpos0), np.zeros(6, np.float32)
        return len(
            show(lambda *x: dynamics.forward(constants._replace(pairs=longer), *x), *state).splitlines()
        )

    assert lines(3_000) == lines(300)


@pytest.mark.parametrize("cone", ["pyramidal", pytest.param("elliptic", marks=pytest.mark.slow)])
def test_more_contacts_than_any_packing_has_make_the_world_nan(cone):
    heap = 50 * '<geom size="0.1"/>'
    world = f'{heap}<body pos="0 0 0.19"><joint name="a" type="slide"/>{heap}</body>'
    found, expected = from_both(models.load(scene(world, f'<option cone="{cone}"/>')))
    assert expected.ncon == 2500 and found.overflowed == 1 and np.isnan(found.qpos).all()
    (listed,) = reader.read(models.load(scene(world, '<size nconmax="9000"/>'))).pairs
    assert listed.listing.capacity == 2500


@pytest.mark.slow
def test_a_run_that_overflows_says_so():
    heap = 50 * '<geom size="0.1"/>'
    env = jars.make(task_of(scene(f'{heap}<body pos="0 0 0.19"><joint name="a" type="slide"/>{heap}</body>')))
    search = jars.policy_search(env, jars.linear(), jars.ars(), horizon=3)
    with pytest.raises(jars.JarsError, match=r"list of contacts holds.*nconmax"):
        jars.fit(search, jax.random.key(0), iterations=1, progress=False)


@pytest.mark.parametrize("shift", [0, 0.25, -0.52], ids=["above", "overhanging", "end to end"])
def test_a_capsule_lies_on_a_parallel_one_at_two_points(shift):
    log = '<geom type="capsule" size="0.1 {}" euler="0 90 0"/>'
    height = (0.199**2 - max(abs(shift) - 0.5, 0) ** 2) ** 0.5
    world = f'{log.format(0.3)}<body pos="{shift} 0 {height}"><freejoint/>{log.format(0.2)}</body>'
    written = models.load(f"<mujoco><worldbody>{world}</worldbody></mujoco>")
    assert reader.read(written).pairs[0].listing is None
    found, expected = from_both(written, 0.02)
    assert expected.ncon == 2
    np.testing.assert_allclose(found.qvel, expected.qvel, atol=1e-5)


HILLS = " ".join(f"{x:.3f}" for x in np.random.default_rng(0).random(900))
LISTED = {
    "capsules that stay parallel": scene(
        """<geom type="capsule" size="0.1 0.3" euler="0 90 0"/><body pos="0.1 0 0.2">
        <joint name="a" type="slide"/><geom type="capsule" size="0.1 0.3" euler="0 90 0"/></body>"""
    ),
    # From none to five touch, so the solver takes them in one by one, and also all together.
    "frictionless fingers on a thumb": scene(
        '<body><joint name="a" stiffness="9"/><geom size="0.02" contype="0" conaffinity="0"/>'
        '<body><joint type="slide" stiffness="3000"/><geom type="box" size="0.4 0.1 0.02" condim="1"/></body>'
        + "".join(
            f'<body pos="{0.12 * i - 0.3} 0 {0.075 + 0.01 * i}">'
            f'<joint type="slide" stiffness="{30 + 20 * i}"/>'
            '<geom size="0.05" condim="1" solref="0.02 0.1"/></body>'
            for i in range(6)
        )
        + "</body>"
    ),
    "more prisms than MuJoCo keeps": scene(
        '<geom type="hfield" hfield="h"/><body pos="0 0 0.3"><joint name="a" type="slide"/>'
        '<geom size="0.3" solref="0.3 1"/></body>',
        f'<asset><hfield name="h" nrow="30" ncol="30" size="0.3 0.3 0.002 0.1" elevation="{HILLS}"/></asset>',
    ),
}


@pytest.mark.parametrize("batcher", ["lanes", pytest.param("vmap", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LISTED)
def test_a_listed_model_agrees(name, batcher, monkeypatch):
    if batcher == "vmap":
        monkeypatch.setattr(agreement, "lanes", jax.vmap)
    found = agreement.measure(models.load(LISTED[name]), states=100)
    assert (
        found.typical < agreement.BAR
        and found.contacts > (35 if "prisms" in name else 1)
        and not found.overflowed
    )


def test_whatever_the_solver_remembers_it_finds_the_same_answer():
    written = models.load(STOOL.replace('cone="elliptic" noslip_iterations="2"', ""))
    constants, rng = reader.read(written), np.random.default_rng(0)
    qpos = np.float32(written.qpos0 + rng.normal(0, 0.02, (32, written.nq)))
    qvel, noise = (
        np.float32(rng.normal(0, 0.3, (32, written.nv))),
        rng.integers(0, 2**32, (32, 16), np.uint32),
    )

    def solve(qpos, qvel, memory):
        found = problem.assemble(constants, qpos, qvel)
        return solver.solve(found.mass, found.force, found.groups, 0 * qvel, memory)

    solve = jax.jit(lanes(solve, strict=True))
    expected, _, memory = solve(qpos, qvel, 0 * noise)
    assert len(np.unique(memory, axis=0)) > 8
    for qacc, unsolved, _ in solve(qpos, qvel, noise), solve(qpos, qvel, memory):
        np.testing.assert_allclose(qacc, expected, rtol=1e-4, atol=1e-3)
        assert not unsolved.any()


STOOL = scene(
    f"""{FLOOR}<body pos="0 0 0.4"><freejoint/><geom name="seat" type="box" size="0.2 0.2 0.02"/>
    <geom name="left" size="0.05" pos="0 0.2 -0.35" condim="6"/>
    <body><joint name="a" frictionloss="1"/><geom size="0.02"/>
    <body><joint axis="1 0 0"/><geom name="right" size="0.05" pos="0 -0.2 -0.35"/></body></body></body>""",
    '<option cone="elliptic" noslip_iterations="2"/><contact><pair geom1="seat" geom2="right"/></contact>',
)


def test_a_simplified_model_says_what_it_dropped_and_keeps_the_rest():
    written = models.load(STOOL)
    with pytest.raises(jars.JarsError, match="noslip"):
        simplify.read(written)
    said = (
        "no_self_collision dropped 2 of 6 pairs of geoms; feet_only dropped 2 of 4 pairs of geoms, "
        "and kept the ground with left, right; plain_friction dropped elliptic cones and torsional and "
        "rolling friction and the noslip solver; no_dry_friction dropped 1 frictionloss"
    )
    with pytest.warns(JarsWarning, match=said):
        simple = simplify.read(
            written, ["no-self-collision", "feet_only", "plain_friction", "no_dry_friction"]
        )
    assert [(x.condim, x.is_elliptic, x.geoms.tolist()) for x in simple.pairs] == [
        (3, False, [[0, 2], [0, 4]])
    ]
    assert not simple.rubbing.dofs.size and written.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC
    with pytest.raises(jars.JarsError, match="did you mean feet_only"):
        jars.make(task_of(STOOL), simplify="feetsonly")
    with pytest.raises(jars.JarsError, match=r"simplify needs .* native physics"):
        jars.make(task_of(STOOL), physics="mujoco", simplify="feet_only")


@pytest.mark.slow
def test_a_run_remembers_how_it_was_simplified(jars_command, tmp_path):
    (code := tmp_path / "stool.py").write_text(
        f"import jars\ntask = jars.Task(model={STOOL!r}, "
        "observation=lambda d: d.qpos, reward=lambda a, u, b: u[0])"
    )
    flags = "--simplify", "feet_only, plain-friction", "-nd", 2, "-n", 1, "--horizon", 5, "--no-report"
    with pytest.warns(JarsWarning, match="feet_only dropped 4 of 6"):
        jars_command("train", f"{code}:task", *flags, "--out", tmp_path / "run")
        jars_command("train", tmp_path / "run", "--resume", "-n", 2)
    with pytest.warns(JarsWarning, match="feet_only dropped 4 of 6"):
        jars_command("eval", tmp_path / "run")
    jars_command("eval", tmp_path / "run", "--physics", "mujoco")
