"""The `jars` command: `jars VERB ...` is `python -m jars.VERB ...`."""

import importlib
import sys
from collections.abc import Sequence

from jars import names
from jars.cli.command import command
from jars.errors import JarsError, unknown

_COMMANDS = ("train", "eval", "play", "compare", "export", "check", "doctor")
_USAGE = """\
usage: jars VERB [arguments]

  train    train a policy, as in: jars train halfcheetah
  eval     score a saved policy, or film it
  play     show a saved policy live, and steer a walking robot
  compare  sum up seeds and settings, as a table and a figure
  export   write a policy in another format
  check    hold a model's physics against MuJoCo C
  doctor   test this machine, and describe it for a bug report
  tasks    list the tasks

`jars VERB --help` tells more."""

_OTHER_TASKS = {
    "gym:ID": "any Gymnasium environment",
    "brax:NAME": "from Brax",
    "gymnax:NAME": "from gymnax",
    "pgx:NAME": "a two-player game from Pgx",
    "playground:NAME": "from MuJoCo Playground",
    "file.py:Class": "your own; module:Class works too",
}


@command
def main(argv: Sequence[str] | None = None) -> int:
    """Runs `jars VERB ...`, and returns the exit status."""
    verb, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if verb in ("-h", "--help", "help"):
        print(_USAGE)
    elif verb == "tasks":
        if rest and rest[0] not in ("-h", "--help"):
            raise JarsError("jars tasks takes no arguments")
        print(_tasks())
    elif verb in _COMMANDS:
        return importlib.import_module(f"jars.{verb}").main(rest) or 0
    else:
        raise unknown("verb", verb, [*_COMMANDS, "tasks"])
    return 0


def _tasks() -> str:
    tasks = {
        **dict.fromkeys(names.GYMNASIUM_TASKS, "Gymnasium's v5 task"),
        **dict.fromkeys(names.V4_TASKS, "Gymnasium's v4 task"),
        **dict.fromkeys(names.PAPER_TASKS, "the ARS paper's task, as it was in 2018"),
        "go1": "Unitree's quadruped follows a joystick",
        "g1": "and so does its humanoid",
        "path/to/scene.xml": "and any other legged robot",
        "lqr": "the ARS paper's linear system",
        "bitflip": "a goal task: match 20 bits, or N as bitflip-N",
        "reach": "a goal task: bring an arm's tip to a point",
        "push": "a goal task: push a puck to a target",
        **dict.fromkeys(names.FETCH_TASKS, "a goal task: Gymnasium-Robotics' v4 task"),
        **_OTHER_TASKS,
    }
    return "\n".join(f"{name:29}{about}" for name, about in tasks.items())


if __name__ == "__main__":
    sys.exit(main())
