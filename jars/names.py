"""From the names that people type to environments. Names are checked without loading any physics."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jars.envs import checker, foreign, user_code
from jars.envs import task_options as option_forms
from jars.envs.environment import Env, Environment, as_environment
from jars.envs.origin import Origin
from jars.envs.robot.task import Task
from jars.envs.tasks.lqr import Regulator
from jars.envs.user_code import SUITES
from jars.errors import JarsError, NotSimulated, letters, unknown, warn
from jars.games import protocol as games
from jars.games.versus import versus
from jars.goals import protocol as goals
from jars.goals.tasks.bitflip import BitFlip

GYMNASIUM_TASKS = (
    *("swimmer", "hopper", "halfcheetah", "walker2d", "ant", "humanoid"),
    *("humanoidstandup", "inverted_pendulum", "inverted_double_pendulum", "reacher", "pusher"),
)
# Gymnasium refuses to run Pusher-v4 on MuJoCo 3.
V4_TASKS = tuple(f"{name}-v4" for name in GYMNASIUM_TASKS if name != "pusher")
PAPER_TASKS = tuple(f"{name}-v1" for name in GYMNASIUM_TASKS[:6])
TASKS = GYMNASIUM_TASKS + V4_TASKS + PAPER_TASKS
GOAL_ROBOTS = ("reach", "push")
# Gymnasium-Robotics' v4 tasks, whose models are in an extra.
FETCH_TASKS = ("fetch_reach", "fetch_push", "fetch_slide", "fetch_pick_and_place")
WALKERS = ("go1", "g1")
_MODEL_FILES = (".xml", ".mjcf", ".mjb", ".urdf")
# Built in too, but with no MuJoCo model. "bitflip-N" has N bits.
OTHER_TASKS = ("lqr", "bitflip")
_MOST_BITS = 1000

MUJOCO_PHYSICS = ("native", "mjx", "mujoco")
BRAX_PHYSICS = ("spring", "positional", "generalized")
PHYSICS = (*MUJOCO_PHYSICS, *BRAX_PHYSICS)

# (the name less its suite, the physics, the task's options) -> a `Task` or an `Environment`
Maker = Callable[[str, str, Mapping[str, Any]], Any]


class _Kind(NamedTuple):
    """A kind of name, and how to make its environments."""

    make: Maker
    physics: tuple[str, ...] = ()  # what it runs on, with the default first. Empty if it brings its own
    takes_options: bool = False


def _in(module: str) -> Maker:
    """The `make` of a module, which is imported only when it is needed."""

    def make(name: str, physics: str, options: Mapping[str, Any]) -> Any:
        with foreign.hushed():
            found = importlib.import_module(module)
        return found.make(name, physics, options)

    return make


def _bitflip(name: str, *_: Any) -> Environment:
    return goals.adopt(as_environment(BitFlip(int(name.partition("-")[2] or BitFlip.bits))))


# By `family`.
_KINDS = {
    **dict.fromkeys(GYMNASIUM_TASKS, _Kind(_in("jars.envs.tasks.gymnasium_v5"), PHYSICS, True)),
    **dict.fromkeys(V4_TASKS, _Kind(_in("jars.envs.tasks.gymnasium_v4"), MUJOCO_PHYSICS, True)),
    **dict.fromkeys(PAPER_TASKS, _Kind(_in("jars.envs.tasks.paper"), MUJOCO_PHYSICS)),
    **dict.fromkeys((*WALKERS, "scene"), _Kind(_in("jars.envs.walking.robots"), MUJOCO_PHYSICS, True)),
    **dict.fromkeys(GOAL_ROBOTS, _Kind(_in("jars.goals.tasks.robots"), MUJOCO_PHYSICS)),
    **dict.fromkeys(FETCH_TASKS, _Kind(_in("jars.goals.tasks.fetch"), MUJOCO_PHYSICS, True)),
    "lqr": _Kind(lambda *_: as_environment(Regulator()), ("native",)),
    "bitflip": _Kind(_bitflip, ("native",)),
    "brax": _Kind(_in("jars.envs.adapters.brax"), ("generalized", "spring", "positional", "mjx")),
    "gym": _Kind(_in("jars.envs.adapters.gym"), takes_options=True),
    "gymnax": _Kind(_in("jars.envs.adapters.gymnax")),
    "pgx": _Kind(lambda name, *_: versus(f"pgx:{name}")),
    "playground": _Kind(_in("jars.envs.adapters.playground"), MUJOCO_PHYSICS, True),
}
_USERS_OWN = _Kind(lambda name, physics, options: user_code.load(name, options), PHYSICS, True)


def make(
    task: str | os.PathLike[str] | Task | Env,
    *,
    physics: str | None = None,
    lanes: bool = True,
    randomize: Mapping[str, tuple[float, float]] | None = None,
    simplify: str | Sequence[str] = (),
    **task_options: Any,
) -> Environment:
    """Makes an environment with Brax's interface.

    Args:
        task: a built-in name such as "halfcheetah", "Ant-v4", "hopper-v1" or "go1"; the path of
            a legged robot's MJCF file, which is to follow a joystick; "gym:ID",
            "gymnax:NAME", "brax:NAME", "playground:NAME" or "pgx:NAME"; your own `Task`, environment or
            game, which is checked; or its name as "module:Class" or "file.py:Class", which runs that
            code. A game is played against the random opponent.
        physics: "native" is jars' own, and the default for every model that its kernel can take. For others
            the default is "mujoco". "mjx" runs the same task too. "spring", "positional" and "generalized"
            run Brax's environment of that name.
        lanes: False runs batches by plain `vmap`, as a TPU does.
        randomize: for properties of the model, a range that each episode draws from anew. Native physics
            and "mujoco" only.
        simplify: any of "feet_only", "no_self_collision", "plain_friction" and "no_dry_friction". A
            warning says what each dropped from the model. Native physics only.
        task_options: Gymnasium's keyword arguments for its tasks and for "gym:ID", such as
            `ctrl_cost_weight`; the arguments of your own class; a walking robot's options; or changes to the
            config of a task of Playground.
    """
    chosen = None if physics is None else physics_name(physics)
    task = os.fspath(task) if isinstance(task, os.PathLike) else task
    changes = {name: x for name, x in (("randomize", randomize), ("simplify", simplify)) if x}
    task = task_name(task) if isinstance(task, str) else task

    def on(physics: str | None) -> Environment:
        if isinstance(task, str):
            return _named(task, physics, lanes, changes, task_options)
        _refuse_options(type(task).__name__, task_options)
        return _environment(task, None, physics or "native", lanes, changes, {})

    env = on(chosen) if chosen else _where_it_can_run(on, task, is_simplified=bool(simplify))
    # Gymnasium's own robots run on MuJoCo C, whatever was asked for.
    if chosen and env.host and env.host.model is not None and not user_code.is_code(env.made_from.task or ""):
        raise _has_its_own_physics("this Gymnasium environment", chosen)
    # Once the physics is settled, nobody who is given this environment should ask again.
    simulation = env.simulation._replace(is_too_large=False)
    return env.replace(use_lanes=lanes and env.use_lanes, simulation=simulation)


def _where_it_can_run(on: Callable[[str | None], Environment], task: Any, is_simplified: bool) -> Environment:
    """On its default physics, or else on one that is as right."""
    try:
        if (env := on(None)).simulation.is_too_large:
            cause = f"a model of {env.simulation.model.nv} degrees of freedom is too large for a kernel"
            raise NotSimulated(cause, "--physics mujoco, with no simplify")
        return env
    except NotSimulated as error:
        if is_simplified:
            raise
        # Playground's tasks are published on MJX, and some of them insist on it.
        is_playground = isinstance(task, str) and family(task) == "playground"
        physics, engine = ("mjx", "MJX") if is_playground else ("mujoco", "MuJoCo C's threads")
        cause = error.cause
    env = on(physics)
    warn(f"{task if isinstance(task, str) else 'the task'} runs on {engine}, for {cause}")
    return env


def _named(
    task: str, chosen: str | None, lanes: bool, changes: dict[str, Any], options: dict[str, Any]
) -> Environment:
    check_pair(task, chosen)
    physics, options = chosen or default_physics(task) or "native", lasting_options(task, options)
    env = _environment(_found(task, physics, options), task, physics, lanes, changes, options)
    try:
        stored = option_forms.stored(options)
    except TypeError:
        # No file could repeat these options, so a policy's file names no task.
        return env
    ways = changes.get("simplify", ())
    ways = (ways,) if isinstance(ways, str) else tuple(ways)
    origin = Origin(task, default_physics(task) and physics, ways, stored, wiring=env.made_from.wiring)
    return env.replace(made_from=origin)


def make_with(task: str, task_options: Mapping[str, Any], **arguments: Any) -> Environment:
    """`make`, for options from a file, which must not pass for its own arguments."""
    for name in task_options.keys() & {"task", "physics", "lanes", "randomize", "simplify"}:
        raise JarsError(f"{name} does not belong in task_options")
    return make(task, **arguments, **option_forms.revived(task_options))


def lasting_options(task: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Options that mean the same from any working folder."""
    file = options.get("xml_file")
    if not ((task in TASKS or family(task) == "gym") and isinstance(file, str | os.PathLike)):
        return dict(options)
    from jars.envs.robot import models

    # To Gymnasium a bare name is one of its own files.
    is_theirs = not os.fspath(file).startswith((".", "~")) and models.gymnasium_file(str(file)).is_file()
    if is_theirs and not os.path.isabs(file) and os.path.isfile(file):
        raise JarsError(
            f"xml_file {file} could be Gymnasium's or the one in this folder: "
            f"give ./{file} or {models.gymnasium_file(str(file))}"
        )
    return {
        **options,
        "xml_file": os.fspath(file) if is_theirs else os.path.abspath(os.path.expanduser(file)),
    }


