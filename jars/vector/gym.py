"""Gymnasium's `VectorEnv`, and the ids by which `gymnasium.make_vec` finds the built-in robots."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from jars import names
from jars._base.rows import row_of
from jars._base.types import PyTree
from jars.envs.environment import Environment
from jars.errors import JarsError, among
from jars.vector import gym_spaces
from jars.vector.worlds import Seed, Step, Worlds

Info = dict[str, Any]

_ROBOTS = (
    *("Swimmer", "Hopper", "HalfCheetah", "Walker2d", "Ant", "Humanoid", "HumanoidStandup"),
    *("InvertedPendulum", "InvertedDoublePendulum", "Reacher", "Pusher"),
)


def vector_env(
    task: Any,
    num_envs: int = 1,
    *,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    **options: Any,
) -> "VectorEnv":
    """A `gymnasium.vector.VectorEnv`, whose worlds all step in one kernel.

    Args:
        task: anything that `jars.make` takes or gives, but for Gymnasium's own environments.
        num_envs: how many worlds there are.
        autoreset_mode: Gymnasium's "NextStep", "SameStep" or "Disabled".
        max_episode_steps: after this many steps an episode is truncated. The default is the task's.
        render_mode: with "rgb_array", `render` gives a picture of each world.
        options: for `jars.make`, such as `randomize`, `physics` and the task's own.

    Example:
        >>> import jars
        >>> envs = jars.vector_env("lqr", 8)
        >>> observations, info = envs.reset(seed=0)
        >>> observations, rewards, terminated, truncated, info = envs.step(envs.action_space.sample())
        >>> rewards.shape
        (8,)
    """
    if not isinstance(autoreset_mode, AutoresetMode):
        known = [mode.value for mode in AutoresetMode]
        autoreset_mode = AutoresetMode(among("autoreset_mode", str(autoreset_mode), known))
    if render_mode not in (None, "rgb_array"):
        raise JarsError(f'render_mode must be "rgb_array" or None, not {render_mode!r}')
    return VectorEnv(environment(task, options), num_envs, autoreset_mode, max_episode_steps, render_mode)


def environment(task: Any, options: dict[str, Any]) -> Environment:
    """`jars.make`, which leaves what it has made before as it is."""
    return task if isinstance(task, Environment) and not options else names.make(task, **options)


def register() -> None:
    """Gives Gymnasium ids such as "jars/Ant-v5" and "jars/Go1-v0"."""
    tasks = {f"{name}-v5": name for name in _ROBOTS} | {f"{name.title()}-v0": name for name in names.WALKERS}
    for name, task in tasks.items():
        if f"jars/{name}" not in gymnasium.registry:
            gymnasium.register(f"jars/{name}", vector_entry_point="jars:vector_env", kwargs={"task": task})


class VectorEnv(gymnasium.vector.VectorEnv[Any, Any, Any]):
    """What `vector_env` gives. `worlds` is its core."""

    def __init__(
        self, env: Environment, size: int, mode: AutoresetMode, horizon: int | None, render_mode: str | None
    ) -> None:
        camera = None
        if render_mode:
            # It loads MuJoCo, which a task may not need.
            from jars.viz.stills import Camera

            camera = Camera(env)
        self.worlds = Worlds(env, size, horizon, camera.read if camera else None)
        self._pictures: Callable[[], tuple[np.ndarray, ...]] | None = None
        if camera:
            read = self.worlds.read(camera.read)
            self._pictures = lambda: camera.pictures(read())
        self.num_envs, self.render_mode, self.autoreset_mode = size, render_mode, mode
        self.metadata = {"autoreset_mode": mode, "render_modes": ["rgb_array"]}
        if env.simulation.dt:
            self.metadata["render_fps"] = round(1 / (float(env.simulation.dt) * env.held_steps))
        self.single_observation_space = gym_spaces.of_observations(env)
        self.single_action_space = gym_spaces.of_actions(env)
        self.observation_space = batch_space(self.single_observation_space, size)
        self.action_space = batch_space(self.single_action_space, size)
        self._ended = np.zeros(size, bool)

    def reset(self, *, seed: Seed = None, options: Info | None = None) -> tuple[PyTree, Info]:
        """Resets all worlds, or those that `options["reset_mask"]` marks."""
        if others := (options or {}).keys() - {"reset_mask"}:
            raise JarsError(f"reset takes the option reset_mask, and not {', '.join(sorted(others))}")
        chosen = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if chosen.shape != (self.num_envs,) or chosen.dtype != bool:
            raise JarsError(f"reset_mask must be {self.num_envs} booleans")
        self.worlds.seed(seed, chosen)
        super().reset(seed=seed if isinstance(seed, int) else None)
        observations = self.worlds.reset(chosen)
        self._ended &= ~chosen
        return observations, {}

    def step(self, actions: Any) -> tuple[PyTree, np.ndarray, np.ndarray, np.ndarray, Info]:
        """One step of every world, with the resets that the mode asks for."""
        waiting, mode = self._ended, self.autoreset_mode
        if mode == AutoresetMode.DISABLED and waiting.any():
            raise JarsError(f"world {waiting.argmax()} has ended: reset it with the option reset_mask")
        step = self.worlds.step(actions)
        step.terminated[waiting] = step.truncated[waiting] = False
        observations, ended, info = step.observations, step.ended, _info(step)
        if waiting.any():
            # A world that has just diverged has no observation of its own.
            fresh = self.worlds.reset(waiting)
            jax.tree.map(functools.partial(_take_rows, waiting), observations, fresh)
        if mode == AutoresetMode.SAME_STEP and ended.any():
            final = np.full(self.num_envs, None, object)
            for world in np.flatnonzero(ended).tolist():
                final[world] = row_of(observations, world)
            info = {"final_obs": final, "_final_obs": ended, "final_info": info, "_final_info": ended.copy()}
            observations = self.worlds.reset(ended)
        elif mode != AutoresetMode.SAME_STEP:
            self._ended = ended
        return observations, step.rewards, step.terminated, step.truncated, info

    def render(self) -> tuple[np.ndarray, ...] | None:
        """A picture of each world, or None with no `render_mode`."""
        return self._pictures() if self._pictures else None


def _take_rows(rows: np.ndarray, into: np.ndarray, source: np.ndarray) -> None:
    into[rows] = source[rows]


def _info(step: Step) -> Info:
    """In Gymnasium's form: beside each array, another that marks the worlds that it holds for."""
    info, ended = dict[str, Any](), step.ended
    if step.diverged[ended].any():
        info |= {"diverged": step.diverged & ended, "_diverged": ended.copy()}
    if (sound := ended & ~step.diverged).any():
        for name, values in step.outcomes.items():
            info |= {name: np.where(sound, values, 0), f"_{name}": sound.copy()}
    return info
