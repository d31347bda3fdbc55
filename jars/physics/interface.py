"""The functions of `mujoco.mjx`, on the native physics. Under `jax.vmap` a step is a lane kernel."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars.errors import JarsError, check_count
from jars.kernels import one_lane
from jars.physics import dynamics, exchange, fields
from jars.physics.collision import table
from jars.physics.data import Data
from jars.physics.model import naming, reader, sensor_table, simplify
from jars.physics.smooth import actuators

_INPUTS = (*exchange.STATE, "ctrl", *exchange.APPLIED, *exchange.SHORTFALLS)


class Engine:
    """A model's constants, and its compiled steps."""

    impl: Any = None  # as MJX names an implementation

    def __init__(self, model: mujoco.MjModel, ways: str | Sequence[str] = ()) -> None:
        self.model, self.ways = copy.copy(model), ways
        self.constants = self.read()
        self.names = _names(self.model)
        self.kernel = functools.cache(self.compile)

    def read(self) -> Any:
        """The model in the form that `compile` needs."""
        return simplify.read(self.model, self.ways)

    def compile(self, steps: int) -> Callable[[Data, dict[str, jax.Array]], Data]:
        """So many steps, from a state and the model's own arrays."""

        def run(data: Data, arrays: dict[str, jax.Array]) -> Data:
            return dynamics.advance(fields.apply(self.constants, self.model, arrays), data, data.ctrl, steps)

        return jax.jit(one_lane(run))


@jax.tree_util.register_pytree_with_keys_class
class Model:
    """A model from `put_model`, with the attributes of its `mujoco.MjModel`.

    Its numbers are constants of the kernel, and each new model compiles anew. A field that `replace` is given
    for a batch of worlds, or as a traced value, becomes an array instead, which `vmap` can map over.
    """

    def __init__(self, engine: Engine, arrays: Mapping[str, Any]) -> None:
        self._engine, self._arrays = engine, dict(sorted(arrays.items()))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._arrays:
            return self._arrays[name]
        if name == "impl" and self._engine.impl:
            return self._engine.impl
        value = getattr(self._engine.model, name)
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            with jax.ensure_compile_time_eval():
                return jnp.asarray(value, jnp.float32)
        return copy.copy(value)

    def tree_flatten_with_keys(self) -> tuple[list[Any], Any]:
        """For JAX."""
        leaves = [(jax.tree_util.GetAttrKey(name), x) for name, x in self._arrays.items()]
        return leaves, (self._engine, tuple(self._arrays))

    @classmethod
    def tree_unflatten(cls, rest: Any, leaves: Sequence[Any]) -> "Model":
        """For JAX."""
        return cls(rest[0], dict(zip(rest[1], leaves, strict=True)))

    def replace(self, **changes: Any) -> "Model":
        """A model with these fields changed."""
        return self.tree_replace(changes)

    def tree_replace(self, changes: dict[str, Any]) -> "Model":
        """A model with fields such as "geom_friction" or "opt.timestep" changed, and no others."""
        engine, model, arrays = self._engine, None, dict(self._arrays)
        for path, value in changes.items():
            *owners, name = path.split(".")
            shape = np.shape(functools.reduce(getattr, path.split("."), engine.model))
            if path in arrays or isinstance(value, jax.core.Tracer) or np.shape(value) != shape:
                arrays[path] = _checked(engine, path, value, shape)
            else:
                model = model or copy.copy(engine.model)
                setattr(functools.reduce(getattr, owners, model), name, np.asarray(value))
        return Model(type(engine)(model, engine.ways) if model else engine, arrays)


def _checked(engine: Engine, name: str, value: Any, shape: tuple[int, ...]) -> Any:
    """A field's arrays for a batch of worlds, or its entry in `in_axes`."""
    if name not in fields.NAMES:
        raise JarsError(
            f"a model's {name} is a constant, so it takes one concrete value of shape {shape}. "
            f"These may differ between worlds: {', '.join(fields.NAMES)}"
        )
    if value is None or type(value) is int:
        return value
    if np.shape(value)[-len(shape) :] != shape:
        raise JarsError(
            f"{name} has shape {np.shape(value)}, and this model takes {shape}, or a batch of that"
        )
    if (
        name == "actuator_gear"
        and not actuators.has_one_gear(actuators.read(engine.model).varying, shape[0]).all()
    ):
        raise JarsError("actuator_gear is a constant where an actuator drives a site, a ball or a free joint")
    return jnp.asarray(value, jnp.float32)