def _kind(task: str) -> _Kind:
    is_code = user_code.is_code(task) and not walks(task)
    return _USERS_OWN if is_code else _KINDS.get(family(task), _USERS_OWN)


def _found(task: str, physics: str, options: Mapping[str, Any]) -> Any:
    """A `Task`, an `Environment`, or whatever a user's own code gives."""
    on_brax = task in GYMNASIUM_TASKS and physics in BRAX_PHYSICS
    kind = _KINDS["brax"] if on_brax else _kind(task)
    if not kind.takes_options:
        _refuse_options(f"{task} on {physics} physics" if on_brax else task, options)
    return kind.make(task.partition(":")[2] if family(task) in SUITES else task, physics, options)


def built_in(name: str) -> Task:
    """The definition of a built-in robot's task."""
    return _found(name, "native", {})


def _environment(
    found: Any, task: str | None, physics: str, lanes: bool, changes: dict[str, Any], options: dict[str, Any]
) -> Environment:
    for name, engines in (("randomize", ("native", "mujoco")), ("simplify", ("native",))):
        if name in changes and not (isinstance(found, Task) and physics in engines):
            raise JarsError(
                f"{name} needs a built-in robot or a jars.Task, on {' or '.join(engines)} physics"
            )
    if isinstance(found, Task):
        if physics not in MUJOCO_PHYSICS:
            raise JarsError(f"a jars.Task runs on {', '.join(MUJOCO_PHYSICS)} physics, not on {physics}")
        return found.environment(physics, lanes=lanes, **changes)
    if task and _kind(task) is not _USERS_OWN:
        return found
    env = _adopted(found, task, options)
    if physics != "native":
        raise _has_its_own_physics(type(found).__name__, physics)
    return env


