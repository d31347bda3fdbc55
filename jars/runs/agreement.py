"""Holds one step of a physics against converged MuJoCo C, from states that MuJoCo itself visits."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import jax
import mujoco
import numpy as np

from jars.envs.robot import engines, models
from jars.errors import JarsError
from jars.kernels import lanes
from jars.physics import dynamics, exchange
from jars.physics import simplify as simplification

# A model agrees if this share of states is within this error.
SHARE, BAR = 0.99, 1e-3

_STATE = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat", "ctrl")
_COMPARED = ("qpos", "qvel", "act")
_STATES_IN_A_RUN, _SECONDS_APART = 25, 0.04


class Agreement(NamedTuple):
    """A state's error is the largest |difference| / (1 + |value|) after one physics step."""

    errors: np.ndarray  # [states], over qpos, qvel and act
    sensor_errors: np.ndarray | None  # [states], relative to each sensor's size; None where there are none
    forces: np.ndarray  # [states], the largest that any constraint exerts
    contacts: float  # the mean number in a state
    unsolved: int  # states in which the native solver reached its cap
    overflowed: int  # and in which a list of contacts was full
    in_float64: bool

    @property
    def typical(self) -> float:
        """What `SHARE` of the states stay within."""
        return float(np.quantile(self.errors, SHARE, method="lower"))


def measure(
    model: mujoco.MjModel,
    physics: str = "native",
    *,
    states: int = 500,
    seed: int = 0,
    simplify: Sequence[str] = (),
) -> Agreement:
    """Raises a `JarsError` if the physics refuses the model. MuJoCo's model is never simplified."""
    constants = simplification.read(model, simplify) if physics == "native" else None
    engine = engines.native(constants, 1) if constants else engines.mjx(model, 1)
    with models.quiet():
        before, after = _visits(_converged(model), states, np.random.default_rng(seed))

    @jax.default_matmul_precision("highest")
    def step(state: dict[str, jax.Array]) -> tuple[jax.Array, ...]:
        blank = exchange.read(mujoco.MjData(model))
        data = engine.step(blank._replace(**{name: state[name] for name in _STATE[:-1]}), state["ctrl"])
        return *(getattr(data, name) for name in _COMPARED), data.sensordata, data.unsolved, data.overflowed

    *ours, sensed, unsolved, overflowed = jax.device_get(
        jax.jit((lanes if constants else jax.vmap)(step))(before)
    )
    exact = np.hstack([after[name] for name in _COMPARED])
    sensor_errors = None
    known = ~np.isin(np.arange(model.nsensor), list(engines.lacking_sensors(physics, model)))
    if (columns := np.repeat(known, model.sensor_dim)).any():
        sizes = np.maximum.reduceat(np.abs(after["sensordata"]), model.sensor_adr, axis=1)
        compared = sensed, after["sensordata"], np.repeat(sizes, model.sensor_dim, axis=1)
        sensor_errors = _errors(*(x[:, columns] for x in compared))
    in_float64 = bool(constants and dynamics.needs_float64(constants))
    errors = _errors(np.hstack(ours), exact, np.abs(exact))
    return Agreement(
        errors,
        sensor_errors,
        after["force"],
        float(after["ncon"].mean()),
        int(np.sum(unsolved > 0)),
        int(np.sum(overflowed > 0)),
        in_float64,
    )


def _errors(ours: np.ndarray, exact: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.abs(ours - exact) / (1 + sizes), nan=np.inf, posinf=np.inf).max(1)


def _converged(model: mujoco.MjModel) -> mujoco.MjModel:
    model = copy.copy(model)
    options = model.opt
    options.solver, options.iterations, options.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 200, 1e-15
    options.ls_iterations, options.ls_tolerance = 100, 1e-6
    options.ccd_iterations, options.ccd_tolerance = 500, 1e-13
    # With no margin at all, its search for the depth of a box in a height field ends at random.
    is_field = model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD
    model.geom_margin += 1e-10 * is_field
    model.pair_margin += 1e-10 * (is_field[model.pair_geom1] | is_field[model.pair_geom2])
    return model


def _visits(model: mujoco.MjModel, count: int, random: np.random.Generator) -> list[dict[str, np.ndarray]]:
    """States under random controls, from each keyframe in turn, and where one step takes each."""
    data, visits = mujoco.MjData(model), []
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1, 1]).T
    for run in range(10 * count):
        mujoco.mj_resetDataKeyframe(model, data, run % model.nkey if model.nkey else -1)
        data.qvel += 0.5 * random.normal(size=model.nv)
        data.mocap_pos += 0.02 * random.normal(size=data.mocap_pos.shape)
        rest, vigour = np.clip(data.ctrl, low, high), random.uniform(0.1, 1)
        for _ in range(_STATES_IN_A_RUN):
            data.ctrl = rest + vigour * (random.uniform(low, high) - rest)
            mujoco.mj_step(model, data, max(round(_SECONDS_APART / model.opt.timestep), 1))
            before = {name: np.float32(getattr(data, name)) for name in _STATE}
            for name, value in before.items():
                setattr(data, name, value)
            mujoco.mj_step(model, data)
            if data.warning.number.any() or np.abs(data.qvel).max() > 1e3:
                break
            after = {name: np.array(getattr(data, name)) for name in (*_COMPARED, "sensordata", "ncon")}
            visits.append((before, after | {"force": np.abs(data.efc_force).max(initial=0)}))
            if len(visits) == count:
                return list(jax.tree.map(lambda *rows: np.stack(rows), *visits))
    raise JarsError(
        "MuJoCo itself blows up on this model under random controls, so there is nothing to compare"
    )