def _names(model: mujoco.MjModel) -> naming.Names:
    @functools.cache
    def compiled() -> Callable[..., Any]:
        return jax.jit(one_lane(functools.partial(table.find, reader.read(model))))

    return naming.Names(model, sensor_table.unsupported(model), lambda *pose: compiled()(*pose))


def put_model(
    m: mujoco.MjModel, device: Any = None, impl: Any = None, *, simplify: str | Sequence[str] = (), **_: Any
) -> Model:
    """Takes a compiled model, or raises a `JarsError` that names all of it that is not simulated.

    `simplify` is as for `jars.make`. MJX's other arguments mean nothing here, and are ignored.
    """
    if not isinstance(m, mujoco.MjModel):
        raise JarsError(f"put_model takes a mujoco.MjModel, not a {type(m).__name__}")
    return Model(Engine(m, simplify), {})


def make_data(m: Model | mujoco.MjModel, device: Any = None, impl: Any = None, **_: Any) -> Data:
    """The state after `mj_resetData`. Derived fields are zero until `forward` or `step`."""
    data = put_data(m, mujoco.MjData(_compiled(m)), device)
    return data._replace(qpos=m.qpos0) if isinstance(m, Model) and "qpos0" in m._arrays else data


def put_data(
    m: Model | mujoco.MjModel, d: mujoco.MjData, device: Any = None, impl: Any = None, **_: Any
) -> Data:
    """The state of a `mujoco.MjData`."""
    model = _compiled(m)
    if np.any(d.eq_active != model.eq_active0):
        raise JarsError("an equality cannot be switched in a state: set the model's eq_active0")
    names = m._engine.names if isinstance(m, Model) else _names(copy.copy(model))
    data = dynamics.without_unknown(model, exchange.read(d, exchange.GIVEN + exchange.APPLIED))
    return jax.device_put(naming.named(data, names), device)


def get_data(m: Model | mujoco.MjModel, d: Data) -> mujoco.MjData | list[mujoco.MjData]:
    """A `mujoco.MjData` with this state, as for rendering, or a list of them for a batch."""
    d = jax.device_get(d)
    if d.qpos.ndim > 1:
        return [get_data(m, jax.tree.map(lambda x, i=i: x[i], d)) for i in range(len(d.qpos))]  # type: ignore[misc]
    data = mujoco.MjData(model := _compiled(m))
    names = (*exchange.GIVEN, *exchange.APPLIED, "remainder")
    kept = {name: x for name in names if (x := getattr(d, name)) is not None}
    # MuJoCo fills in what jars does not keep, such as lights and cameras.
    exchange.write(data, kept)
    mujoco.mj_forward(model, data)
    exchange.write(data, kept | {name: getattr(d, name) for name in ("ximat", "geom_xpos", "geom_xmat")})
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
    engine = model._engine
    for name, value in model._arrays.items():
        if np.shape(value) != getattr(engine.model, name).shape:
            raise JarsError(f"the model's {name} has shape {np.shape(value)}; for a batch, use jax.vmap")
    blank = exchange.read(mujoco.MjData(engine.model), exchange.GIVEN + exchange.APPLIED)
    data = data._replace(remainder=0 * blank.remainder) if data.remainder is None else data
    inputs = {name: jnp.asarray(getattr(data, name), jnp.float32) for name in _INPUTS}
    for name, value in inputs.items():
        if value.shape != (shape := getattr(blank, name).shape):
            hint = "; for a batch, use jax.vmap" * (value.ndim > len(shape))
            raise JarsError(f"data.{name} has shape {value.shape}, and this model takes {shape}{hint}")
    start = Data(**dict.fromkeys(Data._fields) | inputs)  # type: ignore[arg-type]
    return naming.named(engine.kernel(steps)(start, model._arrays), engine.names)


def _compiled(model: Model | mujoco.MjModel) -> mujoco.MjModel:
    return model._engine.model if isinstance(model, Model) else model