def _refuse_options(task: str, options: Mapping[str, Any]) -> None:
    if options:
        raise JarsError(
            f"{', '.join(options)}: {task} takes no task_options. Gymnasium's tasks do, and so do gym:ID, "
            "playground:NAME, walking robots, and a class or a function that is named as file.py:NAME"
        )


def _adopted(found: Any, name: str | None, options: dict[str, Any]) -> Environment:
    """Checks a user's environment or game. Workers rebuild a Gymnasium environment by its `name`."""
    if gymnasium := sys.modules.get("gymnasium"):
        if isinstance(found, gymnasium.vector.VectorEnv):
            raise JarsError("jars runs its own copies of an environment: give one, and not a vector of them")
        if isinstance(found, gymnasium.Env):
            from jars.envs.adapters.gym import own_env

            return own_env(found, name, options)
    if "gymnax" in sys.modules:
        from jars.envs.adapters import gymnax

        if gymnax.is_gymnax(found):
            return gymnax.own_env(found)
    if games.is_game(found):
        return versus(found)
    checker.check(env := as_environment(found))
    return goals.adopt(env) if goals.is_goal_task(env) else env


def task_name(typed: str) -> str:
    """The usual spelling of what `typed` means. A user's file gets its full path. Nothing is imported."""
    if typed.strip().lower().endswith(_MODEL_FILES) or _is_a_file_of_another_kind(typed.strip()):
        return os.path.abspath(os.path.expanduser(typed.strip()))
    if ":" in typed:
        return _qualified_name(typed.strip())
    known = TASKS + WALKERS + GOAL_ROBOTS + FETCH_TASKS + OTHER_TASKS
    names = {letters(name): name for name in known}
    names.update({letters(name) + "v4": name for name in FETCH_TASKS})
    names.update({letters(name) + "v5": name for name in GYMNASIUM_TASKS})
    if letters(typed) in names:
        return names[letters(typed)]
    if bits := re.fullmatch(r"bitflip([0-9]{1,9})", letters(typed)):
        if not 1 <= int(bits[1]) <= _MOST_BITS:
            raise JarsError(f"bitflip takes from 1 to {_MOST_BITS:,} bits, not {bits[1]}")
        return f"bitflip-{int(bits[1])}"
    if letters(typed) == "pusherv4":
        raise JarsError("Gymnasium itself refuses Pusher-v4 on MuJoCo 3 and later; use pusher, which is v5")
    if typed.strip().endswith(".py"):
        raise JarsError(f"name the class in that file too, as in {typed.strip()}:MyEnvironment")
    error = unknown("task", typed, known)
    if re.search(r"-v\d+$", typed):
        raise JarsError(f"{error} (Gymnasium's own environments are gym:ID)")
    raise error


