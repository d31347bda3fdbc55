"""Counts episodes that diverge under random full-scale actions: uniform ones, and ones at their bounds.

python -m benchmarks.fidelity.stability [TASK ...]
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jars
from benchmarks.harness import parser_for
from jars import names
from jars.kernels import lanes

EPISODES = 1000


def episode(env: Any, key: jax.Array, at_bounds: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Its length, and its highest joint speed, which is NaN if anything was."""
    reach = np.float32(env.action_space.high)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, steps, fastest = carry
        action = jax.random.uniform(jax.random.fold_in(key, steps), reach.shape, minval=-1)
        state = env.step(state, reach * jnp.where(at_bounds, jnp.sign(action), action))
        finite = jnp.isfinite(state.obs).all() & jnp.isfinite(state.reward)
        speed = jnp.where(finite, jnp.abs(state.pipeline_state.qvel).max(), jnp.nan)
        return state, steps + 1, jnp.maximum(fastest, speed)

    return jax.lax.while_loop(
        lambda c: (c[1] < env.horizon) & (c[0].done == 0), step, (env.reset(key), 0, 0.0)
    )[1:]


def main() -> None:
    parser = parser_for("fidelity.stability", __doc__)
    parser.add_argument("tasks", nargs="*", default=names.GYMNASIUM_TASKS, metavar="TASK")
    tasks = parser.parse_args().tasks
    print("| Task | Episodes | Steps | With NaN | Highest joint speed |\n|---|--:|--:|--:|--:|")
    for task in tasks:
        run = jax.jit(lanes(functools.partial(episode, jars.make(task)), strict=True))
        steps, fastest = run(jax.random.split(jax.random.key(0), EPISODES), np.arange(EPISODES) % 2 == 0)
        print(
            f"| {task} | {EPISODES} | {steps.sum()} | {np.isnan(fastest).sum()} | {np.nanmax(fastest):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
