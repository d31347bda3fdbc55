"""The bar of `jars check` follows the timestep and the robot, and a tie is no difference."""

import pytest

from benchmarks.fidelity import random_models
from jars.envs.robot import models
from jars.errors import JarsWarning
from jars.physics import remainders
from jars.runs.evaluate import agreement


def pendulum(size, timestep):
    """Its dry friction is a twentieth of the torque of its weight."""
    return models.load(f"""<mujoco><option timestep="{timestep}"/><worldbody><body>
    <joint axis="0 1 0" frictionloss="{500 * size**4}"/>
    <geom pos="{size} 0 0" size="{size / 2}" mass="{1000 * size**3}"/>
    </body></worldbody></mujoco>""")


@pytest.mark.parametrize(("size", "timestep"), [(1e-3, 1e-6), (1, 5e-5), (100, 0.01)])
def test_a_small_wrong_force_shows_at_any_scale(size, timestep):
    model = pendulum(size, timestep)
    assert agreement.measure(model, states=50).typical < agreement.BAR / 10
    with pytest.warns(JarsWarning, match="simplified"):
        assert agreement.measure(model, states=50, simplify=["no_dry_friction"]).typical > 10 * agreement.BAR


def test_motion_that_rounding_loses_shows(monkeypatch):
    model = models.load("""<mujoco><option gravity="0 0 0"/><worldbody>
    <body pos="1000 0 0"><freejoint/><geom size="0.1"/></body></worldbody></mujoco>""")
    assert agreement.measure(model, states=50).typical < agreement.BAR / 10
    monkeypatch.setattr(remainders, "add", lambda value, rest, change: (value + change, rest))
    assert agreement.measure(model, states=50).typical > 10 * agreement.BAR


@pytest.mark.slow
def test_mujocos_default_tolerance_does_not_count_but_a_loose_one_does():
    model = models.load(random_models.random_model(17))
    found = agreement.measure(model, states=100)
    assert found.typical < agreement.BAR and found.within_tolerance > 1
    model.opt.tolerance = 1e-3
    found = agreement.measure(model, states=100)
    assert found.typical > agreement.BAR and found.stopped_short > 1


def test_a_tie_is_named_and_does_not_count(jars_command, tmp_path):
    # The ball runs along the floor at the very edge of touching it, where rounding decides whether it rubs.
    (path := tmp_path / "robot.xml").write_text("""<mujoco><worldbody><geom type="plane" size="1 1 1"/>
    <body pos="0 0 0.1" gravcomp="1"><joint name="x" type="slide" axis="1 0 0"/><joint type="slide"
    damping="1e9"/><geom size="0.100000001"/></body></worldbody>
    <actuator><motor joint="x" gear="100"/></actuator></mujoco>""")
    shown = jars_command("check", path, "--states", 50).out
    assert "agrees" in shown and "only a tie" in shown
