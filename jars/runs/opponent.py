"""The setting `opponent`: from its value to who sits in the other seat."""

import dataclasses
import inspect
from typing import Any

from jars.envs import user_code
from jars.envs.environment import Environment
from jars.errors import JarsError
from jars.files import policy_file
from jars.games import self_play, versus
from jars.games.versus import is_game
from jars.runs import compatibility
from jars.runs.train import inputs
from jars.settings import factories
from jars.settings.config import Config
from jars.settings.opponents import POOL, RANDOM


def load(name: str, env: Environment, task: str) -> Any:
    """What `jars.games.versus` takes, for any lasting name but the pool."""
    if name == RANDOM:
        return name
    if inputs.policy_path(name) is None:
        return user_code.find(name)
    actor = policy_file.load(name)
    compatibility.check(actor.controller, env, name, task)
    return actor


def check_game(env: Environment, task: str) -> Environment:
    """Returns the environment if it is a game, and refuses it if not."""
    if not is_game(env):
        raise JarsError(f"{task} is not a two-player game, so it takes no opponent")
    return env


def seated(config: Config, env: Environment) -> tuple[Config, Environment]:
    """For a game, the config with its opponent in full, and the game against it. A pool comes later."""
    if not (is_game(env) or config.opponent or config.opponent_options):
        return config, env
    name = config.opponent or RANDOM
    parameters = inspect.signature(self_play if name == POOL else versus).parameters
    own = {
        option: parameter
        for option, parameter in parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    config = dataclasses.replace(config, opponent=name)
    options = factories.checked_options(config, "opponent_options", own)
    try:
        game = check_game(env, config.task)
        game = game if name == POOL else versus(game, load(name, game, config.task), **options)
    except JarsError as error:
        raise config.blame(error, "opponent", "opponent_options") from None
    return dataclasses.replace(config, opponent_options=options), game
