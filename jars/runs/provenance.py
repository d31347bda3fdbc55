"""What a run depends on beyond its config: the versions of packages, and the physical model."""

import hashlib
import importlib.metadata
import platform

import jax
import numpy as np
from jax.sharding import Mesh

from jars.envs.spec import spec_of
from jars.kernels.cpu import target
from jars.types import Env

_PACKAGES = (
    *("jars-es", "jax", "jaxlib", "numpy", "optax", "flax", "llvmlite"),
    *("mujoco", "mujoco-mjx", "brax", "gymnasium"),
)


def describe(env: Env) -> dict[str, str | None]:
    """The versions, the device and the model's hash, for versions.json."""
    return {
        "python": platform.python_version(),
        **{package: version(package) for package in _PACKAGES},
        "device": f"{jax.local_devices()[0].device_kind} on {platform.machine()}",
        "model_sha256": model_hash(env),
    }


def of_the_program(env: Env, mesh: Mesh | None) -> dict[str, str | int | None]:
    """What must match between the processes of one run, beyond the config."""
    versions = {f"the version of {package}": version(package) for package in ("jars-es", "jax", "jaxlib")}
    processor = hashlib.sha256(repr(target.host()).encode()).hexdigest()[:6]
    kind = f"{target.host().cpu} {processor}" if jax.default_backend() == "cpu" else jax.default_backend()
    return {
        **versions,
        "the model": model_hash(env),
        "the number of devices": mesh.size if mesh else 1,
        "the kind of processor": kind,
    }


def version(package: str) -> str | None:
    """An installed package's version."""
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def model_hash(env: Env) -> str | None:
    """The hash of the compiled MuJoCo model, where the environment has one."""
    model = spec_of(env).mj_model
    if model is None:
        return None
    import mujoco

    content = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, content)
    return hashlib.sha256(content.tobytes()).hexdigest()
