"""Two-player games as tasks."""

from jars.games.self_play import self_play
from jars.games.versus import versus

__all__ = ["self_play", "versus"]
