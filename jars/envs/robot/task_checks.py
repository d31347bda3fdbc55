"""Traces each function of a `Task` alone, so that a fault is told by its name."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jars._base.types import PyTree
from jars.envs import checker
from jars.envs.robot import host
from jars.errors import JarsError
from jars.physics import dynamics, exchange
from jars.physics.data import Data
from jars.physics.model import naming

_OF_A_STEP = "before, action, after"
_ARGUMENTS = {
    "start": "key, qpos, qvel",
    "control": "data, action",
    "reward": _OF_A_STEP,
    "next_state": _OF_A_STEP,
}


def check(
    task: Any, model: mujoco.MjModel, physics: str, names: naming.Names, rest: tuple[np.ndarray, ...]
) -> tuple[int, PyTree]:
    """Returns the observation's size, and the shapes and types of the task's own state."""
    data, key = host.shapes_of_data(model), jax.random.PRNGKey(0)
    data = naming.named(dynamics.without_unknown(model, data) if physics == "native" else data, names)
    data, action = data._replace(key=key), jax.ShapeDtypeStruct((task.action_size or model.nu,), np.float32)

    def trace(name: str, *examples: PyTree) -> PyTree:
        return _trace(task, name, examples, rest if name == "start" else (), physics, names)

    start = trace("start", key)
    if not isinstance(start, tuple | list) or len(start) != 2:
        raise JarsError("the task's start(key, qpos, qvel) must return the pair (qpos, qvel)")
    if task.initial_state:
        first = trace("initial_state", data)
        data = data._replace(state=jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), first))
    if task.next_state:
        _check_same_state(data.state, trace("next_state", data, action, data))
    observation = trace("observation", data)
    if task.observed_position and getattr(observation, "ndim", None) != 1:
        raise JarsError("with an observed_position, the task's observation(data) must be a vector")
    if not (size := sum(leaf.size for leaf in jax.tree.leaves(observation))):
        raise JarsError("the task's observation(data) is empty, so a policy has nothing to act on")
    _check_number("reward", trace("reward", data, action, data))
    _check_number("done", trace("done", data))
    for name, examples, length in (("control", (data, action), model.nu), ("push", (data,), model.nv)):
        if getattr(task, name) and (shape := getattr(trace(name, *examples), "shape", None)) != (length,):
            found = "no array" if shape is None else f"shape {shape}"
            raise JarsError(f"the task's {name} gives {found}, and this model takes shape ({length},)")
    if task.mocap:
        if not model.nmocap or task.travel:
            raise JarsError('a task with mocap(data) needs a <body mocap="true"> in its model, and no travel')
        if (shape := getattr(trace("mocap", data), "shape", None)) not in (
            (model.nmocap, 3),
            (model.nmocap, 7),
        ):
            raise JarsError(
                f"the task's mocap gives shape {shape}, and this model takes ({model.nmocap}, 3 or 7)"
            )
    if task.outcomes:
        checker.check_outcomes("the task's outcomes(data)", trace("outcomes", data))
    if task.privileged:
        trace("privileged", data)
    return size, data.state


def _trace(task: Any, name: str, examples: tuple, fixed: tuple, physics: str, names: naming.Names) -> PyTree:
    call, function = f"the task's {name}({_ARGUMENTS.get(name, 'data')})", getattr(task, name)
    lacking = dict.fromkeys(names.lacking.values())
    if not callable(function):
        raise JarsError(f"{call} must be a function, not a {type(function).__name__}")
    try:
        result = checker.trace(call, function, *examples, fixed=fixed)
        if lacking and None in jax.tree.leaves(result, is_leaf=lambda x: x is None):
            raise JarsError(f"{call} gives None")
        return result
    except JarsError as error:
        if isinstance(error.__cause__, AttributeError) and isinstance(error.__cause__.obj, Data):
            given = ", ".join((*exchange.GIVEN, "state", "key"))
            raise JarsError(f"{error}; data has only {given}") from error.__cause__
        if lacking:
            raise JarsError(
                f"{error}; note that data.sensordata is None, because {physics} physics lacks these sensors: "
                f"{', '.join(lacking)}. Read the others as data.sensor(NAME).data"
            ) from error.__cause__
        raise


def _check_number(name: str, result: Any) -> None:
    if not hasattr(result, "shape"):
        raise JarsError(f"the task's {name} must be one number, and is a {type(result).__name__}")
    if result.size != 1:
        raise JarsError(f"the task's {name} must be one number, and has shape {result.shape}")


def _check_same_state(first: PyTree, later: PyTree) -> None:
    if (old := jax.tree.structure(first)) != (new := jax.tree.structure(later)):  # type: ignore[operator]
        raise JarsError(f"the task's next_state gives {new}, and its initial_state {old}")
    for (path, before), after in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(later), strict=True):
        # A fraction must not be cut off because the state began as a whole number.
        kinds = [jnp.issubdtype(x.dtype, jnp.floating) + 2 * (x.dtype != bool) for x in (before, after)]
        if before.shape != after.shape or kinds[1] > kinds[0]:
            raise JarsError(
                f"the task's state{jax.tree_util.keystr(path)} starts as {before.dtype}{list(before.shape)}, "
                f"and next_state makes it {after.dtype}{list(after.shape)}"
            )
