"""What the PPO and SAC of SBX, which is Stable-Baselines3 in JAX, reach in some minutes on MuJoCo.

    pip install sbx-rl
    python -m benchmarks.learning.gradient_methods --minutes 3

Each method has the same cores to itself, for the same time, in a new process with nothing cached. Its clock
includes compilation. They have RL Zoo's settings, and their imports and evaluations are taken off their
clock.
"""

import copy
import itertools
import statistics
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import in_gymnasium, parser_for, records, timing
from benchmarks.harness.timing import Result
from benchmarks.learning import results, results_report

FILE = "gradient_methods.jsonl"
TASKS, METHODS = ("halfcheetah", "hopper", "ant"), ("PPO", "SAC")
EVALUATIONS, EVAL_EPISODES = 12, 3

# Those of rl_zoo3 2.9.2 for the v4 tasks. Its PPO has the defaults on Ant, and its SAC on every task.
_PPO_NAMES = (
    "n_steps batch_size n_epochs gamma gae_lambda learning_rate ent_coef clip_range max_grad_norm vf_coef"
)
_PPO = {
    "halfcheetah": (512, 64, 20, 0.98, 0.92, 2.0633e-5, 0.000401762, 0.1, 0.8, 0.58096),
    "hopper": (512, 32, 5, 0.999, 0.99, 9.80828e-5, 0.00229519, 0.2, 0.7, 0.835671),
}


def theirs(task: str, method: str, seed: int, seconds: float) -> Result:
    import flax.linen as nn
    import numpy as np
    import sbx
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    began, paused, curve, kept = time.perf_counter(), 0.0, [], []
    env, settings = make_vec_env(in_gymnasium.id_of(task), seed=seed), {"learning_starts": 10_000}
    if method == "PPO":
        settings = dict(zip(_PPO_NAMES.split(), _PPO.get(task, ()), strict=False))
        env = VecNormalize(env, gamma=settings.get("gamma", 0.99))
        if settings:
            sizes = {"pi": [256, 256], "vf": [256, 256]}
            settings["policy_kwargs"] = {"log_std_init": -2, "activation_fn": nn.relu, "net_arch": sizes}
    model = getattr(sbx, method)("MlpPolicy", env, seed=seed, **settings)

    class Actor:
        initial_state = tuple

        def step(self, memory: Any, observation: np.ndarray) -> tuple[Any, np.ndarray]:
            seen = env.normalize_obs(observation) if method == "PPO" else observation
            return memory, model.predict(seen, deterministic=True)[0]

    def goes_on(*_: Any) -> bool:
        nonlocal paused
        if (now := time.perf_counter() - began - paused) >= seconds * (len(curve) + 1) / EVALUATIONS:
            # As with jars, the score is that of the best evaluated policy, in other episodes.
            scores = in_gymnasium.returns(task, Actor(), EVAL_EPISODES, first_seed=EVAL_EPISODES * len(curve))
            if all(scores.mean() > point[2] for point in curve):
                kept[:] = model.policy.actor_state, copy.deepcopy(getattr(env, "obs_rms", None))
            curve.append([now, model.num_timesteps, scores.mean()])
            paused = time.perf_counter() - began - now
        return now < seconds

    model.learn(10**9, callback=goes_on)
    model.policy.actor_state, env.obs_rms = kept
    return _result(curve, in_gymnasium.returns(task, Actor(), results.SCORED_EPISODES).mean())


def _result(curve: list[list[float]], final: float) -> Result:
    points = [[round(seconds, 1), int(steps), round(float(score))] for seconds, steps, score in curve]
    return {"gymnasium": round(float(final), 1), "curve": points}


def table(folder: Path) -> str:
    """Each figure is the median of the seeds."""
    rows = []
    for (task, method), seeds in results_report.groups(folder / FILE).items():
        ends = [[*record["curve"][-1][:2], record["gymnasium"]] for record in seeds]
        medians = map(statistics.median, zip(*ends, strict=True))
        rows.append([task, method, *map(results_report.figure, medians)])
    return "\n".join(results_report.table(["Task", "Method", "Seconds", "Steps", "Score"], rows))


def main() -> None:
    parser = parser_for("learning.gradient_methods", __doc__)
    parser.add_argument("--tasks", nargs="*", default=TASKS, choices=TASKS)
    parser.add_argument("--methods", nargs="*", default=METHODS, choices=METHODS)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--out", type=Path, default=records.FOLDER)
    options = parser.parse_args()
    file, seconds = options.out / FILE, 60 * options.minutes
    for seed, task, method in itertools.product(range(options.seeds), options.tasks, options.methods):
        name = {"task": task, "variant": method, "seed": seed, "minutes": options.minutes}
        if records.has(file, name):
            continue
        found = timing.isolated("learning.gradient_methods.theirs", task, method, seed, seconds)
        if "failed" in found:
            raise SystemExit(f"{task}, {method}: {found['failed']}")
        records.put(file, name | found)
        print(f"{task}, {method}, seed {seed}: {found['gymnasium']}", flush=True)
    print(table(options.out))


if __name__ == "__main__":
    main()
