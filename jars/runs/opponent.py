"""The setting `opponent`: from what people type to who sits in the other seat."""

import dataclasses
import hashlib
import inspect
from pathlib import Path
from typing import Any

from jars.envs import registry
from jars.errors import JarsError
from jars.games import self_play, versus
from jars.games.versus import Versus
from jars.runs import archive, factories, fit, policy_file, pretrained
from jars.runs.config import Config
from jars.types import Env

RANDOM, POOL = "random", "pool"


def lasting_name(typed: str) -> str:
    """A name that means the same from any working folder. Nothing is imported."""
    if typed.strip().lower() in (RANDOM, POOL):
        return typed.strip().lower()
    if pretrained.locate(typed).exists():
        return pretrained.lasting_name(typed)
    if ":" in typed and registry.runs_code(typed):
        return registry.code_name(typed, "opponent")
    raise JarsError(
        f"the opponent {typed!r} is none of {RANDOM}, {POOL}, a run or policy file that exists, "
        "file.py:function and module:function"
    )


def load(name: str, env: Env, task: str) -> Any:
    """What `jars.games.versus` takes, for any lasting name but the pool."""
    from jars.envs import own

    if name == RANDOM:
        return name
    if _file(name) is None:
        return own.find(name)
    actor = policy_file.load(name)
    fit.check(actor.controller, env, name, task)
    return actor


def check_game(env: Env, task: str) -> Versus:
    if not isinstance(env, Versus):
        raise JarsError(f"{task} is not a two-player game, so it takes no opponent")
    return env


def seated(config: Config, env: Env) -> tuple[Config, Env]:
    """For a game, the config with its opponent in full, and the game against it. A pool comes later."""
    if not (isinstance(env, Versus) or config.opponent or config.opponent_options):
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


def digest(config: Config) -> dict[str, str | None]:
    """Stands for an opponent's file, which may change while a run is stopped."""
    path = _file(config.opponent or RANDOM)
    return {"opponent_sha256": hashlib.sha256(archive.content_of(path)).hexdigest()} if path else {}


def _file(name: str) -> Path | None:
    path = pretrained.locate(name)
    if name in (RANDOM, POOL) or not path.exists():
        return None
    return path / policy_file.FILE_NAME if path.is_dir() else path
