"""The flags that make a process one of several."""

import argparse
import re

from jars._base import declared
from jars.cli.command import flag_type
from jars.errors import JarsError
from jars.machines.process_group import Address

_TIMEOUT = 60
_BY_HAND = ("coordinator", "num_processes", "process_id")


def add_to(parser: argparse.ArgumentParser) -> None:
    """Adds the cluster's flags to a command's parser."""
    add = parser.add_argument_group("several machines (flags only)").add_argument
    add("--coordinator", type=_host_and_port, metavar="HOST:PORT", help="where process 0 listens")
    add("--num-processes", type=flag_type(declared.COUNT), metavar="N", help="how many processes there are")
    add("--process-id", type=flag_type(declared.count(0)), metavar="I", help="which this is, from 0")
    add("--detect-cluster", action="store_true", help="ask Slurm, Open MPI or Cloud TPU for those three")
    add(
        "--cluster-timeout",
        type=flag_type(declared.count(1, 10**6)),
        metavar="SECONDS",
        help=f"how long a process may be missing or silent (default: {_TIMEOUT})",
    )


def address(arguments: argparse.Namespace) -> Address | None:
    """None for a process that is alone."""
    coordinator, size, index = (getattr(arguments, name) for name in _BY_HAND)
    missing = [f"--{name.replace('_', '-')}" for name in _BY_HAND if getattr(arguments, name) is None]
    if not arguments.detect_cluster:
        if len(missing) == len(_BY_HAND) and arguments.cluster_timeout is None:
            return None
        if missing:
            raise JarsError(
                f"a run on several processes also needs {' and '.join(missing)}, or --detect-cluster"
            )
    if size is not None and index is not None and index >= size:
        raise JarsError(f"--process-id must be from 0 to {size - 1} with {size} processes, not {index}")
    if size == 1:
        return None
    return Address(coordinator, size, index, arguments.detect_cluster, arguments.cluster_timeout or _TIMEOUT)


def _host_and_port(typed: str) -> str:
    found = re.fullmatch(r"([\w.-]+|\[[\w:.%]+\]):(\d+)", typed.strip(), re.ASCII)
    if not found or not 0 < int(found[2]) < 2**16:
        raise argparse.ArgumentTypeError(f"must be HOST:PORT, such as 10.0.0.1:7777, not {typed!r}")
    if found[1] in ("0.0.0.0", "[::]"):
        raise argparse.ArgumentTypeError(f"must be one address of process 0, not {found[1]}, which means all")
    return found[0]
