"""Translates between Gymnasium's spaces and jars's, whose integers start at 0 and whose actions are flat."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from jars import spaces
from jars._base.types import PyTree
from jars.envs import checker
from jars.envs.environment import ABSURD
from jars.errors import JarsError
from jars.spaces.maps import EnvSpaces


class Step(NamedTuple):
    """What a step gave, or a reset."""

    observation: PyTree  # as a policy takes it
    own: Any  # the observation as the environment gave it
    info: Any
    action: np.ndarray  # as the policy gave it
    reward: float = 0.0
    terminated: bool = False  # a time limit does not count

    @property
    def is_success(self) -> bool | None:
        """None where `info` does not say. Gymnasium-Robotics' mazes call it "success"."""
        info = self.info if isinstance(self.info, dict) else {}
        found = info.get("is_success", info.get("success"))
        return None if found is None else bool(np.all(found))


class World:
    """A Gymnasium environment that gives and takes what a policy does.

    Attributes:
        mask: the legal actions, where the environment gives them apart from its observation.
        last: the latest `Step`. The environment may go on to change its parts in place.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self._name, self._observations = env, type(env.unwrapped).__name__, env.observation_space
        self.actions, self.spaces, self.mask = actions_of(env.action_space), env_spaces_of(env), None
        self._boxes = [(path, part) for path, part in _parts(self._observations) if isinstance(part, Box)]
        self._idle = self.actions.example()
        self._may_mask = isinstance(self.actions, spaces.Discrete)
        # sb3-contrib's convention.
        self._has_method = self._may_mask and any("action_masks" in dir(layer) for layer in layers(env))

    def reset(self, seed: int) -> PyTree:
        """Starts an episode, and returns its first observation."""
        with checker.blaming(f"{self._name}.reset"):
            own, info = _results("reset", self.env.reset(seed=seed), "observation, info")
            self.last = Step(self._seen(own, info), own, info, self._idle)
        return self.last.observation

    def step(self, action: Any) -> tuple[PyTree, float, bool]:
        """The observation, the reward, and whether the episode is over."""
        action = np.asarray(action)
        spelt = self.spaces.action(action, self.actions)
        with checker.blaming(f"{self._name}.step"):
            own, reward, terminated, truncated, info = _results(
                "step", self.env.step(spelt), "observation, reward, terminated, truncated, info"
            )
            reward = float(np.reshape(reward, ()))
            self.last = Step(self._seen(own, info), own, info, action, reward, bool(terminated))
            return self.last.observation, reward, bool(terminated or truncated)

    def latest(self) -> Step:
        """A lasting copy of `last`."""
        with checker.blaming(f"copying the info of {self._name}"):
            return copy.deepcopy(self.last)

    def is_absurd(self, observation: PyTree) -> bool:
        """Whether an observation is not finite, or is huge and outside its declared space."""
        for path, space in self._boxes:
            value = spaces.select(observation, path)
            if not (modest := np.abs(value) < ABSURD).all():
                with np.errstate(over="ignore"):
                    inside = (np.float32(space.low) <= value) & (value <= np.float32(space.high))
                if not (modest | (inside & np.isfinite(value))).all():
                    return True
        return False

    def _seen(self, observation: Any, info: Any) -> PyTree:
        if self._may_mask and isinstance(info, dict):
            self.mask = info.get(spaces.ACTION_MASK)
        if self._has_method:
            found = self.env.get_wrapper_attr("action_masks")
            self.mask = found() if callable(found) else found
        return _observation(self._observations, observation)


def layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers from the outside in, and then the environment itself."""
    yield env
    while isinstance(env, gymnasium.Wrapper):
        yield (env := env.env)


