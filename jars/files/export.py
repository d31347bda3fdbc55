"""From a policy file to a format that other programs read."""

import os
from pathlib import Path

from jars.errors import JarsError
from jars.files import archive, export_ars, export_onnx, policy_file, pretrained


def export(source: str | os.PathLike[str], out: str | os.PathLike[str], *, overwrite: bool) -> list[str]:
    """Writes `out` in the format that its name ends in, and returns what that format could not keep."""
    source, out = pretrained.locate(source), Path(out).expanduser()
    if out.suffix.lower() not in (".onnx", ".npz"):
        raise JarsError(f"an export's name ends in .onnx or .npz (the ARS authors' format), unlike {out}")
    saved = policy_file.read(source)
    if out.exists():
        if out.samefile(source / policy_file.FILE_NAME if source.is_dir() else source):
            raise JarsError(f"{out} is the policy itself; export it under another name")
        if not overwrite:
            raise JarsError(f"{out} exists; choose another name, or pass --overwrite")

    losses: list[str] = []
    if out.suffix.lower() == ".onnx":
        content = export_onnx.encode(saved.actor, saved.wiring)
    else:
        content, losses = export_ars.encode(saved.actor)
    if saved.action_repeat > 1:
        losses.append(f"the file does not record that each action is held for {saved.action_repeat} steps")
    archive.replace_file(out, content)
    return losses
