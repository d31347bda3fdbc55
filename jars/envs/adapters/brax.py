"""Brax's own environments, on its own pipelines."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jars.envs import foreign
from jars.envs.environment import Env, Environment, as_environment
from jars.envs.robot import models
from jars.errors import JarsError, among
from jars.physics.model import versions

# The survival bonus, where ARS would otherwise learn to stand still.
_REWARD_SHIFTS = {"hopper": 1.0, "walker2d": 1.0, "ant": 1.0, "humanoid": 5.0}
_HORIZONS = {"reacher": 50, "pusher": 100}


def make(name: str, physics: str, options: Mapping[str, Any]) -> Environment:
    """Brax's environment of this name on one of its pipelines, with a horizon and a reward shift."""
    if versions.MIXES_BY_OPTIONS:
        # Brax reads `geom_solmix` as it loads a model.
        raise JarsError("Brax's own environments fail on this version of MuJoCo; pip install 'mujoco<4'")
    with foreign.hushed(), models.quiet():
        from brax import envs

        name = among("Brax environment", name, envs._envs)
        try:
            env = envs.get_environment(name, backend=physics)
        except ValueError as error:
            raise JarsError(f"Brax cannot run {name} on {physics} physics: {error}") from None
    if name == "swimmer":
        _check_fluid(env, name)
    return as_environment(
        env,
        horizon=_HORIZONS.get(name, 1000),
        reward_shift=_REWARD_SHIFTS.get(name, 0.0),
        # The generalized pipeline unrolls to over a million operations a step, and MJX is no smaller.
        use_lanes=physics in ("spring", "positional"),
    )


def _check_fluid(env: Env, name: str) -> None:
    """Brax 0.14's fluid forces pass an argument that JAX has removed."""
    try:
        jax.eval_shape(
            lambda: env.step(env.reset(jax.random.PRNGKey(0)), np.zeros(env.action_size, np.float32))
        )
    except TypeError as error:
        raise JarsError(f"Brax's {name} fails on this version of JAX ({error}); use native physics") from None
