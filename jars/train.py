"""`python -m jars.train TASK|FILE.yaml`: trains a policy and writes a run folder."""

import argparse
import sys
from collections.abc import Sequence

from jars.cli import cluster_flags, flags
from jars.cli.command import command
from jars.machines.process_group import ProcessGroup
from jars.runs.train import loop, seeds


@command
def main(argv: Sequence[str] | None = None) -> int:
    """Runs `jars train` with these arguments, or else the process's own, and returns the exit status."""
    arguments = flags.parser().read(argv)
    address = cluster_flags.address(arguments)
    if address is None:
        return _run(arguments, ProcessGroup())

    from jars.machines import cluster

    with cluster.joined(address) as group:
        return _run(arguments, group)


def _run(arguments: argparse.Namespace, group: ProcessGroup) -> int:
    request = flags.request(arguments, group)
    return (seeds.run if request.config.seeds else loop.run)(request, group)


if __name__ == "__main__":
    sys.exit(main())
