"""Checks what a user gives to one of Gymnasium's tasks, by the annotations of the task's factory."""

import dataclasses
import inspect
import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jars.envs.robot.task import Task
from jars.errors import JarsError, check_count, unknown, warn

# `gymnasium.make` takes these too. They change no observation or reward.
_FOR_SHOW = (
    *("render_mode", "width", "height", "camera_id", "camera_name", "default_camera_config"),
    *("max_geom", "visual_options"),
)
_LIMIT = "max_episode_steps"


def call(factory: Callable[..., Task], task: str, typed: Mapping[str, Any]) -> Task:
    """The task with these arguments, or an error that names the one that is wrong."""
    parameters = inspect.signature(factory).parameters
    for name in typed:
        if name not in (*parameters, _LIMIT, "disable_env_checker", *_FOR_SHOW):
            raise JarsError(f"{task}: {unknown('task option', name, [*parameters, _LIMIT])}")
    if shown := [name for name in _FOR_SHOW if typed.get(name) is not None]:
        warn(f"jars draws its own videos, and has no use for {', '.join(shown)}")
    made = factory(**{name: _read(parameters[name], x) for name, x in typed.items() if name in parameters})
    if typed.get(_LIMIT) is None:
        return made
    check_count(_LIMIT, typed[_LIMIT])
    return dataclasses.replace(made, horizon=int(typed[_LIMIT]))


def _read(parameter: inspect.Parameter, value: Any) -> Any:
    name, kind = parameter.name, parameter.annotation
    value = value.tolist() if hasattr(value, "tolist") and np.ndim(value) < 2 else value
    if kind is float:
        least = 0 if name == "reset_noise_scale" else -math.inf
        if _is_number(value) and math.isfinite(value) and least <= value and abs(value) < 3e38:
            return float(value)
        wanted = "a finite number" + " of at least 0" * (not least)
    elif kind is bool:
        if isinstance(value, int) and value in (0, 1):
            return bool(value)
        wanted = "true or false"
    elif kind is str:
        if isinstance(value, str | os.PathLike):
            return os.fspath(value)
        wanted = "the path of a model"
    elif kind == tuple[float, float]:
        pair = tuple(value) if isinstance(value, tuple | list) else ()
        if len(pair) == 2 and all(map(_is_number, pair)) and pair[0] <= pair[1]:
            return tuple(map(float, pair))
        wanted = "two numbers, [low, high]"
    else:
        if not (isinstance(value, str) and kind is not int):
            check_count(name, value, least=int(kind is int))
        return value
    raise JarsError(f"{name} must be {wanted}, not {value!r}")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
