"""Puts the native physics, or MuJoCo C, where Playground's code calls MJX.

MJX has several implementations, and a Playground config names one as `impl`. The stand-in for its module adds
two, and passes every other call on. So environments on MJX go on working in the same process.
"""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import jax
import mujoco
from mujoco import mjx
from mujoco_playground._src import mjx_env

from jars.envs.robot.host import Host
from jars.physics import dynamics, exchange, interface
from jars.physics.data import Data


class _Native(interface.Engine):
    impl = types.SimpleNamespace(value="jars")


class _OnHost(interface.Engine):
    impl = types.SimpleNamespace(value="mujoco")

    def read(self) -> Any:
        return Host(self.model)

    def compile(self, steps: int) -> Callable[[Data, dict[str, jax.Array]], Data]:
        def run(data: Data, arrays: dict[str, jax.Array]) -> Data:
            inputs = {name: getattr(data, name) for name in (*exchange.STATE, "ctrl", *exchange.APPLIED)}
            after = dynamics.without_unknown(self.model, self.constants.run(inputs, steps, arrays or None))
            return after.replace(**{name: inputs[name] for name in exchange.APPLIED})

        return jax.jit(run)


_ENGINES = {kind.impl.value: kind for kind in (_Native, _OnHost)}


class _StandIn:
    def __getattr__(self, name: str) -> Any:
        return getattr(mjx, name)

    def put_model(self, m: mujoco.MjModel, *rest: Any, impl: Any = None, **options: Any) -> Any:
        if impl in _ENGINES:
            return interface.Model(_ENGINES[impl](m), {})
        return mjx.put_model(m, *rest, impl=impl, **options)

    def make_data(self, m: Any, *rest: Any, impl: Any = None, **options: Any) -> Any:
        is_ours = impl in _ENGINES or isinstance(m, interface.Model)
        return interface.make_data(m) if is_ours else mjx.make_data(m, *rest, impl=impl, **options)

    def forward(self, m: Any, d: Any) -> Any:
        return (interface if isinstance(m, interface.Model) else mjx).forward(m, d)

    def step(self, m: Any, d: Any) -> Any:
        return (interface if isinstance(m, interface.Model) else mjx).step(m, d)


@functools.cache
def install() -> None:
    """Makes the swap, after which `impl` may be "jars" or "mujoco"."""
    for name, module in list(sys.modules.items()):
        if name.startswith("mujoco_playground.") and vars(module).get("mjx") is mjx:
            vars(module)["mjx"] = _StandIn()
    one_by_one = mjx_env.step

    def step(model: Any, data: Any, action: jax.Array, n_substeps: int = 1) -> Any:
        if isinstance(model, interface.Model):
            return interface.step(model, data.replace(ctrl=action), n_substeps)
        return one_by_one(model, data, action, n_substeps)

    mjx_env.step = step
