"""`python -m jars.train TASK|FILE.yaml`: trains a policy and writes a run folder."""

import sys
from collections.abc import Sequence

from jars.cli import cluster_flags, display, flags
from jars.cli.command import command
from jars.machines.process_group import ProcessGroup
from jars.runs import loop


@command
def main(argv: Sequence[str] | None = None) -> int:
    """Runs `jars train` with these arguments, or else the process's own, and returns the exit status."""
    arguments = flags.parser().read(argv)
    address = cluster_flags.address(arguments)
    if address is None:
        return loop.run(flags.request(arguments, ProcessGroup()), ProcessGroup(), display)

    from jars.machines import cluster

    with cluster.joined(address) as group:
        return loop.run(flags.request(arguments, group), group, display)


if __name__ == "__main__":
    sys.exit(main())
