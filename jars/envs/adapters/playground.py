"""MuJoCo Playground's environments, with their own code, on MJX or on the physics of `playground_swap`."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple
from unittest import mock

import jax
import mujoco

from jars.envs import foreign
from jars.envs.environment import Environment, Simulation, as_environment
from jars.envs.robot import models
from jars.envs.robot.task_env import shortfalls
from jars.envs.walking import robots
from jars.errors import JarsError, NotSimulated, among
from jars.physics import interface


class _State(NamedTuple):
    """A state whose observation is only what the robot can sense."""

    inner: Any
    obs: jax.Array
    reward: jax.Array
    done: jax.Array

    @property
    def data(self) -> Any:
        return self.inner.data


def make(name: str, physics: str, options: Mapping[str, Any]) -> Environment:
    """The environment of this name, on "native", "mjx" or "mujoco"."""
    foreign.imported("mujoco_playground", f"playground:{name}", "playground")
    with foreign.hushed(), models.quiet():
        from mujoco_playground import dm_control_suite, registry

        from jars.envs.adapters import playground_swap

        name = among("environment of Playground", name, registry.ALL_ENVS)
        config = registry.get_default_config(name)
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
    return found.replace(
        reset=lambda key: _sensed(env.reset(key)),
        step=lambda state, action: _sensed(env.step(state.inner, action)),
        privileged=_privileged,
        simulation=simulation._replace(look=lambda: env.mj_model),
    )


def _sensed(state: Any) -> _State:
    """The rest of a dictionary is for a critic, and no robot has it."""
    return _State(
        state, state.obs["state"] if isinstance(state.obs, dict) else state.obs, state.reward, state.done
    )


def _privileged(state: _State) -> Any:
    return state.inner.obs.get("privileged_state", ()) if isinstance(state.inner.obs, dict) else ()


def _control(name: str, config: Any) -> Any:
    from mujoco_playground import dm_control_suite

    # Its Reachers compare versions as text, in which 3.17 comes before 3.3.
    with mock.patch.object(mujoco, "__version__", max(mujoco.__version__, "3.3.0")):
        return dm_control_suite.load(name, config)


def _robot(name: str, config: Any) -> Any:
    from mujoco_playground import registry
    from mujoco_playground._src import mjx_env

    folder = robots.menagerie()
    how = "clone github.com/google-deepmind/mujoco_menagerie, and set MENAGERIE_ROOT to that folder"
    # Playground would download it.
    if not folder.is_dir():
        raise JarsError(f"playground:{name} needs its robot's files, and there is no {folder}: {how}")
    try:
        with mock.patch.object(mjx_env, "MENAGERIE_PATH", type(mjx_env.MENAGERIE_PATH)(folder)):
            return registry.load(name, config)
    except JarsError:
        raise
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise JarsError(
            f"playground:{name} does not load from {folder} ({cause}). If files are missing, {how}"
        ) from None
