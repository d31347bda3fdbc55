"""The three physics engines that run a `Task`, behind one interface."""

import copy
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.robot import models
from jars.errors import JarsError
from jars.physics import dynamics
from jars.physics.data import Data
from jars.physics.model import Model

_BLOW_UPS = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")
]
# MuJoCo has one warning handler for the whole process.
_one_at_a_time = threading.Lock()


class Engine(NamedTuple):
    """A physics engine for one model, as two JAX functions of one world."""

    forward: Callable[[jax.Array, jax.Array], Data]  # (qpos, qvel): like mj_forward, with no control
    step: Callable[[Data, jax.Array], Data]  # (data, ctrl): `steps` of mj_step, and mj_rnePostConstraint


def native(constants: Model, steps: int) -> Engine:
    """The engine of `jars.physics`, which holds a control for `steps` physics steps."""
    simulator = dynamics.Simulator(constants)
    return Engine(simulator.forward, lambda data, ctrl: simulator.step(data, ctrl, steps))


def mjx(mj_model: mujoco.MjModel, steps: int) -> Engine:
    """MJX as an engine. Newton's method stands in for PGS, which MJX lacks."""
    _refuse_hidden_state(mj_model)
    with models.quiet():
        from mujoco import mjx

        if mj_model.opt.solver == mujoco.mjtSolver.mjSOL_PGS:
            mj_model = copy.copy(mj_model)
            mj_model.opt.solver = mujoco.mjtSolver.mjSOL_NEWTON
        try:
            model, blank = mjx.put_model(mj_model, impl="jax"), mjx.make_data(mj_model, impl="jax")
        except NotImplementedError as error:
            raise JarsError(f"MJX cannot run this model ({error}); use --physics mujoco") from None

    def read(data: Any) -> Data:
        def field(name: str) -> jax.Array:
            return getattr(data if name in data.__dataclass_fields__ else data._impl, name)

        return Data(*(field(name).astype(jnp.float32) for name in Data._fields))

    def written(**fields: jax.Array) -> Any:
        # In JAX's 64-bit mode MJX computes in float64.
        return blank.replace(**{name: x.astype(blank.qpos.dtype) for name, x in fields.items()})

    def forward(qpos: jax.Array, qvel: jax.Array) -> Data:
        return read(mjx.forward(model, written(qpos=qpos, qvel=qvel)))

    def step(data: Data, ctrl: jax.Array) -> Data:
        start = written(qpos=data.qpos, qvel=data.qvel, qacc_warmstart=data.qacc_warmstart, ctrl=ctrl)
        end, _ = jax.lax.scan(lambda now, _: (mjx.step(model, now), None), start, length=steps)
        return read(mjx.rne_postconstraint(model, end))

    return Engine(forward, step)


def host(model: mujoco.MjModel, steps: int) -> Engine:
    """MuJoCo C, through one callback for a whole batch. Between steps the state is held in float32."""
    _refuse_hidden_state(model)
    layout = shapes_of_data(model)
    shapes = {name: field.shape for name, field in layout._asdict().items()}

    def on_host(advance: Callable[[mujoco.MjData], None], **inputs: jax.Array) -> Data:
        def run(inputs: dict[str, jax.Array]) -> Data:
            arrays = {name: np.asarray(values) for name, values in inputs.items()}
            batch, data = arrays["qpos"].shape[:-1], mujoco.MjData(model)
            results = {name: np.full(batch + shape, np.nan, np.float32) for name, shape in shapes.items()}
            for world in np.ndindex(batch):
                mujoco.mj_resetData(model, data)
                for name, values in arrays.items():
                    getattr(data, name)[:] = values[world]
                with _one_at_a_time, models.no_mujoco_warnings():
                    advance(data)
                # MuJoCo restarts a world that blows up. Here it stays NaN, and counts as diverged.
                if data.warning.number[_BLOW_UPS].any():
                    continue
                for name, values in results.items():
                    values[world] = getattr(data, name).reshape(shapes[name])
            return Data(**results)  # type: ignore[arg-type]

        return jax.pure_callback(run, layout, inputs, vmap_method="broadcast_all")

    def advance(data: mujoco.MjData) -> None:
        mujoco.mj_step(model, data, nstep=steps)
        mujoco.mj_rnePostConstraint(model, data)

    return Engine(
        lambda qpos, qvel: on_host(lambda data: mujoco.mj_forward(model, data), qpos=qpos, qvel=qvel),
        lambda data, ctrl: on_host(
            advance, qpos=data.qpos, qvel=data.qvel, qacc_warmstart=data.qacc_warmstart, ctrl=ctrl
        ),
    )


def shapes_of_data(model: mujoco.MjModel) -> Data:
    """The shape and the type of each field that an engine gives."""
    blank = mujoco.MjData(model)
    shapes = {name: getattr(blank, name).shape for name in Data._fields} | {"xmat": (model.nbody, 3, 3)}
    return Data(**{name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in shapes.items()})  # type: ignore[arg-type]


def _refuse_hidden_state(model: mujoco.MjModel) -> None:
    if model.na or model.actuator_delay.any():
        raise JarsError(
            "a jars.Task carries only qpos and qvel, and this model's actuators have activations or delays"
        )
