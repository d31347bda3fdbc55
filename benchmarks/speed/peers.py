"""Other ways to run the same robots, each with the best settings that we found for it."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from benchmarks.harness import timing
from benchmarks.harness.timing import Result
from jars.envs.robot import models
from jars.kernels import lanes

WORLDS = 512


def _brax(name: str, physics: str) -> Any:
    with models.quiet():
        from brax import envs

        return envs.get_environment(name, backend=physics)


def brax_vmap(name: str, physics: str) -> Result:
    """Bare steps under `vmap`, spread over every device. Ended episodes count, and there is no policy."""
    env, devices = _brax(name, physics), jax.devices()
    mesh, spec = Mesh(np.array(devices), "worlds"), PartitionSpec("worlds")
    worlds, by_kernel = WORLDS // len(devices) * len(devices), physics in ("spring", "positional")
    batch = lanes if by_kernel else jax.vmap
    state = jax.jit(batch(env.reset))(jax.random.split(jax.random.PRNGKey(0), worlds))
    actions = np.random.default_rng(0).uniform(-1, 1, (8, worlds, env.action_size)).astype(np.float32)
    state = jax.device_put(jax.tree.map(np.asarray, state), NamedSharding(mesh, spec))
    actions = [jax.device_put(action, NamedSharding(mesh, spec)) for action in actions]
    spread = jax.shard_map(jax.vmap(env.step), mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    step, compile_seconds = timing.compiled(spread, state, actions[0])
    for action in actions[1:]:
        # MJX has empty arrays, which come back with another sharding.
        state = jax.device_put(step(state, action), NamedSharding(mesh, spec))

    def work() -> int:
        jax.block_until_ready(step(state, actions[0]))
        return worlds

    result = {"speed": timing.measure(work, 3), "compile_seconds": compile_seconds}
    if by_kernel:
        expected = np.asarray(step(state, actions[0]).obs)
        actual = jax.jit(lanes(env.step, strict=True))(*jax.device_get((state, actions[0]))).obs
        # How far one unit of rounding in the state moves `vmap` itself.
        nudged = state.replace(
            pipeline_state=state.pipeline_state.replace(x_i=_nudged(state.pipeline_state.x_i))
        )
        for label, other in {"error": actual, "own_error": step(nudged, actions[0]).obs}.items():
            result[label] = float(
                np.quantile((np.abs(other - expected) / (1 + np.abs(expected))).max(1), 0.99)
            )
    return result


def _nudged(transform: Any) -> Any:
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), transform.pos.shape)
    return transform.replace(pos=transform.pos * (1 + signs * np.finfo(np.float32).eps))


def brax_ars(name: str) -> Result:
    """Brax's own trainer on its quickest pipeline, by its own count of training steps."""
    env, speeds, episode = _brax(name, "spring"), [], 50
    with models.quiet():
        from brax.training.agents.ars import train

    train.train(
        env,
        num_timesteps=4 * WORLDS * episode,
        num_evals=5,
        num_eval_envs=len(jax.devices()),
        episode_length=episode,
        number_of_directions=WORLDS // 2,
        top_directions=WORLDS // 4,
        normalize_observations=True,
        progress_fn=lambda steps, metrics: speeds.append(float(metrics["training/sps"])),
    )
    return {"speed": timing.summary(speeds[1:])}  # the first epoch compiles


def evosax_ars(name: str) -> Result:
    """evosax's ARS, with a linear policy on Brax's quickest pipeline, spread over every device."""
    from evosax.algorithms import ARS

    env, horizon = _brax(name, "spring"), 50
    mesh, spec = Mesh(np.array(jax.devices()), "worlds"), PartitionSpec("worlds")
    weights = jnp.zeros((env.action_size, env.observation_size))
    strategy = ARS(population_size=WORLDS, solution=weights)
    settings = strategy.default_params

    def episode(weights: jax.Array, key: jax.Array) -> jax.Array:
        def step(state: Any, _: None) -> tuple[Any, jax.Array]:
            state = env.step(state, jnp.clip(weights @ state.obs, -1, 1))
            return state, state.reward

        return jax.lax.scan(step, env.reset(key), length=horizon)[1].sum()

    def generation(state: Any, key: jax.Array) -> Any:
        population, state = strategy.ask(key, state, settings)
        spread = jax.shard_map(jax.vmap(episode), mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
        return strategy.tell(
            key, population, -spread(population, jax.random.split(key, WORLDS)), state, settings
        )[0]

    key = jax.random.key(0)
    state = strategy.init(key, weights, settings)
    step, compile_seconds = timing.compiled(generation, state, key)

    def work() -> int:
        jax.block_until_ready(step(state, key))
        return WORLDS * horizon

    return {"speed": timing.measure(work, 3), "compile_seconds": compile_seconds}


def envpool_steps(task_id: str) -> Result:
    """Random actions in its asynchronous mode, which is its fastest, at the best of a few pool sizes."""
    import envpool

    def measure(batch: int) -> Result:
        threads = len(timing.cores())
        pool = envpool.make_gymnasium(
            task_id, num_envs=3 * batch * threads, batch_size=batch * threads, num_threads=threads
        )
        actions = np.random.default_rng(0).uniform(-1, 1, (16, batch * threads, *pool.action_space.shape))
        pool.async_reset()

        def work() -> int:
            for action in actions:
                pool.send(action, pool.recv()[-1]["env_id"])
            return actions.shape[0] * actions.shape[1]

        return timing.measure(work, 3)

    return {"speed": max(map(measure, (4, 32)), key=lambda speed: speed["median"])}


def matrix_products(widths: list[int]) -> Result:
    """NumPy's rate on large float32 products, and the steps a second that it allows a network this wide."""
    size = 2048
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    flops = timing.measure(lambda: 2 * size * (matrix @ matrix).size)["high"]
    return {"flops": flops, "bound": flops / sum(2 * m * n for m, n in itertools.pairwise(widths))}
