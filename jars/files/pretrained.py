"""The policies that come with jars, which `pretrained:TASK` names wherever a policy file may stand."""

import os
import re
from pathlib import Path

from jars import names
from jars.errors import JarsError

FOLDER = Path(__file__).parents[1] / "pretrained"
BEST = ("hopper", "halfcheetah", "walker2d", "ant", "humanoid")
_PREFIX = "pretrained:"


def tasks() -> list[str]:
    """The tasks that come with a policy."""
    return [
        task for task in names.TASKS + names.WALKERS + names.FETCH_TASKS if (FOLDER / f"{task}.npz").exists()
    ]


def best_of(typed: str) -> str | None:
    """The task, if a name is "TASK-best", which stands for a long preset and for the policy that it gave."""
    found = re.fullmatch(r"([\w -]+)[-_ ]best", typed.strip(), re.IGNORECASE)
    if not found:
        return None
    if (task := names.task_name(found[1])) not in BEST:
        raise JarsError(f"there is no {task}-best; choose from {', '.join(f'{name}-best' for name in BEST)}")
    return task


def locate(source: str | os.PathLike[str]) -> Path:
    """The file or folder that a user means by `source`."""
    typed = os.fspath(source)
    if not typed.lower().startswith(_PREFIX):
        return Path(typed).expanduser()
    if task := best_of(name := typed[len(_PREFIX) :]):
        return FOLDER / f"{task}-best.npz"
    task = names.task_name(name.strip())
    if task not in tasks():
        raise JarsError(f"there is no pretrained policy for {task}; choose from {', '.join(tasks())}")
    return FOLDER / f"{task}.npz"


def lasting_name(source: str) -> str:
    """A name that means the same from any working folder, and after jars is installed elsewhere."""
    return source if source.lower().startswith(_PREFIX) else str(locate(source).absolute())
