"""What a run depends on beyond its config: the versions of packages, and the physical model."""

import contextlib
import hashlib
import importlib.metadata
import json
import platform
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from jars.envs import fingerprint
from jars.envs.environment import Environment
from jars.files.folder import VERSIONS
from jars.kernels.cpu import target

_PACKAGES = (
    *("jars-es", "jax", "jaxlib", "numpy", "optax", "flax", "llvmlite"),
    *("mujoco", "mujoco-mjx", "brax", "gymnasium"),
)


def describe(env: Environment) -> dict[str, str | None]:
    """The versions, the device and the model's hash, for versions.json."""
    return {
        "python": platform.python_version(),
        **{package: version(package) for package in _PACKAGES},
        "device": f"{jax.local_devices()[0].device_kind} on {platform.machine()}",
        "processor": _processor(),
        "model_sha256": fingerprint.model_hash(env),
    }


def of_the_program(env: Environment, mesh: Mesh | None) -> dict[str, str | int | None]:
    """What must match between the processes of one run, beyond the config."""
    versions = {f"the version of {package}": version(package) for package in ("jars-es", "jax", "jaxlib")}
    return {
        **versions,
        "the model": fingerprint.model_hash(env),
        "the number of devices": mesh.size if mesh else 1,
        "the kind of processor": _processor(),
    }


def _processor() -> str:
    if jax.default_backend() != "cpu":
        return jax.default_backend()
    return f"{target.host().cpu} {hashlib.sha256(repr(target.host()).encode()).hexdigest()[:6]}"


def version(package: str) -> str | None:
    """An installed package's version."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def recorded(folder: Path) -> dict[str, Any]:
    """What a run's versions.json holds, if it can be read."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / VERSIONS).read_bytes()))
    return {}
