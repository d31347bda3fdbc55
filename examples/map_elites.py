"""pyribs' MAP-Elites collects many gaits of HalfCheetah, and jars scores its batches.

A gait's place in the archive is the share of the time for which each foot is low. It needs
`pip install ribs`.
"""

import dataclasses

import jax
import jax.numpy as jnp
from ribs.archives import GridArchive
from ribs.emitters import IsoLineEmitter
from ribs.schedulers import Scheduler

import jars

HORIZON, GENERATIONS = 200, 100


def low_feet(data: "jars.physics.Data") -> jax.Array:
    return jnp.array([data.body("bfoot").xpos[2], data.body("ffoot").xpos[2]]) < 0.25


task = dataclasses.replace(
    jars.make("halfcheetah").task,
    initial_state=lambda data: jnp.zeros(2),
    next_state=lambda before, action, after: before.state + low_feet(after) / HORIZON,
    outcomes=lambda data: {"back": data.state[0], "front": data.state[1]},
)

if __name__ == "__main__":
    env = jars.make(task)
    score = jars.Scorer(env, jars.linear(bias=True), horizon=HORIZON)
    archive = GridArchive(solution_dim=score.start.size, dims=[10, 10], ranges=[(0, 1), (0, 1)], seed=0)
    scheduler = Scheduler(
        archive, [IsoLineEmitter(archive, x0=score.start, iso_sigma=0.03, batch_size=128, seed=0)]
    )
    for _ in range(GENERATIONS):
        returns, outcomes = score(scheduler.ask(), jax.random.key(0))
        scheduler.tell(returns, jnp.column_stack([outcomes["back"], outcomes["front"]]))

    jars.save_video("fastest.gif", score.policy(archive.best_elite["solution"]), env, horizon=60)
    print(f"{len(archive)} of 100 cells hold a gait, and the best return is {archive.stats.obj_max:.0f}")
