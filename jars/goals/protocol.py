"""What a goal environment is.

Its observation is a dictionary of "observation", "achieved_goal" and "desired_goal", and it has the methods
`is_success` and `compute_reward`.
"""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jars._base.types import PyTree
from jars.envs import checker
from jars.envs.environment import Environment
from jars.errors import JarsError

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_KEYS = ("observation", ACHIEVED, DESIRED)


def sparse_reward(success: jax.Array) -> jax.Array:
    """0 at the goal, and -1 anywhere else."""
    return jnp.where(success, jnp.float32(0), jnp.float32(-1))


def is_goal_task(env: Environment) -> bool:
    """Other environments may well have a method of either name."""
    if not (env.is_success and env.compute_reward):
        return False
    observation = env.example_observation()
    return isinstance(observation, Mapping) and DESIRED in observation


def adopt(env: Environment) -> Environment:
    """Checks a goal environment, and makes it report its success rate."""
    goals = check_observation(env)
    for method, function in {"is_success": env.is_success, "compute_reward": env.compute_reward}.items():
        call = f"{method}(achieved, desired)"
        if not callable(function):
            raise JarsError(f"{env.label} is not a goal task: it has no method {call}")
        result = checker.trace(f"{env.label}.{call}", function, *goals)
        if getattr(result, "shape", None) != ():
            raise JarsError(f"{env.label}.{call} must give one number, not {jax.tree.map(jnp.shape, result)}")

    def outcomes(state: Any) -> dict[str, jax.Array]:
        return {"success_rate": env.is_success(state.obs[ACHIEVED], state.obs[DESIRED])}

    return env.replace(outcomes=env.outcomes or outcomes)


def check_observation(env: Environment) -> tuple[PyTree, PyTree]:
    """Refuses an observation that is not a goal task's, and returns the shapes of the two goals."""
    name, observation = env.label, env.example_observation()
    if missing := [key for key in _KEYS if not isinstance(observation, Mapping) or key not in observation]:
        raise JarsError(f"a goal task observes a dictionary, and that of {name} has no {', '.join(missing)}")
    goals = observation[ACHIEVED], observation[DESIRED]
    achieved, desired = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", goal) for goal in goals)
    if achieved != desired:
        raise JarsError(f"{name}: {ACHIEVED} is {achieved} and {DESIRED} is {desired}; they must be alike")
    return goals
