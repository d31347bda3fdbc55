"""MuJoCo Playground's environments, with their own code, on MJX or on the physics of `playground_swap`."""

import contextlib
import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from unittest import mock

import jax
import mujoco
import numpy as np

from jars.envs import foreign
from jars.envs.environment import Environment, Simulation, as_environment
from jars.envs.robot import models
from jars.envs.robot.task_env import shortfalls
from jars.envs.walking import robots
from jars.errors import JarsError, NotSimulated, among, check_count, unknown
from jars.physics import interface

_RANDOMIZATION = "domain_randomization"


class _State(NamedTuple):
    """A state whose observation is only what the robot can sense."""

    inner: Any
    obs: jax.Array
    reward: jax.Array
    done: jax.Array
    drawn: list[jax.Array]  # this episode's own fields of the model

    @property
    def data(self) -> Any:
        return self.inner.data


def make(name: str, physics: str, options: Mapping[str, Any]) -> Environment:
    """The environment of this name, on "native", "mjx" or "mujoco". Options override its config."""
    foreign.imported("mujoco_playground", f"playground:{name}", "playground")
    with foreign.hushed(), models.quiet():
        from mujoco_playground import dm_control_suite, registry

        from jars.envs.adapters import playground_swap

        name = among("environment of Playground", name, registry.ALL_ENVS)
        config = registry.get_default_config(name)
        _override(name, config, {key: x for key, x in options.items() if key != _RANDOMIZATION})
        check_count("action_repeat", config.get("action_repeat", 1))
        randomizer = _randomizer(name, options.get(_RANDOMIZATION, False))
        # The default is Warp, which is made for NVIDIA's GPUs and sizes its buffers for one population.
        config.impl = {"native": "jars", "mjx": "jax"}.get(physics, physics)
        if physics != "mjx":
            playground_swap.install()
        env = _control(name, config) if name in dm_control_suite.ALL_ENVS else _robot(name, config)
    if physics != "mjx" and not isinstance(env.mjx_model, interface.Model):
        raise NotSimulated(f"the code of {name} chooses its own physics", "--physics mjx")
    simulation = Simulation(env.mj_model, env.dt, physics)
    if physics == "native":
        on_mujoco = functools.partial(make, name, "mujoco", options)
        simulation = simulation._replace(shortfalls=lambda state: shortfalls(state.data), on_mujoco=on_mujoco)
    found = as_environment(
        env,
        horizon=int(config.episode_length),
        use_lanes=physics == "native",
        # Playground leaves this to its training wrapper.
        held_steps=int(config.get("action_repeat", 1)),
        simulation=simulation,
    )
    if name in dm_control_suite.ALL_ENVS:
        return found
    world = _World(env, randomizer)
    simulation = simulation._replace(look=lambda: env.mj_model)
    return found.replace(reset=world.reset, step=world.step, privileged=_privileged, simulation=simulation)


class _World:
    """A robot's environment. With a randomizer, each episode has a model of its own."""

    def __init__(self, env: Any, randomizer: Callable[..., Any] | None) -> None:
        self._env, self._randomizer = env, randomizer

    def reset(self, key: jax.Array) -> _State:
        drawn = []
        if self._randomizer:
            key, own = jax.random.split(key)
            model, axes = self._randomizer(self._env.mjx_model, own[None])
            drawn = jax.tree.leaves(_where_mapped(lambda x: x[0], lambda x: None, axes, model))
        return _sensed(self._with(drawn).reset(key), drawn)

    def step(self, state: _State, action: jax.Array) -> _State:
        return _sensed(self._with(state.drawn).step(state.inner, action), state.drawn)

    def _with(self, drawn: list[jax.Array]) -> Any:
        if not drawn:
            return self._env
        env, (model, axes), left = copy.copy(self._env), self._example, iter(drawn)
        # Playground's own wrapper sets the same attribute.
        env._mjx_model = _where_mapped(lambda x: next(left), lambda x: x, axes, model)
        return env

    @functools.cached_property
    def _example(self) -> tuple[Any, Any]:
        assert self._randomizer
        return self._randomizer(self._env.mjx_model, np.zeros((1, 2), np.uint32))


