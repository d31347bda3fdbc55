"""A worker process: plays whole episodes of a Gymnasium environment, one at a time.

It reads pickles from its standard input and answers on its standard output: first a `Setup`, then jobs.
It ends when its input closes, so it does not outlive its parent.
"""

import contextlib
import math
import os
import pickle
import sys
import threading
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import gymnasium
import jax
import numpy as np

from jars._base import processes, sums
from jars._base.types import PyTree
from jars.acting import normalizer
from jars.acting.actor import Controller
from jars.acting.normalizer import Moments, RewardScaling, ScaledReturn
from jars.envs import checker
from jars.envs.adapters import gym_spaces
from jars.envs.environment import LARGEST_OBSERVATION
from jars.envs.robot import models
from jars.errors import JarsError
from jars.rollout.host.steps import Episode
from jars.rollout.segment import Behaviour, Recording, Segment


class Recorder(NamedTuple):
    """Turns an episode into arrays."""

    note: Callable[[gym_spaces.World], Any]  # what to keep of a step, right after it
    record: Callable[
        [gym_spaces.World, gym_spaces.Step, list[Any], int], Recording
    ]  # (world, reset, notes, seed)
    like: Recording  # an example, for its shapes


class Setup(NamedTuple):
    """What all the episodes of a search have in common."""

    build: Callable[[], gymnasium.Env]
    controller: Controller
    action_repeat: int
    reports_success: bool = False
    recorder: Recorder | None = None


class Job(NamedTuple):
    """One episode to play."""

    behaviour: Behaviour
    seed: int
    horizon: int


def episodes_of(setup: Setup, world: gym_spaces.World) -> Callable[[Job], Segment]:
    """The host's `Player.episode`. It sums in float64."""
    controller, recorder = setup.controller, setup.recorder

    @jax.jit
    def act(behaviour: Behaviour, memory: PyTree, observation: PyTree, mask: PyTree) -> tuple[PyTree, ...]:
        return controller.act(*behaviour[:2], memory, observation, mask), controller.features(observation)

    def play(job: Job) -> Segment:
        on_device, seen = jax.device_put(job.behaviour), _wide(normalizer.no_moments(controller.num_features))

        def decide(*arguments: PyTree) -> PyTree:
            nonlocal seen
            decided, features = act(on_device, *arguments)
            seen = normalizer.observe(seen, np.asarray(features))
            return decided

        episode = Episode(world, controller, decide, job.seed, job.horizon, setup.action_repeat)
        first, rewards, notes = world.latest() if recorder else world.last, [], []
        for reward in episode:
            rewards.append(reward)
            notes += [recorder.note(world)] if recorder else []
        terminated, scaling = world.last.terminated, job.behaviour.reward_scaling
        fields: dict[str, Any] = {
            "total": _sum([-np.inf] if episode.reward == -np.inf else rewards),
            "length": episode.length,
            "terminated": terminated,
            "truncated": not (terminated or episode.diverged),
            "diverged": episode.diverged,
            "outcomes": {"success_rate": bool(world.last.is_success)} if setup.reports_success else {},
            "steps": episode.length,
            "moments": _narrow(seen, 1 if controller.units is None else controller.units),
            "shortfalls": {},
            "scaled": scaling and _scaled(rewards, scaling),
            "recording": recorder and recorder.record(world, first, notes, job.seed),
        }
        return Segment(**fields)

    return play


def serve(answers: IO[bytes], parent: int) -> None:
    """Answers each job with a `Segment`, or with the text of an exception."""
    threading.Thread(target=_end_with_parent, args=[parent], daemon=True).start()
    play = None
    with contextlib.ExitStack() as cleanup, contextlib.suppress(EOFError, pickle.UnpicklingError, OSError):
        pickled = pickle.load(sys.stdin.buffer)
        while True:
            job = pickle.load(sys.stdin.buffer)
            answer: Segment | str
            try:
                if play is None:
                    with models.quiet():
                        setup = pickle.loads(pickled)
                        world = gym_spaces.World(cleanup.enter_context(setup.build()))
                    play = episodes_of(setup, world)
                answer = play(job)
            except JarsError as error:
                answer = str(error)
            except Exception as error:
                answer = f"a worker process raised {checker.describe(error)}"
            pickle.dump(answer, answers)
            answers.flush()


def _end_with_parent(parent: int) -> None:
    """In the middle of a long episode, the closed input would go unnoticed."""
    processes.wait_for_the_end_of(parent)
    os._exit(1)


def _wide(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: np.asarray(x, np.float64), tree)


def _narrow(moments: Any, units: np.ndarray | float = 1.0) -> Moments:
    """Capped, so that pooling them in float32 cannot overflow."""
    mean = np.clip(moments.mean / units, -LARGEST_OBSERVATION, LARGEST_OBSERVATION)
    squares = np.minimum(moments.squares / units / units, moments.samples * LARGEST_OBSERVATION**2)
    return Moments(moments.samples, mean, squares)


def _sum(terms: list[float]) -> sums.Sum:
    rounded = float(np.float32(total := math.fsum(terms)))
    return sums.Sum._make((rounded, total - rounded if math.isfinite(total) else 0.0))


def _scaled(rewards: list[float], scaling: RewardScaling) -> ScaledReturn:
    (scaled, scaling), terms = _wide((normalizer.no_rewards(), scaling)), []
    for reward in rewards:
        scaled, term = normalizer.discounted(scaled, scaling, reward)
        terms.append(term)
    return ScaledReturn(_sum(terms), scaled.discounted, _narrow(scaled.moments))
