"""Plays a policy in real time in MuJoCo's own viewer, with the keyboard as a walking robot's joystick."""

import contextlib
import itertools
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import mujoco
import numpy as np

from jars.acting.actor import Actor
from jars.envs.environment import Environment
from jars.envs.robot import models
from jars.errors import JarsError
from jars.viz import motion

KEYS = (
    "Up and Down: speed.  Left and Right: turn.  Insert and Delete, or - and =: sideways.  "
    "End: stop.  Home: start again."
)

# By GLFW's numbers, since the viewer has its own use for every letter: the command, and which way it goes.
_NUDGES = {265: (0, 1), 264: (0, -1), 260: (1, 1), 261: (1, -1), 263: (2, 1), 262: (2, -1)}
# A Mac has no Insert key.
_NUDGES |= {ord("-"): (1, 1), ord("="): (1, -1)}
_HOME, _END = 268, 269
_PRESSES_TO_THE_LIMIT = 5


class Keyboard:
    """What the keys have asked for. The viewer's thread calls `press`."""

    def __init__(self, limits: tuple[float, ...]) -> None:
        self._limits, self._presses = np.array(limits or (0, 0, 0)), np.zeros(3)
        self.restart = threading.Event()

    def begin_at(self, joystick: np.ndarray) -> None:
        """For a task with a fixed command."""
        self._limits = np.maximum(self._limits, np.abs(joystick))
        self._presses = _PRESSES_TO_THE_LIMIT * joystick / np.where(self._limits > 0, self._limits, 1)

    def press(self, key: int) -> None:
        """Takes one of GLFW's key codes."""
        if key in _NUDGES:
            axis, way = _NUDGES[key]
            self._presses[axis] = np.clip(
                self._presses[axis] + way, -_PRESSES_TO_THE_LIMIT, _PRESSES_TO_THE_LIMIT
            )
        elif key == _END:
            self._presses[:] = 0
        elif key == _HOME:
            self.restart.set()

    @property
    def joystick(self) -> np.ndarray:
        """Forward, left and turning."""
        return (self._limits * self._presses / _PRESSES_TO_THE_LIMIT).astype(np.float32)


def show(
    env: Environment,
    actor: Actor,
    *,
    seed: int,
    horizon: int,
    seconds: float | None,
    say: Callable[[str], None],
) -> None:
    """One episode after another, until the window is closed or so many seconds have been simulated."""
    env = env.simulation.on_mujoco() if env.simulation.on_mujoco else env
    model = env.simulation.model
    if env.host or not isinstance(model, mujoco.MjModel) or not _has_mujocos_state(env):
        raise JarsError(
            "jars play shows jars' own MuJoCo tasks and Playground's: film others with jars eval --video"
        )
    # MuJoCo would end the process.
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise JarsError("jars play needs a screen, and there is none here: film it with jars eval --video")
    world = motion.JaxWorld(env)
    dt, keyboard = float(env.simulation.dt or model.opt.timestep), Keyboard(env.simulation.joystick)
    is_steered, last = bool(env.simulation.joystick), np.zeros(3)
    if is_steered and (command := env.task.options.command):
        keyboard.begin_at(np.array(command))
    shown = env.simulation.look() if env.simulation.look else model
    data, left, due = mujoco.MjData(shown), seconds or math.inf, 0.0
    with models.quiet(), _window(shown, data, keyboard) as viewer:
        say(KEYS if is_steered else "Home: start again.")
        for episode in itertools.count(seed):
            keyboard.restart.clear()
            # A robot that is steered goes on until it falls.
            for _ in motion.play(world, actor, episode, 2**31 if is_steered else horizon, None):
                if is_steered:
                    world.state = _steered(world.state, joystick := keyboard.joystick)
                    if (joystick != last).any():
                        say(
                            "forward {:.2f} m/s, left {:.2f} m/s, turning {:.2f} rad/s".format(
                                *(last := joystick)
                            )
                        )
                with viewer.lock():
                    _place(shown, data, world.state)
                viewer.sync()
                if (left := left - dt) <= 0 or not viewer.is_running():
                    return
                if keyboard.restart.is_set():
                    break
                due = max(due + dt, now := time.monotonic())
                time.sleep(due - now)


@contextlib.contextmanager
def _window(model: mujoco.MjModel, data: mujoco.MjData, keyboard: Keyboard) -> Iterator[Any]:
    from mujoco import viewer

    before = set(threading.enumerate())
    try:
        window = viewer.launch_passive(
            model, data, key_callback=keyboard.press, show_left_ui=False, show_right_ui=False
        )
    except RuntimeError as error:
        raise JarsError(
            f"MuJoCo's viewer does not start ({error}). On a Mac, run mjpython -m jars.play"
        ) from None
    try:
        with window:
            # It follows what is free to move away.
            if (roots := model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]).size or model.ncam:
                window.cam.type, window.cam.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, [*roots, 1][0]
            yield window
    finally:
        # Python would crash on its way out if the viewer were still drawing.
        for thread in set(threading.enumerate()) - before:
            thread.join(2)


def _has_mujocos_state(env: Environment) -> bool:
    return hasattr(_world(jax.eval_shape(lambda: env.reset(jax.random.PRNGKey(0)))), "data")


def _world(state: Any) -> Any:
    """What has the `data`."""
    return getattr(state, "pipeline_state", state)


def _steered(state: Any, joystick: np.ndarray) -> Any:
    world = state.pipeline_state
    return state.replace(pipeline_state=world._replace(state=world.state._replace(joystick=joystick)))


def _place(model: mujoco.MjModel, data: mujoco.MjData, state: Any) -> None:
    world = _world(state)
    data.qpos = jax.device_get(getattr(world, "qpos", world.data.qpos))
    if model.nmocap:
        data.mocap_pos, data.mocap_quat = jax.device_get((world.data.mocap_pos, world.data.mocap_quat))
    mujoco.mj_forward(model, data)
