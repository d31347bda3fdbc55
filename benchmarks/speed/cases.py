"""Measurements of jars itself. All time whole training generations, and count only steps before an end."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jars
from benchmarks.harness import in_gymnasium, timing
from benchmarks.harness.timing import Result
from benchmarks.speed import replay
from benchmarks.speed.start import first_generation
from benchmarks.speed.subject import NOISE, Subject

POPULATION = 512

# Networks have no pretrained gait, and train first.
_WARM_UP = 30


class Generation:
    """One generation of training after a warm-up, to be run again and again."""

    def __init__(
        self,
        env: Any,
        task: str,
        population: int = POPULATION,
        policy: Any = None,
        start: Any = None,
        rank: int | None = None,
        **options: Any,
    ) -> None:
        noise_std = NOISE.get(task, 0.03) if start else 0.03
        self.strategy = jars.ars(
            num_directions=population // 2, num_top=population // 4, noise_std=noise_std, rank=rank
        )
        self.search = jars.policy_search(env, policy or jars.linear(), self.strategy, **options)
        self.state = self.search.init(jax.random.key(0), start)
        self.step, self.compile_seconds = timing.compiled(self.search.step, self.state)

    def warmed_up(self, generations: int) -> "Generation":
        for _ in range(generations):
            self.state, _ = self.step(self.state)
        return self

    def __call__(self) -> int:
        return int(jax.block_until_ready(self.step(self.state))[1].env_steps)


def against_mujoco(task: str, hidden: list[int] | None, rank: int | None, other_python: str | None) -> Result:
    """Around the pretrained policy, or else around a network with these `hidden` layers."""
    env = jars.make(task)
    if hidden:
        generation = Generation(env, task, policy=jars.mlp(hidden), rank=rank, strict=True).warmed_up(
            _WARM_UP
        )
    else:
        start = jars.load(f"pretrained:{task}")
        own = {"policy": start, "observation_clip": start.controller.observation_clip}
        generation = Generation(env, task, start=start, strict=True, **own)
    subject = Subject(generation.strategy, generation.search, generation.state)
    recording = replay.record(in_gymnasium.make(task), map(subject.member, range(POPULATION)))
    info = generation.step(generation.state)[1]
    result = timing.compare(generation, replay.here(recording))
    if other_python:
        with replay.elsewhere(recording, other_python) as other:
            result["other_ratio"] = timing.compare(generation, other)["ratio"]
    return result | {
        "compile_seconds": generation.compile_seconds,
        "episode_length": float(info.lengths.mean()),
        "replayed_length": recording.steps / len(recording.episodes),
        "mean_return": float(info.returns.mean()),
    }


def a_million_parameters() -> Result:
    """Rank 1, with 1,024 members."""
    options: dict[str, Any] = {"policy": jars.mlp((1000, 1000)), "rank": 1, "horizon": 100, "strict": True}
    generation = Generation(jars.make("halfcheetah"), "halfcheetah", 1024, **options).warmed_up(2)
    return _with_memory(generation)


def _running_cheetah(population: int = POPULATION, env: Any = None, **options: Any) -> Generation:
    """The same trained policy at the centre of a population of any size."""
    trained = Generation(jars.make("halfcheetah"), "halfcheetah", 128).warmed_up(60)
    generation = Generation(env or jars.make("halfcheetah"), "halfcheetah", population, **options)
    generation.state = trained.state
    return generation


def at_population(population: int, horizon: int = 1000) -> Result:
    return _with_memory(_running_cheetah(population, horizon=horizon))


def _with_memory(generation: Generation) -> Result:
    speed = timing.measure(generation, 3)
    peak = timing.peak_bytes() / 2**20
    device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) / 2**20
    return {"speed": speed, "peak_megabytes": peak, "device_megabytes": device}


def against_a_tenth(population: int) -> Result:
    return timing.compare(_running_cheetah(population), _running_cheetah(population // 10), 3)


def on_threads(count: int) -> Result:
    """Against one thread, and whether the two give the same bits."""
    generations = []
    for threads in count, 1:
        os.environ["JARS_THREADS"] = str(threads)
        jax.clear_caches()
        generations.append(_running_cheetah())
    many, one = (jax.tree.leaves(generation.step(generation.state)) for generation in generations)
    return timing.compare(*generations, 9) | {"same_bits": all(map(np.array_equal, many, one))}


def beside_another(folder: str, runs: int) -> Result:
    """Measures once that many processes are ready in `folder`."""
    generation = _running_cheetah()
    Path(folder, str(os.getpid())).touch()
    deadline = time.monotonic() + 120
    while len(os.listdir(folder)) < runs and time.monotonic() < deadline:
        time.sleep(0.01)
    return {"speed": timing.measure(generation)}


class _EndsAtRandom:
    """Ends each episode after 20 to 1,000 steps."""

    def __init__(self, env: Any) -> None:
        self.env, self.action_size = env, env.action_size

    def reset(self, key: jax.Array) -> Any:
        key, length_key = jax.random.split(key)
        return self.env.reset(key).replace(info={"left": jax.random.randint(length_key, (), 20, 1001)})

    def step(self, state: Any, action: jax.Array) -> Any:
        left = state.info["left"] - 1
        return self.env.step(state, action).replace(info={"left": left}, done=jnp.float32(left == 0))


def early_endings() -> Result:
    return timing.compare(_running_cheetah(env=_EndsAtRandom(jars.make("halfcheetah"))), _running_cheetah())


def brax_lanes(name: str, physics: str) -> Result:
    generation = Generation(jars.make(f"brax:{name}", physics=physics), name, horizon=100, strict=True)
    return {"speed": timing.measure(generation, 3), "compile_seconds": generation.compile_seconds}


def start_up(task: str, *settings: str) -> Result:
    """Seconds from the command to its first logged generation, with an empty cache and then a full one."""

    def once(folder: Path, *flags: str) -> float:
        return first_generation(folder, task, *settings, *flags)[0]

    with tempfile.TemporaryDirectory() as root:
        cold, kernels = once(Path(root, "cold")), Path(root, "cache", "kernels")
        compiled = len(list(kernels.glob("*")))
        warm = once(Path(root, "warm"), "--seed", "5")
        changed = once(Path(root, "changed"), "--step-size", "0.011", "--noise-std", "0.012")
        new_kernels = len(list(kernels.glob("*"))) - compiled
        return {"cold": cold, "warm": warm, "changed": changed, "new_kernels": new_kernels}
