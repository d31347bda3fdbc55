"""One generation of ARS on a task or a model, written so that it also runs with the jars of commit 994bd48.

As a script it builds one, prints the seconds to its first result, and runs it again for each line of input.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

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


class Subject(NamedTuple):
    strategy: Any
    search: Any
    state: Any

    def generation(self) -> Callable[[], int]:
        """Runs the same generation each time, and returns its steps."""
        step = jax.jit(self.search.step)
        return lambda: int(step(self.state)[1].env_steps)

    def member(self, index: int) -> Callable[[np.ndarray], np.ndarray]:
        """The policy of one member of such a generation."""
        members, _ = self.strategy.ask(jax.random.key(1), self.state.learner, np.array([index]))
        learner = self.state.learner._replace(params=jax.tree.map(lambda x: x[0], members))
        return self.search.policy(self.state._replace(learner=learner))


def around_the_keyframe(model: mujoco.MjModel, **settings: Any) -> Subject:
    """64 members around a policy that gives the keyframe's controls."""
    strategy = jars.ars(num_directions=DIRECTIONS, noise_std=0.03)
    env = jars.make(task_of(model), physics="native")
    # Versions scale a first generation's observations differently, and would so play other motions.
    search = jars.policy_search(
        env, jars.linear(bias=True), strategy, normalize=False, strict=True, **settings
    )
    state = search.init(jax.random.key(0))
    output_map = search.policy(state).controller.output_map
    state.params["bias"] = jnp.float32(output_map.outputs_for(at_home(model).ctrl))
    return Subject(strategy, search, state)


def around_a_policy(task: str, path: str) -> Subject:
    """256 members around the policy in a file."""
    start, strategy = jars.load(path), jars.ars(num_directions=128, noise_std=NOISE.get(task, 0.03))
    policy, clip = start.controller.policy, start.controller.observation_clip
    search = jars.policy_search(jars.make(task), policy, strategy, observation_clip=clip)
    return Subject(strategy, search, search.init(jax.random.key(0), start))


def built(task: str | None, path: str) -> Subject:
    """For a task the file is a policy, and with none it is a model."""
    if task:
        return around_a_policy(task, path)
    # Commit 994bd48 always works in raw units. In others, the same noise would move a robot far more.
    settings = {"raw_units": True} if hasattr(jars, "auto") else {}
    return around_the_keyframe(mujoco.MjModel.from_xml_path(path), **settings)


if __name__ == "__main__":
    began = time.perf_counter()
    run = built(*json.loads(sys.argv[1])).generation()
    run()
    print(time.perf_counter() - began, flush=True)
    for _ in sys.stdin:
        print(run(), flush=True)
