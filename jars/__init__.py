"""Evolution strategies for control policies in JAX."""

from jars import envs
from jars.envs import Task
from jars.errors import JarsError
from jars.files.policy_file import load
from jars.maximize import maximize
from jars.names import make
from jars.policies import linear, mlp, recurrent
from jars.race import race
from jars.search import policy_search
from jars.strategies import ars, basic_random_search

# The first release offers it there too.
envs.make = make  # type: ignore[attr-defined]

__all__ = [
    "JarsError",
    "Task",
    "ars",
    "basic_random_search",
    "linear",
    "load",
    "make",
    "maximize",
    "mlp",
    "policy_search",
    "race",
    "recurrent",
]
