"""The three physics engines that run a `Task`, behind one interface."""

import copy
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.envs.robot import models
from jars.errors import JarsError
from jars.physics import dynamics, sensor_table, support
from jars.physics.data import Data
from jars.physics.model import Model

_MUJOCOS = [name for name in Data._fields if name != "unsolved"]
_OF_PLACE = (
    "framepos",
    "subtreecom",
    "rangefinder",
    "camprojection",
    "insidesite",
    "geomdist",
    "geomnormal",
    "geomfromto",
)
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
    if dynamics.needs_float64(constants) or constants.bodies.mocap.size:
        step = functools.partial(dynamics.step, constants, steps=steps)
        return Engine(functools.partial(dynamics.forward, constants), step)
    # One simulator traces its stages once for both functions.
    simulator = dynamics.Simulator(constants)
    return Engine(simulator.forward, functools.partial(simulator.step, steps=steps))


def mjx(mj_model: mujoco.MjModel, steps: int) -> Engine:
    """MJX as an engine. Newton's method stands in for PGS, which MJX lacks."""
    if wrong := support.wrong_in_mjx(mj_model):
        raise JarsError(
            f"MJX is not known to simulate {', '.join(wrong)} as MuJoCo does; use --physics mujoco"
        )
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

        data = Data(*(field(name).astype(jnp.float32) for name in _MUJOCOS))._replace(unsolved=jnp.float32(0))
        return data._replace(sensordata=None) if lacking_sensors("mjx", mj_model) else data

    def written(**fields: jax.Array) -> Any:
        # In JAX's 64-bit mode MJX computes in float64.
        return blank.replace(**{name: x.astype(blank.qpos.dtype) for name, x in fields.items()})

    def forward(qpos: jax.Array, qvel: jax.Array) -> Data:
        return read(mjx.forward(model, written(qpos=qpos, qvel=qvel)))

    def step(data: Data, ctrl: jax.Array) -> Data:
        start = written(**_state(data), ctrl=ctrl)
        end, _ = jax.lax.scan(lambda now, _: (mjx.step(model, now), None), start, length=steps)
        return read(mjx.rne_postconstraint(model, end))

    return Engine(forward, step)


def host(model: mujoco.MjModel, steps: int) -> Engine:
    """MuJoCo C, through one callback for a whole batch. Between steps the state is held in float32."""
    if (
        model.actuator_delay.any()
        or model.npluginstate
        or model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP
    ):
        raise JarsError(
            "a jars.Task does not carry the state of actuator delays, plugins or sleep between steps"
        )
    layout = shapes_of_data(model)
    shapes = {name: field.shape for name, field in layout._asdict().items() if name in _MUJOCOS}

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
            return Data(**results, unsolved=np.zeros(batch, np.float32))  # type: ignore[arg-type]

        return jax.pure_callback(run, layout, inputs, vmap_method="broadcast_all")

    def advance(data: mujoco.MjData) -> None:
        mujoco.mj_step(model, data, nstep=steps)
        mujoco.mj_rnePostConstraint(model, data)

    return Engine(
        lambda qpos, qvel: on_host(lambda data: mujoco.mj_forward(model, data), qpos=qpos, qvel=qvel),
        lambda data, ctrl: on_host(advance, **_state(data), ctrl=ctrl),
    )


def shapes_of_data(model: mujoco.MjModel) -> Data:
    """The shape and the type of each field that an engine gives."""
    blank = mujoco.MjData(model)
    shapes = {name: getattr(blank, name).shape for name in _MUJOCOS}
    shapes |= {"xmat": (model.nbody, 3, 3), "site_xmat": (model.nsite, 3, 3), "unsolved": ()}
    return Data(**{name: jax.ShapeDtypeStruct(shape, np.float32) for name, shape in shapes.items()})  # type: ignore[arg-type]


def lacking_sensors(physics: str, model: mujoco.MjModel, *, travels: bool = False) -> list[str]:
    """The sensors that keep an engine from giving `sensordata`."""
    kinds = sensor_table.kinds(model)
    if physics == "mujoco":
        # Neither the time nor a sensor's past is carried between steps.
        lacking = ["clock"] * ("clock" in kinds) + sensor_table.with_history(model)
    else:
        is_rk4 = model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
        lacking = sensor_table.unsupported(model) + ["any under RK4"] * bool(
            physics == "mjx" and kinds and is_rk4
        )
    return lacking + [f"{kind} with travel" for kind in _OF_PLACE if travels and kind in kinds]


def _state(data: Data) -> dict[str, jax.Array]:
    return {
        name: getattr(data, name)
        for name in ("qpos", "qvel", "act", "mocap_pos", "mocap_quat", "qacc_warmstart")
    }
