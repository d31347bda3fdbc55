"""What MuJoCo needs help with in a URDF file."""

import html
import os
import re
from pathlib import Path

from jars.errors import JarsError

_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_COLLISION = re.compile(r"<collision\b.*?</collision>", re.DOTALL)
_MESH = re.compile(r"""(filename\s*=\s*)(["'])(package|model|file)://(.*?)\2""")


def is_urdf(text: str) -> bool:
    """Whether the first element is a robot."""
    first = re.search(r"<(\w+)", _COMMENT.sub("", text))
    return first is not None and first[1] == "robot"


def with_paths(text: str, file: Path) -> str:
    """The text with the path of each mesh in place of its address in a ROS package."""
    if re.search(r"<xacro:|\$\{", text := _COMMENT.sub("", text)):
        raise JarsError(f"{file} is a xacro template: run xacro on it, and give the URDF that it prints")
    # MuJoCo leaves out what is only for show, so those meshes need not be there.
    needed = {found[4] for part in _COLLISION.findall(text) for found in _MESH.finditer(part)}
    # A file that is written for MuJoCo may say where its meshes are.
    if re.search(r"""strippath\s*=\s*["']true""", text):
        return text

    def replaced(found: re.Match[str]) -> str:
        address = html.unescape(found[4])
        path = Path(address) if found[3] == "file" else _in_its_package(address, file)
        if path is None and found[4] in needed:
            raise JarsError(
                f"{file} needs the mesh {found[3]}://{address}, which is in none of the folders above it: "
                "put the file in its package, or name the folder that holds the package in ROS_PACKAGE_PATH"
            )
        return f'{found[1]}"{html.escape(str(path))}"' if path else found[0]

    return _MESH.sub(replaced, text)


def _in_its_package(address: str, file: Path) -> Path | None:
    """A package's folder often has another name than the package, as when it is a clone."""
    others = [Path(x) for x in os.environ.get("ROS_PACKAGE_PATH", "").split(os.pathsep) if x]
    inner = address.partition("/")[2]
    places = (folder / part for part in (address, inner) for folder in (*file.parents, *others))
    return next((place.absolute() for place in places if place.is_file()), None)
