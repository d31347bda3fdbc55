"""Lists of contacts: when a model gets one, what a full one does, and the ways to simplify a model."""

import json

import jax
import mujoco
import numpy as np
import pytest

import jars
from jars.envs.robot import models
from jars.errors import JarsWarning
from jars.kernels import lanes, show
from jars.physics import dynamics, listing, model, pairs, problem, simplify, solver
from jars.runs import agreement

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
        constants, zero = model.read(models.load(brush(bristles))), np.zeros(1, np.float32)
        return len(show(lambda q, v: dynamics.forward(constants, q, v).qacc, zero, zero).splitlines())

    assert lines(90) < lines(9) + 5 * 81
    monkeypatch.setattr(listing, "_MOST_UNROLLED", 8)
    assert lines(90) < 1.1 * lines(9)


def test_a_full_list_is_counted_and_reported_and_can_be_made_longer(jars_command, metrics, tmp_path):
    (path := tmp_path / "brush.xml").write_text(brush(pairs.CAPACITY + 6))
    assert "was full in" in jars_command("check", path, "--states", 50).out
    (code := tmp_path / "brush.py").write_text(
        f"import jars\ntask = jars.Task(model={str(path)!r}, "
        "observation=lambda d: d.qpos, reward=lambda a, u, b: u[0])"
    )
    result = jars_command(
        "train", f"{code}:task", "-n", 1, "--horizon", 9, "--no-report", "--out", tmp_path / "run"
    )
    assert f"was full {metrics(tmp_path / 'run')[0]['contacts_full']:,} times" in result.err
    assert json.loads(jars_command("eval", tmp_path / "run", "--json").out)["contacts_full"] > 0
    path.write_text(brush(pairs.CAPACITY + 6, '<size nconmax="200"/>'))
    assert "was full" not in jars_command("check", path, "--states", 50).out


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
    constants, rng = model.read(written), np.random.default_rng(0)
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


def test_a_box_on_a_height_field_with_no_margin_gets_a_warning():
    text = LISTED["more prisms than MuJoCo keeps"].replace('size="0.3"', 'type="box" size="0.01 0.01 0.01"')
    with pytest.warns(JarsWarning, match="change with rounding"):
        model.read(models.load(text))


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
    flags = "--simplify", "feet_only, plain-friction", "-n", 1, "--horizon", 5, "--no-report"
    with pytest.warns(JarsWarning, match="feet_only dropped 4 of 6"):
        jars_command("train", f"{code}:task", *flags, "--out", tmp_path / "run")
        jars_command("train", tmp_path / "run", "--resume", "-n", 2)
    with pytest.warns(JarsWarning, match="feet_only dropped 4 of 6"):
        jars_command("eval", tmp_path / "run")
    jars_command("eval", tmp_path / "run", "--physics", "mujoco")
