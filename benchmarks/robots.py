"""For each model file: whether native physics takes it, how well it agrees with MuJoCo C, and how fast it is.

    python benchmarks/robots.py [--speed] FILE...

It prints the rows of a Markdown table. The speed is that of whole generations of ARS around the first
keyframe, against `mujoco.rollout` replaying such a population's controls with the model's solver settings.
"""

import argparse
import functools
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import mujoco.rollout
import numpy as np

import jars
from jars import rollout, variables
from jars.envs.robot import models
from jars.runs import agreement

HORIZON, DIRECTIONS, SECONDS_A_STEP = 200, 32, 0.02


def seconds(function: Callable[[], object]) -> float:
    """The least of five tries."""
    times = []
    for _ in range(5):
        began = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - began)
    return min(times)


def speed(model: mujoco.MjModel) -> str:
    """The seconds to a first generation, control steps a second, and their ratio to MuJoCo's."""
    data, skip = mujoco.MjData(model), max(round(SECONDS_A_STEP / model.opt.timestep), 1)
    mujoco.mj_resetDataKeyframe(model, data, 0 if model.nkey else -1)
    home, began = np.float32(data.qpos), time.perf_counter()
    task = jars.Task(
        model=model,
        observation=lambda data: jnp.append(data.qpos - home, 0.1 * data.qvel),
        reward=lambda before, action, after: after.qvel[0],
        start=lambda key, qpos, qvel: (home, qvel),
        frame_skip=skip,
        horizon=HORIZON,
    )
    env, strategy = jars.make(task), jars.ars(num_directions=DIRECTIONS)
    search = jars.policy_search(env, jars.linear(bias=True), strategy, strict=True)
    state, step = search.init(jax.random.key(0)), jax.jit(search.step)
    actor = search.policy(state)
    state.params["bias"] = jnp.float32(actor.controller.output_map.outputs_for(data.ctrl))
    steps = int(step(state)[1].env_steps)
    start = time.perf_counter() - began

    members = strategy.ask(jax.random.key(1), state.strategy)[0]
    record = functools.partial(rollout.record_episode, env, actor.controller, HORIZON)
    played = jax.jit(jax.vmap(record, (0, None, None)))(members, actor.scaling, jax.random.PRNGKey(0))
    controls = np.repeat(np.float64(played.recording.actions), skip, axis=1)
    first = np.zeros(mujoco.mj_stateSize(model, kind := mujoco.mjtState.mjSTATE_FULLPHYSICS))
    mujoco.mj_getState(model, data, first, kind)
    copies = [mujoco.MjData(model) for _ in range(variables.cores())]
    with models.quiet():
        theirs = (
            2 * DIRECTIONS * HORIZON / seconds(lambda: mujoco.rollout.rollout(model, copies, first, controls))
        )
    ours = steps / seconds(lambda: step(state))
    return f"{start:.0f} | {ours:,.0f} | {ours / theirs:.0f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    for path in arguments.files:
        name = "/".join(part for part in path.with_suffix("").parts[-3:] if part != "xmls")
        try:
            found = agreement.measure(model := models.load(path))
        except jars.JarsError as error:
            print(
                f"| {name} | {str(error).partition('; use')[0].removeprefix('native physics ')} |", flush=True
            )
            continue
        sensed = "" if found.sensor_errors is None else f"{np.sort(found.sensor_errors)[-6]:.0e}"
        row = f"| {name} | {model.nv} | float{32 << found.in_float64} | {found.typical:.0e} | {sensed} |"
        print(f"{row} {speed(model)} |" if arguments.speed else row, flush=True)


if __name__ == "__main__":
    main()
