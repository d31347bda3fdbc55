"""Reads a model's caps on its solver, where they are low enough to stop it short of the answer."""

from typing import NamedTuple

import mujoco
import numpy as np

from jars.physics.model import support

# From these numbers of iterations on, each solver ends at the answer, which `solver` finds sooner.
_ENOUGH = {"newton": 20, "cg": 50}
_ENOUGH_ALONG_A_LINE = 10


class Cap(NamedTuple):
    """How MuJoCo solves a model whose caps matter."""

    solver: str  # "newton" or "cg"
    iterations: int
    ls_iterations: int
    flat: float  # the slope that ends a search, for a step of unit length and a unit of inertia
    starts_warm: bool
    trees: np.ndarray  # [ntree, nv], 1 for each tree's degrees of freedom; one row if islands are off


def read(model: mujoco.MjModel) -> Cap | None:
    """None where the caps are too high to matter, as those of PGS must be."""
    options, solver = model.opt, support.enum_name(mujoco.mjtSolver, model.opt.solver)
    if solver not in _ENOUGH:
        return None
    if options.iterations >= _ENOUGH[solver] and options.ls_iterations >= _ENOUGH_ALONG_A_LINE:
        return None
    trees = model.dof_treeid * support.is_on(model, "ISLAND")
    return Cap(
        solver,
        int(options.iterations),
        int(options.ls_iterations),
        float(options.tolerance * options.ls_tolerance),
        support.is_on(model, "WARMSTART"),
        (trees == np.unique(trees)[:, None]).astype(np.float32),
    )
