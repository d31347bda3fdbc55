"""Success against wall-clock time on Fetch and parking: jars beside Stable-Baselines3's SAC with HER.

    pip install stable-baselines3 gymnasium-robotics highway-env
    python -m benchmarks.learning.hindsight                                  # all that is not yet recorded
    python -m benchmarks.learning.hindsight --tasks fetch_push --methods jars --ship

Each run has the same cores to itself, in a new process with nothing cached, and its clock includes
compilation. jars' clock is that of the whole command. The peer's imports and evaluations are taken off its
clock. It stops at the task's bar, at RL Zoo's steps, or after an hour.
"""

import math
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import gymnasium
from matplotlib.figure import Figure

import jars
from benchmarks.harness import ROOT, in_gymnasium, parser_for, records, timing, training
from benchmarks.harness.timing import Result
from benchmarks.learning import results_report
from jars import names
from jars.files import pretrained

FILE = "hindsight.jsonl"
BARS = {
    "fetch_reach": 0.99,
    "fetch_push": 0.9,
    "fetch_pick_and_place": 0.8,
    "fetch_slide": 0.5,
    "parking": 0.9,
}
SEEDS, SCORED_EPISODES, EVAL_EPISODES = 3, 300, 50

# Those of rl_zoo3 2.9.2. For pushing and parking it has them only under TQC, a variant of SAC.
_ZOO_NAMES = "steps rule layers batch_size gamma learning_rate tau learning_starts"
_ZOO = {
    "fetch_reach": (20_000, "future", [64, 64], 256, 0.95, 1e-3, 0.005, 1000),
    "fetch_push": (1_000_000, "future", [512] * 3, 2048, 0.95, 1e-3, 0.05, 100),
    "parking": (100_000, "episode", [512] * 3, 512, 0.98, 1.5e-3, 0.005, 500),
}


def make(task: str) -> gymnasium.Env:
    if task == "parking":
        # The horizon of jars' config, so that both learn from, and are scored on, the same episodes.
        return gymnasium.make("highway_env:parking-v0", max_episode_steps=100)
    return in_gymnasium.fetch(task)


def ours(task: str, seed: int, folder: Path) -> Result:
    source = ROOT / "configs" / "examples" / "parking.yaml" if task == "parking" else task
    run = training.train(folder, source, f"--seed={seed}", "--overwrite", "--no-report", cold=True)
    # All that was not training counts as if it had come first.
    start = run.seconds - run.lines[-1]["seconds"]
    curve = [[line["seconds"] + start, line["env_steps"], line["success_rate"]] for line in run.evaluations]
    return _result(curve, in_gymnasium.success_rate(make(task), jars.load(folder), SCORED_EPISODES))


def theirs(task: str, seed: int, seconds: float) -> Result:
    from stable_baselines3 import SAC, HerReplayBuffer
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    began, paused, curve, scored = time.perf_counter(), 0.0, [], make(task)
    settings: dict[str, Any] = dict(zip(_ZOO_NAMES.split(), _ZOO[task], strict=True))
    steps, is_normalized = settings.pop("steps"), task == "fetch_reach"
    env = make_vec_env(lambda: make(task), seed=seed)
    env = VecNormalize(env, gamma=settings["gamma"]) if is_normalized else env
    model = SAC(
        "MultiInputPolicy",
        env,
        seed=seed,
        policy_kwargs={"net_arch": settings.pop("layers")},
        replay_buffer_class=HerReplayBuffer,
        replay_buffer_kwargs={"goal_selection_strategy": settings.pop("rule"), "n_sampled_goal": 4},
        **settings,
    )

    class Policy:
        def predict(self, seen: Any, deterministic: bool) -> Any:
            return model.predict(env.normalize_obs(seen) if is_normalized else seen, deterministic=True)

    def goes_on(*_: Any) -> bool:
        nonlocal paused
        now, last = time.perf_counter() - began - paused, curve[-1][0] if curve else 0
        if now >= min(max(1.2 * last, last + 10), seconds) or model.num_timesteps == steps:
            rate = in_gymnasium.success_rate(scored, Policy(), EVAL_EPISODES, EVAL_EPISODES * len(curve))
            curve.append([now, model.num_timesteps, rate])
            paused = time.perf_counter() - began - now
            return rate < BARS[task] and now < seconds
        return True

    model.learn(steps, callback=goes_on)
    return _result(curve, in_gymnasium.success_rate(scored, Policy(), SCORED_EPISODES))


