"""The functions of `mujoco.mjx`, on the native physics. Under `jax.vmap` a step is a lane kernel."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.errors import JarsError, check_count
from jars.kernels import one_lane
from jars.physics import dynamics, exchange
from jars.physics.data import Data
from jars.physics.model import naming, sensor_table, simplify

_INPUTS = (*exchange.STATE, "ctrl", *exchange.APPLIED, *exchange.SHORTFALLS)


@jax.tree_util.register_static
class Model:
    """A model from `put_model`, with the attributes of its `mujoco.MjModel`.

    Its numbers are constants of the kernel. So it passes through `jit` and `vmap` like MJX's, but holds no
    arrays to map over, and each new one compiles anew.
    """

    def __init__(self, model: mujoco.MjModel, ways: str | Sequence[str] = ()) -> None:
        self._model, self._ways = copy.copy(model), ways
        self._constants = self._read()
        self._names = naming.Names(model, sensor_table.unsupported(model))
        self._kernel = functools.cache(self._compile)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._model, name)
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            with jax.ensure_compile_time_eval():
                return jnp.asarray(value, jnp.float32)
        return copy.copy(value)

    def replace(self, **changes: Any) -> "Model":
        """A model with these fields changed."""
        return self.tree_replace(changes)

    def tree_replace(self, changes: dict[str, Any]) -> "Model":
        """A model with fields such as "geom_friction" or "opt.timestep" changed, and no others."""
        model = copy.copy(self._model)
        for path, value in changes.items():
            *owners, name = path.split(".")
            owner = functools.reduce(getattr, owners, model)
            if isinstance(value, jax.core.Tracer) or np.shape(value) != np.shape(getattr(owner, name)):
                raise JarsError(
                    f"a model's {path} is a constant, so it takes one concrete value of its own shape; "
                    "to vary a model between worlds, use jars.make(task, randomize=...)"
                )
            setattr(owner, name, np.asarray(value))
        return type(self)(model, self._ways)

    def _read(self) -> Any:
        return simplify.read(self._model, self._ways)

    def _compile(self, steps: int) -> Callable[[Data], Data]:
        return jax.jit(one_lane(lambda data: dynamics.advance(self._constants, data, data.ctrl, steps)))


def put_model(
    m: mujoco.MjModel, device: Any = None, impl: Any = None, *, simplify: str | Sequence[str] = (), **_: Any
) -> Model:
    """Takes a compiled model, or raises a `JarsError` that names all of it that is not simulated.

    `simplify` is as for `jars.make`. MJX's other arguments mean nothing here, and are ignored.
    """
    if not isinstance(m, mujoco.MjModel):
        raise JarsError(f"put_model takes a mujoco.MjModel, not a {type(m).__name__}")
    return Model(m, simplify)


def make_data(m: Model | mujoco.MjModel, device: Any = None, impl: Any = None, **_: Any) -> Data:
    """The state after `mj_resetData`. Derived fields are zero until `forward` or `step`."""
    return put_data(m, mujoco.MjData(_compiled(m)), device)


def put_data(
    m: Model | mujoco.MjModel, d: mujoco.MjData, device: Any = None, impl: Any = None, **_: Any
) -> Data:
    """The state of a `mujoco.MjData`."""
    model = _compiled(m)
    if np.any(d.eq_active != model.eq_active0):
        raise JarsError("an equality cannot be switched in a state: set the model's eq_active0")
    names = m._names if isinstance(m, Model) else naming.Names(model, sensor_table.unsupported(model))
    data = dynamics.without_unknown(model, exchange.read(d, exchange.GIVEN + exchange.APPLIED))
    return jax.device_put(naming.named(data, names), device)


def get_data(m: Model | mujoco.MjModel, d: Data) -> mujoco.MjData | list[mujoco.MjData]:
    """A `mujoco.MjData` with this state, as for rendering, or a list of them for a batch."""
    d = jax.device_get(d)
    if d.qpos.ndim > 1:
        return [get_data(m, jax.tree.map(lambda x, i=i: x[i], d)) for i in range(len(d.qpos))]  # type: ignore[misc]
    data = mujoco.MjData(model := _compiled(m))
    names = (*exchange.GIVEN, *exchange.APPLIED, "remainder")
    fields = {name: x for name in names if (x := getattr(d, name)) is not None}
    # MuJoCo fills in what jars does not keep, such as lights and cameras.
    exchange.write(data, fields)
    mujoco.mj_forward(model, data)
    exchange.write(data, fields | {name: getattr(d, name) for name in ("ximat", "geom_xpos", "geom_xmat")})
    return data


def forward(m: Model, d: Data) -> Data:
    """As `mj_forward`: works out every derived field, and leaves the state as it is."""
    return _run(m, d, 0)


def step(m: Model, d: Data, nstep: int = 1) -> Data:
    """As `mj_step`. Several steps in one call are faster, for derived fields are then worked out once."""
    check_count("nstep", nstep)
    return _run(m, d, nstep)


def _run(model: Model, data: Data, steps: int) -> Data:
    if not isinstance(model, Model) or not isinstance(data, Data):
        raise JarsError("give a model from jars.physics.put_model, and a state from make_data or put_data")
    blank = exchange.read(mujoco.MjData(model._model), exchange.GIVEN + exchange.APPLIED)
    data = data._replace(remainder=0 * blank.remainder) if data.remainder is None else data
    inputs = {name: jnp.asarray(getattr(data, name), jnp.float32) for name in _INPUTS}
    for name, value in inputs.items():
        if value.shape != (shape := getattr(blank, name).shape):
            hint = "; for a batch, use jax.vmap" * (value.ndim > len(shape))
            raise JarsError(f"data.{name} has shape {value.shape}, and this model takes {shape}{hint}")
    return naming.named(model._kernel(steps)(Data(**dict.fromkeys(Data._fields) | inputs)), model._names)  # type: ignore[arg-type]


def _compiled(model: Model | mujoco.MjModel) -> mujoco.MjModel:
    return model._model if isinstance(model, Model) else model
