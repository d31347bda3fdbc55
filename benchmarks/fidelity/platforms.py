"""Holds one machine's kernels against another's, which may be emulated.

    python -m benchmarks.fidelity.platforms there.npz     # on the first machine
    python -m benchmarks.fidelity.platforms here.npz --against there.npz

Each task's pretrained policy plays short episodes from the same keys, as one kernel.
"""

import sys
from pathlib import Path

import jax
import numpy as np

import jars
from benchmarks.harness import parser_for
from jars.kernels.cpu import target
from jars.rollout.batch import rollout_of
from jars.rollout.segment import Behaviour

WORLDS, STEPS, TOLERANCE = 37, 5, 1e-3


def played(task: str) -> np.ndarray:
    """Each world's return and mean observation."""
    actor = jars.load(f"pretrained:{task}")
    rollout = rollout_of(jars.make(task), actor.controller, strict=True)
    params = jax.tree.map(lambda x: np.broadcast_to(x, (WORLDS, *x.shape)), actor.params)
    keys, horizons = jax.random.split(jax.random.key(0), WORLDS), np.full(WORLDS, STEPS, np.int32)
    found = jax.jit(rollout.episodes)(Behaviour(params, actor.scaling), keys, horizons)
    return np.column_stack([found.total.value, found.moments.mean])


def main() -> int:
    parser = parser_for("fidelity.platforms", __doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--tasks", nargs="+", default=["halfcheetah", "go1"])
    options, agrees = parser.parse_args(), True
    results = {task: played(task) for task in options.tasks}
    np.savez(options.out, **results)
    print(f"{target.host().triple}, with {target.host().width} lanes")
    for task, ours in results.items() if options.against else ():
        error = np.abs(ours - np.load(options.against)[task]).max() / np.abs(ours).max()
        agrees &= bool(error < TOLERANCE)
        print(f"{task}: the largest difference is {error:.0e} of the largest value")
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
