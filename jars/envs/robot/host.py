"""Runs a batch of worlds in MuJoCo C from within a JAX program, on all the cores."""

import copy
import functools
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter

import jax
import mujoco
import numpy as np

from jars._base import variables
from jars.envs.robot import models
from jars.errors import JarsError
from jars.physics import exchange, fields, randomize
from jars.physics.data import Data
from jars.physics.randomize import Variation

_BLOW_UPS = [
    int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC", "CTRL")
]
# Only MuJoCo's own work runs side by side, so threads pay from this many degrees of freedom times steps.
_WORTH_THREADS = 50

_Arrays = dict[str, np.ndarray]
# A world's own model, by factors or by whole fields.
_Changes = Variation | dict[str, jax.Array] | None


class Host:
    """MuJoCo C, through one callback for a whole batch. Between steps the state is float32 and remainders."""

    def __init__(self, model: mujoco.MjModel) -> None:
        sleeps = model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP
        if model.actuator_delay.any() or model.npluginstate or sleeps:
            raise JarsError(
                "a jars.Task does not carry the state of actuator delays, plugins or sleep between steps"
            )
        self._model, self._layout = model, shapes_of_data(model)
        self._idle: list[_Worker] = []

    def run(self, inputs: dict[str, jax.Array], steps: int, variation: _Changes = None) -> Data:
        """Sets these fields after a reset, and takes some steps, or with none calls `mj_forward`."""
        callback = functools.partial(self._run, steps)
        return jax.pure_callback(callback, self._layout, inputs, variation, vmap_method="broadcast_all")

    def _run(self, steps: int, inputs: dict[str, jax.Array], variation: _Changes) -> Data:
        arrays, variation = jax.tree.map(np.asarray, (inputs, variation))
        batch, given = arrays["qpos"].shape[:-1], exchange.widened(arrays)
        results = {name: np.full(batch + _shape(self._layout, name), np.nan) for name in exchange.GIVEN}
        worlds = iter(list(np.ndindex(batch)))

        def work() -> None:
            try:
                worker = self._idle.pop()
            except IndexError:
                worker = _Worker(self._model)
            worker.run(worlds, steps, given, variation, results)
            self._idle.append(worker)

        is_worth_it = steps * self._model.nv >= _WORTH_THREADS
        helpers = is_worth_it * (min(variables.cores("JARS_THREADS"), math.prod(batch)) - 1)
        with models.quiet(), ThreadPoolExecutor(max(helpers, 1)) as threads:
            helping = [threads.submit(work) for _ in range(helpers)]
            work()
            for each in helping:
                each.result()
        with np.errstate(over="ignore", invalid="ignore"):
            return exchange.narrowed(results)


class _Worker:
    """What one thread needs. MuJoCo's arrays are looked up once, which takes longer than copying them."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model, self._data = model, mujoco.MjData(model)
        names = {*exchange.GIVEN, *exchange.APPLIED} - {"time"}
        self._arrays = {name: getattr(self._data, name) for name in names}

    @functools.cached_property
    def _varied(self) -> mujoco.MjModel:
        return copy.copy(self._model)

    def run(
        self,
        worlds: Iterator[tuple[int, ...]],
        steps: int,
        given: _Arrays,
        variation: _Changes,
        results: _Arrays,
    ) -> None:
        """Takes worlds for as long as other threads have left any."""
        model, data = self._model if variation is None else self._varied, self._data
        inputs, outputs = (
            [(x, self._arrays[name]) for name, x in side.items() if name != "time" and x.size]
            for side in (given, results)
        )
        for world in worlds:
            if isinstance(own_model := variation and jax.tree.map(itemgetter(world), variation), Variation):
                randomize.write(model, self._model, own_model, data)
            elif own_model:
                fields.write(model, self._model, own_model, data)
            mujoco.mj_resetData(model, data)
            data.time = given["time"][world] if "time" in given else 0
            for values, own in inputs:
                own[...] = values[world]
            if steps:
                mujoco.mj_step(model, data, nstep=steps)
                mujoco.mj_rnePostConstraint(model, data)
            else:
                mujoco.mj_forward(model, data)
            # MuJoCo restarts a world that blows up. Here it stays NaN, and counts as diverged.
            if not data.warning.number[_BLOW_UPS].any():
                results["time"][world] = data.time
                for values, own in outputs:
                    values[world] = own


def shapes_of_data(model: mujoco.MjModel) -> Data:
    """The shape and the type of each field that an engine gives."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), exchange.read(mujoco.MjData(model)))


def _shape(layout: Data, name: str) -> tuple[int, ...]:
    """As MuJoCo has it."""
    shape = getattr(layout, name).shape
    return (shape[0], 9) if name.endswith("xmat") else shape
