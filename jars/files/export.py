"""Writes a policy in the format that a file's name asks for."""

import os
from pathlib import Path

from jars import names
from jars.acting.actor import Actor
from jars.envs import fingerprint
from jars.errors import JarsError
from jars.files import archive, export_ars, export_c, export_onnx, folder, policy_file, pretrained

_FOR_OTHER_PROGRAMS = {".onnx": export_onnx.encode, ".c": export_c.encode}


def save(path: str | os.PathLike[str], policy: Actor) -> None:
    """Saves a trained policy, with its task and that task's options. It replaces a file of that name.

    Args:
        path: the file, which `jars.load`, `jars eval` and `jars export` read. A name that ends in .onnx
            or .c gets ONNX or C instead, for other programs.
        policy: such as `result.policy`, `search.policy(state)` or what `jars.load` gave.
    """
    check_policy(policy)
    path = Path(path).expanduser()
    if path.is_dir():
        raise JarsError(f"{path} is a folder: name a file, such as {path / policy_file.FILE_NAME}")
    if path.name != policy_file.FILE_NAME:
        _check_spares_runs(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise archive.cannot_write(path, error) from None
    if encode := _FOR_OTHER_PROGRAMS.get(path.suffix.lower()):
        archive.replace_file(path, encode(policy))
    else:
        policy_file.save(path, policy)


def check_policy(policy: object) -> None:
    """Refuses what users mistake for one trained policy."""
    if not isinstance(policy, Actor):
        raise JarsError(f"give a trained policy, such as result.policy, not a {type(policy).__name__}")
    if policy.scaling.mean.ndim != 1:
        raise JarsError("this is a batch of policies: take one state out of the batch first")


def export(source: str | os.PathLike[str], out: str | os.PathLike[str], *, overwrite: bool) -> None:
    """Writes `out` in the format that its name ends in, or refuses a policy that this cannot hold."""
    source, out = pretrained.locate(source), Path(out).expanduser()
    if not (
        encode := (_FOR_OTHER_PROGRAMS | {".npz": export_ars.encode, ".mjb": _model}).get(out.suffix.lower())
    ):
        raise JarsError(
            "an export's name ends in .onnx, .c, .npz (the ARS authors' format) or .mjb (the task's model), "
            f"unlike {out}"
        )
    actor = policy_file.load(source)
    if out.exists() and out.samefile(source / policy_file.FILE_NAME if source.is_dir() else source):
        raise JarsError(f"{out} is the policy itself; export it under another name")
    _check_spares_runs(out)
    if out.exists() and not overwrite:
        raise JarsError(f"{out} exists; choose another name, or pass --overwrite to replace it")
    archive.replace_file(out, encode(actor))


def _model(actor: Actor) -> bytes:
    """The compiled model of the policy's task, with all that jars has added to the user's file."""
    task, options = actor.origin.task or "", actor.origin.task_options or {}
    if not names.walks(task):
        raise JarsError("only a walking robot's model is exported, since no other is changed by jars")
    env = names.make_with(task, options, physics="mujoco")
    if change := fingerprint.change(actor.origin.model, fingerprint.of(env)):
        raise JarsError(change)
    return fingerprint.as_bytes(env.simulation.model)


def _check_spares_runs(path: Path) -> None:
    if folder.is_part_of_a_run(path):
        raise JarsError(f"{path} belongs to the run in that folder; choose another name")
