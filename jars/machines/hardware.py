"""Which devices a command trains on."""

import contextlib
import os

import jax
from jax.sharding import Mesh

from jars._base.variables import cores, uses_lanes
from jars.envs.environment import Environment

AXIS = "population"

# By default XLA aborts when one CPU device has waited a minute for another, and a generation can take longer.
_PATIENT = (
    "--xla_cpu_collective_call_warn_stuck_timeout_seconds",
    "--xla_cpu_collective_call_terminate_timeout_seconds",
    "--xla_cpu_collective_timeout_seconds",
)
_A_DAY = 24 * 3600
# XLA also aborts on a flag that it does not know, so only versions that are known to have them get them.
_NEWEST_CHECKED = (0, 12)


def prepare() -> None:
    """Makes a CPU device for each core. It is for a process that jars owns, and a user's own settings win.

    JAX must not have started, so the task is not known yet. A device that a run leaves idle costs nothing.
    """
    # A GPU's driver reserves the kernel's stacks, of up to some gigabytes, from what XLA has not taken.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    flags = os.environ.get("XLA_FLAGS", "").strip()
    names_a_file = flags and not flags.startswith("-")
    if jax.__version_info__[:2] <= _NEWEST_CHECKED and not names_a_file:
        ours = [f"{flag}={_A_DAY}" for flag in _PATIENT if flag not in flags]
        os.environ["XLA_FLAGS"] = " ".join([*ours, flags]).strip()
    if jax.config.values["jax_num_cpu_devices"] < 0 and "host_platform_device_count" not in flags:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(cores(), cores("JARS_THREADS")))


def mesh_for(env: Environment, *, strict: bool = False) -> Mesh | None:
    """Every device, or one a process where the environment uses the cores by itself. None for just one."""
    if on_host(env) or (wants_lanes(env, strict=strict) and jax.default_backend() == "cpu"):
        mesh = one_a_process()
    else:
        mesh = Mesh(jax.devices(), (AXIS,))
    return mesh if mesh.size > 1 else None


def on_host(env: Environment) -> bool:
    """Whether its physics runs outside JAX, on the CPU."""
    return env.host is not None or env.simulation.physics == "mujoco"


def wants_lanes(env: Environment, *, strict: bool) -> bool:
    """Whether an environment's episodes go to the lane compiler."""
    return (strict or env.use_lanes) and uses_lanes()


def one_a_process() -> Mesh:
    """A mesh of the first device of each process."""
    first = {device.process_index: device for device in reversed(jax.devices())}
    return Mesh([first[index] for index in sorted(first)], (AXIS,))


def accelerators() -> int:
    """How many there are, on all the run's machines."""
    return 0 if jax.default_backend() == "cpu" else jax.device_count()


def describe(mesh: Mesh | None) -> str:
    """Such as " on 8 GPU devices in 2 processes". One CPU goes without saying."""
    if mesh is None:
        return f" on {jax.devices()[0].device_kind}" if accelerators() else ""
    processes = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f" on {mesh.size} {jax.default_backend().upper()} devices{processes}"
