"""The ARS of sb3-contrib on Gymnasium's HalfCheetah-v5, as a peer in the tables of `results.py`.

    pip install sb3-contrib
    python -m benchmarks.learning.sb3_ars --seeds 3

It has the paper's settings, as in RL Zoo, and a worker process for each core. Its evaluations are taken off
its clock, and jars' are not.
"""

import copy
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import parser_for, records, timing
from benchmarks.harness.timing import Result
from benchmarks.learning import results, results_report

TASK, ENV_ID = "halfcheetah", "HalfCheetah-v5"
THRESHOLD = results_report.THRESHOLDS[TASK][0]
SETTINGS = {"n_delta": 32, "n_top": 4, "learning_rate": 0.02, "delta_std": 0.03}
EVAL_EVERY, EVAL_EPISODES = 2, 3


def make_env() -> Any:
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    return VecNormalize(make_vec_env(ENV_ID), norm_reward=False)


def train(seed: int, iterations: int) -> Result:
    from sb3_contrib import ARS
    from sb3_contrib.common.vec_env import AsyncEval
    from stable_baselines3.common.callbacks import CallbackList
    from stable_baselines3.common.evaluation import evaluate_policy

    env, fresh = make_env(), make_env()
    fresh.training = False
    model = ARS("LinearPolicy", env, seed=seed, device="cpu", **SETTINGS)

    def score(episodes: int, start: int) -> float:
        fresh.obs_rms = copy.deepcopy(env.obs_rms)
        fresh.seed(start)
        return float(evaluate_policy(model, fresh, episodes)[0])

    workers = AsyncEval([make_env] * len(timing.cores()), model.policy)
    workers.seed(100 * seed)
    workers.get_obs_rms()  # Waits for the workers to start.
    callback: CallbackList = model._setup_learn(1, [])[1]
    lines, seconds = [], 0.0
    for iteration in range(1, iterations + 1):
        began = time.perf_counter()
        # `learn` would close the workers after each call.
        model._do_one_update(callback, workers)
        seconds += time.perf_counter() - began
        if iteration % EVAL_EVERY == 0:
            episodes = 2 * SETTINGS["n_delta"] * iteration
            line = {"episodes": episodes, "env_steps": model.num_timesteps, "seconds": seconds}
            lines.append(line | {"eval_return": score(EVAL_EPISODES, iteration)})
            print(f"seed {seed}: {lines[-1]['eval_return']:.0f} after {seconds:.0f} s", flush=True)
            if lines[-1]["eval_return"] >= THRESHOLD:
                break
    workers.close()
    final = round(score(results.SCORED_EPISODES, 10_000), 1)
    return results.summary(lines, (THRESHOLD,)) | {"gymnasium": final}


def main() -> None:
    parser = parser_for("learning.sb3_ars", __doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--iterations", type=int, default=80, help="give up after this many")
    parser.add_argument("--out", type=Path, default=records.FOLDER)
    options = parser.parse_args()
    file = options.out / "peers.jsonl"
    for seed in range(options.seeds):
        name = {"task": TASK, "variant": "sb3-contrib", "seed": seed}
        if not records.has(file, name):
            records.put(file, record := name | train(seed, options.iterations))
            print(f"seed {seed}: {record['best']} in {record['total']}", flush=True)


if __name__ == "__main__":
    main()
