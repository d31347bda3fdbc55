"""The flags with which `jars eval` and `jars play` choose a policy and its task."""

import argparse
from pathlib import Path

from jars import names
from jars._base import declared
from jars._base.terminal import warn
from jars.cli.command import Parser, flag_type
from jars.runs.evaluate import evaluation
from jars.settings import sources, yaml_text


def add_to(parser: Parser) -> None:
    """Adds them."""
    add = parser.add_argument
    add("policy", metavar="RUN_DIR|POLICY_FILE", help="also pretrained:TASK, or a file of the ARS authors")
    add("--task", "--env-name", metavar="NAME", help="default: the one that it was trained on")
    add("--physics", metavar="NAME", help=f"{', '.join(names.PHYSICS)} (default: as in training)")
    add("--task-options", metavar="YAML", help='such as "{command: [1, 0, 0]}" for a walking robot')
    add("--randomize", metavar="YAML", help="ranges to draw each episode's model from, as for jars train")
    add(
        "--horizon",
        type=flag_type(declared.COUNT),
        metavar="N",
        help="most steps in an episode (default: as in training)",
    )
    add("--seed", type=flag_type(declared.SEED), default=0, metavar="N", help="default: 0")


def trial(arguments: argparse.Namespace, *, calm: bool = False) -> evaluation.Trial:
    """What they ask for. If it is `calm`, a walking robot has only the troubles that are typed."""
    flags = {"task_options": "--task-options", "randomize": "--randomize"}
    typed = {name: text for name in flags if (text := getattr(arguments, name)) is not None}
    given = sources.from_entries((x, yaml_text.value(typed[x], flags[x]), flags[x]) for x in typed).settings
    found = evaluation.prepare(
        Path(arguments.policy),
        arguments.task,
        arguments.physics,
        arguments.horizon,
        given.get("task_options"),
        randomize=given.get("randomize"),
        calm=calm,
    )
    if found.model_change:
        warn(found.model_change)
    return found
