"""Gymnasium's environments, which `jars.rollout.host` steps in worker processes."""

import contextlib
import copy
import dataclasses
import functools
import importlib
import inspect
import pickle
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from jars.envs import checker, foreign, task_options, user_code
from jars.envs.adapters import gym_probe, gym_spaces
from jars.envs.environment import Environment, Host
from jars.envs.plain_state import PlainState
from jars.envs.robot import models
from jars.errors import JarsError, among, missing_extra

# A notebook's cells and a script both run as this module, which a worker cannot import.
_MAIN = "__main__"


def make(name: str, physics: str, options: Mapping[str, Any]) -> Environment:
    """The Gymnasium environment with this ID, and these arguments of `gymnasium.make`."""
    # "module:ID" makes Gymnasium import the module, which then registers the ID.
    if ":" not in name:
        unversioned = {spec.name for spec in gymnasium.registry.values()}
        name = among("Gymnasium environment", name, [*gymnasium.registry, *sorted(unversioned)])
    limit = {"max_episode_steps": options.get("max_episode_steps")}
    own = {key: x for key, x in options.items() if key not in (*limit, "disable_env_checker")}
    entry: Any = None
    try:
        with foreign.hushed(), models.quiet():
            entry = _entry_point(name)
            with task_options.passed_to(
                load_env_creator(entry) if isinstance(entry, str) else entry, own
            ) as spelt:
                example = gymnasium.make(name, **spelt, **limit, disable_env_checker=True)
    except JarsError as error:
        raise JarsError(f"gym:{name}: {error}") from None
    except Exception as error:
        if isinstance(error, gymnasium.error.DependencyNotInstalled) and "envs.box2d" in str(entry):
            raise missing_extra(f"gym:{name}", "box2d") from None
        raise JarsError(f"making gym:{name} raised {checker.describe(error)}") from error
    # The spec travels to the workers, so that an ID registered in the user's script works there too.
    with contextlib.closing(example):
        spec = _portable(example.spec) if example.spec else name
        return _described(f"gym:{name}", functools.partial(gymnasium.make, spec), example)


def _entry_point(name: str) -> Any:
    """The class or the function, or its name, that is registered under an ID or any version of it."""
    module, _, name = name.rpartition(":")
    if module:
        importlib.import_module(module)
    versions = [spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name]
    return (max(versions, key=lambda x: x.version or 0) if versions else gymnasium.spec(name)).entry_point


def own_env(example: gymnasium.Env, name: str | None, options: Mapping[str, Any]) -> Environment:
    """A user's own environment. Workers build it by its `name` and options, or with no name get a copy."""
    source: Any = name
    if name is None or name.startswith(f"{_MAIN}:"):
        source = example if name is None else user_code.find(name)
    registered = gymnasium.registry.get(getattr(example.unwrapped.spec, "id", ""))
    spec = registered and _portable(registered)
    specs = [spec] if spec and getattr(spec.entry_point, "__module__", None) == _MAIN else []

    label = name or type(example.unwrapped).__name__
    if isinstance(source, gymnasium.Env):
        with checker.blaming(f"copying {label} for the worker processes"):
            build = functools.partial(
                _build, functools.partial(pickle.loads, cloudpickle.dumps(source)), [], {}
            )
        return _described(label, build, example, is_copied=True)
    with contextlib.closing(example):
        return _described(label, functools.partial(_build, source, specs, options), example)


def _portable(spec: EnvSpec) -> EnvSpec:
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith(f"{_MAIN}:"):
        return dataclasses.replace(spec, entry_point=user_code.find(spec.entry_point))
    return spec


def _build(
    source: Any, specs: list[EnvSpec], options: Mapping[str, Any], render_mode: str | None = None
) -> gymnasium.Env:
    """From a name, a class or a function. `specs` are registrations that it may rely on."""
    for spec in specs:
        gymnasium.registry.setdefault(spec.id, spec)
    env = user_code.find(source) if isinstance(source, str) else source
    if not isinstance(env, gymnasium.Env):
        takes_mode = render_mode and "render_mode" in inspect.signature(env).parameters
        options = {**options, "render_mode": render_mode} if takes_mode else options
        creator = env
        env = user_code.call(creator, getattr(creator, "__name__", "copying the environment"), options)
    if render_mode and env.render_mode != render_mode:
        env.unwrapped.render_mode = render_mode
    return env


def _described(
    name: str, build: Callable[..., gymnasium.Env], example: gymnasium.Env, is_copied: bool = False
) -> Environment:
    """What an example shows of the environments that `build` makes."""
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(example, space, None), gymnasium.Space):
            raise JarsError(f"{name} has no {space}: set it to one of gymnasium.spaces")
    actions = gym_spaces.actions_of(example.action_space)
    classes = gym_spaces.classes_of(example.observation_space)
    gym_spaces.check_precision(name, example)
    gym_probe.check_wrappers(name, example)
    model = getattr(example.unwrapped, "model", None)
    model = copy.copy(model) if isinstance(model, mujoco.MjModel) else None

    seen = gym_probe.trace(example)
    if gym_probe.check_repeats(name, example, seen) and is_copied:
        # Gymnasium's MuJoCo and Box2D environments pickle only their constructor's arguments.
        with models.quiet(), build() as twin:
            if not seen.matches(gym_probe.trace(twin)):
                raise JarsError(
                    f"a copy of this {name} acts differently, and each worker needs one: "
                    "build it in a function, and give that as module:function"
                )

    def reset(key: jax.Array) -> PlainState:
        """An example of a state, for its shapes."""
        return PlainState(
            jax.tree.map(jnp.asarray, seen.observations[0]), jnp.float32(0), jnp.float32(0), key
        )

    def step(state: PlainState, action: jax.Array) -> PlainState:
        raise JarsError(f"{name} is not a JAX function: train it by policy_search, or step Gymnasium's own")

    succeeds = gym_probe.reports_success(example)
    return Environment(
        None,
        name,
        reset,
        step,
        action_size=int(np.prod(example.action_space.shape or ())),
        action_space=actions,
        horizon=gym_probe.horizon(example),
        observation_classes=classes,
        use_lanes=False,
        env_spaces=gym_spaces.env_spaces_of(example),
        host=Host(build, seen.observations, seen.has_mask_apart, succeeds, model, weakref.WeakSet()),
    )
