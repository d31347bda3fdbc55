"""Writes a policy in the format that a file's name asks for."""

import os
from pathlib import Path

from jars.actor import Actor
from jars.errors import JarsError
from jars.files import archive, export_ars, export_onnx, policy_file, pretrained


def save(path: str | os.PathLike[str], policy: Actor) -> None:
    """Saves a trained policy, with its task and that task's options. It replaces any file of that name.

    Args:
        path: the file, which `jars.load`, `jars eval` and `jars export` read. A name that ends in .onnx
            gets ONNX instead, for other programs.
        policy: such as `result.policy`, `search.policy(state)` or what `jars.load` gave.
    """
    check_policy(policy)
    path = Path(path).expanduser()
    if path.is_dir():
        raise JarsError(f"{path} is a folder: name a file, such as {path / policy_file.FILE_NAME}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise archive.cannot_write(path, error) from None
    if path.suffix.lower() == ".onnx":
        archive.replace_file(path, export_onnx.encode(policy))
    else:
        policy_file.save(path, policy)


def check_policy(policy: object) -> None:
    """Refuses what users mistake for one trained policy."""
    if not isinstance(policy, Actor):
        raise JarsError(f"give a trained policy, such as result.policy, not a {type(policy).__name__}")
    if policy.scaling.mean.ndim != 1:
        raise JarsError("this is a batch of policies: take one state out of the batch first")


def export(source: str | os.PathLike[str], out: str | os.PathLike[str], *, overwrite: bool) -> list[str]:
    """Writes `out` in the format that its name ends in, and returns what that format could not keep."""
    source, out = pretrained.locate(source), Path(out).expanduser()
    if out.suffix.lower() not in (".onnx", ".npz"):
        raise JarsError(f"an export's name ends in .onnx or .npz (the ARS authors' format), unlike {out}")
    actor = policy_file.load(source)
    if out.exists():
        if out.samefile(source / policy_file.FILE_NAME if source.is_dir() else source):
            raise JarsError(f"{out} is the policy itself; export it under another name")
        if not overwrite:
            raise JarsError(f"{out} exists; choose another name, or pass --overwrite")

    losses: list[str] = []
    if out.suffix.lower() == ".onnx":
        content = export_onnx.encode(actor)
    else:
        content, losses = export_ars.encode(actor)
    if actor.origin.action_repeat > 1:
        losses.append(
            f"the file does not record that each action is held for {actor.origin.action_repeat} steps"
        )
    archive.replace_file(out, content)
    return losses
