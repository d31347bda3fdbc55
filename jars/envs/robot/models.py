"""Loads MuJoCo models, and imports MuJoCo's neighbours, without their notices."""

import contextlib
import importlib.util
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import mujoco

from jars.errors import JarsError


@contextlib.contextmanager
def no_mujoco_warnings() -> Iterator[None]:
    """Left alone, MuJoCo prints them, and writes MUJOCO_LOG.TXT where the process stands."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drops warnings and prints."""
    with no_mujoco_warnings(), warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        yield


def gymnasium_file(name: str) -> Path:
    """A model file of the installed Gymnasium, found without importing it."""
    package = importlib.util.find_spec("gymnasium")
    if package is None or package.origin is None:
        raise JarsError("the built-in tasks read Gymnasium's model files: run pip install gymnasium")
    return Path(package.origin).parent / "envs" / "mujoco" / "assets" / name


def load(source: str | os.PathLike[str] | mujoco.MjModel) -> mujoco.MjModel:
    """Compiles an MJCF file or MJCF text."""
    if isinstance(source, mujoco.MjModel):
        return source
    is_text = isinstance(source, str) and "<mujoco" in source
    if not is_text and not os.path.isfile(source):
        raise JarsError(f"there is no model file {source}")
    try:
        with quiet():
            compile_model = mujoco.MjModel.from_xml_string if is_text else mujoco.MjModel.from_xml_path
            return compile_model(os.fspath(source))
    except ValueError as error:
        cause = " ".join(str(error).split())
        raise JarsError(f"MuJoCo cannot load {'the model' if is_text else source}: {cause}") from None
