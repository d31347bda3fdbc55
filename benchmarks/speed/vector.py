"""Steps a second of `jars.vector_env` beside EnvPool, with NumPy actions and resets.

    python -m venv peer && peer/bin/pip install envpool
    python -m benchmarks.speed.vector peer/bin/python

Both take the same random actions, on all the cores, and they take turns.
"""

import inspect
import os
from collections.abc import Callable
from typing import Any

import jars
from benchmarks.harness import parser_for, timing


def stepping(envs: Any, worlds: int) -> Callable[[], int]:
    """The peer's Python runs this function too."""
    import numpy as np

    space = getattr(envs, "single_action_space", envs.action_space)
    actions = np.random.default_rng(0).uniform(space.low, space.high, (101, worlds, *space.shape))
    actions, count = actions.astype(space.dtype), iter(range(10**9))
    envs.reset()

    def work() -> int:
        for _ in range(10):
            envs.step(actions[next(count) % len(actions)])
        return 10 * worlds

    # Until the robots have landed, and their episodes are of all ages.
    for _ in range(10):
        work()
    return work


_PEER = f"""
from __future__ import annotations
import sys, envpool
{inspect.getsource(stepping)}
work = stepping(envpool.make_gymnasium(sys.argv[1], num_envs=int(sys.argv[2])), int(sys.argv[2]))
print("ready", flush=True)
for _ in sys.stdin:
    print(work(), flush=True)
"""


def main() -> None:
    parser = parser_for("speed.vector", __doc__)
    parser.add_argument("python", help="one that has EnvPool")
    parser.add_argument("--tasks", nargs="+", default=["HalfCheetah-v5", "Ant-v5"])
    parser.add_argument("--worlds", type=int, default=1024)
    options = parser.parse_args()
    print("| Task | jars | EnvPool | Ratio |\n|---|--:|--:|--:|")
    for task in options.tasks:
        ours = stepping(jars.vector_env(task, options.worlds), options.worlds)
        command = [os.path.abspath(options.python), "-c", _PEER, task, str(options.worlds)]
        with timing.served(command) as (_, theirs):
            found = {name: x["median"] for name, x in timing.compare(ours, theirs).items()}
        print(
            f"| {task} | {found['ours']:,.0f} | {found['theirs']:,.0f} | {found['ratio']:.0f} |", flush=True
        )


if __name__ == "__main__":
    main()
