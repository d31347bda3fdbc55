"""Holds one step of a physics against MuJoCo C on the model as written, from states that MuJoCo visits.

What is compared is the change that the step makes, as a share of the size of such changes. So neither the
timestep, nor the robot's size, nor its place decides how much may be wrong.
"""

import collections
import copy
from collections.abc import Sequence
from typing import NamedTuple

import jax
import mujoco
import numpy as np

from jars.envs.robot import engines, models
from jars.errors import JarsError
from jars.kernels import lanes
from jars.physics import dynamics, exchange, remainders
from jars.physics.model import simplify as simplification

# A model agrees if this share of states is within this error.
SHARE, BAR = 0.99, 1e-3

_STATE = ("qpos", "qvel", "act", "mocap_pos", "mocap_quat", "qacc_warmstart", "ctrl")
_COMPARED = ("qpos", "qvel", "act")
_STATES_IN_A_RUN, _SECONDS_APART, _MOST_STEPS_APART = 25, 0.04, 1000
# A joint that hardly moves is measured against this share of what its tree's accelerations could give it.
_OF_THE_TREE = 0.1
# To find a tie, MuJoCo steps from this many starts, each within this share of the state and the robot's size.
_STARTS, _ROUNDING = 60, 1e-6
_CONVERGED = {
    "solver": int(mujoco.mjtSolver.mjSOL_NEWTON),
    "iterations": 200,
    "tolerance": 1e-15,
    "ls_iterations": 100,
    "ls_tolerance": 1e-6,
}

_State = dict[str, np.ndarray]


class Agreement(NamedTuple):
    """A state's error is the largest difference in what one physics step changes, over that change's size."""

    errors: np.ndarray  # [states], over qpos, qvel and act
    sensor_errors: np.ndarray | None  # [states], relative to each sensor's size; None where there are none
    forces: np.ndarray  # [states], the largest that any constraint exerts
    contacts: float  # the mean number in a state
    ties: int  # states that differ only as MuJoCo does from itself, from starts within rounding
    within_tolerance: int  # and only by what MuJoCo's default tolerance leaves. Neither kind counts
    stopped_short: int  # states that differ because the model's settings stop MuJoCo before the answer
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
    oracle, random = _Oracle(model), np.random.default_rng(seed)
    with models.quiet():
        starts, found = zip(*oracle.visits(states, random), strict=True)
    before, exact = (jax.tree.map(lambda *rows: np.stack(rows), *x) for x in (starts, found))

    @jax.default_matmul_precision("highest")
    def step(state: dict[str, jax.Array]) -> tuple:
        blank = exchange.read(mujoco.MjData(model))._replace(remainder=None)
        data = engine.step(blank._replace(**state), state["ctrl"])
        ends = [(getattr(data, name), getattr(remainders.of(data), name)) for name in _COMPARED]
        return ends, data.sensordata, data.unsolved, data.overflowed

    ends, sensed, unsolved, overflowed = jax.device_get(
        jax.jit((lanes if constants else jax.vmap)(step))(before)
    )
    ends = zip(*(np.float64(value) + rest for value, rest in ends), strict=True)
    ours = np.array([oracle.change(start, *end) for start, end in zip(starts, ends, strict=True)])
    sizes = _sizes(model, exact["change"], exact["floor"])
    errors, reasons = _errors(ours, exact["change"], sizes), collections.Counter[str]()
    with models.quiet():
        for i in np.flatnonzero(errors >= BAR):
            reason, errors[i] = _explained(oracle, starts[i], ours[i], sizes[i], random)
            reasons[reason] += 1
    return Agreement(
        errors,
        _sensor_errors(model, physics, sensed, exact["sensordata"]),
        exact["force"],
        float(exact["ncon"].mean()),
        reasons["tie"],
        reasons["tolerance"],
        reasons["stopped short"],
        int(np.sum(unsolved > 0)),
        int(np.sum(overflowed > 0)),
        bool(constants and dynamics.needs_float64(constants)),
    )


def _explained(
    oracle: "_Oracle", start: _State, ours: np.ndarray, sizes: np.ndarray, random: np.random.Generator
) -> tuple[str, np.ndarray]:
    """Why a state differs, if that is known, and the error that then counts."""

    def error(**options: float) -> np.ndarray:
        return _errors(ours, oracle.change_with(start, options), sizes)

    if (
        oracle.tolerance <= mujoco.MjOption().tolerance
        and (left := error(tolerance=_CONVERGED["tolerance"])) < BAR
    ):
        return "tolerance", left
    answers = oracle.changes_nearby(start, random)
    if (left := _errors(ours, np.clip(ours, np.min(answers, 0), np.max(answers, 0)), sizes)) < BAR:
        return "tie", left
    return "stopped short" if error(**_CONVERGED) < BAR else "unknown", error()