def _where_mapped(mapped: Callable[..., Any], other: Callable[..., Any], axes: Any, model: Any) -> Any:
    return jax.tree.map(
        lambda axis, x: other(x) if axis is None else mapped(x), axes, model, is_leaf=lambda x: x is None
    )


def _randomizer(name: str, is_wanted: Any) -> Callable[..., Any] | None:
    from mujoco_playground import registry

    if not isinstance(is_wanted, bool):
        raise JarsError(f"{_RANDOMIZATION} must be true or false, not {is_wanted!r}")
    if not is_wanted:
        return None
    if not (found := registry.get_domain_randomizer(name)):
        raise JarsError(f"{_RANDOMIZATION}: Playground has no randomizer for {name}")

    def randomizer(model: Any, keys: jax.Array) -> Any:
        # Some load their robot again, to look up its parts.
        with foreign.hushed(), models.quiet(), _from_menagerie(), jax.ensure_compile_time_eval():
            return found(model, keys)

    return randomizer


def _from_menagerie() -> contextlib.AbstractContextManager[Any]:
    from mujoco_playground._src import mjx_env

    return mock.patch.object(mjx_env, "MENAGERIE_PATH", type(mjx_env.MENAGERIE_PATH)(robots.menagerie()))


def _override(name: str, config: Any, options: Mapping[str, Any]) -> None:
    """Keys may be nested, or joined by dots as in Playground's `config_overrides`."""
    for path, value in options.items():
        key, _, rest = str(path).partition(".")
        if key == "impl":
            raise JarsError(f"{name}: impl is chosen by physics, which is native, mjx or mujoco")
        if key not in config:
            raise JarsError(f"{name}: {unknown('task option', key, config)}")
        value, is_group = {rest: value} if rest else value, hasattr(config[key], "to_dict")
        if is_group and isinstance(value, Mapping):
            _override(f"{name}.{key}", config[key], value)
            continue
        if not _is_like(old := config[key], value):
            wanted = f"a group of {', '.join(old)}" if is_group else f"like {old!r}"
            raise JarsError(f"{name}: {key} must be {wanted}, not {value!r}")
        # Its configs have 0 for a weight that may be 0.5.
        with config.ignore_type():
            config[key] = value


def _is_like(old: Any, new: Any) -> bool:
    kind = next((x for x in (bool, int | float, list | tuple) if isinstance(old, x)), type(old))
    return old is None or (isinstance(new, kind) and isinstance(new, bool) == isinstance(old, bool))


def _sensed(state: Any, drawn: list[jax.Array]) -> _State:
    """The rest of a dictionary is for a critic, and no robot has it."""
    observation = state.obs["state"] if isinstance(state.obs, dict) else state.obs
    return _State(state, observation, state.reward, state.done, drawn)


def _privileged(state: _State) -> Any:
    return state.inner.obs.get("privileged_state", ()) if isinstance(state.inner.obs, dict) else ()


def _control(name: str, config: Any) -> Any:
    from mujoco_playground import dm_control_suite

    # Its Reachers compare versions as text, in which 3.17 comes before 3.3.
    with mock.patch.object(mujoco, "__version__", max(mujoco.__version__, "3.3.0")):
        return dm_control_suite.load(name, config)


def _robot(name: str, config: Any) -> Any:
    from mujoco_playground import registry

    folder = robots.menagerie()
    how = "clone github.com/google-deepmind/mujoco_menagerie, and set MENAGERIE_ROOT to that folder"
    # Playground would download it.
    if not folder.is_dir():
        raise JarsError(f"playground:{name} needs its robot's files, and there is no {folder}: {how}")
    try:
        with _from_menagerie():
            return registry.load(name, config)
    except JarsError:
        raise
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise JarsError(
            f"playground:{name} does not load from {folder} ({cause}). If files are missing, {how}"
        ) from None