def _result(curve: list[list[float]], final: float) -> Result:
    points = [[round(seconds, 1), int(steps), round(rate, 3)] for seconds, steps, rate in curve]
    return {"success": round(final, 3), "curve": points}


def grouped(folder: Path) -> dict[tuple[str, str], list[Result]]:
    stored = records.read(folder / FILE)
    keys = ((task, method) for task in BARS for method in ("jars", "SB3"))
    return {key: own for key in keys if (own := [x for x in stored if (x["task"], x["variant"]) == key])}


def table(folder: Path) -> str:
    rows = []
    for (task, method), seeds in grouped(folder).items():
        passed = [next((x for x in own["curve"] if x[2] >= BARS[task]), [math.inf] * 2) for own in seeds]
        costs = [*list(zip(*passed, strict=False))[:2], [own["curve"][-1][0] for own in seeds]]
        medians = (results_report.figure(statistics.median(values)) for values in costs)
        rates = ", ".join(f"{100 * own['success']:.1f}" for own in seeds)
        rows.append([task, method, f"{BARS[task]:.0%}", *medians, rates])
    headings = [
        "Task",
        "Method",
        "Bar",
        "Passed at, s",
        "Steps by then",
        "Whole run, s",
        "Success by seed, %",
    ]
    return "\n".join(results_report.table(headings, rows))


def plot(folder: Path) -> None:
    groups = grouped(folder)
    tasks = list(dict.fromkeys(task for task, _ in groups))
    whole = Figure(figsize=(2.4 * len(tasks), 2.6), layout="constrained")
    panels = dict(zip(tasks, whole.subplots(1, len(tasks), sharey=True, squeeze=False)[0], strict=True))
    for (task, method), seeds in groups.items():
        for record in seeds:
            seconds, _, rates = zip(*record["curve"], strict=True)
            label = method if task == tasks[0] and record is seeds[0] else None
            panels[task].semilogx(seconds, rates, color="C0" if method == "jars" else "C1", label=label)
        panels[task].set(title=task, xlim=(10, 4000))
    panels[tasks[0]].legend()
    whole.supxlabel("seconds", fontsize=10)
    whole.supylabel("success", fontsize=10)
    whole.savefig(folder / "hindsight.png", dpi=80)


def main() -> None:
    parser = parser_for("learning.hindsight", __doc__)
    parser.add_argument("--tasks", nargs="*", default=list(BARS), choices=BARS)
    parser.add_argument("--methods", nargs="*", default=["jars", "SB3"], choices=["jars", "SB3"])
    parser.add_argument("--seeds", type=int, default=SEEDS, help="of jars; the peer has one")
    parser.add_argument("--minutes", type=float, default=60, help="the most that the peer gets")
    parser.add_argument("--out", type=Path, default=records.FOLDER)
    parser.add_argument("--work", type=Path, default=Path("runs/hindsight"), help="for the runs' folders")
    parser.add_argument("--ship", action="store_true", help="make seed 0 the package's pretrained policy")
    options = parser.parse_args()
    for task, method in ((task, method) for task in options.tasks for method in options.methods):
        for seed in range(options.seeds if method == "jars" else task in _ZOO):
            name, folder = {"task": task, "variant": method, "seed": seed}, options.work / f"{task}-{seed}"
            if records.has(options.out / FILE, name):
                continue
            if method == "jars":
                found = ours(task, seed, folder)
            else:
                found = timing.isolated("learning.hindsight.theirs", task, seed, 60 * options.minutes)
            if "failed" in found:
                raise SystemExit(f"{task}, {method}: {found['failed']}")
            records.put(options.out / FILE, name | found)
            print(f"{task}, {method}, seed {seed}: {found['success']} at {found['curve'][-1]}", flush=True)
            if options.ship and (method, seed) == ("jars", 0) and task in names.FETCH_TASKS:
                shutil.copyfile(folder / "policy.npz", pretrained.FOLDER / f"{task}.npz")
    print(table(options.out))
    plot(options.out)


if __name__ == "__main__":
    main()