def _sizes(model: mujoco.MjModel, changes: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """What each difference is divided by: the change itself, its usual size, and its floor."""
    sizes = np.abs(changes) + np.abs(changes).mean(0) + floors
    # Within a step, an error in a velocity moves the position too.
    sizes[:, : model.nv] += model.opt.timestep * sizes[:, model.nv : 2 * model.nv]
    return sizes + np.finfo(np.float32).tiny


def _errors(ours: np.ndarray, exact: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.abs(ours - exact) / sizes, nan=np.inf, posinf=np.inf).max(-1)


def _sensor_errors(
    model: mujoco.MjModel, physics: str, ours: np.ndarray, exact: np.ndarray
) -> np.ndarray | None:
    known = ~np.isin(np.arange(model.nsensor), list(engines.lacking_sensors(physics, model)))
    if not (columns := np.repeat(known, model.sensor_dim)).any():
        return None
    sizes = np.repeat(np.maximum.reduceat(np.abs(exact), model.sensor_adr, axis=1), model.sensor_dim, axis=1)
    return _errors(*(x[:, columns] for x in (ours, exact, 1 + sizes)))


class _Oracle:
    """MuJoCo C with the model's own solver. Its search for contacts is set to converge."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model = copy.copy(model)
        options, self.tolerance = model.opt, model.opt.tolerance
        options.ccd_iterations, options.ccd_tolerance = 500, 1e-13
        # With no margin at all, its search for the depth of a box in a height field ends at random.
        is_field = model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD
        model.geom_margin += 1e-10 * is_field
        model.pair_margin += 1e-10 * (is_field[model.pair_geom1] | is_field[model.pair_geom2])
        self._data = mujoco.MjData(model)
        # A robot of ordinary size, whose bodies are 5 cm or more across, has 1.
        self._size = model.stat.meansize / 0.05
        kinds, first = model.jnt_type[model.dof_jntid], model.jnt_dofadr[model.dof_jntid]
        is_free = (kinds == mujoco.mjtJoint.mjJNT_FREE) & (np.arange(model.nv) < first + 3)
        self._is_linear = is_free | (kinds == mujoco.mjtJoint.mjJNT_SLIDE)

    def visits(self, count: int, random: np.random.Generator) -> list[tuple[_State, _State]]:
        """States under random controls, from each keyframe in turn, and what one step does from each."""
        model, data, visits, size = self._model, self._data, [], min(self._size, 1)
        low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1, 1]).T
        steps = int(np.clip(round(_SECONDS_APART / model.opt.timestep), 1, _MOST_STEPS_APART))
        for run in range(10 * count):
            mujoco.mj_resetDataKeyframe(model, data, run % model.nkey if model.nkey else -1)
            data.qvel += 0.5 * random.normal(size=model.nv) * np.where(self._is_linear, np.sqrt(size), 1)
            data.mocap_pos += 0.02 * size * random.normal(size=data.mocap_pos.shape)
            rest, vigour = np.clip(data.ctrl, low, high), random.uniform(0.1, 1)
            for _ in range(_STATES_IN_A_RUN):
                data.ctrl = rest + vigour * (random.uniform(low, high) - rest)
                mujoco.mj_step(model, data, steps)
                start = {name: getattr(data, name).astype(np.float32) for name in _STATE}
                found = self.step(start)
                if data.warning.number.any() or np.abs(data.qvel).max() > max(1e3, 2 / model.opt.timestep):
                    break
                visits.append((start, found | {"floor": self._floor(start)}))
                if len(visits) == count:
                    return visits
        raise JarsError(
            "MuJoCo itself blows up on this model under random controls, so there is nothing to compare"
        )

    def step(self, start: _State) -> _State:
        """The `change` that one step makes, and what MuJoCo found on the way."""
        data = self._data
        exchange.write(data, start)
        mujoco.mj_step(self._model, data)
        return {
            "change": self.change(start, data.qpos, data.qvel, data.act),
            "force": np.abs(data.efc_force).max(initial=0),
            **{name: np.array(getattr(data, name)) for name in ("sensordata", "ncon")},
        }

    def change(self, start: _State, qpos: np.ndarray, qvel: np.ndarray, act: np.ndarray) -> np.ndarray:
        """From `start` to this state. [nv + nv + na]"""
        moved = np.zeros(self._model.nv)
        mujoco.mj_differentiatePos(self._model, moved, 1, start["qpos"].astype(float), qpos)
        return np.hstack([moved, qvel - start["qvel"], act - start["act"]])

    def change_with(self, start: _State, options: dict[str, float]) -> np.ndarray:
        """The change that a step makes with these options in place of the model's."""
        own = {name: getattr(self._model.opt, name) for name in options}
        for name, value in options.items():
            setattr(self._model.opt, name, value)
        change = self.step(start)["change"]
        for name, value in own.items():
            setattr(self._model.opt, name, value)
        return change

    def changes_nearby(self, start: _State, random: np.random.Generator) -> list[np.ndarray]:
        """The changes from this start, and from others that differ from it by rounding."""
        changes = [self.step(start)["change"]]
        for noise in random.uniform(-_ROUNDING, _ROUNDING, (_STARTS, 3, self._model.nv)):
            near = start | {"qpos": start["qpos"].astype(float)}
            mujoco.mj_integratePos(
                self._model, near["qpos"], noise[0] * np.where(self._is_linear, self._size, 1), 1
            )
            near |= {
                name: start[name] * (1 + x)
                for name, x in zip(("qvel", "qacc_warmstart"), noise[1:], strict=True)
            }
            changes.append(self.step(near)["change"])
        return changes

    def _floor(self, start: _State) -> np.ndarray:
        """For the last step, a size for each change that does not vanish where forces cancel.

        Each joint gets the speed, and the acceleration, with which it alone would have its tree's energy.
        """
        model, data = self._model, self._data
        identity, inverse = np.eye(model.nv), np.zeros((model.nv, model.nv))
        mujoco.mj_solveM(model, data, inverse, identity)
        mass, same_tree = np.linalg.inv(inverse), model.dof_treeid == model.dof_treeid[:, None]

        def spread(rates: np.ndarray) -> np.ndarray:
            return np.sqrt(np.abs(same_tree @ (rates * (mass @ rates)) / np.diag(mass)))

        spin = np.max(same_tree * np.abs(start["qvel"]) * ~self._is_linear, axis=1)
        speed = spread(start["qvel"])
        acceleration = spread(data.qacc) + spread(data.qacc_smooth) + spin * speed
        return _OF_THE_TREE * model.opt.timestep * np.hstack([speed, acceleration, np.abs(start["act"])])
