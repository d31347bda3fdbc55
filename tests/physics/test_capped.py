"""The solver under a model's own cap on iterations, against MuJoCo C under the same cap."""

import copy

import jax
import legged
import mujoco
import numpy as np
import pytest

from jars.envs.robot import engines, models
from jars.kernels import lanes
from jars.physics import capped, exchange, model

STATE = ("qpos", "qvel", "qacc_warmstart", "ctrl")


@pytest.mark.parametrize(("iterations", "integrator"), [(1, "implicitfast"), (2, "Euler")])
def test_a_step_is_mujocos_where_a_converged_one_is_not(iterations, integrator):
    text = (
        legged.robot(2)
        .replace("<joint axis", '<joint frictionloss="1" axis')
        .replace("implicitfast", integrator)
    )
    written = models.load(text)
    written.opt.iterations, written.opt.tolerance = iterations, 1e-12
    converged, data, random, rows = copy.copy(written), mujoco.MjData(written), np.random.default_rng(0), []
    converged.opt.iterations = 100
    for step in range(300):
        data.ctrl = random.uniform(-0.2, 0.2, written.nu) if step % 5 == 0 else data.ctrl
        before = {name: np.float32(getattr(data, name)) for name in STATE}
        exchange.write(data, before)
        mujoco.mj_step(converged, other := copy.copy(data))
        mujoco.mj_step(written, data)
        rows.append((before, data.qvel.copy(), other.qvel.copy()))
    before, theirs, exact = jax.tree.map(lambda *xs: np.stack(xs), *rows)

    engine, blank = engines.native(capped.following(model.read(written), written), 1), exchange.read(data)
    ours = jax.jit(lanes(lambda x: engine.step(blank._replace(**x), x["ctrl"]).qvel, strict=True))(before)
    assert np.quantile(np.abs(ours - theirs).max(1), 0.99) < 1e-3
    assert np.quantile(np.abs(exact - theirs).max(1), 0.9) > 1e-2
