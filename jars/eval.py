"""`python -m jars.eval RUN_DIR|POLICY_FILE`: scores a saved policy, and films it on request."""

import argparse
import contextlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jars._base import declared
from jars._base.terminal import say, waiting
from jars.cli import trial_flags
from jars.cli.command import Parser, command, flag_type
from jars.games.versus import is_game
from jars.runs.evaluate import evaluation, match
from jars.runs.train.display import scored, world
from jars.settings.opponents import RANDOM


@command
def main(argv: Sequence[str] | None = None) -> int:
    """Runs `jars eval` with these arguments, or else the process's own, and returns the exit status."""
    arguments = _parser().read(argv)
    # What an environment prints must not get into the result.
    with contextlib.redirect_stdout(sys.stderr), waiting("compiling and playing"):
        result = _result(arguments)

    if arguments.json:
        say(json.dumps(result, allow_nan=False))
    elif isinstance(result.get("seats"), list):
        for line in match.table(result):
            say(line)
    else:
        say(f"{world(result['task'], result['physics'])}: {scored(result)}")
    if arguments.video and not arguments.json:
        say(f"Video: {arguments.video}")
    return 0


def _result(arguments: argparse.Namespace) -> dict[str, Any]:
    policy, trial = Path(arguments.policy), trial_flags.trial(arguments)
    with contextlib.closing(trial.env):
        if arguments.video:
            evaluation.film(trial, Path(arguments.video), arguments.seed)
        if arguments.opponent or is_game(trial.env):
            return match.play(trial, policy, arguments.opponent or RANDOM, arguments.episodes, arguments.seed)
        return evaluation.score(trial, arguments.episodes, arguments.seed)


def _parser() -> Parser:
    parser = Parser(
        prog="jars eval", description="Scores a saved policy: unperturbed, with unshifted rewards."
    )
    trial_flags.add_to(parser)
    add, count = parser.add_argument, flag_type(declared.COUNT)
    add("--episodes", "--num-rollouts", type=count, default=32, metavar="N", help="default: 32")
    add(
        "--opponent",
        metavar="NAME",
        help="in a game: random (the default), pool, a policy, or file.py:function",
    )
    add("--json", action="store_true", help="print one object with mean_return, std_return and returns")
    add("--video", metavar="FILE", help="also film one episode, as .mp4 or .gif")
    return parser


if __name__ == "__main__":
    sys.exit(main())
