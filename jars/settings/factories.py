"""Checks a config against the methods that it names, and builds its policy and its search."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from jars import policies
from jars._base import declared
from jars.envs.environment import Environment
from jars.errors import JarsError, unknown
from jars.games import self_play
from jars.search.base import Search
from jars.search.evolution import EpisodeSettings, policy_search
from jars.search.race import race
from jars.settings import methods
from jars.settings.config import Config
from jars.settings.decay import Countdown
from jars.settings.opponents import POOL
from jars.strategies import Strategy

# The settings that strategies share, which stand at the top level of a config.
SHARED = ("num_directions", "population_size", "num_top", "step_size", "noise_std", "rank", "optimizer")
DECAYING = {"step_size": "final_step_size", "noise_std": "final_noise_std"}


def with_defaults(config: Config) -> Config:
    """Checks each setting against its method, and records the defaults, which a later jars may change."""
    method = methods.strategy(config.strategy)
    config, own, changes = _with_its_population(config, method), method.own, dict[str, Any]()
    for name in SHARED:
        if name in own and getattr(config, name) is None:
            changes[name] = own[name].default
        elif name not in own and getattr(config, name) is not None:
            offered = ", ".join(other for other in SHARED if other in own) or "none of a strategy's settings"
            raise config.blame(f"the strategy {config.strategy} has no {name}; it takes {offered}", name)
    for name, final in DECAYING.items():
        if getattr(config, final) is not None and not method.takes_schedule(name):
            raise config.blame(
                f"{final} does not apply: {config.strategy} has no schedule for its {name}", final
            )
    if config.optimizer_options and not config.optimizer:
        raise config.blame("optimizer_options needs an optimizer, such as adam", "optimizer_options")
    if method.has_autopilot and config.entrants > 1:
        raise config.blame(
            f"entrants does not apply to {config.strategy}, which is a race already", "entrants"
        )
    own = {name: field for name, field in own.items() if name not in SHARED}
    of_policy = declared.fields(vars(policies.POLICIES[config.policy])["settings"])
    changes |= {
        "strategy_options": options(config, "strategy", own),
        "policy_options": options(config, "policy", of_policy),
    }
    return dataclasses.replace(config, **changes)


def options(config: Config, owner: str, fields: Mapping[str, dataclasses.Field[Any]]) -> dict[str, Any]:
    """Checks the options of the strategy, the policy or the opponent, and fills in their defaults."""
    given = getattr(config, setting := f"{owner}_options")
    try:
        for name, value in given.items():
            if name in SHARED:
                raise JarsError(f"{name} is a setting of its own; move it to the top level")
            if not fields:
                raise JarsError(f"{getattr(config, owner)} has none, so no {name}")
            if name not in fields:
                raise unknown("option", name, fields)
            declared.check(fields[name], value)
    except JarsError as error:
        raise config.blame(f"{setting}: {error}", setting) from None
    return {name: field.default for name, field in fields.items() if field.default is not None} | given


def policy(config: Config) -> policies.Policy:
    """Builds the config's policy."""
    return policies.POLICIES[config.policy](**config.policy_options)


def strategy(config: Config, countdown: Countdown | None = None) -> Strategy:
    """Builds the config's strategy."""
    return methods.strategy(config.strategy).factory(**_arguments(config, countdown))


def search(
    config: Config, env: Environment, network: Any, mesh: Mesh | None, countdown: Countdown | None
) -> Search:
    """Builds the config's search, for a `network` that `policy_search` takes as its policy."""
    method = methods.strategy(config.strategy)
    taken = declared.fields(method.settings if method.is_search else EpisodeSettings)
    settings, plain = {"mesh": mesh}, Config(reward_shift=0, action_repeat=1)
    try:
        for name in (*declared.fields(EpisodeSettings), "training_episode_seconds"):
            if name in taken:
                settings[name] = getattr(config, name)
            elif method.is_search and getattr(config, name) != getattr(plain, name):
                raise JarsError(f"{name} does not apply to {config.strategy}", name)
        if method.is_search and config.opponent == POOL:
            raise JarsError(
                f"{config.strategy} cannot play against a pool: name another opponent", "opponent"
            )
        if method.is_search:
            made = method.factory(env, network, **settings, **_arguments(config, countdown))
        else:
            recipe: Callable[..., Search] = self_play if config.opponent == POOL else policy_search
            settings |= _horizons(config, env) | (
                dict(config.opponent_options) if recipe is self_play else {}
            )
            made = recipe(env, network, strategy(config, countdown), **settings)
    except JarsError as error:
        raise config.blame(error, "strategy_options", "strategy") from None
    if config.entrants == 1:
        return made
    return race(
        made,
        entrants=config.entrants,
        turn_iterations=config.turn_iterations,
        side_by_side=config.side_by_side,
    )


def _horizons(config: Config, env: Environment) -> dict[str, Any]:
    """Short episodes in training try more members for the same steps."""
    if config.training_episode_seconds is None:
        return {}
    if not env.simulation.dt:
        message = "training_episode_seconds needs an environment with a dt; give horizon instead"
        raise JarsError(message, "training_episode_seconds")
    steps = max(round(config.training_episode_seconds / float(env.simulation.dt)), 1)
    return {"horizon": min(steps, config.horizon or steps), "eval_horizon": config.horizon}


def _arguments(config: Config, countdown: Countdown | None) -> dict[str, Any]:
    """The strategy's own settings, with its schedules and its optimizer built."""
    arguments = {name: getattr(config, name) for name in SHARED if getattr(config, name) is not None}
    for name, final in DECAYING.items():
        if getattr(config, final) is not None:
            if name not in arguments:
                raise JarsError(f"{final} needs a {name} to start from", final)
            ends = (arguments[name], getattr(config, final))
            arguments[name] = (countdown or Countdown()).schedule(*ends, config.decay_iterations)
    if config.optimizer:
        if "step_size" not in arguments:
            raise JarsError(f"the optimizer {config.optimizer} needs a step_size", "optimizer")
        arguments["optimizer"] = _optimizer(
            config.optimizer, arguments["step_size"], config.optimizer_options
        )
    return {**arguments, **config.strategy_options}


def _optimizer(name: str, rate: Any, options: Mapping[str, Any]) -> optax.GradientTransformation:
    try:
        for option, value in options.items():
            # Optax would take any text for true.
            if isinstance(value, str) and "dtype" not in option:
                raise ValueError(f"{option} must be a number, or true or false, not {value!r}")
        optimizer = getattr(optax, name)(rate, **options)
        jax.eval_shape(lambda x: optimizer.update(x, optimizer.init(x), x), np.zeros(2, np.float32))
    except (TypeError, ValueError) as error:
        raise JarsError(f"optimizer {name}: {error}", "optimizer_options") from None
    return optimizer


def _with_its_population(config: Config, method: methods.Method) -> Config:
    """Either way of giving the population's size serves any strategy."""
    directions, size = config.num_directions, config.population_size
    if not {"num_directions", "population_size"} & method.own.keys():
        return config
    if directions and size and size != 2 * directions:
        raise config.blame(
            f"population_size ({size}) must be twice num_directions ({directions})", "population_size"
        )
    if directions and "num_directions" not in method.own:
        return dataclasses.replace(config, num_directions=None, population_size=2 * directions)
    if size and "population_size" not in method.own:
        if size % 2:
            raise config.blame(
                f"population_size must be even for {config.strategy}, not {size}", "population_size"
            )
        return dataclasses.replace(config, num_directions=size // 2, population_size=None)
    return config