def _is_a_file_of_another_kind(typed: str) -> bool:
    """A model's file may have any ending. With none it needs its folder, or it is a task's name."""
    name = os.path.basename(typed)
    is_a_path = (
        ("." in name or name != typed) and ":" not in name and not name.lower().endswith((".py", ".npz"))
    )
    return is_a_path and os.path.isfile(os.path.expanduser(typed))


def walks(task: str) -> bool:
    """Whether the task is that of a legged robot that follows a joystick."""
    return task in WALKERS or family(task) == "scene"


def family(task: str) -> str:
    """The suite of "gym:ID" and the like, "scene" for a model file, "bitflip", or else the task."""
    if task.lower().endswith(_MODEL_FILES) or (os.path.isabs(task) and ":" not in os.path.basename(task)):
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
    spellings = {name: name for name in PHYSICS} | {"jars": "native"}
    if (name := spellings.get(str(typed).strip().lower())) is None:
        raise unknown("physics", typed, PHYSICS)
    return name


def default_physics(task: str) -> str | None:
    """None for a suite whose environments bring their own."""
    return next(iter(_kind(task).physics), None)


def check_pair(task: str, physics: str | None) -> None:
    """Refuses a task that this physics does not have."""
    if physics in BRAX_PHYSICS and task in V4_TASKS + PAPER_TASKS:
        raise JarsError(f"Brax has no {task}; use {task.partition('-')[0]}, or native physics")
    if task == "swimmer" and physics in ("spring", "positional"):
        raise JarsError(f"Brax has no swimmer on {physics} physics; use native physics")
    offered = _kind(task).physics or ("native",)
    if physics is None or physics in offered:
        return
    if len(offered) == 1:
        raise _has_its_own_physics(task, physics)
    raise JarsError(f"{task} runs on {', '.join(offered)} physics, and not on {physics}")


def _has_its_own_physics(task: str, physics: str) -> JarsError:
    return JarsError(f"{task} brings its own physics and cannot run on {physics}; leave physics out")
