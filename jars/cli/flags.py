"""The flags of `jars.train`, made from the fields of `Config`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jars import names
from jars._base import declared
from jars.cli import cluster_flags
from jars.cli.command import Parser, flag_type
from jars.errors import JarsError
from jars.files import folder, pretrained
from jars.files.folder import CONFIG, GROUP
from jars.machines.process_group import ProcessGroup
from jars.runs.train.loop import Request
from jars.settings import resolve, sources, values, yaml_text
from jars.settings.config import ALIASES, GROUP_OF, SETTINGS

# The ARS authors' short flags.
_SHORT = {
    "iterations": "-n",
    "num_directions": "-nd",
    "num_top": "-du",
    "step_size": "-s",
    "noise_std": "-std",
    "horizon": "-r",
}
_METAVARS: dict[Any, str] = {int: "N", float: "X", values.seeds: "SEEDS"}
_METAVARS |= dict.fromkeys((values.options, values.arguments, values.ranges), "YAML")


def read(argv: Sequence[str] | None) -> Request:
    """The request that these arguments make of a single process."""
    return request(parser().read(argv), ProcessGroup())


def request(arguments: argparse.Namespace, group: ProcessGroup) -> Request:
    """Resolves parsed arguments, with the file or the stored run that they name, into a request."""
    entries, out, source = list(arguments.entries), arguments.out, arguments.source
    if arguments.resume and arguments.overwrite:
        raise JarsError("give either --resume or --overwrite, not both")

    typed = []
    path = Path(source or "").expanduser()
    is_file = path.suffix.lower() in (".yaml", ".yml", ".json")
    # Only the leader needs to have the folder.
    is_folder = path.is_dir() or not (group.leads or is_file)
    if source and arguments.resume and out is None and (is_folder or path.name in (CONFIG, GROUP)):
        out = path if is_folder else path.parent
        # Beside a group's own file, a config is the user's.
        if path.name == CONFIG and (out / GROUP).is_file():
            typed.append(sources.from_file(path))
    elif is_file:
        typed.append(sources.from_file(path))
    elif source and (best := pretrained.best_of(source)):
        typed.append(sources.long_preset(best))
    elif source and any(key == "task" and names.runs_code(names.task_name(x)) for key, x, _ in entries):
        # As when the task is a built-in one that the user has changed in Python.
        typed.append(sources.preset(names.task_name(source)))
    elif source:
        entries.insert(0, ("task", source, "TASK"))
    typed.append(sources.from_entries(entries))

    group.check_same({"--resume": arguments.resume})
    saved = _saved_settings(out, group) if arguments.resume else None
    notes = ("--n_workers is not needed: jars uses every core.",) if arguments.n_workers else ()
    found = saved.settings if saved else None
    config = resolve.resolve(typed, saved)
    for setting in ("init_from", "opponent") if arguments.overwrite and out else ():
        if policy := getattr(config, setting):
            folder.check_outlives(setting, policy, out)
    return Request(config, out, arguments.resume, arguments.overwrite, notes, saved=found)


def _saved_settings(out: Path | None, group: ProcessGroup) -> sources.Source:
    if group.leads and out is None:
        raise JarsError("--resume needs the run's folder: give --out DIR")
    path = (out or Path()) / (GROUP if out and (out / GROUP).is_file() else CONFIG)
    if group.leads and not path.is_file():
        raise JarsError(f"{out} holds no run to resume; leave out --resume to start one")
    return sources.from_file(path, group.from_leader(sources.content_of(path) if group.leads else b""))


def parser() -> Parser:
    """The parser of `jars train`, with a flag for each setting."""
    parser = Parser(
        prog="jars train",
        usage="%(prog)s TASK|FILE.yaml [flags]\n       %(prog)s RUN_DIR --resume [flags]",
        description="Trains a policy. Settings come from the task's preset, then the YAML file, then the "
        "flags, and each flag of the next five groups is also a YAML key. A preset overrides the defaults "
        "shown here. `jars tasks` lists the tasks.",
        epilog="example: jars train hopper --seed 1 --target-return 3000 --out runs/hopper",
    )
    parser.set_defaults(entries=())
    add = parser.add_argument
    add("source", nargs="?", metavar="TASK|FILE.yaml", help="a task such as halfcheetah, or a config file")
    add("--out", "--dir-path", type=_folder, metavar="DIR", help="the run's folder (default: new, in runs/)")
    add("--resume", action="store_true", help="go on from the folder's checkpoint")
    add("--overwrite", action="store_true", help="replace the run that the folder holds")
    add("--n-workers", "-e", type=flag_type(declared.COUNT), metavar="N", help="ignored: all cores are used")

    groups = {title: parser.add_argument_group(title) for title in dict.fromkeys(GROUP_OF.values())}
    for name, field in SETTINGS.items():
        add, help, read = (
            groups[GROUP_OF[name]].add_argument,
            field.metadata["help"],
            field.metadata["kind"].read,
        )
        flag, *aliases = (f"--{word.replace('_', '-')}" for word in (name, ALIASES.get(name)) if word)
        if read is bool and field.default is not None:
            help += f" (default: {'on' if field.default else 'off'})"
            add(flag, f"--no-{flag[2:]}", action=_Entry, dest=name, nargs=0, help=help)
            if aliases:
                add(*aliases, action=_Entry, dest=name, metavar="NAME", help="MeanStdFilter or NoFilter")
            continue
        if isinstance(field.default, int | float | str) and field.default != "":
            help += f" (default: {field.default})"
        metavar = _METAVARS.get(read, "NAME")
        short = [_SHORT[name]] if name in _SHORT else []
        add(flag, *aliases, *short, action=_Entry, dest=name, metavar=metavar, help=help)
    cluster_flags.add_to(parser)
    return parser


class _Entry(argparse.Action):
    """Notes a setting as it was typed, for `sources.from_entries`. Of a repeated flag the last counts."""

    def __call__(self, parser: Any, arguments: Any, typed: Any, flag: str | None = None) -> None:
        flag = flag or self.dest
        if self.nargs == 0:
            typed = str(not flag.startswith("--no-"))
        elif self.metavar == "YAML":
            typed = yaml_text.value(typed, flag)
        others = [entry for entry in arguments.entries if entry[0] != self.dest]
        arguments.entries = (*others, (self.dest, typed, flag))


def _folder(typed: str) -> Path:
    if not typed.strip():
        raise argparse.ArgumentTypeError("must name a folder")
    return Path(typed).expanduser()
