"""The setting `opponent`: from its value to who sits in the other seat."""

import dataclasses
from typing import Any

from jars._base import declared
from jars.envs import user_code
from jars.envs.environment import Environment
from jars.errors import JarsError
from jars.files import policy_file
from jars.games import versus
from jars.games.self_play import PoolSettings
from jars.games.versus import OpponentSettings, is_game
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
    config = dataclasses.replace(config, opponent=name)
    options = factories.options(
        config, "opponent", declared.fields(PoolSettings if name == POOL else OpponentSettings)
    )
    try:
        game = check_game(env, config.task)
        game = game if name == POOL else versus(game, load(name, game, config.task), **options)
    except JarsError as error:
        raise config.blame(error, "opponent", "opponent_options") from None
    return dataclasses.replace(config, opponent_options=options), game
