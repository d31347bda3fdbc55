"""What earlier releases stored in `policy.npz`, in today's terms. docs/formats.md lists the versions."""

from jars import names
from jars.files import upgrade
from jars.files.archive import Arrays, Header

# What a policy's header means by leaving these out. Version 1 has none of them, and version 2 some.
_OF_OLD_POLICIES: Header = {
    "output_map": {"centre": [], "scale": [], "rounds": False},
    "simplify": [],
    **dict.fromkeys(("env_spaces", "mask", "model", "task_options", "wiring")),
}


def policy(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """A policy file of any version as one of today's."""
    if header["version"] > 2:
        return header, arrays
    task = header["task"]
    today = _OF_OLD_POLICIES | header | {"physics": upgrade.physics(task, header["physics"])}
    if "network" in header:
        today["clip"] = header["network"]["clip"]
    # Version 1 records no mask, but every game of Pgx has one.
    if header["version"] == 1 and task and names.family(task) == "pgx":
        today["mask"] = "observation"
    return today, arrays
