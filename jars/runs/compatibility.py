"""Whether a saved policy fits an environment, and if not, which tasks it would fit."""

import importlib.util

from jars import names, spaces
from jars.acting.actor import Controller
from jars.envs.environment import Environment
from jars.errors import JarsError


def check(controller: Controller, env: Environment, path: str, task: str) -> None:
    """Refuses a policy whose observations or actions are not those of the environment."""
    needed = Controller.for_env(env, controller.policy)
    if _interface(needed) == _interface(controller):
        return
    if _sizes(needed) == _sizes(controller):
        raise JarsError(f"{path} is for {_fields(controller)}, and {task} has {_fields(needed)}")
    raise JarsError(f"{path} has {_sizes(controller)}, and {task} has {_sizes(needed)}; {advice(controller)}")


def advice(controller: Controller) -> str:
    """Names the built-in tasks with this policy's observations and actions."""
    # MuJoCo C is the quickest physics to set up, and a task's sizes are the same on each.
    fetch = names.FETCH_TASKS if importlib.util.find_spec("gymnasium_robotics") else ()
    envs = {task: names.make(task, physics="mujoco") for task in names.TASKS + names.GOAL_ROBOTS + fetch}
    fitting = [
        task
        for task, env in envs.items()
        if _interface(Controller.for_env(env, controller.policy)) == _interface(controller)
    ]
    return f"it fits {', '.join(fitting)}" if fitting else "it fits no built-in task"


def _sizes(controller: Controller) -> str:
    kind = "actions" if isinstance(controller.actions, spaces.Box) else "discrete choices"
    return f"{controller.num_features} observations and {controller.actions.outputs} {kind}"


def _fields(controller: Controller) -> str:
    return (
        f"the observations {', '.join(map(str, controller.layout))} and {_interface(controller)[1]} outputs"
    )


def _interface(controller: Controller) -> tuple[object, ...]:
    """What must match. Bounds need not: a policy clips to those that it was trained with."""
    actions = controller.actions
    return controller.layout, actions.outputs if isinstance(actions, spaces.Box) else actions
