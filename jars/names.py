"""From the names that people type to environments. Names are checked without loading any physics."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from jars import streams
from jars.envs import checker, user_code
from jars.envs.robot.task import Task
from jars.envs.spec import Amended
from jars.envs.user_code import SUITES
from jars.errors import JarsError, letters, unknown
from jars.types import Env

GYMNASIUM_TASKS = (
    *("swimmer", "hopper", "halfcheetah", "walker2d", "ant", "humanoid"),
    *("humanoidstandup", "inverted_pendulum", "inverted_double_pendulum", "reacher"),
)
PAPER_TASKS = tuple(f"{name}-v1" for name in GYMNASIUM_TASKS[:6])
TASKS = GYMNASIUM_TASKS + PAPER_TASKS
GOAL_ROBOTS = ("reach", "push")
WALKERS = ("go1", "g1")
_MODEL_FILES = (".xml", ".mjcf", ".mjb", ".urdf")
# Built in too, but with no MuJoCo model. "bitflip-N" has N bits.
OTHER_TASKS = ("lqr", "bitflip")
_MOST_BITS = 1000

MUJOCO_PHYSICS = ("native", "mjx", "mujoco")
BRAX_PHYSICS = ("spring", "positional", "generalized")
# To a suite "native" means its own physics, so for Playground's tasks ours needs another name.
OURS = "jars"
PHYSICS = (*MUJOCO_PHYSICS, *BRAX_PHYSICS, OURS)

# What a suite takes besides the default, which there means "your own".
_SUITE_PHYSICS = {"brax": (*BRAX_PHYSICS, "mjx"), "playground": (OURS, "mjx", "mujoco")}


def make(
    task: str | os.PathLike[str] | Task | Env,
    *,
    physics: str = "native",
    lanes: bool = True,
    randomize: Mapping[str, tuple[float, float]] | None = None,
    simplify: str | Sequence[str] = (),
    **task_options: Any,
) -> Env:
    """Makes an environment with Brax's interface.

    Args:
        task: a built-in name such as "halfcheetah", "HalfCheetah-v5", "hopper-v1" or "go1"; the path of
            a legged robot's MJCF file, which is to follow a joystick; "gym:ID",
            "gymnax:NAME", "brax:NAME", "playground:NAME" or "pgx:NAME"; your own `Task`, environment or
            game, which is checked; or its name as "module:Class" or "file.py:Class", which runs that
            code. A game is played against the random opponent.
        physics: "native", "mjx" or "mujoco" run the same task. "spring", "positional" and
            "generalized" run Brax's own environment of that name. A Playground task runs on MJX, unless
            this is "jars", for the native physics, or "mujoco".
        lanes: False runs batches by plain `vmap`, as a TPU does.
        randomize: for properties of the model, a range that each episode draws from anew. Native physics
            and "mujoco" only.
        simplify: any of "feet_only", "no_self_collision", "plain_friction" and "no_dry_friction". A
            warning says what each dropped from the model. Native physics only.
        task_options: choices for a walking robot, such as `feet` or `limits`: see docs/walking.md.
    """
    physics = physics_name(physics)
    task = os.fspath(task) if isinstance(task, os.PathLike) else task
    found: Any = task
    if isinstance(task, str):
        found = task = task_name(task)
        check_pair(task, physics)
        if walks(task):
            from jars.envs.walking.robots import walk

            found, task_options = walk(task, task_options), {}
        elif user_code.is_code(task):
            found = user_code.load(task)
        elif task in GOAL_ROBOTS or (task in TASKS and physics in MUJOCO_PHYSICS):
            found = built_in(task)

    options = {name: x for name, x in (("randomize", randomize), ("simplify", simplify)) if x}
    for name, engines in (("randomize", ("native", "mujoco")), ("simplify", ("native",))):
        if name in options and not (isinstance(found, Task) and physics in engines):
            raise JarsError(
                f"{name} needs a built-in robot or a jars.Task, on {' or '.join(engines)} physics"
            )
    if task_options:
        raise JarsError(f"{', '.join(task_options)}: only a walking robot takes task_options")
    if isinstance(found, Task):
        if physics not in MUJOCO_PHYSICS:
            raise JarsError(f"a jars.Task runs on {', '.join(MUJOCO_PHYSICS)} physics, not on {physics}")
        return found.environment(physics, lanes=lanes, **options)
    if isinstance(found, str):
        return _adapted(found, physics, lanes)

    env = _adopted(found, task if isinstance(task, str) else None, lanes)
    if physics != "native":
        raise _has_its_own_physics(type(found).__name__, physics)
    return env


def make_with(task: str, task_options: Mapping[str, Any], **arguments: Any) -> Env:
    """`make`, for options from a file, which must not pass for its own arguments."""
    for name in task_options.keys() & {"task", "physics", "lanes", "randomize", "simplify"}:
        raise JarsError(f"{name} does not belong in task_options")
    return make(task, **arguments, **task_options)


def _adopted(found: Any, name: str | None, lanes: bool) -> Env:
    """Checks a user's environment or game. Workers rebuild a Gymnasium environment by its `name`."""
    from jars.games import protocol as games
    from jars.goals import protocol as goals

    if gymnasium := sys.modules.get("gymnasium"):
        if isinstance(found, gymnasium.vector.VectorEnv):
            raise JarsError("jars runs its own copies of an environment: give one, and not a vector of them")
        if isinstance(found, gymnasium.Env):
            from jars.envs.adapters.gym import own_env

            return own_env(found, name)
    if "gymnax" in sys.modules:
        from jars.envs.adapters import gymnax

        if gymnax.is_gymnax(found):
            return gymnax.GymnaxEnv(found, lanes=lanes)
    if games.is_game(found):
        return _against_random(found, lanes)
    checker.check(found)
    env: Any = found if lanes else Amended(found, use_lanes=False)
    return goals.adopt(env) if goals.is_goal_task(env) else env


