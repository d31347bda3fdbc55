"""Refuses a population that cannot fit: by an estimate at first, and once it is compiled, by XLA's count."""

import math
import os
from pathlib import Path

import jax
import psutil

from jars._base.types import PyTree
from jars.acting.actor import Controller
from jars.errors import JarsError
from jars.strategies import directions

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def size_of(shapes: PyTree) -> int:
    """The bytes in a tree of arrays, or of their shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def policy_bytes(controller: Controller, rank: int | None = None) -> int:
    """For the parameters of one member, or with a rank, for its factors."""
    params = jax.eval_shape(lambda: controller.init(jax.random.PRNGKey(0)))
    return size_of(params) if rank is None else 4 * directions.count(params, rank)


def episode_bytes(controller: Controller, rank: int | None = None) -> int:
    """For one episode: its parameters, and seven vectors of features for its moments and their pooling."""
    return policy_bytes(controller, rank) + 7 * 4 * controller.num_features + 64


def peak_bytes(program: jax.stages.Compiled) -> int:
    """What XLA will allocate for a compiled function in this process, or 0 if it does not tell."""
    if not (found := program.memory_analysis()):
        return 0
    devices = max(len(x.addressable_devices) for x in jax.tree.leaves(program.output_shardings))
    return devices * (found.argument_size_in_bytes + found.output_size_in_bytes + found.temp_size_in_bytes)


def check(what: str, needed: int, advice: str) -> None:
    """Raises a `JarsError` with the advice if `what` needs more bytes than there are."""
    have = available()
    if needed > have:
        raise JarsError(
            f"{what} needs about {needed / 2**30:,.1f} GiB of memory, "
            f"and this machine has {have / 2**30:,.1f} GiB: {advice}"
        )


def available() -> int:
    """Bytes on this process's accelerators, or else in the machine or its container."""
    on_devices = sum((device.memory_stats() or {}).get("bytes_limit", 0) for device in jax.local_devices())
    if on_devices and jax.default_backend() != "cpu":
        return on_devices
    files = _CGROUP_LIMITS if psutil.LINUX else ()
    limits = [Path(path).read_text().strip() for path in files if os.access(path, os.R_OK)]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])
