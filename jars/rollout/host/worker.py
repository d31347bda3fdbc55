"""A worker process: plays whole episodes of a Gymnasium environment, one at a time.

It reads pickles from its standard input and answers on its standard output: first a `Player`, then jobs.
It ends when its input closes, so it does not outlive its parent.
"""

import contextlib
import math
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import gymnasium
import jax
import numpy as np

from jars._base import sums
from jars._base.types import PyTree
from jars.acting.actor import Controller
from jars.acting.normalizer import Moments, RewardScaling, ScaledReturn, Scaling
from jars.envs import checker
from jars.envs.adapters import gym_spaces
from jars.envs.environment import ABSURD, LARGEST_OBSERVATION
from jars.envs.robot import models
from jars.errors import JarsError
from jars.rollout.episodes import Episode, Recording


class Recorder(NamedTuple):
    """Turns an episode into arrays."""

    note: Callable[[gym_spaces.World], Any]  # what to keep of a step, right after it
    record: Callable[
        [gym_spaces.World, gym_spaces.Step, list[Any], int], Recording
    ]  # (world, reset, notes, seed)
    like: Recording  # an example, for its shapes


class Player(NamedTuple):
    """What all the episodes of a search have in common."""

    build: Callable[[], gymnasium.Env]
    controller: Controller
    action_repeat: int
    reports_success: bool = False
    recorder: Recorder | None = None


class Job(NamedTuple):
    """One episode to play."""

    params: PyTree
    scaling: Scaling
    seed: int
    horizon: int
    reward_scaling: RewardScaling | None


def episodes_of(player: Player, world: gym_spaces.World) -> Callable[[Job], Episode]:
    """The host's twin of `jars.rollout.episodes.run_episode`."""
    controller, start_memory = player.controller, player.controller.policy.initial_state()

    units = 1 if controller.units is None else controller.units

    @jax.jit
    def decide(
        params: PyTree, scaling: Scaling, memory: PyTree, observation: PyTree, mask: PyTree
    ) -> tuple[PyTree, ...]:
        return *controller.act(params, scaling, memory, observation, mask), controller.features(observation)

    def play(job: Job) -> Episode:
        params, scaling = jax.device_put((job.params, job.scaling))
        observation, memory = world.reset(job.seed), start_memory
        rewards: list[float] = []
        seen, done, diverged = _Tally(controller.num_features), False, world.is_absurd(observation)
        reward, action, first, notes = 0.0, None, world.latest() if player.recorder else world.last, []
        while len(rewards) < job.horizon and not done and not diverged:
            mask = world.mask if controller.mask == "apart" else None
            if len(rewards) % player.action_repeat == 0 or controller.must_let_go(
                action, observation, mask, np
            ):
                memory, action, features = decide(params, scaling, memory, observation, mask)
                action = np.asarray(action)
                seen.add(np.asarray(features))
                # An environment may refuse such an action by an exception, which would end the whole run.
                if diverged := not np.isfinite(action).all():
                    break
            observation, reward, done = world.step(action)
            diverged = not abs(reward) < ABSURD or world.is_absurd(observation)
            rewards.append(0.0 if diverged else reward)
            notes += [player.recorder.note(world)] if player.recorder and not diverged else []
        scaled = None if job.reward_scaling is None else _scaled(rewards, job.reward_scaling)
        total, remainder = (reward, 0.0) if reward == -np.inf else _sum(rewards)
        outcomes = {"success_rate": bool(world.last.is_success)} if player.reports_success else None
        recording = player.recorder and player.recorder.record(world, first, notes, job.seed)
        fields = total, len(rewards), diverged, seen.moments(units), scaled, outcomes, recording, remainder
        return Episode._make(fields)

    return play


def serve(answers: IO[bytes]) -> None:
    """Answers each job with an `Episode`, or with the text of an exception."""
    threading.Thread(target=_end_with_parent, args=[os.getppid()], daemon=True).start()
    play = None
    with contextlib.ExitStack() as cleanup, contextlib.suppress(EOFError, pickle.UnpicklingError, OSError):
        setup = pickle.load(sys.stdin.buffer)
        while True:
            job = pickle.load(sys.stdin.buffer)
            answer: Episode | str
            try:
                if play is None:
                    with models.quiet():
                        player = pickle.loads(setup)
                        world = gym_spaces.World(cleanup.enter_context(player.build()))
                    play = episodes_of(player, world)
                answer = play(job)
            except JarsError as error:
                answer = str(error)
            except Exception as error:
                answer = f"a worker process raised {checker.describe(error)}"
            pickle.dump(answer, answers)
            answers.flush()


def _end_with_parent(parent: int) -> None:
    """In the middle of a long episode, the closed input would go unnoticed."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(1)


class _Tally:
    """Welford's running moments."""

    def __init__(self, size: int) -> None:
        self.samples, self.mean, self.squares = 0, np.zeros(size), np.zeros(size)

    def add(self, values: np.ndarray | float) -> None:
        distance = values - self.mean
        self.samples += 1
        self.mean += distance / self.samples
        self.squares += distance * (values - self.mean)

    def moments(self, units: np.ndarray | float = 1.0) -> Moments:
        """Capped, so that pooling them in float32 cannot overflow."""
        mean = np.clip(self.mean / units, -LARGEST_OBSERVATION, LARGEST_OBSERVATION)
        squares = np.minimum(self.squares / units / units, self.samples * LARGEST_OBSERVATION**2)
        return Moments(self.samples, mean, squares)  # type: ignore[arg-type]


def _sum(terms: Any) -> sums.Sum:
    total = math.fsum(terms)
    return sums.Sum._make((rounded := float(np.float32(total)), total - rounded))


def _scaled(rewards: list[float], scaling: RewardScaling) -> ScaledReturn:
    shift, scale, bound, discount = map(float, scaling)
    shifted, discounted, returns = np.array(rewards) - shift, 0.0, _Tally(1)
    for reward in shifted:
        discounted = discounted * discount + reward
        returns.add(discounted)
    return ScaledReturn(_sum(np.clip(shifted * scale, -bound, bound)), discounted, returns.moments())  # type: ignore[arg-type]
