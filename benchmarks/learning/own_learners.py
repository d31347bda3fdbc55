"""Other libraries' PPO on jars' physics and on a usual simulator: seconds to a score, with the same settings.

    pip install stable-baselines3 rsl-rl-lib
    python -m benchmarks.learning.own_learners [--task halfcheetah --score 3000 --seconds 300]

The learners are those of examples/with_*.py. The clock includes compilation, and stops during evaluations.
"""

import contextlib
import runpy
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import jars
from benchmarks.harness import ROOT, in_gymnasium, parser_for, timing
from benchmarks.harness.timing import Result

WORLDS, EPISODES = 256, 64
# rsl_rl's own simulators need a GPU.
USUAL = {"sb3": "Gymnasium", "rsl_rl": "MuJoCo C's threads", "brax": "MJX"}


class _EnoughError(Exception):
    pass


def mean_return(envs: Any, policy: Callable[..., Any]) -> float:
    """Of each world's first episode."""
    seen, totals, running = envs.reset(seed=1000)[0], np.zeros(envs.num_envs), np.ones(envs.num_envs, bool)
    while running.any():
        actions = np.clip(policy(np.float32(seen)), envs.action_space.low, envs.action_space.high)
        seen, rewards, terminated, truncated, _ = envs.step(actions)
        totals += rewards * running
        running &= ~(terminated | truncated)
    return float(totals.mean())


def _environment(library: str, task: str, is_usual: bool) -> Any:
    if library == "brax":
        return jars.make(task, physics="mjx" if is_usual else "native")
    if library == "rsl_rl":
        from jars.vector import rsl_rl

        return rsl_rl.VecEnv(task, WORLDS, seed=0, physics="mujoco" if is_usual else "native")
    from stable_baselines3.common.env_util import make_vec_env

    from jars.vector import sb3

    return make_vec_env(lambda: in_gymnasium.make(task), WORLDS) if is_usual else sb3.VecEnv(task, WORLDS)


def trained(library: str, task: str, is_usual: bool, score: float, seconds: float) -> Result:
    judge, train = (
        jars.vector_env(task, EPISODES),
        runpy.run_path(str(ROOT / f"examples/with_{library}.py"))["train"],
    )
    found, began = {"seconds": 0.0}, time.perf_counter()

    def report(policy: Callable[..., Any]) -> None:
        nonlocal began
        found["seconds"] += time.perf_counter() - began
        found["in_jars"] = mean_return(judge, policy)
        if found["in_jars"] >= score or found["seconds"] >= seconds:
            real = gymnasium.vector.SyncVectorEnv([lambda: in_gymnasium.make(task)] * EPISODES)
            found["in_gymnasium"] = mean_return(real, policy)
            raise _EnoughError
        began = time.perf_counter()

    with contextlib.suppress(_EnoughError):
        train(_environment(library, task, is_usual), 1000, report)
    return found


def main() -> None:
    parser = parser_for("learning.own_learners", __doc__)
    parser.add_argument("--task", default="halfcheetah")
    parser.add_argument("--score", type=float, default=3000)
    parser.add_argument("--seconds", type=float, default=300, help="after which a run gives up")
    parser.add_argument("--libraries", nargs="+", choices=USUAL, default=list(USUAL))
    options = parser.parse_args()
    print("| Library | Simulator | Seconds | Return on jars | Return in Gymnasium |\n|---|---|--:|--:|--:|")
    for library in options.libraries:
        for is_usual in False, True:
            arguments = library, options.task, is_usual, options.score, options.seconds
            found = timing.isolated("learning.own_learners.trained", *arguments)
            numbers = found.get("failed") or " | ".join(f"{x:,.0f}" for x in found.values())
            print(f"| {library} | {USUAL[library] if is_usual else 'jars'} | {numbers} |", flush=True)


if __name__ == "__main__":
    main()