def _against_random(game: Any, lanes: bool) -> Env:
    from jars.games import versus

    env = versus(game)
    env.use_lanes = lanes and env.use_lanes
    return env


def _adapted(task: str, physics: str, lanes: bool) -> Env:
    suite, _, name = task.partition(":")
    if task == "lqr":
        from jars.envs.tasks.lqr import Regulator

        return Regulator(use_lanes=lanes)
    if family(task) == "bitflip":
        from jars.goals.bitflip import BitFlip

        return BitFlip(int(task.partition("-")[2] or BitFlip.bits), lanes)
    if suite == "pgx":
        from jars.games.pgx import PgxGame

        return _against_random(PgxGame(name), lanes)
    if suite == "gym":
        with streams.quiet():
            from jars.envs.adapters.gym import gym_env

        return gym_env(name)
    if suite == "gymnax":
        from jars.envs.adapters.gymnax import gymnax_env

        return gymnax_env(name, lanes=lanes)
    if suite == "playground":
        from jars.envs.adapters.playground import playground_env

        return playground_env(name, "mjx" if physics == "native" else physics, lanes=lanes)
    from jars.envs.adapters.brax import brax_env

    return brax_env(name or task, "generalized" if physics == "native" else physics, lanes=lanes)


def built_in(name: str) -> Task:
    """The definition of one of `TASKS` or `GOAL_ROBOTS`."""
    from jars.envs.tasks import gymnasium_v5, paper
    from jars.goals import robots

    if name in GOAL_ROBOTS:
        return getattr(robots, name)()
    return getattr(paper if name in PAPER_TASKS else gymnasium_v5, name.removesuffix("-v1"))()


def task_name(typed: str) -> str:
    """The usual spelling of what `typed` means. A user's file gets its full path. Nothing is imported."""
    if typed.strip().lower().endswith(_MODEL_FILES):
        return os.path.abspath(os.path.expanduser(typed.strip()))
    if ":" in typed:
        return _qualified_name(typed.strip())
    names = {letters(name): name for name in TASKS + WALKERS + GOAL_ROBOTS + OTHER_TASKS}
    names.update({letters(name) + "v5": name for name in GYMNASIUM_TASKS})
    if letters(typed) in names:
        return names[letters(typed)]
    if bits := re.fullmatch(r"bitflip([0-9]{1,9})", letters(typed)):
        if not 1 <= int(bits[1]) <= _MOST_BITS:
            raise JarsError(f"bitflip takes from 1 to {_MOST_BITS:,} bits, not {bits[1]}")
        return f"bitflip-{int(bits[1])}"
    if typed.strip().endswith(".py"):
        raise JarsError(f"name the class in that file too, as in {typed.strip()}:MyEnvironment")
    error = unknown("task", typed, TASKS + WALKERS + GOAL_ROBOTS + OTHER_TASKS)
    if re.search(r"-v\d+$", typed):
        raise JarsError(f"{error} (Gymnasium's own environments are gym:ID)")
    raise error


def walks(task: str) -> bool:
    """Whether the task is that of a legged robot that follows a joystick."""
    return task in WALKERS or family(task) == "scene"


def family(task: str) -> str:
    """The suite of "gym:ID" and the like, "scene" for a model file, "bitflip", or else the task."""
    if task.lower().endswith(_MODEL_FILES):
        return "scene"
    return "bitflip" if re.fullmatch(r"bitflip-\d+", task) else task.partition(":")[0]


def _qualified_name(typed: str) -> str:
    suite, _, name = (part.strip() for part in typed.partition(":"))
    if suite.lower() in SUITES:
        if not name:
            raise JarsError(f"{typed} needs the name of an environment after the colon")
        return f"{suite.lower()}:{name}"
    return user_code.code_name(typed, "task")


def runs_code(task: str) -> bool:
    """Whether `make(task)` imports a module that the name chooses. Take no such name from a policy file."""
    # Gymnasium imports the module of "gym:module:ID".
    return not walks(task) and (user_code.is_code(task) or task.count(":") > 1)


def physics_name(typed: str) -> str:
    """The usual spelling of a physics, or an error with the nearest names."""
    if str(typed).strip().lower() not in PHYSICS:
        raise unknown("physics", typed, PHYSICS)
    return typed.strip().lower()


def physics_of_flag(task: str, typed: str, stored: str | None) -> str:
    """What `--physics` means. For Playground "native" is ours, but a run that stored it ran on MJX."""
    physics = physics_name(typed)
    return OURS if (family(task), physics) == ("playground", "native") and stored != physics else physics


def check_pair(task: str, physics: str) -> None:
    """Refuses a task that this physics does not have."""
    if physics in BRAX_PHYSICS and task in PAPER_TASKS:
        raise JarsError(f"Brax has no {task}; use {task.removesuffix('-v1')}, or native physics")
    if task == "swimmer" and physics in ("spring", "positional"):
        raise JarsError(f"Brax has no swimmer on {physics} physics; use native physics")
    suite = family(task)
    if physics == OURS and suite != "playground":
        raise JarsError(f"the physics {OURS} is for playground:NAME; for {task}, leave physics out")
    if suite in SUITES + OTHER_TASKS and physics not in ("native", *_SUITE_PHYSICS.get(suite, ())):
        raise _has_its_own_physics(task, physics)


def _has_its_own_physics(task: str, physics: str) -> JarsError:
    return JarsError(f"{task} brings its own physics and cannot run on {physics}; leave physics out")
