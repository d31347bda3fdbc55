"""Checks a config against the methods that it names, and calls their factories."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax

from jars.errors import JarsError, unknown
from jars.policies import Policy
from jars.settings import methods
from jars.settings.config import Config
from jars.settings.decay import Countdown
from jars.settings.methods import Parameters
from jars.strategies import Strategy

# The arguments that strategies share, which are settings of their own.
SHARED = ("num_directions", "population_size", "num_top", "step_size", "noise_std", "rank", "optimizer")
DECAYING = {"step_size": "final_step_size", "noise_std": "final_noise_std"}


def _takes_any(parameters: Parameters) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def with_defaults(config: Config) -> Config:
    """Checks each setting against its factory, and records the defaults, which a later jars may change."""
    method = methods.strategy(config.strategy)
    parameters = method.parameters
    changes = _population(config, parameters)
    config = dataclasses.replace(config, **changes)
    for name in SHARED:
        if getattr(config, name) is None:
            changes[name] = _plain_defaults(parameters).get(name)
        elif name not in parameters:
            offered = ", ".join(other for other in SHARED if other in parameters)
            raise config.blame(f"the strategy {config.strategy} has no {name}; it takes {offered}", name)
    for name, final in DECAYING.items():
        if getattr(config, final) is not None and not method.takes_schedule(name):
            raise config.blame(f"{final} does not apply: {config.strategy} has no schedule for its {name}")

    own = {name: parameter for name, parameter in parameters.items() if name not in SHARED}
    changes["strategy_options"] = checked_options(config, "strategy_options", own)
    policy = methods.policy(config.policy).parameters
    changes["policy_options"] = checked_options(config, "policy_options", policy)
    if config.optimizer:
        optimizer = dict(inspect.signature(getattr(optax, config.optimizer)).parameters)
        del optimizer["learning_rate"]
        changes["optimizer_options"] = checked_options(config, "optimizer_options", optimizer)
    elif config.optimizer_options:
        raise config.blame("optimizer_options needs an optimizer, such as adam")
    return dataclasses.replace(config, **changes)


def policy(config: Config) -> Policy:
    """Builds the config's policy."""
    return _call(config, "policy", methods.policy(config.policy).factory, **config.policy_options)


def strategy(config: Config, countdown: Countdown | None = None) -> Strategy:
    """Builds the config's strategy."""
    arguments = strategy_arguments(config, countdown)
    return _call(config, "strategy", methods.strategy(config.strategy).factory, **arguments)


def strategy_arguments(config: Config, countdown: Countdown | None = None) -> dict[str, Any]:
    """The arguments of the strategy's factory, with its schedules and its optimizer built."""
    arguments = {name: getattr(config, name) for name in SHARED if getattr(config, name) is not None}
    for name, final in DECAYING.items():
        if getattr(config, final) is not None:
            if name not in arguments:
                raise config.blame(f"{final} needs a {name} to start from")
            ends = (arguments[name], getattr(config, final))
            arguments[name] = (countdown or Countdown()).schedule(*ends, config.decay_iterations)
    if config.optimizer:
        if "step_size" not in arguments:
            raise config.blame(f"the optimizer {config.optimizer} needs a step_size", "optimizer")
        rate, options = arguments["step_size"], config.optimizer_options
        arguments["optimizer"] = _call(config, "optimizer", _optimizer, config.optimizer, rate, options)
    return {**arguments, **config.strategy_options}


def _optimizer(name: str, rate: Any, options: Mapping[str, Any]) -> optax.GradientTransformation:
    optimizer = getattr(optax, name)(rate, **options)
    # Some need more than a gradient, and say so only in their first update.
    jax.eval_shape(lambda x: optimizer.update(x, optimizer.init(x), x), np.zeros(2, np.float32))
    return optimizer


def _call(config: Config, kind: str, factory: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    try:
        return factory(*arguments, **named)
    except (TypeError, ValueError) as error:
        cause = error if isinstance(error, JarsError) else f"{kind} {getattr(config, kind)}: {error}"
        raise config.blame(cause, f"{kind}_options", kind) from None


def _population(config: Config, parameters: Parameters) -> dict[str, Any]:
    """Either way of giving the population's size serves any strategy."""
    directions, size = config.num_directions, config.population_size
    if directions is not None and size is not None and size != 2 * directions:
        raise config.blame(f"population_size ({size}) must be twice num_directions ({directions})")
    if directions is not None and "num_directions" not in parameters:
        return {"num_directions": None, "population_size": 2 * directions}
    if size is not None and "population_size" not in parameters:
        if size % 2:
            raise config.blame(f"population_size must be even for {config.strategy}, not {size}")
        return {"num_directions": size // 2, "population_size": None}
    return {}


def checked_options(config: Config, setting: str, parameters: Parameters) -> dict[str, Any]:
    """Checks a mapping of options against a factory's parameters, and fills in their defaults."""
    defaults, given = _plain_defaults(parameters), getattr(config, setting)
    owner = getattr(config, setting.removesuffix("_options"))
    for name, value in given.items():
        if name in SHARED:
            raise config.blame(f"{setting}: {name} is a setting of its own; move it to the top level")
        if name not in parameters and not _takes_any(parameters):
            cause = unknown("option", name, parameters) if parameters else f"{owner} has none, so no {name}"
            raise config.blame(f"{setting}: {cause}")
        wanted, found = _kind(defaults.get(name)), _kind(value)
        if wanted and value is not None and found != wanted:
            raise config.blame(f"{setting}: {name} must be {wanted}, not {value!r}")
    return {**defaults, **given}


def _kind(value: Any) -> str | None:
    return {bool: "true or false", int: "a number", float: "a number"}.get(type(value))


def _plain_defaults(parameters: Parameters) -> dict[str, Any]:
    def is_plain(value: Any) -> bool:
        if isinstance(value, tuple):
            return all(map(is_plain, value))
        return isinstance(value, str) or (type(value) in (bool, int, float) and abs(value) < 3e38)

    return {name: parameter.default for name, parameter in parameters.items() if is_plain(parameter.default)}
