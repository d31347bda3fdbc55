"""Finds a hopper's masses and friction from a recorded motion.

The recording comes from MuJoCo itself, on a robot that differs from its model file. A guess is judged by how
well it predicts each recorded state from the one before.
"""

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np

import jars

# Factors on the file's numbers. The first body is the world.
TRUTH = {"mass": np.array([1.0, 1.3, 0.8, 1.15, 0.7]), "friction": 0.4}
model = jars.make("hopper", randomize={"mass": (0.5, 2), "friction": (0.2, 2)})


def record(steps: int) -> list[np.ndarray]:
    """Positions, velocities, actions, and the velocities that followed."""
    robot, random, rows = gymnasium.make("Hopper-v5").unwrapped, np.random.default_rng(0), []
    robot.model.body_mass *= TRUTH["mass"]
    robot.model.body_inertia *= TRUTH["mass"][:, None]
    robot.model.geom_friction *= TRUTH["friction"]
    mujoco.mj_setConst(robot.model, robot.data)
    robot.reset(seed=0)
    for _ in range(steps):
        before = robot.data.qpos.copy(), robot.data.qvel.copy(), random.uniform(-0.5, 0.5, 3)
        robot.step(before[2])
        rows.append([*before, robot.data.qvel.copy()])
    return [np.float32(column) for column in zip(*rows, strict=True)]


def factors(guess: jax.Array) -> dict[str, jax.Array]:
    return {"mass": jnp.exp(jnp.append(0.0, guess[:-1])), "friction": jnp.exp(guess[-1])}


def miss(
    guess: jax.Array, qpos: jax.Array, qvel: jax.Array, action: jax.Array, after: jax.Array
) -> jax.Array:
    state = model.step(model.state_at(qpos, qvel, variation=factors(guess)), action)
    return jnp.abs(state.pipeline_state.qvel - after).mean()


if __name__ == "__main__":
    motion = record(256)
    found = jars.maximize(
        lambda guess: -jax.vmap(miss, (None, 0, 0, 0, 0))(guess, *motion).mean(),
        jnp.zeros(5),
        jars.strategies.cma_es(population_size=16, noise_std=0.2),
    )
    guess = factors(found.params)
    for name, truth in TRUTH.items():
        print(f"{name}: found {np.round(guess[name], 3)}, in truth {truth}")
    print(f"largest error: {max(np.abs(guess[name] - TRUTH[name]).max() for name in TRUTH):.4f}")
