"""`python -m jars.export`: writes a trained policy as ONNX, as C, or in the ARS authors' format."""

import sys
from collections.abc import Sequence

from jars._base import terminal
from jars.cli.command import Parser, command
from jars.files import export


@command
def main(argv: Sequence[str] | None = None) -> int:
    """Runs `jars export` with these arguments, or else the process's own, and returns the exit status."""
    parser = Parser(
        prog="python -m jars.export", description="Writes a trained policy for use without jars or JAX."
    )
    parser.add_argument("policy", metavar="RUN_DIR|POLICY_FILE")
    parser.add_argument(
        "out",
        metavar="FILE",
        help="NAME.onnx, NAME.c, NAME.npz for the ARS authors' format, or NAME.mjb for a walker's model",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    arguments = parser.read(argv)
    export.export(arguments.policy, arguments.out, overwrite=arguments.overwrite)
    terminal.say(f"wrote {arguments.out}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
