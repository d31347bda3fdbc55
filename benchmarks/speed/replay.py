"""The main peer: `mujoco.rollout` on all cores, with no policy to run and no reward to compute.

As a script it replays a file of episodes for each line that it reads, so that a Python with another version
of MuJoCo can take turns too. That one needs only MuJoCo, and where it has mjbatch, it replays with that.
"""

import contextlib
import importlib.util
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import mujoco.rollout
import numpy as np

from benchmarks.harness import ROOT, timing

_STATE = mujoco.mjtState.mjSTATE_FULLPHYSICS
# Recording stops at this many steps for each core, with enough episodes to keep all busy.
_STEPS_PER_CORE, _EPISODES_PER_CORE = 2000, 4
# mjbatch's threads meet after each control, so it gets more worlds, for fewer steps.
_COPIES, _STEPS_IN_A_BATCH = 4, 100


class Recording(NamedTuple):
    model_file: str
    episodes: list[tuple[np.ndarray, np.ndarray]]  # a first state, and the control of each physics step
    steps: int  # control steps in all


def state_of(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """The time, and then `qpos`, `qvel` and the rest."""
    state = np.empty(mujoco.mj_stateSize(model, _STATE))
    mujoco.mj_getState(model, data, state, _STATE)
    return state


def record(env: Any, actors: Iterable[Callable[[np.ndarray], np.ndarray]]) -> Recording:
    """Plays policies in a Gymnasium environment, each up to its episode's end."""
    threads, inner, episodes, steps = len(timing.cores()), env.unwrapped, [], 0
    for seed, act in enumerate(actors):
        observation, controls, over = env.reset(seed=seed)[0], [], False
        start = state_of(inner.model, inner.data)
        while not over:
            controls.append(act(observation))
            observation, _, *ends, _ = env.step(controls[-1])
            over = any(ends)
        episodes.append((start[None], np.repeat(np.float64(controls), inner.frame_skip, axis=0)[None]))
        steps += len(controls)
        if steps >= _STEPS_PER_CORE * threads and seed + 1 >= _EPISODES_PER_CORE * threads:
            break
    # One call of `rollout` takes one length, so each episode is a call, and the longest go first.
    return Recording(inner.fullpath, sorted(episodes, key=lambda episode: -episode[1].size), steps)


def here(recording: Recording) -> Callable[[], int]:
    """A function that replays every episode, and returns the steps."""
    model = mujoco.MjModel.from_xml_path(recording.model_file)
    pool, own = ThreadPoolExecutor(len(timing.cores())), threading.local()

    def play(episode: tuple[np.ndarray, np.ndarray]) -> None:
        if not hasattr(own, "data"):
            own.data, own.runner = mujoco.MjData(model), mujoco.rollout.Rollout(nthread=0)
        own.runner.rollout([model], [own.data], *episode, nstep=episode[1].shape[1], skip_checks=True)

    def replay() -> int:
        list(pool.map(play, recording.episodes))
        return recording.steps

    return replay


def by_mjbatch(recording: Recording) -> Callable[[], int]:
    """The same with mjbatch, whose worlds move in step. So all stop with the shortest episode."""
    import mjbatch

    model, episodes = mujoco.MjModel.from_xml_path(recording.model_file), recording.episodes * _COPIES
    skip = sum(controls.shape[1] for _, controls in recording.episodes) // recording.steps
    length = min(min(controls.shape[1] for _, controls in episodes), _STEPS_IN_A_BATCH * skip)
    starts = np.concatenate([start for start, _ in episodes])
    controls = np.concatenate([controls[:, :length:skip] for _, controls in episodes])
    batch = mjbatch.Batch(model, num_sims=len(episodes))
    qpos, qvel, ctrl = map(batch.bind, ("qpos", "qvel", "ctrl"))

    def replay() -> int:
        batch.reset()
        qpos[:], qvel[:] = np.split(starts[:, 1:], [model.nq, model.nq + model.nv], 1)[:2]
        for now in controls.swapaxes(0, 1):
            ctrl[:] = now
            batch.step(nstep=skip)
        return controls.shape[0] * controls.shape[1]

    return replay


@contextlib.contextmanager
def elsewhere(recording: Recording, python: str) -> Iterator[Callable[[], int]]:
    """The same in another Python."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "episodes")).write_bytes(pickle.dumps(tuple(recording)))
        with timing.served([python, "-m", __name__, str(file)], PYTHONPATH=str(ROOT)) as (_, replay):
            yield replay


if __name__ == "__main__":
    peer = by_mjbatch if importlib.util.find_spec("mjbatch") else here
    replay = peer(Recording(*pickle.loads(Path(sys.argv[1]).read_bytes())))
    print("ready", flush=True)
    for _ in sys.stdin:
        print(replay(), flush=True)
