"""What a goal environment is."""

import functools
from collections.abc import Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from jars._base.types import Env, PyTree
from jars.envs import checker
from jars.envs.spec import Amended, spec_of
from jars.errors import JarsError

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_KEYS = ("observation", ACHIEVED, DESIRED)


class GoalEnv(Env, Protocol):
    """An `Env` whose `obs` is a dictionary of "observation", "achieved_goal" and "desired_goal".

    Optional attribute:
        ends_on_success: True where reaching the goal ends the episode (else False).
    """

    def is_success(self, achieved: PyTree, desired: PyTree, /) -> jax.Array:
        """Whether what was achieved counts as reaching the desired goal."""

    def compute_reward(self, achieved: PyTree, desired: PyTree, /) -> jax.Array:
        """The part of a step's reward that depends on the goal. `achieved` is from after the step."""


def sparse_reward(success: jax.Array) -> jax.Array:
    """0 at the goal, and -1 anywhere else."""
    return jnp.where(success, jnp.float32(0), jnp.float32(-1))


def outcomes(env: GoalEnv, state: Any) -> dict[str, jax.Array]:
    """An episode succeeds if it ends at its goal."""
    return {"success_rate": env.is_success(state.obs[ACHIEVED], state.obs[DESIRED])}


def is_goal_task(env: Any) -> bool:
    """Other environments may well have a method of either name."""
    spec = spec_of(env)
    if not (spec.is_jax and spec.goal.is_success and spec.goal.compute_reward):
        return False
    observation = _observation_of(env)
    return isinstance(observation, Mapping) and DESIRED in observation


def adopt(env: Any) -> GoalEnv:
    """Checks a goal environment, and makes it report its success rate."""
    check(env)
    return env if spec_of(env).outcomes else Amended(env, outcomes=functools.partial(outcomes, env))


def check_observation(env: Any, name: str) -> tuple[PyTree, PyTree]:
    """Refuses an observation that is not a goal task's, and returns the shapes of the two goals."""
    observation = _observation_of(env)
    if missing := [key for key in _KEYS if not isinstance(observation, Mapping) or key not in observation]:
        raise JarsError(f"a goal task observes a dictionary, and that of {name} has no {', '.join(missing)}")
    goals = observation[ACHIEVED], observation[DESIRED]
    achieved, desired = (jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", goal) for goal in goals)
    if achieved != desired:
        raise JarsError(f"{name}: {ACHIEVED} is {achieved} and {DESIRED} is {desired}; they must be alike")
    return goals


def check(env: Any) -> None:
    """Raises a `JarsError` that names the first part of a goal task that `env` lacks or has wrong."""
    spec = spec_of(env)
    name, goals = spec.name, check_observation(env, spec.name)
    for method, function in {
        "is_success": spec.goal.is_success,
        "compute_reward": spec.goal.compute_reward,
    }.items():
        call = f"{method}(achieved, desired)"
        if not callable(function):
            raise JarsError(f"{name} is not a goal task: it has no method {call}")
        result = checker.trace(f"{name}.{call}", function, *goals)
        if getattr(result, "shape", None) != ():
            raise JarsError(f"{name}.{call} must give one number, not {jax.tree.map(jnp.shape, result)}")


def _observation_of(env: Env) -> PyTree:
    return jax.eval_shape(lambda: env.reset(jax.random.PRNGKey(0)).obs)
