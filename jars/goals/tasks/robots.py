"""The built-in goal tasks on physics. In each model the last joints place the target."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jars.goals.protocol import ACHIEVED, DESIRED
from jars.goals.task import GoalTask
from jars.physics.data import Data


def make(name: str, physics: str, options: Mapping[str, Any]) -> GoalTask:
    """The task of this name."""
    return {"reach": reach, "push": push}[name]()


def reach() -> GoalTask:
    """Bring an arm's tip within 3 cm of a point in a box of 20 by 50 by 30 cm, and hold it there."""
    low = np.array([-0.5, -1.1, 1.0, 0.25, -0.25, 0.1], np.float32)
    high = np.array([0.5, -0.5, 1.8, 0.45, 0.25, 0.4], np.float32)

    def start(key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        return jax.random.uniform(key, qpos.shape, qpos.dtype, low, high), jnp.asarray(qvel)

    def observation(data: Data) -> dict[str, jax.Array]:
        arm = jnp.concatenate([data.qpos[:3], data.qvel[:3]])
        return {"observation": arm, ACHIEVED: data.site_xpos[0], DESIRED: data.qpos[3:]}

    return _task("reach.xml", 0.03, start=start, observation=observation)


def push() -> GoalTask:
    """Push a puck within 5 cm of a point 10 to 20 cm away. The finger starts on any side of it."""

    def start(key: jax.Array, qpos: np.ndarray, qvel: np.ndarray) -> tuple[jax.Array, jax.Array]:
        puck_key, finger_key, target_key = jax.random.split(key, 3)
        puck = jax.random.uniform(puck_key, (2,), qpos.dtype, -0.05, 0.05)
        finger, target = puck + _in_ring(finger_key, 0.08, 0.15), puck + _in_ring(target_key, 0.1, 0.2)
        return jnp.concatenate([finger, puck, target]), jnp.asarray(qvel)

    def observation(data: Data) -> dict[str, jax.Array]:
        finger, puck, target = data.qpos.reshape(3, 2)
        bodies = jnp.concatenate([finger, puck - finger, data.qvel[:4]])
        return {"observation": bodies, ACHIEVED: puck, DESIRED: target}

    return _task("push.xml", 0.05, start=start, observation=observation)


def _task(file: str, tolerance: float, **functions: Any) -> GoalTask:
    return GoalTask(
        model=Path(__file__).with_name(file),
        is_success=lambda achieved, desired: jnp.sum((achieved - desired) ** 2) < tolerance**2,
        frame_skip=4,
        horizon=50,
        **functions,
    )


def _in_ring(key: jax.Array, inner: float, outer: float) -> jax.Array:
    turn, out = jax.random.uniform(key, (2,), jnp.float32)
    angle = 2 * np.pi * turn
    return (inner + (outer - inner) * out) * jnp.stack([jnp.cos(angle), jnp.sin(angle)])