def check_precision(name: str, env: gymnasium.Env) -> None:
    """Refuses a whole range that is only a few steps of float32, as that of a date is."""
    parts = [(spaces.name_of(path), part) for path, part in _parts(env.observation_space)]
    for what, part in [*parts, ("the action", env.action_space)]:
        # What is float32 already has nothing more to lose.
        if isinstance(part, Box) and not np.can_cast(part.dtype, np.float32):
            low, high = np.float64(part.low), np.float64(part.high)
            with np.errstate(invalid="ignore", over="ignore"):
                is_lost = (low < high) & (high - low < 1e-6 * np.abs(high))
            if is_lost.any():
                raise JarsError(
                    f"{name}: float32 cannot resolve the range of {what}; let it count from its lower bound"
                )


def actions_of(space: gymnasium.Space) -> spaces.ActionSpace:
    """The action space of jars that stands for one of Gymnasium's."""
    if isinstance(space, Box | MultiDiscrete | MultiBinary):
        spaces.check_size("an action", int(np.prod(space.shape)))
    if isinstance(space, Box):
        # As a float the largest int64 rounds up, and would wrap round on its way back.
        high = space.high if space.dtype.kind == "f" else np.minimum(np.float64(space.high), 2.0**62)
        return spaces.Box(*(tuple(map(float, bound.ravel())) for bound in (space.low, high)))
    if isinstance(space, Discrete):
        return spaces.Discrete(int(space.n))
    if isinstance(space, MultiDiscrete):
        return spaces.Discrete(tuple(map(int, space.nvec.ravel())))
    if isinstance(space, MultiBinary):
        return spaces.Discrete((2,) * int(np.prod(space.shape)))
    raise JarsError(f"jars acts in Box, Discrete, MultiDiscrete and MultiBinary, not {type(space).__name__}")


def env_spaces_of(env: gymnasium.Env) -> EnvSpaces:
    """What a policy must know to take this environment's own observations and give its own actions."""
    space = env.action_space
    kind = next(kind for kind in (Box, Discrete, MultiDiscrete, MultiBinary) if isinstance(space, kind))
    starts = [(path, _start(part)) for path, part in _parts(env.observation_space)]
    starts = [(path, start) for path, start in starts if start and not spaces.is_mask(path)]
    shape = tuple(map(int, space.shape or ()))
    return EnvSpaces(kind.__name__, shape, np.dtype(space.dtype).name, _start(space), tuple(starts))


def classes_of(space: gymnasium.Space) -> PyTree:
    """For each array of an observation, how many values its integers take, or 0 for plain numbers."""
    if isinstance(space, Dict):
        return {key: classes_of(part) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(map(classes_of, space))
    if isinstance(space, Discrete | MultiDiscrete):
        return int(space.n if isinstance(space, Discrete) else space.nvec.max())
    if isinstance(space, Box | MultiBinary):
        return 0
    raise JarsError(f"a policy needs observations of a fixed size, and cannot read {type(space).__name__}")


def _parts(space: Any, path: spaces.Path = ()) -> Iterator[tuple[spaces.Path, Any]]:
    if isinstance(space, Dict | Tuple):
        for key, part in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from _parts(part, (*path, key))
    else:
        yield path, space


def _start(space: gymnasium.Space) -> tuple[int, ...]:
    is_shifted = isinstance(space, Discrete | MultiDiscrete) and np.any(space.start)
    return tuple(np.ravel(space.start).tolist()) if is_shifted else ()  # type: ignore[attr-defined]


def _observation(space: Any, value: Any) -> PyTree:
    if isinstance(space, Box | MultiBinary):
        return np.array(value, np.float32)
    if isinstance(space, Dict):
        return {key: _observation(part, value[key]) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(_observation(part, item) for part, item in zip(space, value, strict=True))
    return np.array(np.asarray(value, np.int64) - space.start, np.int32)


def _results(method: str, results: Any, fields: str) -> tuple[Any, ...]:
    if not isinstance(results, tuple) or len(results) != len(fields.split()):
        raise TypeError(f"{method} must return ({fields})")
    return results
