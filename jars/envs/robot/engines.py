"""The three physics engines that run a `Task`, behind one interface."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco

from jars.envs import foreign
from jars.envs.robot import models
from jars.envs.robot.host import Host
from jars.errors import JarsError
from jars.physics import dynamics, exchange
from jars.physics.data import Data
from jars.physics.model import pairs, sensor_table, support
from jars.physics.model.reader import Model
from jars.physics.randomize import Variation
from jars.physics.sensing import contact_sensors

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


class Engine(NamedTuple):
    """A physics engine for one model, as two JAX functions of one world."""

    forward: Callable[[jax.Array, jax.Array], Data]  # (qpos, qvel): like mj_forward, with no control
    step: Callable[[Data, jax.Array], Data]  # (data, ctrl): `steps` of mj_step, and mj_rnePostConstraint


def native(constants: Model, steps: int) -> Engine:
    """The engine of `jars.physics`, which holds a control for `steps` physics steps."""
    if dynamics.needs_float64(constants) or constants.bodies.mocap.size:
        step = functools.partial(dynamics.advance, constants, steps=steps)
        return Engine(functools.partial(dynamics.forward, constants), step)
    # One simulator traces its stages once for both functions.
    simulator = dynamics.Simulator(constants)
    return Engine(simulator.forward, functools.partial(simulator.step, steps=steps))


def mjx(mj_model: mujoco.MjModel, steps: int) -> Engine:
    """MJX as an engine. Newton's method stands in for PGS, which MJX lacks."""
    if wrong := support.wrong_in_mjx(mj_model) + pairs.wrong_in_mjx(mj_model):
        raise JarsError(
            f"MJX is not known to simulate {', '.join(wrong)} as MuJoCo does; use --physics mujoco"
        )
    with foreign.hushed(), models.quiet():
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

        fields = {name: field(name).astype(jnp.float32) for name in exchange.GIVEN}
        return Data(**fields, **dict.fromkeys(exchange.SHORTFALLS, jnp.float32(0)))

    def written(**fields: jax.Array) -> Any:
        # In JAX's 64-bit mode MJX computes in float64.
        return blank.replace(**{name: x.astype(blank.qpos.dtype) for name, x in fields.items()})

    def forward(qpos: jax.Array, qvel: jax.Array) -> Data:
        return read(mjx.forward(model, written(qpos=qpos, qvel=qvel)))

    def step(data: Data, ctrl: jax.Array) -> Data:
        start = written(**_state(data._replace(remainder=None)), ctrl=ctrl)
        end, _ = jax.lax.scan(lambda now, _: (mjx.step(model, now), None), start, length=steps)
        return read(mjx.rne_postconstraint(model, end))

    return Engine(forward, step)


def on_mujoco(host: Host, steps: int, variation: Variation | None = None) -> Engine:
    """MuJoCo C, holding a control for `steps` physics steps."""
    return Engine(
        lambda qpos, qvel: host.run({"qpos": qpos, "qvel": qvel}, 0, variation),
        lambda data, ctrl: host.run(_state(data) | {"ctrl": ctrl}, steps, variation),
    )


def lacking_sensors(physics: str, model: mujoco.MjModel, *, travels: bool = False) -> dict[int, str]:
    """The sensors that an engine cannot compute, each with the name of what it lacks."""
    # A sensor's past is not carried between steps.
    lacking = sensor_table.with_history(model) if physics == "mujoco" else sensor_table.unsupported(model)
    if physics == "mjx":
        lacking = sensor_table.wrong_in_mjx(model) | lacking
    for index, kind in enumerate(sensor_table.kinds(model) if travels else ()):
        if kind in _OF_PLACE or (kind == "contact" and "pos" in contact_sensors.read(model, index).fields):
            lacking[index] = f"{kind} with travel"
    return lacking


def _state(data: Data) -> dict[str, jax.Array]:
    return {name: x for name in exchange.STATE if (x := getattr(data, name)) is not None}
