"""`python -m jars.doctor`: tests jars on this machine, and describes the machine for a bug report."""

import importlib.metadata
import os
import platform
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jars import names, policies, strategies
from jars._base import variables
from jars._base.terminal import say, waiting
from jars.cli.command import Parser, command
from jars.envs.environment import Environment
from jars.kernels import paths
from jars.kernels.cpu import target
from jars.machines import hardware, memory
from jars.search.evolution import policy_search

_TASK, _STATES = "halfcheetah", 64
# On a step's observation, as a share of its largest entry, in all but a twentieth of the states.
_TOLERANCE, _SHARE = 1e-3, 0.95
_PACKAGES = ("jars-es", "jax", "jaxlib", "llvmlite", "numpy", "mujoco", "gymnasium")
_VARIABLES = (
    *("JARS_LANES", "JARS_THREADS", "JARS_WORKERS", "JAX_PLATFORMS", "JAX_ENABLE_X64", "XLA_FLAGS"),
    "CUDA_VISIBLE_DEVICES",
)


@command
def main(argv: Sequence[str] | None = None) -> int:
    """Runs `jars doctor`, and returns 0 if the physics agrees with `vmap` and MuJoCo, and else 1."""
    about = "Tests jars on this machine, and describes the machine for a bug report."
    Parser(prog="jars doctor", description=about).read(argv)
    for line in _machine():
        _show(*line)
    with waiting("testing"):
        env = names.make(_TASK)
        with paths.recorded() as record:
            work = _generation(env)
        _show("Path", _path(record))
        errors = dict(_errors(env))
        for other, error in errors.items():
            verdict = "agrees" if error < _TOLERANCE else "DIFFERS"
            _show(f"Beside {other}", f"{verdict}, within {error:.0e} over one step of {_TASK}")
        _show("Speed", f"{_rate(work):,.0f} steps a second, training {_TASK}")
    return 0 if all(error < _TOLERANCE for error in errors.values()) else 1


def _show(label: str, text: str) -> None:
    # A report is made to be shared.
    say(f"{label + ':':15}{text.replace(str(Path.home()), '~')}")


def _machine() -> Iterator[tuple[str, str]]:
    processor, devices = target.host(), jax.devices()
    installed = {x.name: x.version for name in _PACKAGES for x in importlib.metadata.distributions(name=name)}
    yield "System", f"{platform.platform()}, Python {platform.python_version()}"
    yield "Packages", ", ".join(f"{name} {version}" for name, version in installed.items())
    yield (
        "Processor",
        f"{processor.cpu}, {variables.cores()} cores, {processor.width} lanes ({processor.triple})",
    )
    kind = f"{len(devices)} x {devices[0].device_kind}" if hardware.accelerators() else "none that JAX finds"
    yield "Accelerators", kind
    yield "Memory", f"{memory.available() / 2**30:.0f} GiB"
    # The command adds flags of its own.
    typed = {name: os.environ.get(name, "").split() for name in _VARIABLES}
    typed = {name: [x for x in words if "xla_cpu_collective" not in x] for name, words in typed.items()}
    yield "Variables", ", ".join(f"{name}={' '.join(x)}" for name, x in typed.items() if x) or "none set"


def _path(record: paths.Record) -> str:
    if record.reasons:
        return f"vmap, which is far slower than a kernel, because {record.reasons[0]}"
    if record.kernels:
        return f"{min(record.kernels)}, with whole episodes in one kernel"
    cause = "this device has no kernel" if variables.uses_lanes() else "JARS_LANES turns the kernel off"
    return f"vmap, because {cause}"


def _generation(env: Environment) -> Any:
    """One that fills the device, and is short enough for `vmap` too."""
    strategy = strategies.ars(num_directions=4096 if hardware.accelerators() else 16 * variables.cores())
    search = policy_search(env, policies.linear(), strategy, horizon=100)
    state = search.init(jax.random.key(0))
    step = jax.jit(search.step).lower(state).compile()
    return lambda: int(step(state)[1].env_steps)


def _rate(work: Any) -> float:
    work()
    began, steps = time.perf_counter(), 0
    while (seconds := time.perf_counter() - began) < 1:
        steps += work()
    return steps / seconds


def _errors(env: Environment) -> Iterator[tuple[str, float]]:
    """From states that random actions reach on MuJoCo C."""
    real, rng = names.make(_TASK, physics="mujoco"), np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (21, _STATES, env.action_size)).astype(np.float32)

    def wandered(key: jax.Array, actions: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = jax.lax.scan(lambda x, action: (real.step(x, action), None), real.reset(key), actions)[0]
        return state.pipeline_state.qpos, state.pipeline_state.qvel

    def stepped(env: Environment) -> np.ndarray:
        def one(qpos: jax.Array, qvel: jax.Array, action: jax.Array) -> jax.Array:
            return env.step(env.state_at(qpos, qvel), action).obs

        return np.asarray(jax.jit(jax.vmap(one))(*states, actions[0]))

    states = jax.jit(jax.vmap(wandered, (0, 1)))(jax.random.split(jax.random.key(0), _STATES), actions[1:])
    ours = stepped(env)
    for name, other in {"vmap": names.make(_TASK, lanes=False), "MuJoCo": real}.items():
        theirs = stepped(other)
        yield name, float(np.quantile(np.abs(ours - theirs).max(1) / np.abs(theirs).max(1), _SHARE))


if __name__ == "__main__":
    sys.exit(main())
