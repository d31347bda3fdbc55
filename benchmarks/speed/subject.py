"""One generation of ARS on a task or a model, written so that it also runs with the jars of commit 994bd48.

As a script it builds one, prints the seconds to its first result, and runs it again for each line of input.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import jars

HORIZON, DIRECTIONS, SECONDS_A_STEP = 100, 32, 0.02
# A gait costs more than lying still, so members are drawn around a trained one, and near enough to stay up.
NOISE = {"hopper": 0.003, "walker2d": 0.003, "humanoid": 0.002, "ant": 0.025}


def at_home(model: mujoco.MjModel) -> mujoco.MjData:
    """In its first keyframe, if it has one."""
    data = mujoco.MjData(model)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    return data


def task_of(model: mujoco.MjModel) -> jars.Task:
    """Two seconds from the keyframe, with control at 50 Hz."""
    home = np.float32(at_home(model).qpos)
    return jars.Task(
        model=model,
        observation=lambda data: jnp.append(data.qpos - home, 0.1 * data.qvel),
        reward=lambda before, action, after: after.qvel[0],
        start=lambda key, qpos, qvel: (home, qvel),
        frame_skip=max(round(SECONDS_A_STEP / model.opt.timestep), 1),
        horizon=HORIZON,
    )


def around_the_keyframe(model: mujoco.MjModel) -> tuple[Any, Any]:
    """A search and its first state, whose policy gives the keyframe's controls."""
    strategy = jars.ars(num_directions=DIRECTIONS)
    search = jars.policy_search(jars.make(task_of(model)), jars.linear(bias=True), strategy)
    state = search.init(jax.random.key(0))
    output_map = search.policy(state).controller.output_map
    state.params["bias"] = jnp.float32(output_map.outputs_for(at_home(model).ctrl))
    return search, state


def around_a_policy(task: str, path: str, options: dict[str, Any]) -> tuple[Any, Any]:
    """A search and its first state, with 256 members around the policy in a file."""
    start, strategy = jars.load(path), jars.ars(num_directions=128, noise_std=NOISE.get(task, 0.01))
    clip = start.controller.observation_clip
    search = jars.policy_search(jars.make(task, **options), start, strategy, observation_clip=clip)
    return search, search.init(jax.random.key(0), start)


def built(name: str, *rest: Any) -> tuple[Any, Any]:
    """`name` is an .mjb file, or a task with a policy's path and the task's options."""
    return (
        around_a_policy(name, *rest) if rest else around_the_keyframe(mujoco.MjModel.from_binary_path(name))
    )


def generation(search: Any, state: Any) -> Callable[[], int]:
    """Runs the same generation each time, and returns its steps."""
    step = jax.jit(search.step)
    return lambda: int(step(state)[1].env_steps)


if __name__ == "__main__":
    began = time.perf_counter()
    run = generation(*built(*json.loads(sys.argv[1])))
    run()
    print(time.perf_counter() - began, flush=True)
    for _ in sys.stdin:
        print(run(), flush=True)
