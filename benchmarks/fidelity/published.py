"""Scores the ARS authors' trained policies on each physics: the median return over fresh episodes.

    python -m benchmarks.fidelity.published FOLDER

FOLDER is `trained_policies` in a clone of github.com/modestyachts/ARS (default: $JARS_ARS_POLICIES).
MJX and Brax's generalized pipeline are slow on a CPU: all columns take about an hour on two cores.
"""

import os
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh

import jars
from benchmarks.harness import parser_for, timing
from jars import names
from jars.rollout.batch import rollout_of
from jars.rollout.population import scores_of
from jars.rollout.segment import Behaviour

FILES = {
    "swimmer": "Swimmer-v1/lin_policy_plus.npz",
    "hopper": "Hopper-v1/lin_policy_plus.npz",
    "halfcheetah": "HalfCheetah-v1/lin_policy_plus.npz",
    "walker2d": "Walker2d-v1/gait5_reward_11200.npz",
    "ant": "Ant-v1/lin_policy_plus.npz",
    "humanoid": "Humanoid-v1/policy_reward_11600/lin_policy_plus.npz",
}


def score(folder: Path, task: str, physics: str, episodes: int) -> float | None:
    """None where the policy does not fit, or the physics lacks the task."""
    actor = jars.load(folder / FILES[task])
    try:
        env = jars.make(task if physics in names.BRAX_PHYSICS else f"{task}-v1", physics=physics)
    except jars.JarsError:
        return None
    if env.observation_size != actor.controller.num_features:
        return None
    run = rollout_of(env, actor.controller, strict=physics == "native").episodes
    behaviour = Behaviour(actor.params, actor.scaling)
    on_vmap = not env.use_lanes and physics != "mujoco"
    mesh = Mesh(np.array(jax.devices()), "worlds") if on_vmap else None
    returns, _ = jax.jit(lambda key: scores_of(run, behaviour, key, episodes, 1000, mesh=mesh))(
        jax.random.key(0)
    )
    return float(np.median(returns))


def main() -> None:
    parser = parser_for("fidelity.published", __doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=os.environ.get("JARS_ARS_POLICIES"))
    parser.add_argument("--tasks", nargs="+", default=list(FILES), choices=FILES)
    parser.add_argument(
        "--physics",
        nargs="+",
        default=["native", "mujoco", "mjx", *names.BRAX_PHYSICS],
        choices=names.PHYSICS,
    )
    parser.add_argument("--episodes", type=int, default=64, help="on native physics")
    parser.add_argument("--other-episodes", type=int, default=8, help="on the others")
    options = parser.parse_args()
    if options.folder is None:
        parser.error("name the folder, or set JARS_ARS_POLICIES")
    jax.config.update("jax_num_cpu_devices", len(timing.cores()))
    print(f"| Task | {' | '.join(options.physics)} |\n|---|{'--:|' * len(options.physics)}")
    for task in options.tasks:
        scores = (
            score(
                options.folder,
                task,
                physics,
                options.episodes if physics == "native" else options.other_episodes,
            )
            for physics in options.physics
        )
        print(f"| {task} | {' | '.join('' if x is None else f'{x:.0f}' for x in scores)} |", flush=True)


if __name__ == "__main__":
    main()
