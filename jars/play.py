"""`python -m jars.play RUN_DIR|POLICY_FILE`: shows a saved policy live, in MuJoCo's viewer."""

import contextlib
import sys
from collections.abc import Sequence

from jars._base import declared
from jars._base.terminal import say
from jars.cli import trial_flags
from jars.cli.command import Parser, command, flag_type


@command
def main(argv: Sequence[str] | None = None) -> int:
    """Runs `jars play` with these arguments, or else the process's own, and returns the exit status."""
    parser = Parser(
        prog="jars play",
        description="Shows a saved policy live in MuJoCo's viewer. The arrow keys steer a walking robot.",
    )
    trial_flags.add_to(parser)
    parser.add_argument(
        "--seconds",
        type=flag_type(declared.POSITIVE),
        metavar="X",
        help="close after this much simulated time",
    )
    arguments = parser.read(argv)
    trial = trial_flags.trial(arguments, calm=True)
    # It loads MuJoCo, which --help does without.
    from jars.viz import live

    with contextlib.closing(trial.env):
        live.show(
            trial.env,
            trial.actor,
            seed=arguments.seed,
            horizon=trial.horizon,
            seconds=arguments.seconds,
            say=say,
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
