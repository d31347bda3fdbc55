"""Fits a run to its accelerators. They run worlds side by side, and a CPU's population leaves them idle."""

import dataclasses

import jax

from jars.acting.actor import Controller
from jars.envs.environment import Environment
from jars.machines import hardware, memory
from jars.settings import methods
from jars.settings.config import Config

# A kernel's thread takes 255 of the 65,536 registers of a GPU's multiprocessor.
_THREADS_PER_MULTIPROCESSOR = 256
# A rule of thumb, for episodes by `vmap` and for devices that do not tell their size.
_EPISODES_BY_VMAP = 2048
# The estimate leaves out the environment's own state.
_SHARE_OF_MEMORY = 0.4


def filled(config: Config, env: Environment, controller: Controller, *, resume: bool) -> Config:
    """A new run's config, with entrants side by side and a larger population, unless the user has chosen."""
    method = methods.strategy(config.strategy)
    if resume or not hardware.accelerators() or hardware.on_host(env) or not method.scales_with_devices:
        return config
    # A step costs the same on any device, so a budget of them pays for every idle thread that is put to work.
    if config.max_steps:
        return config
    if config.entrants > 1 and "side_by_side" not in config.origins:
        config = dataclasses.replace(config, side_by_side=True)
    # How long a larger generation takes is not known until it has run.
    is_timed = config.max_seconds and "max_seconds" in config.given
    if is_timed or config.population_is_chosen or not method.population_may_grow:
        return config

    name, members = ("num_directions", 2) if config.num_directions else ("population_size", 1)
    before, each = getattr(config, name), members * config.episodes * config.searches_at_once
    size = max(before, _episodes_that_fit(config, env, controller) // each)
    top = config.num_top and round(config.num_top * size / before)
    return dataclasses.replace(config, num_top=top, **{name: size})  # type: ignore[arg-type]


def training_bytes(config: Config, env: Environment, controller: Controller) -> int:
    """For one episode of a generation, with its share of the member's noise."""
    rank, copies = _rank(config, env), methods.strategy(config.strategy).noise_copies
    # From JAX 0.12 on, XLA keeps more of the steps of a normal draw in a CPU's memory.
    copies *= 1.56 if jax.__version_info__ >= (0, 12) and not hardware.accelerators() else 1
    noise = copies * memory.policy_bytes(controller, config.rank) / config.episodes
    return memory.episode_bytes(controller, rank) + int(noise)


def evaluation_bytes(config: Config, env: Environment, controller: Controller) -> int:
    """For one episode of an evaluation in training."""
    return memory.episode_bytes(controller, _rank(config, env))


def _rank(config: Config, env: Environment) -> int | None:
    """A member with low-rank noise is small, unless it has to be formed in full."""
    stays_factored = not env.host and config.searches_at_once == 1
    return config.rank if stays_factored and not config.opponent else None


def _episodes_that_fit(config: Config, env: Environment, controller: Controller) -> int:
    """How many all the run's devices can play at once."""
    each = _EPISODES_BY_VMAP
    if hardware.wants_lanes(env, strict=config.strict) and hasattr(jax.devices()[0], "core_count"):
        each = _THREADS_PER_MULTIPROCESSOR * min(device.core_count for device in jax.devices())
    in_memory = (
        _SHARE_OF_MEMORY * memory.available() * jax.process_count() / training_bytes(config, env, controller)
    )
    # A generation counts its steps in 32 bits.
    countable = (2**31 - 1) // (config.horizon or 1)
    return int(min(each * hardware.accelerators(), in_memory, countable))
